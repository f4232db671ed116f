//! Requests and sockets that the host opens for a plugin outside any call, in the types of `wit/`.

use std::sync::Arc;

use http::Method;
use vivarium_egress::{self as egress, Received, SocketMessage};
use vivarium_policy::{Destination, Permit};

use crate::{
    DeploymentContext, ErrorKind, Failure, HttpRequest, HttpResponse, Level, exports::SocketEvent,
};

impl DeploymentContext {
    /// Sends a request and reads the whole response, up to `message-size`. The caller sets the
    /// deadline: dropping the future closes the connection.
    pub async fn fetch(
        &self,
        permit: &Permit,
        request: HttpRequest,
    ) -> Result<HttpResponse, Failure> {
        let HttpRequest {
            method,
            url,
            headers,
            body,
        } = request;
        let Ok(method) = method.parse::<Method>() else {
            return Err(Failure::invalid(format!(
                "{method:.64} is not an HTTP method"
            )));
        };
        let headers = egress::header_map(&headers).map_err(|error| self.report(&error))?;
        self.warn_of_stray_placeholder(permit, &url, &body);
        let response = self.egress.fetch(permit, method, &url, headers, body).await;
        let (head, body) = response.map_err(|error| self.report(&error))?.into_parts();
        let headers = head
            .headers
            .iter()
            .filter(|(name, _)| !egress::is_reserved_header(name))
            .map(|(name, value)| (name.to_string(), value.as_bytes().into()))
            .collect();
        Ok(HttpResponse {
            status: head.status.as_u16(),
            headers,
            body,
        })
    }

    fn warn_of_stray_placeholder(&self, permit: &Permit, url: &str, body: &[u8]) {
        let destination = url.parse().ok().and_then(|url| Destination::of(&url).ok());
        if let Some(destination) = destination
            && let Some(denial) =
                egress::stray_placeholder(&self.secrets(), permit, &destination, body)
        {
            self.log(Level::Warning, &denial.to_string());
        }
    }

    /// Opens a WebSocket. Dropping the future closes the connection.
    pub async fn connect_socket(
        self: &Arc<Self>,
        permit: &Permit,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Result<Socket, Failure> {
        let connected = self.egress.connect_socket(permit, url, headers).await;
        Ok(Socket {
            socket: connected.map_err(|error| self.report(&error))?,
            context: self.clone(),
        })
    }

    /// Turns an error into the guest's form. The message may quote a server, so it is redacted.
    pub(crate) fn explain(&self, error: &egress::Error) -> Failure {
        use egress::Error;
        let kind = match error {
            Error::Denied(_) | Error::Unredactable(_) => ErrorKind::Denied,
            Error::Limit(_) => ErrorKind::Limit,
            Error::InvalidUrl(_)
            | Error::InvalidMessage(_)
            | Error::InvalidSecret(_)
            | Error::UnfinishedBody(_) => ErrorKind::Invalid,
            Error::Network { .. } => ErrorKind::Unavailable,
        };
        Failure::new(kind, self.secrets().redact(&error.to_string()))
    }

    /// Explains an error, and audits it if it is a denial, since there is no call to do so.
    fn report(&self, error: &egress::Error) -> Failure {
        if let egress::Error::Denied(denial) = error {
            self.deny(None, denial);
            self.log(Level::Warning, &error.to_string());
        }
        self.explain(error)
    }
}

/// A WebSocket that the host holds for a plugin. Dropping it breaks the connection at once.
pub struct Socket {
    socket: egress::Socket,
    context: Arc<DeploymentContext>,
}

impl Socket {
    /// An `unavailable` failure means that the connection is lost, and [`Self::receive`] says so
    /// next.
    pub async fn send(&mut self, permit: &Permit, message: SocketMessage) -> Result<(), Failure> {
        let sent = self.socket.send(permit, message).await;
        sent.map_err(|error| self.context.report(&error))
    }

    /// Returns the next message, or `Closed` from the end of the connection on. Cancelling it loses
    /// nothing. Pings are sent and answered only while it is polled.
    pub async fn receive(&mut self) -> SocketEvent {
        match self.socket.receive().await {
            Received::Message(message) => SocketEvent::Message(message),
            Received::Closed { code, reason } => SocketEvent::Closed { code, reason },
        }
    }

    /// Sends a close frame and waits briefly for the peer's.
    pub async fn close(self, code: u16, reason: &str) {
        self.socket.close(code, reason).await;
    }
}
