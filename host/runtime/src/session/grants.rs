//! `featureSets/update`: a grant takes hold, and what it took away stops (MCPL §5.3, §6.7).

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use vivarium_policy::Grant;
use vivarium_protocol::{RpcError, json, jsonrpc::Params};

use super::{
    Binding,
    flow::overloaded,
    replica::Grants,
    request::{Answer, Request, raw},
};
use crate::{backend::Backend, members::Members};

/// How long a receipt waits for `start` handlers, so that what happens right after it is noticed.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// The host stays silent for this long behind a receipt, since an agent starts to accept what it
/// granted only once it has read that (MCPL §6.7).
const AFTER_RECEIPT: Duration = Duration::from_millis(25);

/// Reads the Request form. The outer error refuses the request, and the inner one is a malformed
/// grant. The agent may have meant that to take something away, so it must take everything.
pub(crate) fn read_grant(
    request: &Request,
    params: Params<'_>,
) -> Result<Result<Grant, RpcError>, RpcError> {
    if !request.edge.mcpl {
        return Err(RpcError::invalid_request(
            "A grant needs MCPL 0.5 or later, declared in `initialize`",
        ));
    }
    let update = params.parse();
    Ok(update.and_then(|update| Grant::from_request(update).map_err(RpcError::invalid_params)))
}

/// Reads what the Notification form disables, if anything. The error is a list that cannot be read,
/// which must take everything too.
pub(crate) fn read_disabled(update: &Members) -> Option<Result<Vec<String>, RpcError>> {
    let disabled = update.get("disabled").filter(|it| it.get() != "null")?;
    Some(serde_json::from_str(disabled.get()).map_err(|_| {
        RpcError::invalid_params("`disabled` is not a list of names, so nothing is granted now")
    }))
}

impl Binding {
    pub(super) fn update_grant(
        self: &Arc<Self>,
        backend: &Backend,
        request: Request,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let offer = self.deployment.offer();
        let asked = read_grant(&request, params)?.and_then(|asked| {
            self.guard
                .counted_permit(&offer, &asked)
                .map_err(overloaded)?;
            Ok(asked)
        });
        let (grant, receipt) = match asked {
            Ok(asked) => {
                let receipt = offer.receipt(&asked);
                if receipt.accepted {
                    (asked.pinned(&offer), Ok(receipt))
                } else {
                    (asked.mcp_only(), Ok(receipt))
                }
            }
            Err(refusal) => (Grant::NOTHING, Err(refusal)),
        };
        let is_valid = receipt.is_ok();
        self.agent.receipts.owe();
        let stored = self.change_grant(backend, |_| Some(grant));

        let (this, memory) = (self.clone(), request.memory);
        let outcome = async move {
            let _memory = memory;
            stored.await?;
            this.agent.replicated().await?;
            let started = this.deployment.background.started();
            let _ = tokio::time::timeout(START_PATIENCE, started).await;
            raw(receipt?)
        };
        let this = self.clone();
        Answer::in_order(outcome, move || this.receipt_sent(is_valid))
    }

    /// Takes the Notification form, which can only disable.
    pub fn narrow_grant(
        self: &Arc<Self>,
        backend: &Backend,
        params: Params<'_>,
    ) -> Result<(), RpcError> {
        let update: Members = params.parse()?;
        if self.agent.is_mcpl()
            && let Some(disabled) = read_disabled(&update)
        {
            let narrow = |grant: &Grant| match &disabled {
                Ok(names) => grant.without(names.clone()),
                Err(_) => Grant::NOTHING,
            };
            // A grant can narrow only so often, which bounds the work that these messages cause.
            if let Some(grant) = self.guard.grant()
                && narrow(&grant) != grant
            {
                // A list that the tenant has no memory to keep takes everything.
                let has_room = self.guard.count_grant(&narrow(&grant)).is_ok();
                let stored = self.change_grant(backend, |grant| {
                    grant.map(|grant| {
                        if has_room {
                            narrow(grant)
                        } else {
                            Grant::NOTHING
                        }
                    })
                });
                self.agent.tasks.spawn(stored);
            }
            disabled?;
        }
        if update.contains_key("effectiveCapabilities") || update.contains_key("enabled") {
            return Err(RpcError::invalid_params(
                "a grant sent as a notification is ignored; only a request can carry one",
            ));
        }
        Ok(())
    }

    /// Puts the agent's grant in force before returning. The future ends when the calls that lost
    /// by it have, and it is stored.
    fn change_grant(
        &self,
        backend: &Backend,
        change: impl FnOnce(Option<&Grant>) -> Option<Grant>,
    ) -> BoxFuture<'static, Result<(), RpcError>> {
        let stopped = self.apply_grant(backend, change);
        if let Some(replica) = self.agent.replica() {
            replica.note_grants(|| Grants {
                own: self.guard.grant(),
                ..Grants::default()
            });
        }
        let enrollment = self.enrollment.clone();
        Box::pin(async move {
            stopped.await;
            enrollment.store().await.map_err(|error| {
                RpcError::internal(format!("The grant holds, but cannot be stored: {error}"))
            })
        })
    }

    /// Puts a grant in force for this session alone, before returning, and tells the backend. The
    /// future ends when the work that lost by it has.
    pub fn apply_grant(
        &self,
        backend: &Backend,
        change: impl FnOnce(Option<&Grant>) -> Option<Grant>,
    ) -> BoxFuture<'static, ()> {
        let channels = &self.outbound.channels;
        let revoked = self.guard.change(change, |it| channels.note_permit(it));
        let narrowed = backend.narrow();
        self.changes.wake();
        let dispatcher = self.deployment.dispatcher.clone();
        Box::pin(async move {
            narrowed.await;
            // An idle instance may hold a descriptor that the new permit would not open.
            if revoked.ended().await {
                dispatcher.pool.clear();
            }
        })
    }

    /// Takes up a grant for which another host has given the receipt.
    pub fn inherit_grant(self: &Arc<Self>, backend: &Backend, grant: &Grant) {
        let grant = grant.pinned(&self.deployment.offer());
        // A malformed grant leaves nothing too, and then the events must wait.
        let is_valid = grant != Grant::NOTHING;
        self.agent.receipts.owe();
        drop(self.apply_grant(backend, |_| Some(grant)));
        let this = self.clone();
        self.agent.spawn_until_closed(async move {
            this.enrollment.enrol().await;
            this.receipt_sent(is_valid);
        });
    }

    /// Derives the permit anew from the deployment's release, before returning. The grant only
    /// loses what has gone, so nothing new is granted (MCPL §17.5).
    pub fn follow_release(self: &Arc<Self>, backend: &Backend) -> BoxFuture<'static, ()> {
        let offer = self.deployment.offer();
        let before = self.guard.grant().as_ref().map(json::to_string);
        let stopped = self.apply_grant(backend, |grant| Some(grant?.pinned(&offer)));
        if self.agent.is_mcpl() {
            let this = self.clone();
            self.agent.spawn_until_closed(async move {
                let slot = this.agent.peer.reserve().await;
                this.manifest.announce(this.context(), slot);
            });
        }
        let this = self.clone();
        Box::pin(async move {
            stopped.await;
            if let Err(error) = this.enrollment.store_unless_replaced(before).await {
                let text = format_args!("A session's grant cannot be stored: {error}");
                this.context().warn(text);
            }
        })
    }

    /// Lets the host speak again. Call it once for each receipt that was owed, when that has been
    /// queued. The first valid grant starts delivery.
    pub fn receipt_sent(&self, is_valid: bool) {
        let (agent, outbound) = (self.agent.clone(), self.outbound.clone());
        self.agent.spawn_until_closed(async move {
            tokio::time::sleep(AFTER_RECEIPT).await;
            agent.receipts.pay();
            if is_valid {
                outbound.run().await;
            }
        });
        self.ask_for_model();
    }

    fn ask_for_model(&self) {
        let (model, guard) = (self.model.clone(), self.guard.clone());
        self.agent
            .spawn_until_closed(async move { model.ask(&guard).await });
    }
}
