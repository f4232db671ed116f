//! A span for each call. Until [`trace_with`] is called, all of this costs one load.

use std::{
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context, KeyValue,
    context::FutureExt as _,
    global::{BoxedTracer, get_text_map_propagator},
    trace::{Span as _, SpanKind, Status, Tracer as _},
};
use vivarium_protocol::envelope::Meta;
use vivarium_sandbox::Journal;

/// W3C Trace Context's headers, which MCP's `_meta` carries under the same names.
const CARRIERS: [&str; 2] = ["traceparent", "tracestate"];

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

pub(crate) type Parent = Context;

pub fn trace_with(tracer: BoxedTracer) {
    TRACER.get_or_init(|| tracer);
}

pub fn is_tracing() -> bool {
    TRACER.get().is_some()
}

/// The trace that these fields name, or else the current one.
fn extract<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Context {
    let fields: HashMap<String, String> = CARRIERS
        .into_iter()
        .filter_map(|name| Some((name.into(), field(name)?.into())))
        .collect();
    get_text_map_propagator(|propagator| propagator.extract(&fields))
}

/// Makes the calls that `work` starts part of the trace that a request's headers name.
pub fn continue_trace<'a, H: Fn(&str) -> Option<&'a str>, F: Future>(
    header: H,
    work: F,
) -> impl Future<Output = F::Output> + use<H, F> {
    work.with_context(extract(header))
}

/// `_meta` wins over the transport, since it belongs to this very request.
pub(crate) fn parent(meta: &Meta) -> Option<Box<Parent>> {
    is_tracing().then(|| Box::new(extract(|name| meta.get(name)?.as_str())))
}

/// A call that has just ended.
pub(crate) struct Span<'a> {
    pub journal: &'a Journal,
    pub kind: &'static str,
    pub name: &'a str,
    pub actor: &'a str,
    pub outcome: &'static str,
    pub has_failed: bool,
    pub took: Duration,
}

impl Span<'_> {
    pub fn send(self, parent: Option<&Parent>) {
        let Some(tracer) = TRACER.get() else { return };
        let now = SystemTime::now();
        let mut span = tracer
            .span_builder(format!("{} {}", self.kind, self.name))
            .with_kind(if parent.is_some() {
                SpanKind::Server
            } else {
                SpanKind::Internal
            })
            .with_start_time(now - self.took)
            .with_attributes([
                KeyValue::new("vivarium.tenant", self.journal.tenant.clone()),
                KeyValue::new("vivarium.deployment", self.journal.deployment.clone()),
                KeyValue::new("vivarium.actor", self.actor.to_owned()),
                KeyValue::new("vivarium.outcome", self.outcome),
            ])
            .start_with_context(tracer, parent.unwrap_or(&Context::new()));
        if self.has_failed {
            span.set_status(Status::error(self.outcome));
        }
        span.end_with_timestamp(now);
    }
}
