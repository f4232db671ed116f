//! Leaving a balancer's rotation without failing a request.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// How long the last connections get to send their requests, and those to begin.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Drain {
    /// How long the host goes on serving once it is no longer ready.
    delay: Duration,
    has_begun: AtomicBool,
    stopped_accepting: CancellationToken,
    /// Tracks whoever may yet start a call: the listener, and the connections that it has accepted
    /// since the drain began.
    late: TaskTracker,
}

impl Drain {
    pub fn with_delay(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }

    /// Fails readiness and stops the listener. With a delay it serves for that long first, and then
    /// cancels `closing`, which tells agents to reconnect as soon as they have their answers.
    pub async fn run(&self, closing: &CancellationToken) {
        if self.delay.is_zero() {
            self.stop_accepting();
            return;
        }
        self.has_begun.store(true, Relaxed);
        tokio::time::sleep(self.delay).await;
        self.stop_accepting();
        self.late.close();
        let _ = tokio::time::timeout(LAST_REQUESTS, self.late.wait()).await;
        closing.cancel();
    }

    pub fn stop_accepting(&self) {
        self.stopped_accepting.cancel();
    }

    /// Returns `None` once the listener should stop.
    pub async fn while_accepting<T>(&self, accept: impl Future<Output = T>) -> Option<T> {
        self.stopped_accepting.run_until_cancelled(accept).await
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub fn is_ready(&self) -> bool {
        !self.has_begun() && !self.stopped_accepting.is_cancelled()
    }

    /// Makes the drain wait, for a short time, until the result is dropped.
    pub fn hold(&self) -> TaskTrackerToken {
        self.late.token()
    }

    /// Has the balancer give up the connection, so that none is left to close under a request.
    pub fn mark(&self, response: &mut Response) {
        if self.has_begun() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }
}
