//! Why a call committed nothing, and how an agent is told.

use std::sync::Arc;

use vivarium_policy::LimitReached;
use vivarium_protocol::{RpcError, code, envelope};
use vivarium_sandbox::{Call, CompileError, ErrorKind, Failure, Fault, Question, Stop};

use crate::deployment::Context;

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
    Unanswered(Vec<Question>),
    /// The call committed nothing, and its error is one of the protocol.
    #[error("{}", .0.message)]
    Rejected(RpcError),
    /// The call ran and committed nothing. The message ends with whatever the host refused it.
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

impl CallError {
    /// The error for a call that ended with questions.
    pub(super) fn unanswered(call: &mut Call) -> Self {
        if call.can_run_again() {
            Self::Unanswered(std::mem::take(&mut call.wants.questions))
        } else {
            Self::Failed(Failure::invalid(
                "The call had an outside effect while a question was unanswered, so it cannot run \
                 again",
            ))
        }
    }

    /// The error for a fault, with what the host refused the call. A trap or a limit is logged too.
    pub(super) fn explain(context: &Context, fault: Fault, call: &Call) -> Self {
        let logged = |kind, fault: Fault| {
            context.warn(&fault);
            Failure::new(kind, fault)
        };
        let mut failure = match fault {
            Fault::Stopped(stop) => return stop.into(),
            Fault::Failed(failure) => failure,
            Fault::Limit(_) => logged(ErrorKind::Limit, fault),
            Fault::Trap(_) => logged(ErrorKind::Other, fault),
        };
        let notes: Vec<_> = if call.refusals().is_empty() && failure.kind != ErrorKind::Denied {
            // A guest meets a folder that it was not given as a path that does not exist, without
            // asking the host.
            let shortfalls = call.permit.offer().shortfalls().iter();
            let ungiven = shortfalls.filter(|lack| lack.feature_set.is_none());
            ungiven.map(ToString::to_string).collect()
        } else {
            call.refusals().into()
        };
        for line in notes.iter().flat_map(|note| note.lines()) {
            if !failure.message.contains(line) {
                failure.message.extend(["\n", line]);
            }
        }

        let respondent = call.respondent.as_ref();
        if failure.kind == ErrorKind::Unavailable
            && respondent.is_some_and(|respondent| respondent.edge.revision.is_stateless())
            && !call.wants.capabilities.is_empty()
        {
            let required = call.wants.capabilities.clone().into();
            return Self::Rejected(envelope::missing_capability(required, failure.message));
        }
        if call.wants.is_escalated && failure.kind != ErrorKind::Conflict {
            return Self::Rejected(Self::Failed(failure).into());
        }
        Self::Failed(failure)
    }
}
