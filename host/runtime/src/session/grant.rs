//! `featureSets/update`: a grant takes hold, and what it took away stops (MCPL §5.3, §6.7).

use std::{sync::Arc, time::Duration};

use vivarium_policy::{Grant, Permit};
use vivarium_protocol::{RpcError, jsonrpc::Params};
use vivarium_store::Presence;

use super::{
    Session,
    flow::overloaded,
    proxy::Members,
    request::{Answer, Request, raw},
};

/// How long a receipt waits for `start` handlers, so that what happens right after it is noticed.
const START_PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn needs_mcpl() -> RpcError {
    RpcError::invalid_request("A grant needs MCPL 0.5 or later, declared in `initialize`")
}

impl Request {
    pub fn update_grant(self, params: Params<'_>) -> Result<Answer, RpcError> {
        let (session, counted) = (self.session, self._waiting);
        if !self.edge.mcpl {
            return Err(needs_mcpl());
        }
        let asked = params
            .parse()
            .and_then(|update| Grant::from_request(update).map_err(RpcError::invalid_params));
        let release = session.deployment.release();
        let asked = asked.and_then(|grant| {
            let counted = session
                .kept
                .count_permit(&Permit::new(&release.offer, &grant));
            counted.map(|()| grant).map_err(overloaded)
        });
        let receipt = asked
            .as_ref()
            .map(|grant| release.offer.receipt(grant))
            .map_err(RpcError::clone);
        // The agent may have meant a malformed policy to take something away, so it takes
        // everything.
        let grant = match (asked, &receipt) {
            (Ok(grant), Ok(receipt)) if receipt.accepted => grant.pinned(&release.offer),
            (Ok(grant), _) => grant.mcp_only(),
            (Err(_), _) => Grant::NOTHING,
        };
        let is_valid = receipt.is_ok();
        session.owe_receipt();
        let applying = session.change_grant(|_| Some(grant));
        session.replicate_grant();
        let waiting = session.clone();
        let outcome = async move {
            let _counted = counted;
            applying.await?;
            if let Some(replica) = waiting.replica.get() {
                replica.saved().await.map_err(RpcError::internal)?;
            }
            tokio::time::timeout(START_PATIENCE, waiting.deployment.background.started())
                .await
                .ok();
            raw(receipt?)
        };
        Ok(Answer::InOrder(
            Box::pin(outcome),
            Box::new(move || {
                session.receipt_sent(is_valid);
                let asking = session.clone();
                session.spawn_until_closed(async move { asking.ask_for_model().await });
            }),
        ))
    }
}

impl Session {
    /// The Notification form, which can only disable.
    pub(super) fn narrow_grant(self: &Arc<Self>, params: Params<'_>) -> Result<(), RpcError> {
        let update: Members = params.parse()?;
        let is_mcpl = self
            .handshake
            .get()
            .is_some_and(|handshake| handshake.edge.mcpl);
        if let Some(disabled) = update
            .get("disabled")
            .filter(|disabled| is_mcpl && disabled.get() != "null")
        {
            let disabled = serde_json::from_str::<Vec<String>>(disabled.get()).ok();
            let is_malformed = disabled.is_none();
            // As in the Request form, what cannot be read takes everything.
            let narrow = move |grant: &Grant| {
                disabled
                    .clone()
                    .map_or(Grant::NOTHING, |disabled| grant.without(disabled))
            };
            // A grant can narrow only so often, which bounds the work that these cause.
            let narrowed = self
                .grant
                .lock()
                .as_ref()
                .and_then(|grant| Some(narrow(grant)).filter(|new| new != grant));
            if let Some(narrowed) = narrowed {
                // So does a list that the tenant has no memory to keep.
                let has_room = self.kept.count_grant(&narrowed).is_ok();
                let narrow = move |grant: &Grant| {
                    if has_room {
                        narrow(grant)
                    } else {
                        Grant::NOTHING
                    }
                };
                self.tasks
                    .spawn(self.change_grant(move |grant| grant.map(narrow)));
                self.replicate_grant();
            }
            if is_malformed {
                return Err(RpcError::invalid_params(
                    "`disabled` is not a list of names, so nothing is granted now",
                ));
            }
        }
        if ["effectiveCapabilities", "enabled"]
            .iter()
            .any(|field| update.contains_key(*field))
        {
            return Err(RpcError::invalid_params(
                "a grant sent as a notification is ignored; only a request can carry one",
            ));
        }
        Ok(())
    }

    /// Puts a grant in force before returning. The future ends when the calls that lost by it have.
    pub(super) fn change_grant<F>(
        self: &Arc<Self>,
        change: F,
    ) -> impl Future<Output = Result<(), RpcError>> + Send + use<F>
    where
        F: FnOnce(Option<&Grant>) -> Option<Grant>,
    {
        let (stopping, session) = (self.apply_grant(change), self.clone());
        async move {
            stopping.await;
            session.store_grant().await.map_err(|error| {
                RpcError::internal(format!("The grant holds, but cannot be stored: {error}"))
            })
        }
    }

    /// The same, for this session alone: the subscriber's stored grant stays.
    pub(super) fn apply_grant<F>(
        self: &Arc<Self>,
        change: F,
    ) -> impl Future<Output = ()> + Send + use<F>
    where
        F: FnOnce(Option<&Grant>) -> Option<Grant>,
    {
        let release = self.deployment.release();
        let mut grant = self.grant.lock();
        let changed = change(grant.as_ref());
        let is_news = std::mem::replace(&mut *grant, changed) != *grant;
        let permit = Permit::new(&release.offer, grant.as_ref().unwrap_or(&Grant::NOTHING));
        // The policy may have grown since the grant was accepted.
        let permit = match self.kept.count_permit(&permit) {
            Ok(()) => Arc::new(permit),
            Err(reached) => {
                self.deployment
                    .warn(format_args!("A session's grant allows nothing: {reached}"));
                release.nothing.clone()
            }
        };
        if is_news {
            self.audit_grant(&permit);
        }
        let stopping = self.authority.replace(permit.clone());
        let restarting = self.regrant_server();
        self.registration.note_grant(&permit);
        self.look_again();
        let session = self.clone();
        async move {
            restarting.await;
            if stopping.await {
                session.deployment.pool.clear();
            }
        }
    }

    /// Records the subscriber's latest grant, and brings background work in line with it.
    pub(super) async fn store_grant(&self) -> vivarium_store::Result<()> {
        let deployment = &self.deployment;
        if !deployment.release().is_live() {
            return Ok(());
        }
        let _storing = self.storing.lock().await;
        let Some(grant) = self.grant.lock().clone() else {
            return Ok(());
        };
        let presence = match grant {
            _ if self.is_transient() => Presence::Transient,
            Grant::Plain => Presence::Passive,
            Grant::Mcpl { .. } => Presence::Durable,
        };
        deployment
            .scope
            .subscribe(
                &self.subscriber,
                &vivarium_protocol::json::to_string(&grant),
                presence,
            )
            .await?;
        if self.is_transient() && self.closed.is_cancelled() {
            deployment.scope.unsubscribe(&self.subscriber);
        }
        deployment.refresh_background().await
    }
}
