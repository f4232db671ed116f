//! Leaving a balancer's rotation without failing a request.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::Gateway;

/// How long the last connections get to send their requests, and those to begin.
const LAST_CALL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Parting {
    /// How long the host goes on serving once it is no longer ready.
    delay: Duration,
    has_begun: AtomicBool,
    /// Whoever may yet start a call: the listener, and the connections that it has accepted since.
    latecomers: TaskTracker,
}

impl Parting {
    pub fn after(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub fn latecomer(&self) -> TaskTrackerToken {
        self.latecomers.token()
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

impl Gateway {
    /// Fails readiness and stops listening. With a delay it serves for that long first, and then
    /// tells agents to reconnect as soon as they have their answers.
    pub async fn part(&self) {
        let parting = &self.shared.parting;
        if parting.delay.is_zero() {
            return self.stop_accepting();
        }
        parting.has_begun.store(true, Relaxed);
        tokio::time::sleep(parting.delay).await;
        self.stop_accepting();
        parting.latecomers.close();
        tokio::time::timeout(LAST_CALL, parting.latecomers.wait())
            .await
            .ok();
        self.shared.closing.cancel();
    }
}
