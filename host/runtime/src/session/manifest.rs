//! Telling a session that its plugin was replaced (MCPL §17).

use std::sync::Arc;

use serde_json::json;
use vivarium_protocol::{RpcError, json, mcpl::manifest::changed_domains};

use super::{
    Session,
    request::{Answer, Request},
};

impl Request {
    pub fn manifest(self) -> Result<Answer, RpcError> {
        Answer::now(&self.session.deployment.release().advertisement)
    }
}

impl Session {
    /// Derives the permit anew before returning. The grant only loses what has gone, so nothing new
    /// is granted.
    pub(crate) fn follow_release(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (offer, before) = (
            self.deployment.offer(),
            self.grant.lock().as_ref().map(json::to_string),
        );
        let stopping = self.apply_grant(move |grant| grant.map(|grant| grant.pinned(&offer)));
        if self
            .handshake
            .get()
            .is_some_and(|handshake| handshake.edge.mcpl)
        {
            let session = self.clone();
            self.spawn_until_closed(async move { session.announce_manifest().await });
        }
        let session = self.clone();
        async move {
            stopping.await;
            if let Err(error) = session.store_grant_over(before).await {
                session
                    .deployment
                    .warn(format_args!("A session's grant cannot be stored: {error}"));
            }
        }
    }

    /// Stores the grant, unless another session of the subscriber has sent one since this one sent
    /// `own`.
    pub(super) async fn store_grant_over(&self, own: Option<String>) -> vivarium_store::Result<()> {
        let subscribers = self.deployment.scope.subscribers().await?.list;
        let stored = subscribers
            .into_iter()
            .find(|subscriber| subscriber.id == *self.subscriber);
        if stored.is_some_and(|stored| Some(stored.grant) != own) {
            Ok(())
        } else {
            self.store_grant().await
        }
    }

    /// Compares with what this session was last told, so changes in quick succession are announced
    /// as one.
    async fn announce_manifest(&self) {
        let room = self.peer.room().await;
        let mut told = self.told_manifest.lock();
        // An agent whose handshake is still waiting for a server will find the change there.
        let Some(told) = told.as_mut() else { return };
        let current = &self.deployment.release().advertisement;
        let domains = changed_domains(told, current);
        if !domains.is_empty() {
            room.notify(
                "mcpl/manifestChanged",
                json!({"revision": current["revision"], "domains": domains}),
            );
            *told = current.clone();
        }
    }
}
