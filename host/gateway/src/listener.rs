use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use vivarium_control::Control;
use vivarium_policy::{Limit, Limits};

use crate::{
    Exposure, Routes, Tls,
    intake::Counted,
    linger::Lingering,
    lobby::{Lobby, Visit},
    origin::Origins,
    parting::Parting,
    router::{route, router},
    sendfile::{Sending, Stretches},
    sessions::Sessions,
    unread::count_admin_answer,
    unverified::UnverifiedBodies,
};

/// How long connections get to write their last answers.
const FAREWELL: Duration = Duration::from_secs(2);
/// Longer than a balancer should keep an idle connection.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(2);
const MAX_HEAD_BYTES: usize = 512 * 1024;

/// A listening socket and its connections.
pub struct Gateway {
    pub(crate) shared: Arc<Shared>,
}

/// What every route's handler has.
pub struct Shared {
    pub control: Arc<Control>,
    pub(crate) sessions: Sessions,
    pub(crate) origins: Origins,
    pub(crate) unverified: UnverifiedBodies,
    /// With the time that a handshake may take.
    tls: Option<(Tls, Duration)>,
    pub(crate) connections: TaskTracker,
    pub(crate) parting: Parting,
    pub(crate) refusing: CancellationToken,
    pub closing: CancellationToken,
}

impl Gateway {
    pub fn start(
        listener: TcpListener,
        control: Arc<Control>,
        exposure: Exposure,
        pages: Routes,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        // The path is not known until the head has been read, so a deployment's limit counts only
        // if it is alone.
        let alone = (!control.is_managed())
            .then(|| control.sites(None).pop()?.running())
            .flatten();
        let patience = alone
            .as_ref()
            .map_or(&Limits::default(), |alone| alone.limits())
            .time(Limit::HandshakeTime);
        let delay = exposure
            .shutdown_delay
            .or(control.store().is_shared().then_some(SHUTDOWN_DELAY));
        let shared = Arc::new(Shared {
            parting: Parting::after(delay.unwrap_or_default()),
            control,
            sessions: Sessions::default(),
            unverified: UnverifiedBodies::default(),
            origins: Origins::new(address, &exposure),
            tls: exposure.tls.map(|tls| (tls, patience)),
            connections: TaskTracker::new(),
            refusing: CancellationToken::new(),
            closing: CancellationToken::new(),
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(MAX_HEAD_BYTES);
        // Otherwise hyper may copy a body into a buffer of its own, and with it the stand-ins of
        // `sendfile`.
        http.writev(true);
        tokio::spawn(accept(
            listener,
            http,
            router(shared.clone(), pages),
            shared.clone(),
        ));
        Ok(Self { shared })
    }

    /// The `http://` or `https://` origin at which agents find this gateway.
    pub fn origin(&self) -> &str {
        &self.shared.origins.advertised
    }

    pub(crate) fn stop_accepting(&self) {
        self.shared.refusing.cancel();
    }

    /// Sends what is still owed, and ends every session. Drain the runtime first.
    pub async fn close(&self) {
        self.stop_accepting();
        self.shared.closing.cancel();
        self.shared.connections.close();
        tokio::time::timeout(FAREWELL, self.shared.connections.wait())
            .await
            .ok();
        self.shared.control.replicas.leave();
        self.shared.sessions.close_all();
        self.shared.control.close_books().await;
    }
}

async fn accept(listener: TcpListener, http: http1::Builder, router: Router, shared: Arc<Shared>) {
    let (lobby, _listening) = (
        shared.control.is_managed().then(Lobby::default),
        shared.parting.latecomer(),
    );
    let admit = |stream: TcpStream, peer: SocketAddr| {
        let visit = lobby.as_ref().map(|lobby| lobby.enter(peer.ip()));
        let dismissed = visit.as_ref().map(|visit| visit.dismissed.clone());
        let latecomer = shared
            .parting
            .has_begun()
            .then(|| shared.parting.latecomer());
        let greeting = greet(
            stream,
            http.clone(),
            (router.clone(), visit, latecomer),
            shared.clone(),
        );
        match dismissed {
            Some(dismissed) => drop(
                shared
                    .connections
                    .spawn(dismissed.run_until_cancelled_owned(greeting)),
            ),
            None => drop(shared.connections.spawn(greeting)),
        }
    };
    while let Some(accepted) = shared.refusing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => admit(stream, peer),
            Err(error) => {
                // Most likely out of descriptors, which connections that end will give back.
                tracing::warn!("Cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    // Closing the socket resets the connections in its backlog, whose requests a balancer could not
    // send again.
    let backlog = listener
        .into_std()
        .map(|listener| Vec::from_iter(std::iter::from_fn(|| listener.accept().ok())));
    for (stream, peer) in backlog.unwrap_or_default() {
        if let Ok(stream) = stream
            .set_nonblocking(true)
            .and_then(|()| TcpStream::from_std(stream))
        {
            admit(stream, peer);
        }
    }
}

/// With the connection, where connections are counted, and its place among the latecomers to a host
/// that is parting.
type Routing = (Router, Option<Arc<Visit>>, Option<TaskTrackerToken>);

async fn greet(stream: TcpStream, http: http1::Builder, router: Routing, shared: Arc<Shared>) {
    stream.set_nodelay(true).ok();
    let closing = shared.closing.child_token();
    let Some((tls, patience)) = &shared.tls else {
        let stretches = Stretches::default();
        return serve(
            (Sending(stream, stretches.clone()), Some(stretches)),
            http,
            router,
            &shared,
            closing,
        )
        .await;
    };
    // Boxed, so that a plaintext connection's task does not carry the room for TLS.
    let secured = Box::pin(async {
        match closing
            .run_until_cancelled(tokio::time::timeout(*patience, tls.accept(stream)))
            .await
        {
            Some(Ok(Ok(stream))) => serve((stream, None), http, router, &shared, closing).await,
            Some(Ok(Err(error))) => tracing::debug!("A TLS handshake failed: {error}"),
            Some(Err(_)) => tracing::debug!("A TLS handshake took longer than handshake-time"),
            None => {}
        }
    });
    secured.await
}

async fn serve<S>(
    (stream, stretches): (S, Option<Stretches>),
    http: http1::Builder,
    routing: Routing,
    shared: &Arc<Shared>,
    closing: CancellationToken,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (router, visit, _latecomer) = routing;
    let (router, visit) = (&router, &visit);
    let intake = visit.as_ref().map(|visit| visit.intake.clone());
    let stream = Counted::new(stream, intake.clone());
    let (intake, stretches) = (&intake, &stretches);
    let service = service_fn(move |request: hyper::Request<Incoming>| async move {
        let mut request = request.map(Lingering::body);
        visit
            .clone()
            .map(|visit| request.extensions_mut().insert(visit));
        if request.method() == hyper::Method::GET {
            intake
                .clone()
                .map(|intake| request.extensions_mut().insert(intake));
            stretches
                .clone()
                .map(|stretches| request.extensions_mut().insert(stretches));
        }
        let held_back = shared.hold_back(request.uri().path()).await;
        let mut response = if let Some(refusal) = held_back {
            refusal
        } else {
            route(shared, router, request).await
        };
        if let Some(account) = visit
            .as_ref()
            .and_then(|visit| visit.administered_by(&response))
        {
            response = Box::pin(count_admin_answer(response, &account)).await;
        }
        shared.parting.mark(&mut response);
        Ok::<_, Infallible>(response)
    });
    let mut connection = std::pin::pin!(
        http.serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    if closing
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
