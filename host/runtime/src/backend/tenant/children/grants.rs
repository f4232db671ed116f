//! MCPL: one manifest made of the children's, and one grant shared out among them.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::timeout;
use vivarium_policy::{Grant, Name, Offer};
use vivarium_protocol::{
    RpcError,
    json::Object,
    jsonrpc::Params,
    mcpl::{self, Capabilities, Capability, Receipt, Unavailable},
    object,
};

use super::{Aggregate, Asked, PATIENCE, State, members::Child};
use crate::session::{Handled, grant::needs_mcpl, proxy::Members, replica::Grants, request::raw};

/// Hooks, inference and channels are left to each deployment's own endpoint.
fn carried() -> Capabilities {
    [Capability::Tools, Capability::PushEvents]
        .into_iter()
        .collect()
}

/// The feature sets that need nothing more, with what each uses.
fn offered(offer: &Offer) -> impl Iterator<Item = (&Name, Capabilities)> {
    offer
        .feature_sets()
        .map(|(name, feature)| (name, feature.uses))
        .filter(|(_, uses)| uses.within(carried()))
}

impl Child {
    /// Its part of a grant, in its own names.
    fn share(&self, grant: &Grant, offer: &Offer) -> Grant {
        let selected =
            offered(offer).filter(|(name, _)| grant.selects(&self.label.prefix.feature_set(name)));
        let enabled = Some(selected.map(|(name, _)| name.to_string()).collect());
        Grant::Mcpl {
            capabilities: grant.capabilities() & carried(),
            enabled,
            disabled: Vec::new(),
        }
    }

    /// Puts a grant in force before returning. The future ends when the calls that lost by it have,
    /// with any warning.
    fn impose(&self, grant: Grant) -> impl Future<Output = Option<String>> + use<> {
        let (session, stopping) = (
            self.session.clone(),
            self.session.apply_grant(move |_| Some(grant)),
        );
        // What was listed under another grant must not stand in for this one's.
        self.shelf.lock().clear();
        async move {
            stopping.await;
            // Its successor will store it.
            (!session.is_closed()).then_some(())?;
            let stored = session.store_grant().await;
            timeout(PATIENCE, session.deployment.background.started())
                .await
                .ok();
            stored.err().map(|_| {
                format!(
                    "{}: the grant holds, but cannot be stored",
                    session.deployment.name
                )
            })
        }
    }

    /// Adds to the receipt. A plugin that refuses the grant loses its feature sets, and costs the
    /// others nothing.
    fn accept(&self, grant: &Grant, receipt: &mut Receipt) -> Grant {
        let offer = self.session.deployment.offer();
        let share = self.share(grant, &offer);
        let own = offer.receipt(&share);
        receipt.notes.extend(
            own.reason
                .map(|reason| format!("{}: {reason}", self.label.prefix.as_str())),
        );
        let share = if own.accepted {
            share.pinned(&offer)
        } else {
            share.mcp_only()
        };
        for (name, uses) in offered(&offer) {
            let missing_capabilities = uses - grant.capabilities();
            if !(share.selects(name) && missing_capabilities.is_empty()) {
                let (feature_set, effect) =
                    (self.label.prefix.feature_set(name), "disabled".into());
                receipt.unavailable_features.push(Unavailable {
                    feature_set,
                    missing_capabilities,
                    effect,
                });
            }
        }
        share
    }
}

impl Aggregate {
    pub(super) fn manifest(&self) -> Value {
        let (mut capabilities, mut feature_sets) = (Capabilities::NONE, Object::new());
        for child in self.children() {
            let release = child.session.deployment.release();
            for (name, uses) in offered(&release.offer) {
                capabilities = capabilities | uses;
                let declaration = release.advertisement["featureSets"][&**name].clone();
                feature_sets.insert(child.label.prefix.feature_set(name), declaration);
            }
        }
        let mut manifest = object! { "version": mcpl::VERSION };
        manifest.extend(capabilities.advertisement());
        manifest.insert("featureSets".into(), feature_sets.into());
        let mut manifest = Value::Object(manifest);
        let revision =
            mcpl::manifest::revision(&manifest).expect("a prefix keeps an identifier valid");
        manifest["revision"] = revision.to_string().into();
        manifest
    }

    pub(super) fn update_grant(
        self: &Arc<Self>,
        asked: Asked,
        params: Params<'_>,
    ) -> Result<Handled, RpcError> {
        self.hello
            .get()
            .filter(|hello| hello.is_mcpl)
            .ok_or_else(needs_mcpl)?;
        let place = self.take_place()?;
        let given = params
            .parse()
            .and_then(|update| Grant::from_request(update).map_err(RpcError::invalid_params));
        // The agent may have meant a malformed policy to take something away, so it takes
        // everything.
        let grant = given.clone().unwrap_or(Grant::NOTHING);
        let mut receipt = Receipt {
            accepted: true,
            ..Receipt::default()
        };
        self.receipts_owed.send_modify(|owed| *owed += 1);
        let (children, imposing): (Vec<_>, Vec<_>) = {
            let mut state = self.state.lock();
            state.newcomers_grant = Some(grant.mcp_only());
            let impose = |child: &Arc<Child>| {
                child.session.owe_receipt();
                child.is_granted.fetch_or(given.is_ok(), SeqCst);
                (
                    child.clone(),
                    child.impose(child.accept(&grant, &mut receipt)),
                )
            };
            let imposed = state.children.values().map(impose).unzip();
            self.replicate_grant(&state);
            imposed
        };
        let this = self.clone();
        self.tasks.spawn(async move {
            receipt
                .notes
                .extend(join_all(imposing).await.into_iter().flatten());
            receipt.mode = (!receipt.unavailable_features.is_empty()).then(|| "degraded".into());
            let is_valid = given.is_ok();
            let saved = if let Some(replica) = this.replica.get() {
                replica.saved().await
            } else {
                Ok(())
            };
            let outcome = given
                .and(saved.map_err(RpcError::internal))
                .and_then(|()| raw(receipt));
            asked.outlet.send(this.write(&asked, outcome)).await;
            children
                .iter()
                .for_each(|child| child.session.receipt_sent(is_valid));
            this.receipts_owed.send_modify(|owed| *owed -= 1);
            drop(place);
        });
        Ok(Handled::Later)
    }

    /// The Notification form, which can only disable.
    pub(super) fn narrow_grant(&self, params: Params<'_>) {
        let is_mcpl = self.hello.get().is_some_and(|hello| hello.is_mcpl);
        let disabled = params
            .parse::<Members>()
            .ok()
            .and_then(|mut update| update.remove("disabled"));
        let Some(disabled) = disabled.filter(|disabled| is_mcpl && disabled.get() != "null") else {
            return;
        };
        let everything = Grant::Mcpl {
            capabilities: carried(),
            enabled: None,
            disabled: Vec::new(),
        };
        let left = serde_json::from_str(disabled.get())
            .map_or(Grant::NOTHING, |names| everything.without(names));
        let mut state = self.state.lock();
        if left == Grant::NOTHING {
            state.newcomers_grant = None;
        }
        for child in state.children.values() {
            let Some(grant) = child.session.grant.lock().clone() else {
                continue;
            };
            let offer = child.session.deployment.offer();
            let is_lost = |name: &&Name| {
                grant.selects(name) && !left.selects(&child.label.prefix.feature_set(name))
            };
            let lost = offered(&offer)
                .map(|(name, _)| name)
                .filter(is_lost)
                .map(Name::to_string)
                .collect();
            let narrowed = if left == Grant::NOTHING {
                Grant::NOTHING
            } else {
                grant.without(lost)
            };
            if narrowed != grant {
                self.tasks.spawn(child.impose(narrowed));
            }
        }
        self.replicate_grant(&state);
    }

    /// Has the shares stored for other hosts.
    fn replicate_grant(&self, state: &State) {
        let Some(replica) = self.replica.get() else {
            return;
        };
        let share = |child: &Arc<Child>| {
            Some((
                child.session.deployment.state_id(),
                child.session.grant.lock().clone()?,
            ))
        };
        let shares = state
            .children
            .values()
            .filter(|child| child.is_granted.load(SeqCst))
            .filter_map(share)
            .collect();
        replica.note_grants(Grants {
            own: state.newcomers_grant.clone(),
            shares,
        });
    }

    /// For one that is being adopted, before it has children. They get serials above `serial`.
    pub(in crate::session) fn inherit(&self, serial: u64, newcomers_grant: Option<Grant>) {
        let state = &mut *self.state.lock();
        (state.last_serial, state.newcomers_grant) = (serial, newcomers_grant);
    }

    /// A deployment that restarted keeps its share. A new one has its tools, and the rest at the
    /// next grant (MCPL §17.5). Until then nothing is stored or delivered, so the events that wait
    /// for the agent are not skipped.
    pub(super) fn regrant(&self, state: &State, child: &Arc<Child>, earlier: Option<&Child>) {
        let offer = child.session.deployment.offer();
        let earlier = earlier.filter(|earlier| earlier.is_granted.load(SeqCst));
        let Some(share) = earlier.and_then(|earlier| earlier.session.grant.lock().clone()) else {
            let scope = child.session.deployment.state_id();
            if let Some(share) = self
                .replica
                .get()
                .and_then(|replica| replica.share_of(scope))
            {
                child.is_granted.store(true, SeqCst);
                return child.session.inherit(&share);
            }
            let grant = state.newcomers_grant.clone();
            grant
                .into_iter()
                .for_each(|grant| drop(child.session.apply_grant(move |_| Some(grant))));
            return;
        };
        child.is_granted.store(true, SeqCst);
        child.session.owe_receipt();
        let (imposing, mut owed) = (
            child.impose(share.pinned(&offer)),
            self.receipts_owed.subscribe(),
        );
        let session = child.session.clone();
        tokio::spawn(async move {
            imposing.await;
            owed.wait_for(|owed| *owed == 0).await.ok();
            session.receipt_sent(true);
        });
    }
}
