//! A loopback server that does nothing by itself: the test takes each request or WebSocket, and
//! answers it.

use axum::Router;
use axum::body::{Bytes, to_bytes};
use axum::extract::ws::{CloseFrame, Message, WebSocket};
use axum::extract::{FromRequestParts, Request, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{in_time, serve_site};

pub struct Puppet {
    /// `http://ADDRESS`.
    pub origin: String,
    visits: mpsc::Receiver<Visit>,
}

/// A request that is waiting for its answer.
pub struct Visit {
    pub head: Parts,
    pub body: Bytes,
    answer: oneshot::Sender<Response>,
}

/// The server's end of a WebSocket. Dropping it breaks the connection.
pub struct Line(WebSocket);

impl Puppet {
    pub async fn start() -> Self {
        let (visitor, visits) = mpsc::channel(256);
        let router = Router::new().fallback(async move |request: Request| {
            let ((head, body), (answer, answered)) = (request.into_parts(), oneshot::channel());
            let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
            visitor.send(Visit { head, body, answer }).await.ok();
            answered
                .await
                .unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
        });
        Self {
            origin: serve_site(router).await,
            visits,
        }
    }

    pub fn ws(&self, path: &str) -> String {
        self.origin.replacen("http", "ws", 1) + path
    }

    pub async fn visit(&mut self) -> Visit {
        in_time("a request to the server", self.visits.recv())
            .await
            .unwrap()
    }

    pub async fn line(&mut self) -> Line {
        self.visit().await.upgrade().await
    }

    #[track_caller]
    pub fn assert_no_visit(&mut self) {
        assert_eq!(
            self.visits.try_recv().ok().map(|visit| visit.head.uri),
            None
        );
    }
}

impl Visit {
    pub fn answer(self, status: u16, body: impl ToString) {
        self.answer
            .send((StatusCode::from_u16(status).unwrap(), body.to_string()).into_response())
            .ok();
    }

    pub async fn wait_for_abort(&mut self) {
        in_time("the request to be aborted", self.answer.closed()).await;
    }

    pub async fn upgrade(mut self) -> Line {
        let upgrade = WebSocketUpgrade::from_request_parts(&mut self.head, &())
            .await
            .unwrap();
        let (sender, socket) = oneshot::channel();
        self.answer
            .send(upgrade.on_upgrade(async |socket| drop(sender.send(socket))))
            .unwrap();
        Line(in_time("the upgrade", socket).await.unwrap())
    }
}

impl Line {
    pub async fn say(&mut self, text: impl ToString) {
        self.send(Message::text(text.to_string())).await;
    }

    pub async fn send(&mut self, message: Message) {
        in_time("the host to read its socket", self.0.send(message))
            .await
            .unwrap();
    }

    pub async fn close(&mut self, code: u16, reason: &str) {
        self.send(Message::Close(Some(CloseFrame {
            code,
            reason: reason.into(),
        })))
        .await;
    }

    /// None once the connection has ended.
    pub async fn hear(&mut self) -> Option<Message> {
        loop {
            match in_time("a message from the host's socket", self.0.recv())
                .await?
                .ok()?
            {
                Message::Ping(_) | Message::Pong(_) => {}
                message => return Some(message),
            }
        }
    }

    pub async fn text(&mut self) -> String {
        match self.hear().await {
            Some(Message::Text(text)) => text.to_string(),
            other => panic!("expected text: {other:?}"),
        }
    }

    pub async fn json(&mut self) -> Value {
        serde_json::from_str(&self.text().await).unwrap()
    }
}
