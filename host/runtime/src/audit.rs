//! What every call leaves behind: an entry in the audit log, a measurement and a span. None holds a
//! payload.

use std::{
    cell::RefCell,
    sync::{Arc, LazyLock},
    time::Instant,
};

use prometheus_client::metrics::{family::Family, histogram::Histogram};
use vivarium_protocol::{Method, RpcError, code};
use vivarium_sandbox::{Entry, ErrorKind, Failure, Stop, exports};
use vivarium_store::{CallEntry, SubscriberId};

use crate::{
    deployment::{Context, calls::CallError},
    traces::{self, Parent},
};

/// The log keeps this much of a name, since an agent may ask for a tool of any name.
const MAX_NAME_BYTES: usize = 128;
const BUCKETS: [f64; 12] = [
    0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0,
];

type Labels = [(&'static str, &'static str); 2];
pub type Durations = Family<Labels, Histogram>;

/// The seconds that this process's calls took, by kind and outcome.
pub static CALL_DURATIONS: LazyLock<Durations> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));

/// Each thread keeps the histogram that it used last, which spares most calls a lock and a hash.
fn observe_duration(labels: Labels, seconds: f64) {
    thread_local! {
        static LAST: RefCell<Option<(Labels, Histogram)>> = const { RefCell::new(None) };
    }
    LAST.with_borrow_mut(|last| {
        last.take_if(|(known, _)| *known != labels);
        let find = || (labels, CALL_DURATIONS.get_or_create_owned(&labels));
        last.get_or_insert_with(find).1.observe(seconds);
    });
}

/// An entry into a guest as the audit log knows it: by a name that the plugin declared, never by an
/// argument.
pub(crate) trait Audited: Entry {
    const ACTION: &str;

    fn name(&self) -> &str;
}

macro_rules! audited {
    ($($entry:ident.$name:ident => $action:expr,)*) => {$(
        impl Audited for exports::$entry {
            const ACTION: &str = $action;

            fn name(&self) -> &str {
                &self.$name
            }
        }
    )*};
}

const fn action_of(method: Method) -> &'static str {
    method.audit_action().expect("the method enters a plugin")
}

audited! {
    Tool.name => action_of(Method::CallTool),
    GetPrompt.name => action_of(Method::GetPrompt),
    ReadResource.name => action_of(Method::ReadResource),
    Complete.handler => action_of(Method::Complete),
    BeforeInference.handler => action_of(Method::BeforeInference),
    Lifecycle.handler => action_of(Method::Lifecycle),
    Channel.handler => action_of(Method::Publish),
    ListResources.handler => "call.list",
    InferenceResult.handler => "call.inference",
    Start.handler => "call.start",
    Timer.handler => "call.timer",
    Webhook.name => "call.webhook",
    Response.handler => "call.response",
    Socket.name => "call.socket",
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ok,
    /// The call ended with questions, and will be made again with their answers.
    Asked,
    Error,
    /// There is no such thing, or the arguments do not fit.
    Invalid,
    Denied,
    Limited,
    Cancelled,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Asked => "asked",
            Self::Error => "error",
            Self::Invalid => "invalid",
            Self::Denied => "denied",
            Self::Limited => "limited",
            Self::Cancelled => "cancelled",
        }
    }
}

impl From<&CallError> for Verdict {
    fn from(error: &CallError) -> Self {
        match error {
            CallError::Unanswered(_) => Self::Asked,
            CallError::Denied(_)
            | CallError::Stopped(Stop::Revoked)
            | CallError::Failed(Failure {
                kind: ErrorKind::Denied,
                ..
            }) => Self::Denied,
            CallError::Overloaded(_)
            | CallError::Failed(Failure {
                kind: ErrorKind::Limit,
                ..
            }) => Self::Limited,
            CallError::Stopped(_) | CallError::Fenced => Self::Cancelled,
            _ => Self::Error,
        }
    }
}

impl From<&RpcError> for Verdict {
    fn from(error: &RpcError) -> Self {
        match error.code {
            // MCP and MCPL gave one number two meanings.
            code::RESOURCE_NOT_FOUND
                if error
                    .data
                    .as_ref()
                    .is_none_or(|data| data.get("capability").is_none()) =>
            {
                Self::Invalid
            }
            code::CAPABILITY_DENIED | code::FEATURE_SET_NOT_ENABLED => Self::Denied,
            code::OVERLOADED => Self::Limited,
            code::INVALID_PARAMS | code::METHOD_NOT_FOUND => Self::Invalid,
            _ => Self::Error,
        }
    }
}

/// Records a call when it is dropped, so that no way out goes unrecorded. Until it is given another
/// verdict, the call counts as cancelled.
pub(crate) struct AuditSpan<'a> {
    context: &'a Context,
    action: &'static str,
    name: &'a str,
    actor: Option<&'a SubscriberId>,
    parent: Option<&'a Parent>,
    began: Instant,
    /// The entry that the call's commits write, if it may commit.
    entry: Option<Arc<CallEntry>>,
    verdict: Verdict,
}

impl<'a> AuditSpan<'a> {
    /// A call with no actor is background work.
    pub fn begin(
        context: &'a Context,
        action: &'static str,
        name: &'a str,
        actor: Option<&'a SubscriberId>,
        parent: Option<&'a Parent>,
    ) -> Self {
        Self {
            context,
            action,
            name: &name[..name.floor_char_boundary(MAX_NAME_BYTES)],
            actor,
            parent,
            began: Instant::now(),
            entry: None,
            verdict: Verdict::Cancelled,
        }
    }

    /// Gives the entry for the call's commits to write. If one does, the span writes no other.
    pub fn entry(&mut self) -> Arc<CallEntry> {
        let sandbox = &self.context.sandbox;
        let journal = sandbox.journal();
        let (tenant, deployment) = (&*journal.tenant, &*journal.deployment);
        let actor = sandbox.actor(self.actor);
        let about = [tenant, deployment, actor, self.action, self.name];
        self.entry.insert(CallEntry::new(about, self.began)).clone()
    }

    pub fn end(mut self, verdict: Verdict) {
        self.verdict = verdict;
    }
}

impl Drop for AuditSpan<'_> {
    fn drop(&mut self) {
        let sandbox = &self.context.sandbox;
        let (journal, actor) = (sandbox.journal(), sandbox.actor(self.actor));
        let (took, outcome) = (self.began.elapsed(), self.verdict.name());
        if let Some(entry) = self.entry.take().filter(|entry| entry.is_stored()) {
            self.context.scope.conclude(entry, outcome);
            journal.note_staged();
        } else {
            let micros = Some(took.as_micros() as u64);
            journal.audit(actor, self.action, self.name, outcome, micros);
        }

        let has_failed = !matches!(self.verdict, Verdict::Ok | Verdict::Asked);
        sandbox
            .counters
            .count_call(has_failed && self.verdict != Verdict::Cancelled);
        let kind = &self.action["call.".len()..];
        observe_duration([("kind", kind), ("outcome", outcome)], took.as_secs_f64());
        if traces::is_tracing() {
            let span = traces::Span {
                journal,
                kind,
                name: self.name,
                actor,
                outcome,
                has_failed,
                took,
            };
            span.send(self.parent);
        }
    }
}
