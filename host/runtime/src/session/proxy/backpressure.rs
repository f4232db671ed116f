//! Keeps a server waiting while its agent does not read. That time is not held against the server.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};

use super::{Server, questions::Pause};
use crate::Session;

/// Whether the host has stopped reading a server's output.
#[derive(Default)]
pub(super) struct Backpressure(watch::Sender<bool>);

impl Backpressure {
    /// Gives None once the host has been reading the server for this long, and the work has not
    /// ended.
    pub async fn timeout<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let overdue = async {
            let mut is_applied = self.0.subscribe();
            loop {
                is_applied.wait_for(|is_applied| !is_applied).await.ok();
                tokio::select! {
                    () = sleep(time) => return,
                    _ = is_applied.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = overdue => None,
        }
    }
}

impl Server {
    /// Resolves once the session's connection has room for another answer.
    pub async fn wait_for_reader(self: &Arc<Self>, session: &Session) {
        let flow = session.peer.outlet().map(|outlet| outlet.flow().clone());
        let Some(flow) = flow.filter(|flow| flow.holds_up_calls()) else {
            return;
        };
        let _pause = Pause::new(self);
        self.backpressure.0.send_replace(true);
        session.closed.run_until_cancelled(flow.drained()).await;
        self.backpressure.0.send_replace(false);
    }
}
