//! The life of a call: admit, queue, run, commit, and run again if that is safe and needed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Limit, LimitReached, Name, Permit};
use vivarium_protocol::{RpcError, code, mcpl::Capability};
use vivarium_quota::{Held, Weigh};
use vivarium_sandbox::{
    Call, CallId, CompileError, Entry, ErrorKind, Failure, Fault, Finished, Instance, Observer,
    Stop,
};
use vivarium_store::{CallEntry, Error as StoreError, SubscriberId};

use crate::{
    Deployment,
    authority::{Authority, Ticket},
    background::Duty,
    backoff::jitter,
    folder_lock,
    pool::Admission,
    session::Turn,
    traces::Parent,
    turns::Need,
    witness::{Audited, Verdict},
};

/// How often background work runs again because a grant changed just as it committed.
const MOST_REGRANTS: u32 = 4;

/// On whose authority, and on whose behalf, a guest is to be entered.
pub(crate) struct Order<'a> {
    pub id: CallId,
    pub authority: &'a Authority,
    /// What the permit must have for the handler to exist.
    pub capability: Option<Capability>,
    pub feature_set: Option<&'a Name>,
    pub caller: Option<Arc<SubscriberId>>,
    /// The agent that asks for it, even one that is no `caller`.
    pub agent: Option<&'a Arc<SubscriberId>>,
    pub parent: Option<&'a Parent>,
    pub observer: Option<Arc<dyn Observer>>,
    pub respondent: Option<Arc<vivarium_sandbox::Respondent>>,
    pub model: Option<Arc<vivarium_protocol::json::Object>>,
    pub cancel: &'a CancellationToken,
    /// Goes ahead of the calls that are queued.
    pub is_urgent: bool,
    /// Keeps it from starting while its agent is not reading.
    pub turn: Option<Turn<'a>>,
    /// For background work: what fences its commit.
    pub duty: Option<Duty<'a>>,
}

impl<'a> Order<'a> {
    pub fn new(
        authority: &'a Authority,
        feature_set: Option<&'a Name>,
        cancel: &'a CancellationToken,
    ) -> Self {
        let id = CallId::fresh();
        Self {
            id,
            authority,
            capability: None,
            feature_set,
            caller: None,
            agent: None,
            parent: None,
            observer: None,
            respondent: None,
            model: None,
            cancel,
            is_urgent: false,
            turn: None,
            duty: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The permit does not allow the call, which did not run.
    #[error("{}", .0.message)]
    Denied(RpcError),
    #[error(transparent)]
    Overloaded(LimitReached),
    #[error(transparent)]
    Unloadable(Arc<CompileError>),
    #[error(transparent)]
    Stopped(#[from] Stop),
    /// The work belongs to another host by now, or is no longer wanted.
    #[error("The work was taken over or withdrawn")]
    Fenced,
    #[error("The call has questions")]
    Unanswered(Vec<vivarium_sandbox::Question>),
    /// It committed nothing, and its error is one of the protocol.
    #[error("{}", .0.message)]
    Rejected(RpcError),
    /// It ran and committed nothing. The message ends with whatever the host refused it.
    #[error("{}", .0.message)]
    Failed(Failure),
}

impl From<CallError> for RpcError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Denied(error) | CallError::Rejected(error) => error,
            CallError::Overloaded(_) | CallError::Stopped(Stop::Shutdown) => {
                Self::new(code::OVERLOADED, error)
            }
            CallError::Stopped(Stop::Revoked) => Self::new(code::CAPABILITY_DENIED, error),
            CallError::Failed(Failure {
                kind: ErrorKind::Invalid | ErrorKind::NotFound,
                ..
            }) => Self::invalid_params(error),
            _ => Self::internal(error),
        }
    }
}

/// Whether a handler exists under a permit, as MCPL §6.6 reports it.
pub(crate) fn admit(
    permit: &Permit,
    capability: Option<Capability>,
    feature_set: Option<&Name>,
) -> Result<(), RpcError> {
    if let Some(capability) =
        capability.filter(|capability| !permit.capabilities().has(*capability))
    {
        let error = RpcError::new(
            code::CAPABILITY_DENIED,
            format!("This session has not been granted {capability}"),
        );
        return Err(error.with_data(json!({"capability": capability.path()})));
    }
    let Some(name) = feature_set else {
        return Ok(());
    };
    let disabled = |denial| {
        RpcError::new(code::FEATURE_SET_NOT_ENABLED, denial).with_data(json!({"featureSet": name}))
    };
    permit.require_feature_set(name).map_err(disabled)
}

/// An attempt that committed nothing.
struct Setback {
    error: CallError,
    can_run_again: bool,
}

impl<E: Into<CallError>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            can_run_again: true,
        }
    }
}

impl Deployment {
    /// Runs a call and commits it. Do not drop the future: cancel the order, so that its I/O is
    /// waited for.
    pub(crate) async fn call<E: Audited>(
        &self,
        order: Order<'_>,
        entry: E,
    ) -> Result<E::Output, CallError> {
        self.call_checked(&order, &Arc::new(entry), |_| Ok(()))
            .await
    }

    /// The same, but nothing commits unless `check` accepts the guest's answer.
    pub(crate) async fn call_checked<E: Audited>(
        &self,
        order: &Order<'_>,
        entry: &Arc<E>,
        check: impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<E::Output, CallError> {
        let _counted = self.calls.token();
        let agent = order.agent.map(Arc::as_ref);
        let mut witness = self.witness(
            (E::ACTION, entry.name()),
            agent,
            order.parent,
            Verdict::Cancelled,
        );
        let outcome = self.persist(order, &witness.entry(), entry, &check).await;
        witness.end(outcome.as_ref().map_or_else(Verdict::from, |_| Verdict::Ok));
        outcome
    }

    /// Attempts a call until it commits, or cannot be run again.
    async fn persist<E: Audited>(
        &self,
        order: &Order<'_>,
        audit: &Arc<CallEntry>,
        entry: &Arc<E>,
        check: &impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<E::Output, CallError> {
        if self.calls.is_closed() {
            return Err(Stop::Shutdown.into());
        }
        let admission = self.pool.admit().map_err(CallError::Overloaded)?;
        let (mut contention, mut regrants, mut need) = (None, 0, Need::of(entry.name()));
        loop {
            let grants = order.duty.as_ref().map(|_| self.background.version());
            let Setback {
                error,
                can_run_again,
            } = match self
                .attempt(order, audit, &admission, &mut need, entry, check)
                .await
            {
                Ok(output) => return Ok(output),
                Err(setback) => setback,
            };
            match error {
                // The new permit may still allow it.
                CallError::Stopped(Stop::Revoked) if can_run_again => {}
                CallError::Fenced if can_run_again && regrants < MOST_REGRANTS => {
                    regrants += 1;
                    if Box::pin(self.catch_up()).await.is_err()
                        || grants == Some(self.background.version())
                    {
                        return Err(error);
                    }
                }
                CallError::Failed(Failure {
                    kind: ErrorKind::Conflict,
                    ..
                }) if can_run_again => match &contention {
                    None => contention = Some((self.contended.lock().await, Instant::now())),
                    Some((_, since)) if since.elapsed() > self.limits().time(Limit::WallTime) => {
                        return Err(error);
                    }
                    // Now the rival is most likely another host.
                    Some(_) => Box::pin(tokio::time::sleep(jitter(Duration::from_millis(3)))).await,
                },
                error => return Err(error),
            }
        }
    }

    async fn attempt<E: Entry>(
        &self,
        order: &Order<'_>,
        audit: &Arc<CallEntry>,
        admission: &Admission<'_>,
        need: &mut Need<'_>,
        entry: &Arc<E>,
        check: &impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<E::Output, Setback> {
        let ticket = order.authority.ticket();
        let permit = &ticket.term.permit;
        admit(permit, order.capability, order.feature_set).map_err(CallError::Denied)?;
        if order
            .duty
            .as_ref()
            .is_some_and(|duty| !duty.is_wanted(permit))
        {
            return Err(CallError::Denied(RpcError::new(
                code::CAPABILITY_DENIED,
                "No subscriber wants it",
            ))
            .into());
        }
        let release = self.release();
        let takes_turns = self.takes_turns(&release.offer);
        let waiting = async {
            // An agent's call has been through the gateway's check.
            if order.duty.is_some() && !self.scope.freshness().is_fresh() {
                Box::pin(self.scope.freshness().regained()).await;
            }
            let slot = match &order.turn {
                Some(turn) => {
                    turn.take(order.is_urgent, || admission.slot(order.is_urgent))
                        .await
                }
                None => admission.slot(order.is_urgent).await,
            };
            let program = release.program().await.map_err(CallError::Unloadable)?;
            let needs_locks = self.pool.width() == 1 && !permit.environment().mounts.is_empty();
            let locks = if needs_locks {
                Box::pin(folder_lock::lock(permit))
                    .await
                    .map_err(CallError::Overloaded)?
            } else {
                Vec::new()
            };
            let turn = if takes_turns {
                Box::pin(self.turn_for(need)).await?
            } else {
                None
            };
            Ok::<_, CallError>((slot, program, locks, turn))
        };
        let (slot, program, _locks, turn) = tokio::select! {
            biased;
            ready = waiting => ready?,
            stop = async { self.stop(order, &ticket).await } => return Err(stop.into()),
        };
        self.check_stop(order, &ticket)?;

        let idle = self.pool.take(&slot, &program, permit.environment());
        let instance = match idle.filter(|instance| instance.has_current_folders()) {
            Some(instance) => instance,
            None => Instance::new(&program, &self.enclosure, permit.environment())
                .map_err(CallError::Failed)?,
        };
        let mut call = Call::new(order.id, permit.clone(), &self.scope);
        (call.caller, call.feature_set, call.observer) = (
            order.caller.clone(),
            order.feature_set.cloned(),
            order.observer.clone(),
        );
        call.model = if order.duty.is_some() {
            self.model.lock().clone()
        } else {
            order.model.clone()
        };
        call.agent = order.agent.cloned();
        call.transaction.audit(audit.clone(), None);
        call.respondent.clone_from(&order.respondent);
        order.duty.iter().for_each(|duty| duty.begin(&mut call));
        if takes_turns && release.offer.manifest().concurrency.get() == 1 {
            call.transaction.respect_turns(turn.as_ref());
        }
        let Finished {
            mut call,
            outcome,
            instance,
        } = instance
            .run(call, entry.clone(), self.stop(order, &ticket))
            .await;

        if takes_turns && self.lacked_turn(need, &call) {
            return Err(CallError::Failed(StoreError::Conflict.into()).into());
        }
        if takes_turns && call.can_run_again() {
            call.transaction.respect_turns(turn.as_ref());
        }
        let has_writes = call.has_writes();
        // Only a call that succeeds commits from here on.
        call.transaction
            .audit(audit.clone(), Some(Verdict::Ok.name()));
        let (outcome, _held) = self.hold_result(outcome);
        let outcome = match outcome.and_then(|output| Ok(check(&output).map(|()| output)?)) {
            Ok(_) | Err(Fault::Failed(_) | Fault::Trap(_)) if !call.wants.questions.is_empty() => {
                Err(unanswered(&mut call))
            }
            Ok(output) => self
                .commit(order, &ticket, &mut call)
                .await
                .map(|()| output),
            Err(fault) => Err(self.explain(fault, &call)),
        };
        // An instance whose writes were discarded may remember them.
        if let Some(instance) = instance
            .filter(|_| (outcome.is_ok() || !has_writes) && !ticket.term.revoked.is_cancelled())
            && !self.is_rehearsing()
        {
            self.pool.put_back(instance, &self.enclosure.account);
        }
        outcome.map_err(|error| Setback {
            error,
            can_run_again: call.can_run_again(),
        })
    }

    /// Finds room for a call's result before anything commits, since afterwards it must reach its
    /// caller.
    fn hold_result<T: Weigh>(&self, outcome: Result<T, Fault>) -> (Result<T, Fault>, Option<Held>) {
        let weight = match &outcome {
            _ if !self.account().is_shared() => 0,
            Ok(output) => output.weight(),
            Err(Fault::Failed(failure)) => failure.message.weight(),
            Err(_) => 0,
        };
        match self.account().hold_message(weight) {
            Ok(held) => (outcome, held),
            Err(reached) => (Err(reached.into()), None),
        }
    }

    async fn commit(
        &self,
        order: &Order<'_>,
        ticket: &Ticket,
        call: &mut Call,
    ) -> Result<(), CallError> {
        // The host may have been frozen while the call ran.
        if call.has_writes() {
            let stale = |stale| CallError::Failed(Failure::new(ErrorKind::Unavailable, stale));
            self.scope.freshness().require().await.map_err(stale)?;
        }
        // In this order, a fence that already shows a narrowing implies that the ticket shows it
        // too.
        order.duty.iter().for_each(|duty| duty.fence(call));
        self.check_stop(order, ticket)?;
        call.commit().await.map_err(|error| match error {
            StoreError::Fenced => CallError::Fenced,
            error => CallError::Failed(error.into()),
        })
    }

    fn check_stop(&self, order: &Order<'_>, ticket: &Ticket) -> Result<(), Stop> {
        let signals = [
            (order.cancel, Stop::Cancelled),
            (&self.halted, Stop::Shutdown),
            (&ticket.term.revoked, Stop::Revoked),
        ];
        signals
            .into_iter()
            .find(|(signal, _)| signal.is_cancelled())
            .map_or(Ok(()), |(_, stop)| Err(stop))
    }

    fn stop(
        &self,
        order: &Order<'_>,
        ticket: &Ticket,
    ) -> impl Future<Output = Stop> + Send + use<> {
        let (cancel, halted, term) = (
            order.cancel.clone(),
            self.halted.clone(),
            ticket.term.clone(),
        );
        async move {
            tokio::select! {
                biased;
                () = cancel.cancelled() => Stop::Cancelled,
                () = halted.cancelled() => Stop::Shutdown,
                () = term.revoked.cancelled() => Stop::Revoked,
            }
        }
    }

    fn explain(&self, fault: Fault, call: &Call) -> CallError {
        let mut failure = match fault {
            Fault::Stopped(stop) => return stop.into(),
            Fault::Failed(failure) => failure,
            Fault::Limit(_) | Fault::Trap(_) => {
                self.warn(&fault);
                Failure::new(
                    if matches!(fault, Fault::Limit(_)) {
                        ErrorKind::Limit
                    } else {
                        ErrorKind::Other
                    },
                    fault,
                )
            }
        };
        // A guest meets a folder that it was not given as a path that does not exist, without
        // asking the host.
        let ungiven = call
            .permit
            .offer()
            .shortfalls()
            .iter()
            .filter(|lack| lack.feature_set.is_none())
            .map(ToString::to_string);
        let notes: Vec<_> = if call.refusals().is_empty() && failure.kind != ErrorKind::Denied {
            ungiven.collect()
        } else {
            call.refusals().into()
        };
        for note in notes {
            if !failure.message.contains(&note) {
                failure.message.extend(["\n", &note]);
            }
        }
        let is_stateless = call
            .respondent
            .as_ref()
            .is_some_and(|respondent| respondent.edge.revision.is_stateless());
        if failure.kind == ErrorKind::Unavailable
            && is_stateless
            && !call.wants.capabilities.is_empty()
        {
            return CallError::Rejected(vivarium_protocol::envelope::missing_capability(
                call.wants.capabilities.clone().into(),
                failure.message,
            ));
        }
        if call.wants.is_escalated && failure.kind != ErrorKind::Conflict {
            return CallError::Rejected(CallError::Failed(failure).into());
        }
        CallError::Failed(failure)
    }
}

fn unanswered(call: &mut Call) -> CallError {
    match call.can_run_again() {
        true => CallError::Unanswered(std::mem::take(&mut call.wants.questions)),
        false => CallError::Failed(Failure::invalid(
            "The call had an outside effect while a question was unanswered, so it cannot run again",
        )),
    }
}
