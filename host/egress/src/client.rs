//! One deployment's requests, and the limits on them.

use std::sync::Arc;

use http::{HeaderMap, Method, Response, StatusCode, header};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vivarium_policy::{Limit, LimitReached, Limits, Permit};
use vivarium_quota::{Account, RateLimit};

use crate::{
    CurrentSecrets, Error, Outbound, RequestBody, ResponseBody, SecretWatch, Socket, Timeouts,
    dial::{Dialer, Traffic},
    exchange::Exchange,
    full_body, header_map,
    pool::Pool,
    socket,
};

/// Whether a request counts towards `outbound-rate` and `open-requests`.
#[derive(Clone, Copy)]
pub enum Metering {
    /// A plugin chose to make it.
    Counted,
    /// It carries an agent's request to a remote server, and the limits on calls apply instead.
    Relayed,
}

/// Sends the requests of one deployment.
pub struct Client {
    pub(crate) limits: Limits,
    pub(crate) account: Arc<Account>,
    pub(crate) secrets: CurrentSecrets,
    pub(crate) dialer: Dialer,
    pool: Arc<Pool>,
    rate: RateLimit,
    open_requests: Arc<Semaphore>,
}

impl Client {
    pub fn new(limits: &Limits, account: Arc<Account>, secrets: CurrentSecrets) -> Self {
        Self {
            limits: limits.clone(),
            pool: Pool::new(limits, account.clone()),
            account,
            secrets,
            dialer: Dialer::default(),
            rate: RateLimit::per_minute(limits, Limit::OutboundRate),
            open_requests: Arc::new(Semaphore::new(limits.size(Limit::OpenRequests))),
        }
    }

    /// Makes every check on a request that needs no I/O, and counts it against the limits.
    pub fn prepare(
        &self,
        permit: &Permit,
        method: Method,
        url: &str,
        headers: HeaderMap,
    ) -> Result<Outbound, Error> {
        self.prepare_as(Metering::Counted, permit, method, url, headers)
    }

    pub fn prepare_as(
        &self,
        metering: Metering,
        permit: &Permit,
        method: Method,
        url: &str,
        headers: HeaderMap,
    ) -> Result<Outbound, Error> {
        let admit = || match metering {
            Metering::Counted => self.admit().map(Some),
            Metering::Relayed => Ok(None),
        };
        Outbound::new(permit, &self.secrets.get(), method, url, headers, admit)
    }

    /// Closes the idle connections now, and those in use when their requests end.
    pub fn close_kept_connections(&self) {
        self.pool.clear();
    }

    /// Sends a request and hands the response to `read`. The connection is closed when this
    /// returns, unless both bodies have passed whole.
    pub async fn send<T, F: Future<Output = Result<T, Error>>>(
        &self,
        permit: &Permit,
        request: Outbound,
        body: RequestBody,
        timeouts: Timeouts,
        read: impl FnOnce(Response<ResponseBody>) -> F,
    ) -> Result<T, Error> {
        let exchange = Exchange {
            dialer: &self.dialer,
            pool: &self.pool,
            secrets: &self.secrets,
            limits: &self.limits,
            permit,
            timeouts,
        };
        exchange.run(request, body, read).await
    }

    /// Sends a request and reads the whole response, up to `message-size`. The caller sets the
    /// deadline: dropping the future closes the connection.
    pub async fn fetch(
        &self,
        permit: &Permit,
        method: Method,
        url: &str,
        mut headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response<Vec<u8>>, Error> {
        headers.remove(header::CONTENT_LENGTH);
        if !body.is_empty() || !method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let is_head = method == Method::HEAD;
        let request = self.prepare(permit, method, url, headers)?;
        let read = |response| self.read_whole(response, is_head);
        self.send(permit, request, full_body(body), Timeouts::default(), read)
            .await
    }

    /// Opens a WebSocket. Dropping the future closes the connection.
    pub async fn connect_socket(
        &self,
        permit: &Permit,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Result<Socket, Error> {
        self.connect_socket_as(Metering::Counted, permit, url, headers)
            .await
    }

    pub async fn connect_socket_as(
        &self,
        metering: Metering,
        permit: &Permit,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Result<Socket, Error> {
        let carried =
            SecretWatch::in_request(&self.secrets.get(), permit.environment(), url, headers);
        let mut request =
            self.prepare_as(metering, permit, Method::GET, url, header_map(headers)?)?;
        request.add_tokens(&self.secrets, permit).await?;
        socket::check_handshake_headers(&request.head.headers)?;
        let dialling = self
            .dialer
            .connect(permit, request.destination(), Traffic::Upgrade, None);
        let stream = dialling.await?.stream;
        let secrets = self.secrets.clone();
        Socket::open(
            request,
            stream,
            secrets,
            carried,
            &self.limits,
            &self.account,
        )
        .await
    }

    /// Counts a request, which is open until the result is dropped.
    pub(crate) fn admit(&self) -> Result<OwnedSemaphorePermit, LimitReached> {
        let Ok(slot) = self.open_requests.clone().try_acquire_owned() else {
            return Err(self.limits.reached(Limit::OpenRequests));
        };
        self.rate.charge()?;
        Ok(slot)
    }

    async fn read_whole(
        &self,
        response: Response<ResponseBody>,
        is_head: bool,
    ) -> Result<Response<Vec<u8>>, Error> {
        let (mut head, mut frames) = response.into_parts();
        let mut body = Vec::new();
        let mut held = self.account.hold();
        while let Some(frame) = frames.next().await? {
            let data = frame.into_data().unwrap_or_default();
            if body.len() + data.len() > self.limits.size(Limit::MessageSize) {
                return Err(self.limits.reached(Limit::MessageSize).into());
            }
            held.cover(body.len() + data.len())?;
            body.extend_from_slice(&data);
        }
        if !is_head && ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&head.status) {
            head.headers
                .insert(header::CONTENT_LENGTH, body.len().into());
        }
        Ok(Response::from_parts(head, body))
    }
}
