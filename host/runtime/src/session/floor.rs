//! When the host may speak first: only behind every receipt that it owes, and under the grant of
//! that moment.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use serde::Serialize;
use tokio::sync::{oneshot, watch};
use vivarium_protocol::{RpcError, json::Object};

use super::{Session, peer::Room};
use crate::authority::Ticket;

/// An agent starts to accept what it granted only once it has read the receipt (MCPL §6.7).
const AFTER_RECEIPT: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Receipts {
    /// Also changes whenever the permit does.
    pub owed: watch::Sender<usize>,
    is_live: OnceLock<()>,
}

/// Room for one message. A receipt waits for its ticket, so nothing that a grant denies can follow
/// that receipt.
pub(super) struct Floor {
    pub room: Room,
    pub ticket: Ticket,
}

impl Session {
    pub(super) fn owe_receipt(&self) {
        self.receipts.owed.send_modify(|owed| *owed += 1);
    }

    /// Call once for each [`Self::owe_receipt`], when the receipt has been queued.
    pub(super) fn receipt_sent(self: &Arc<Self>, has_grant: bool) {
        let session = self.clone();
        self.spawn_until_closed(async move {
            tokio::time::sleep(AFTER_RECEIPT).await;
            session.receipts.owed.send_modify(|owed| *owed -= 1);
            if has_grant
                && session.deployment.release().is_live()
                && session.receipts.is_live.set(()).is_ok()
            {
                // Boxed, since most sessions never get here.
                let speak = || async {
                    tokio::join!(
                        session.deliver(),
                        session.keep_channels_registered(),
                        session.serve_inference()
                    )
                };
                match session.replica.get() {
                    Some(replica) => Box::pin(replica.while_holder(speak)).await,
                    None => drop(Box::pin(speak()).await),
                }
            }
        });
    }

    pub(super) async fn floor(&self) -> Floor {
        let owed = &self.receipts.owed;
        loop {
            if *owed.borrow() > 0 {
                owed.subscribe().wait_for(|owed| *owed == 0).await.ok();
            }
            let room = self.peer.room().await;
            self.deployment.scope.freshness().regained().await;
            let floor = Floor {
                room,
                ticket: self.authority.ticket(),
            };
            if *owed.borrow() == 0 {
                return floor;
            }
        }
    }

    /// Sends a request, and returns its id and its answer. The answer is None after `patience`, or
    /// if the session ends.
    pub(super) fn send_request<P: Serialize>(
        &self,
        floor: Floor,
        method: &str,
        params: P,
        patience: Duration,
    ) -> (
        u64,
        impl Future<Output = Option<Result<Object, RpcError>>> + use<P>,
    ) {
        let (sender, answer) = oneshot::channel();
        let id = self
            .peer
            .request(floor.room, method, params, move |answer| {
                let answer = answer.and_then(|result| {
                    let unreadable = |cause: serde_json::Error| {
                        RpcError::internal(format!(
                            "The agent's answer cannot be read: {:.300}",
                            cause.to_string()
                        ))
                    };
                    serde_json::from_str::<Option<Object>>(result.get()).map_err(unreadable)
                });
                sender.send(answer.map(Option::unwrap_or_default)).ok();
            });
        (id, async move {
            tokio::time::timeout(patience, answer).await.ok()?.ok()
        })
    }
}
