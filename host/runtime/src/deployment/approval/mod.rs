//! Pinning: a deployment serves only what its operator has approved, and takes up approvals from
//! any host.

mod inheritance;
mod pins;
mod sightings;
mod vetting;

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use vivarium_policy::{ApprovalFilter, Approved, Offering, Pending, Pinned, Term};
use vivarium_protocol::RpcError;
use vivarium_sandbox::replaced_offering;
use vivarium_store::{ChangeTopic, Result, Scope};

pub(crate) use self::inheritance::inherit;
use self::{pins::Pins, sightings::Sightings};
use super::{Context, Deployment, Release};
use crate::backoff::SLOW_POLL;

/// How many withheld things one line of the log names.
const NAMED: usize = 5;
/// How many withheld things are remembered, since a server could invent names without end.
const REMEMBERED: usize = 4096;

/// A deployment's view of its pins.
pub(crate) struct Approval {
    deployment: Weak<Deployment>,
    context: Arc<Context>,
    /// The scope in which approvals are kept, which all callers share.
    pins: Scope,
    /// Whether the deployment runs for one caller that has state of its own.
    is_caller: bool,
    current: RwLock<Arc<Approved>>,
    withheld: Mutex<Withheld>,
    taken_up: watch::Sender<()>,
}

#[derive(Default)]
struct Withheld {
    /// The things that have been withheld since the last approval.
    terms: BTreeSet<(Pinned, String)>,
    /// Whether a task is waiting for their approval.
    is_followed: bool,
}

/// What is approved when a deployment starts on this state.
pub(super) async fn at_start(
    pins: &Scope,
    state: &Scope,
    release: &Release,
    is_vouched: bool,
) -> Result<Arc<Approved>> {
    if is_vouched {
        Pins::vouch(pins, release).await?;
    }
    if release.offer.declared().dynamic {
        Pins::carry_replaced(pins, state, release).await?;
    }
    read(pins, release).await
}

async fn read(pins: &Scope, release: &Release) -> Result<Arc<Approved>> {
    let approved = if release.may_change() {
        Approved::default()
    } else {
        Pins::open(pins, release).await?.into_approved()
    };
    Ok(release.share_approved(approved))
}

impl Approval {
    pub(super) fn new(
        deployment: &Weak<Deployment>,
        context: &Arc<Context>,
        pins: Scope,
        is_caller: bool,
        approved: Arc<Approved>,
    ) -> Arc<Self> {
        Arc::new(Self {
            deployment: deployment.clone(),
            context: context.clone(),
            pins,
            is_caller,
            current: approved.into(),
            withheld: Mutex::default(),
            taken_up: watch::Sender::new(()),
        })
    }

    /// Reads from the store what is approved for a release. A first run approves what it sees.
    pub async fn read(&self, release: &Release) -> Result<Arc<Approved>> {
        read(&self.pins, release).await
    }

    /// The approvals that are in force on this host.
    pub fn current(&self) -> Arc<Approved> {
        self.current.read().clone()
    }

    pub(super) fn set_current(&self, approved: Arc<Approved>) {
        *self.current.write() = approved;
        self.withheld.lock().terms.clear();
    }

    /// Fires when more has been approved.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.taken_up.subscribe()
    }

    pub(super) fn announce(&self) {
        self.taken_up.send_replace(());
    }

    /// Approves all of a release, whose very file somebody has approved.
    pub async fn vouch(&self, release: &Release) -> Result<()> {
        Pins::vouch(&self.pins, release).await
    }

    pub(super) async fn pending(&self) -> Result<Pending> {
        let release = self.context.release();
        if release.may_change() {
            return Ok(Pending::default());
        }
        let approved = self.read(&release).await?;
        let replaced = replaced_offering(&mut self.context.scope.begin(), release.digest).await?;
        let mut filter = ApprovalFilter::new(&approved, release.offer.policy());
        filter.manifest(release.offer.declared());
        filter.offering(replaced.as_ref().unwrap_or(&release.surface.offering));
        let sighted = Sightings::read(self.sightings(), release.digest).await?;
        let terms = filter.withheld.into_iter().chain(sighted);
        Ok(Pending::new(&approved, terms))
    }

    /// Stores the approval of these changes, for every host to take up.
    pub(super) async fn record(&self, pending: &Pending) -> Result<()> {
        if !pending.is_empty() {
            let release = self.context.release();
            let terms: Vec<_> = pending.terms().cloned().collect();
            let approve = |pins: &mut Pins| pins.approve(&terms, self.set_up(&release));
            Pins::change(&self.pins, &release, approve).await?;
        }
        Ok(())
    }

    pub(super) async fn end_first_sight(&self) -> Result<()> {
        self.change_pins(Pins::end_first_sight).await
    }

    pub(super) async fn end_first_sight_of_needs(&self) -> Result<()> {
        self.change_pins(Pins::end_first_sight_of_needs).await
    }

    async fn change_pins(&self, change: fn(&mut Pins)) -> Result<()> {
        let release = self.context.release();
        if !release.may_change() {
            Pins::change(&self.pins, &release, change).await?;
        }
        Ok(())
    }

    /// The id of this deployment's state, if it shares its pins with other set-ups and what its
    /// plugin offers can depend on the flags.
    fn set_up(&self, release: &Release) -> Option<i64> {
        let state = self.context.scope.id();
        let is_apart = !self.is_caller && state != self.pins.id();
        (is_apart && !release.file_has_offering()).then_some(state)
    }

    /// The scope in which sightings are kept. Callers share them, but set-ups do not, since their
    /// flags differ.
    fn sightings(&self) -> &Scope {
        if self.is_caller {
            &self.pins
        } else {
            &self.context.scope
        }
    }

    /// Gives the approved part of an offering, and withholds the rest.
    pub(super) fn filter(&self, release: &Release, offering: &Offering) -> Offering {
        let approved = self.current();
        let mut filter = ApprovalFilter::new(&approved, release.offer.policy());
        let passed = filter.offering(offering);
        self.withhold(&filter.withheld);
        passed
    }

    /// Tells the operator of what is newly withheld, and waits for its approval.
    pub(super) fn withhold(&self, terms: &[Term]) {
        let mut withheld = self.withheld.lock();
        let mut new = Vec::new();
        for term in terms {
            if withheld.terms.len() < REMEMBERED
                && withheld.terms.insert((term.kind, term.name.clone()))
            {
                new.push(term.to_string());
            }
        }
        if new.is_empty() {
            return;
        }
        let more = if new.len() > NAMED {
            format!("; and {} more", new.len() - NAMED)
        } else {
            String::new()
        };
        self.context.warn(format_args!(
            "Withheld until approved: {}{more}. To see the changes, run {}",
            new[..new.len().min(NAMED)].join("; "),
            self.context.sandbox.approval_command()
        ));
        if !std::mem::replace(&mut withheld.is_followed, true)
            && let Some(deployment) = self.deployment.upgrade()
        {
            self.follow(deployment);
        }
    }

    /// Takes up approvals for as long as anything is withheld.
    fn follow(&self, deployment: Arc<Deployment>) {
        let mut changes = self.pins.changes(&[ChangeTopic::Kept]);
        self.context.shutdown.spawn_until_draining(async move {
            let approval = &deployment.approval;
            loop {
                if let Err(error) = deployment.take_up_approvals().await {
                    let text = format_args!("Cannot read what is approved: {error}");
                    approval.context.warn(text);
                }
                if !approval.goes_on_following() {
                    return;
                }
                let _ = tokio::time::timeout(SLOW_POLL, changes.changed()).await;
            }
        });
    }

    fn goes_on_following(&self) -> bool {
        let mut withheld = self.withheld.lock();
        withheld.is_followed = !withheld.terms.is_empty();
        withheld.is_followed
    }

    pub fn withholds_tool(&self, name: &str) -> bool {
        let term = (Pinned::Tool, name.into());
        self.withheld.lock().terms.contains(&term)
    }

    /// The answer to a call of a tool that is not listed.
    pub fn unknown_tool(&self, name: &str) -> RpcError {
        if self.withholds_tool(name) {
            RpcError::invalid_params(format!(
                "The tool {name:.100} is new or has changed, so it is withheld until the operator \
                 runs {}",
                self.context.sandbox.approval_command()
            ))
        } else {
            RpcError::invalid_params(format!("Unknown tool {name:.100}"))
        }
    }
}
