//! What every call leaves behind: an entry in the audit log, a measurement and a span. None holds a
//! payload.

use std::{
    cell::RefCell,
    sync::{Arc, LazyLock},
    time::Instant,
};

use prometheus_client::metrics::{family::Family, histogram::Histogram};
use vivarium_policy::Denial;
use vivarium_protocol::{RpcError, code};
use vivarium_sandbox::{Entry, ErrorKind, Failure, Stop, exports};
use vivarium_store::{AuditEntry, CallEntry, SubscriberId};

use crate::{
    Deployment,
    dispatch::CallError,
    traces::{self, Parent},
};

/// An agent may ask for a tool of any name.
const MAX_NAME_BYTES: usize = 128;
const BUCKETS: [f64; 12] = [
    0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0,
];

type Labels = [(&'static str, &'static str); 2];
pub type Durations = Family<Labels, Histogram>;

/// The seconds that this process's calls took, by kind and outcome.
pub static CALL_DURATIONS: LazyLock<Durations> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));

/// Most calls are like the one before, which spares them the family's lock and its hashing.
fn observe(labels: Labels, seconds: f64) {
    thread_local!(static LAST: RefCell<Option<(Labels, Histogram)>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| {
        last.take_if(|(known, _)| *known != labels);
        last.get_or_insert_with(|| (labels, CALL_DURATIONS.get_or_create(&labels).clone()))
            .1
            .observe(seconds);
    });
}

/// An entry into a guest as the audit log knows it: by a name that the plugin declared, never by an
/// argument.
pub(crate) trait Audited: Entry {
    const ACTION: &str;

    fn name(&self) -> &str;
}

macro_rules! audited {
    ($($entry:ident.$name:ident => $action:literal,)*) => {$(
        impl Audited for exports::$entry {
            const ACTION: &str = $action;

            fn name(&self) -> &str {
                &self.$name
            }
        }
    )*};
}

audited! {
    Tool.name => "call.tool",
    GetPrompt.name => "call.prompt",
    ReadResource.name => "call.resource",
    ListResources.handler => "call.list",
    Complete.handler => "call.completion",
    BeforeInference.handler => "call.hook",
    Lifecycle.handler => "call.lifecycle",
    InferenceResult.handler => "call.inference",
    Channel.handler => "call.channel",
    Start.handler => "call.start",
    Timer.handler => "call.timer",
    Webhook.name => "call.webhook",
    Response.handler => "call.response",
    Socket.name => "call.socket",
}

/// The action for an agent's method. None for the lists, which are no calls.
pub(crate) fn action_of(method: &str) -> Option<&'static str> {
    Some(match method {
        "tools/call" => exports::Tool::ACTION,
        "prompts/get" => exports::GetPrompt::ACTION,
        "resources/read" => exports::ReadResource::ACTION,
        "completion/complete" => exports::Complete::ACTION,
        "context/beforeInference" => exports::BeforeInference::ACTION,
        "inference/lifecycle" => exports::Lifecycle::ACTION,
        "state/rollback" => "call.rollback",
        _ if method.starts_with("channels/") && method != "channels/list" => {
            exports::Channel::ACTION
        }
        _ => return None,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ok,
    /// It ended with questions, and will be made again with their answers.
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

/// Records a call when it is dropped, so that no way out goes unrecorded.
pub(crate) struct Witness<'a> {
    deployment: &'a Deployment,
    action: &'static str,
    name: &'a str,
    actor: Option<&'a SubscriberId>,
    parent: Option<&'a Parent>,
    began: Instant,
    /// Set for a call that may commit.
    entry: Option<Arc<CallEntry>>,
    pub verdict: Verdict,
}

impl Deployment {
    /// With no actor, the call is background work.
    pub(crate) fn witness<'a>(
        &'a self,
        (action, name): (&'static str, &'a str),
        actor: Option<&'a SubscriberId>,
        parent: Option<&'a Parent>,
        verdict: Verdict,
    ) -> Witness<'a> {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        Witness {
            deployment: self,
            action,
            name,
            actor,
            parent,
            began: Instant::now(),
            entry: None,
            verdict,
        }
    }

    /// Logs and audits what the host takes out of a plugin's answer.
    pub(crate) fn drop_injection(&self, actor: &SubscriberId, denial: &Denial) {
        self.enclosure.deny(Some(actor), denial);
        self.warn(format_args!("Dropped an injection: {denial}"));
    }
}

impl Witness<'_> {
    /// The entry for the call's commits to write. If one does, the witness writes no other.
    pub fn entry(&mut self) -> Arc<CallEntry> {
        let enclosure = &self.deployment.enclosure;
        let (journal, actor) = (enclosure.journal(), enclosure.actor(self.actor));
        let [tenant, deployment, actor, action, subject] = [
            &*journal.tenant,
            &*journal.deployment,
            actor,
            self.action,
            self.name,
        ]
        .map(String::from);
        let about = AuditEntry {
            tenant,
            deployment,
            actor,
            action,
            subject,
            ..AuditEntry::default()
        };
        self.entry.insert(CallEntry::new(about, self.began)).clone()
    }

    pub fn end(mut self, verdict: Verdict) {
        self.verdict = verdict;
    }

    /// For a call that has passed its checks, and gets a witness of its own as it runs.
    pub fn dismiss(self) {
        std::mem::forget(self);
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        let (enclosure, took, outcome) = (
            &self.deployment.enclosure,
            self.began.elapsed(),
            self.verdict.name(),
        );
        let (journal, actor) = (enclosure.journal(), enclosure.actor(self.actor));
        if let Some(entry) = self.entry.take().filter(|entry| entry.is_stored()) {
            self.deployment.scope.conclude(entry, outcome);
            journal.note_staged();
        } else {
            journal.audit(
                actor,
                self.action,
                self.name,
                outcome,
                Some(took.as_micros() as u64),
            );
        }
        enclosure.counters.count_call(!matches!(
            self.verdict,
            Verdict::Ok | Verdict::Asked | Verdict::Cancelled
        ));
        let kind = &self.action["call.".len()..];
        observe([("kind", kind), ("outcome", outcome)], took.as_secs_f64());
        if traces::is_tracing() {
            let has_failed = !matches!(self.verdict, Verdict::Ok | Verdict::Asked);
            traces::Span {
                journal,
                kind,
                name: self.name,
                actor,
                outcome,
                has_failed,
                took,
            }
            .send(self.parent);
        }
    }
}
