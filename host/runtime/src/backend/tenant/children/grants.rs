//! Sharing the agent's one grant out among the children, whose guards then enforce it.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use vivarium_policy::{Grant, Name};
use vivarium_protocol::{
    jsonrpc::Params,
    mcpl::{Capabilities, Capability, Receipt, Unavailable},
};

use super::{Child, Children, State};
use crate::session::{grants::read_disabled, replica::Grants};

/// Gives a child's part of a grant, in its own names, and adds to the receipt. A plugin that
/// refuses the grant loses its feature sets, and costs the others nothing.
fn share_of(child: &Child, grant: &Grant, receipt: &mut Receipt) -> Grant {
    let (offer, prefix) = (child.binding().deployment.offer(), &child.label.prefix);
    let offered = offer.feature_sets();
    let selected = offered.filter(|(name, _)| grant.selects(&prefix.feature_set(name)));
    let asked = Grant::Mcpl {
        capabilities: grant.capabilities(),
        enabled: Some(selected.map(|(name, _)| name.to_string()).collect()),
        disabled: Vec::new(),
    };
    let own = offer.receipt(&asked);
    if let Some(reason) = own.reason {
        receipt.notes.push(format!("{}: {reason}", prefix.as_str()));
    }
    let share = if own.accepted {
        asked.pinned(&offer)
    } else {
        asked.mcp_only()
    };
    for (name, feature) in offer.feature_sets() {
        let missing_capabilities = feature.uses - grant.capabilities();
        if !share.selects(name) || !missing_capabilities.is_empty() {
            receipt.unavailable_features.push(Unavailable {
                feature_set: prefix.feature_set(name),
                missing_capabilities,
                effect: "disabled".into(),
            });
        }
    }
    share
}

impl Children {
    /// Puts a grant in force in every child before returning; one that is malformed takes
    /// everything. The future gives the receipt once the calls that lost by it have ended. Each of
    /// the children that are returned is then owed that receipt.
    pub(in crate::backend::tenant) fn share_out(
        &self,
        given: Option<&Grant>,
    ) -> (BoxFuture<'static, Receipt>, Vec<Arc<Child>>) {
        let grant = &given.cloned().unwrap_or(Grant::NOTHING);
        let mut receipt = Receipt {
            accepted: true,
            ..Receipt::default()
        };
        let mut state = self.state.lock();
        state.newcomers_grant = Some(grant.mcp_only());
        state.granted = grant.capabilities();
        let mut imposing = Vec::new();
        for child in state.children.values() {
            child.binding().agent.receipts.owe();
            if given.is_some() {
                child.mark_granted();
            }
            imposing.push(child.impose(share_of(child, grant, &mut receipt)));
        }
        self.replicate(&state);
        self.changed.send_replace(());
        let receipt = Box::pin(async move {
            receipt
                .notes
                .extend(join_all(imposing).await.into_iter().flatten());
            receipt.mode = (!receipt.unavailable_features.is_empty()).then(|| "degraded".into());
            receipt
        });
        (receipt, state.children.values().cloned().collect())
    }

    /// Takes the Notification form, which can only disable.
    pub(in crate::backend::tenant) fn narrow(&self, params: Params<'_>) {
        let disabled = params
            .parse()
            .ok()
            .and_then(|update| read_disabled(&update));
        let Some(disabled) = disabled.filter(|_| self.agent.is_mcpl()) else {
            return;
        };
        let everything = Grant::Mcpl {
            capabilities: Capability::ALL.iter().copied().collect(),
            enabled: None,
            disabled: Vec::new(),
        };
        let left = disabled.map_or(Grant::NOTHING, |names| everything.without(names));
        let mut state = self.state.lock();
        if left == Grant::NOTHING {
            state.newcomers_grant = None;
            state.granted = Capabilities::NONE;
        }
        for child in state.children.values() {
            let Some(grant) = child.binding().guard.grant() else {
                continue;
            };
            let narrowed = if left == Grant::NOTHING {
                Grant::NOTHING
            } else {
                let (offer, prefix) = (child.binding().deployment.offer(), &child.label.prefix);
                let names = offer.feature_sets().map(|(name, _)| name);
                let lost =
                    names.filter(|it| grant.selects(it) && !left.selects(&prefix.feature_set(it)));
                grant.without(lost.map(Name::to_string).collect())
            };
            if narrowed != grant {
                self.agent.tasks.spawn(child.impose(narrowed));
            }
        }
        self.replicate(&state);
        self.changed.send_replace(());
    }

    /// The capabilities that the agent has granted the endpoint as a whole.
    pub(in crate::backend::tenant) fn granted(&self) -> Capabilities {
        self.state.lock().granted
    }

    /// Has the shares stored for other hosts.
    fn replicate(&self, state: &State) {
        let share =
            |child: &Arc<Child>| Some((child.binding().deployment.state_id(), child.share()?));
        if let Some(replica) = self.agent.replica() {
            replica.note_grants(|| Grants {
                own: state.newcomers_grant.clone(),
                shares: state.children.values().filter_map(share).collect(),
            });
        }
    }

    /// Takes over from another host, before there are children. They get serials above `serial`.
    pub fn inherit(&self, serial: u64, newcomers_grant: Option<Grant>) {
        let mut state = self.state.lock();
        self.agent.peer.set_serial(serial);
        state.last_serial = serial;
        state.newcomers_grant = newcomers_grant;
    }

    /// A deployment that restarted keeps its share. A new one has its tools, and the rest at the
    /// next grant (MCPL §17.5). Until then nothing is stored or delivered, so the events that wait
    /// for the agent are not skipped.
    pub(super) fn grant_newcomer(&self, state: &mut State, child: &Child, earlier: Option<&Child>) {
        let (binding, backend) = (child.binding().clone(), child.session().backend());
        let deployment = &child.binding().deployment;
        let replica = self.agent.replica();
        if let Some(share) = earlier.and_then(Child::share) {
            child.mark_granted();
            binding.agent.receipts.owe();
            let imposing = child.impose(share.pinned(&deployment.offer()));
            let agent = self.agent.clone();
            tokio::spawn(async move {
                imposing.await;
                agent.receipts.all_paid().await;
                binding.receipt_sent(true);
            });
        } else if let Some(share) = replica.and_then(|it| it.share_of(deployment.state_id())) {
            child.mark_granted();
            state.granted = state.granted | share.capabilities();
            binding.inherit_grant(&backend, &share);
        } else if let Some(grant) = state.newcomers_grant.clone() {
            binding.guard.set_provisional(true);
            drop(binding.apply_grant(&backend, |_| Some(grant)));
        }
    }
}
