//! One run of a call, from its ticket to its commit.

use std::{fs::File, sync::Arc};

use vivarium_policy::Permit;
use vivarium_protocol::{RpcError, code};
use vivarium_quota::{Held, Weigh};
use vivarium_sandbox::{Call, Entry, ErrorKind, Failure, Fault, Finished, Instance, Program, Stop};
use vivarium_store::{CallEntry, Error as StoreError, Turn};

use super::{
    CallError, CallOptions, Dispatcher, folder_lock,
    pool::{Admission, Slot},
    turns::TurnHistory,
};
use crate::{audit::Verdict, authority::Ticket, deployment::Release, session::guard};

/// An attempt that committed nothing.
pub(super) enum FailedAttempt {
    Repeatable(CallError),
    /// The attempt had an effect outside the store, so the call cannot run again.
    Final(CallError),
}

impl<E: Into<CallError>> From<E> for FailedAttempt {
    fn from(error: E) -> Self {
        Self::Repeatable(error.into())
    }
}

/// What an attempt holds while it runs. The fields are released in this order.
struct Resources<'a> {
    turn: Option<Turn>,
    _folder_locks: Vec<File>,
    program: Arc<Program>,
    slot: Slot<'a>,
}

impl Dispatcher {
    pub(super) async fn attempt<E: Entry>(
        &self,
        options: &CallOptions<'_>,
        audit: &Arc<CallEntry>,
        admission: &Admission<'_>,
        history: &mut TurnHistory<'_>,
        entry: &Arc<E>,
        check: &impl Fn(&E::Output) -> Result<(), Failure>,
    ) -> Result<E::Output, FailedAttempt> {
        let ticket = options.authority.ticket();
        let permit = ticket.permit();
        admit(options, permit).map_err(CallError::Denied)?;
        let release = self.context.release();
        // A plugin with folders runs on one machine, where those are locked instead.
        let takes_turns =
            self.context.scope.is_shared() && release.offer.policy().folders.is_empty();
        let turn_history = takes_turns.then_some(&*history);
        let held = tokio::select! {
            biased;
            held = self.acquire(options, admission, &release, permit, turn_history) => held?,
            stop = async { self.stop(options, &ticket).await } => return Err(stop.into()),
        };
        self.check_stop(options, &ticket)?;

        let environment = permit.environment();
        let instance = match self.pool.take(&held.slot, &held.program, environment) {
            Some(idle) if idle.has_current_folders() => idle,
            stale => {
                drop(stale);
                Instance::new(&held.program, &self.context.sandbox, environment)
                    .map_err(CallError::Failed)?
            }
        };
        let mut call = self.new_call(options, permit, audit);
        if takes_turns && release.offer.manifest().concurrency.get() == 1 {
            call.transaction.respect_turns(held.turn.as_ref());
        }
        let Finished {
            mut call,
            outcome,
            instance,
        } = instance
            .run(call, entry.clone(), self.stop(options, &ticket))
            .await;
        if takes_turns && self.turns.note_attempt(history, &call) {
            return Err(CallError::Failed(StoreError::Conflict.into()).into());
        }
        if takes_turns && call.can_run_again() {
            call.transaction.respect_turns(held.turn.as_ref());
        }

        let has_writes = call.has_writes();
        // Only a call that succeeds commits from here on.
        call.transaction.set_outcome(Verdict::Ok.name());
        let (outcome, _result_memory) = self.hold_result(outcome);
        let outcome = match outcome.and_then(|output| Ok(check(&output).map(|()| output)?)) {
            Ok(_) | Err(Fault::Failed(_) | Fault::Trap(_)) if !call.wants.questions.is_empty() => {
                Err(CallError::unanswered(&mut call))
            }
            Ok(output) => {
                let committed = self.commit(options, &ticket, &mut call).await;
                committed.map(|()| output)
            }
            Err(fault) => Err(CallError::explain(&self.context, fault, &call)),
        };
        // An instance whose writes were discarded may remember them.
        if let Some(instance) = instance
            && (outcome.is_ok() || !has_writes)
            && !ticket.is_revoked()
        {
            self.pool.put_back(instance, self.context.account());
        }
        outcome.map_err(|error| {
            if call.can_run_again() {
                FailedAttempt::Repeatable(error)
            } else {
                FailedAttempt::Final(error)
            }
        })
    }

    /// Waits for all that an attempt needs. The rare waits are boxed, so that a call which needs
    /// none of them does not carry their state.
    async fn acquire<'a>(
        &self,
        options: &CallOptions<'_>,
        admission: &'a Admission<'_>,
        release: &Release,
        permit: &Permit,
        turn_history: Option<&TurnHistory<'_>>,
    ) -> Result<Resources<'a>, CallError> {
        // The gateway has checked the freshness of the host's records for an agent's call.
        let freshness = self.context.scope.freshness();
        if options.background.is_some() && !freshness.is_fresh() {
            Box::pin(freshness.regained()).await;
        }
        let take_slot = || admission.slot(options.is_urgent);
        let slot = match &options.position {
            Some(position) => position.take(options.is_urgent, take_slot).await,
            None => take_slot().await,
        };
        let program = release.program().await.map_err(CallError::Unloadable)?;
        let mut folder_locks = Vec::new();
        if self.pool.width() == 1 && !permit.environment().mounts.is_empty() {
            let locked = Box::pin(folder_lock::lock(permit)).await;
            folder_locks = locked.map_err(CallError::Overloaded)?;
        }
        let turn = match turn_history {
            Some(history) => Box::pin(self.turns.take_if_needed(&self.context, history)).await?,
            None => None,
        };
        Ok(Resources {
            turn,
            _folder_locks: folder_locks,
            program,
            slot,
        })
    }

    fn new_call(
        &self,
        options: &CallOptions<'_>,
        permit: &Arc<Permit>,
        audit: &Arc<CallEntry>,
    ) -> Box<Call> {
        let mut call = Call::new(options.id, permit.clone(), &self.context.scope);
        call.caller = options.caller.clone();
        call.agent = options.agent.cloned();
        call.feature_set = options.feature_set.cloned();
        call.observer = options.observer.clone();
        call.respondent = options.respondent.clone();
        call.model = options.model.clone();
        call.transaction.audit(audit.clone());
        if let Some(work) = &options.background {
            call.model = self.background_model.lock().clone();
            work.begin(&mut call);
        }
        call
    }

    /// Finds room for a call's result before anything commits, since afterwards it must reach its
    /// caller.
    fn hold_result<T: Weigh>(&self, outcome: Result<T, Fault>) -> (Result<T, Fault>, Option<Held>) {
        let account = self.context.account();
        let weight = match &outcome {
            _ if !account.is_shared() => 0,
            Ok(output) => output.weight(),
            Err(Fault::Failed(failure)) => failure.message.weight(),
            Err(_) => 0,
        };
        match account.hold_message(weight) {
            Ok(held) => (outcome, held),
            Err(reached) => (Err(reached.into()), None),
        }
    }

    async fn commit(
        &self,
        options: &CallOptions<'_>,
        ticket: &Ticket,
        call: &mut Call,
    ) -> Result<(), CallError> {
        // The host may have been frozen while the call ran.
        if call.has_writes() {
            let fresh = self.context.scope.freshness().require().await;
            fresh
                .map_err(|stale| CallError::Failed(Failure::new(ErrorKind::Unavailable, stale)))?;
        }
        // The fence is read before the ticket, so a narrowing that the fence shows is one that the
        // ticket shows too.
        if let Some(work) = &options.background {
            work.fence(call);
        }
        self.check_stop(options, ticket)?;
        call.commit().await.map_err(|error| match error {
            StoreError::Fenced => CallError::Fenced,
            error => CallError::Failed(error.into()),
        })
    }

    fn check_stop(&self, options: &CallOptions<'_>, ticket: &Ticket) -> Result<(), Stop> {
        if options.cancel.is_cancelled() {
            Err(Stop::Cancelled)
        } else if self.context.shutdown.is_halted() {
            Err(Stop::Shutdown)
        } else if ticket.is_revoked() {
            Err(Stop::Revoked)
        } else {
            Ok(())
        }
    }

    /// Resolves when the call must stop.
    fn stop(
        &self,
        options: &CallOptions<'_>,
        ticket: &Ticket,
    ) -> impl Future<Output = Stop> + Send + use<> {
        let cancel = options.cancel.clone();
        let context = self.context.clone();
        let epoch = ticket.epoch().clone();
        async move {
            tokio::select! {
                biased;
                () = cancel.cancelled() => Stop::Cancelled,
                () = context.shutdown.halted().cancelled() => Stop::Shutdown,
                () = epoch.revoked().cancelled() => Stop::Revoked,
            }
        }
    }
}

/// Checks the call against the permit of its ticket, which may be narrower than the one under which
/// it was queued.
fn admit(options: &CallOptions<'_>, permit: &Permit) -> Result<(), RpcError> {
    guard::require(permit, options.capability, options.feature_set)?;
    if let Some(work) = &options.background
        && !work.is_wanted(permit)
    {
        let why = "No subscriber wants it";
        return Err(RpcError::new(code::CAPABILITY_DENIED, why));
    }
    Ok(())
}
