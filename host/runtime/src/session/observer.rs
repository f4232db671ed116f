//! A running call's progress and log, on their way to the agent that made it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{Revision, RpcError, envelope, jsonrpc::Params, object};
use vivarium_sandbox::{Level, Observer};

use super::{
    Outlet,
    request::{Answer, Request},
    tasks::Task,
};

/// A call may report progress this many times, and once more for each `PROGRESS_PACE` that it has
/// run.
const PROGRESS_BURST: u32 = 100;
const PROGRESS_PACE: Duration = Duration::from_millis(10);

/// MCP's log levels.
#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

#[derive(Deserialize, serde::Serialize)]
pub(super) struct SetLevel {
    level: Severity,
}

struct Follower {
    outlet: Outlet,
    revision: Revision,
    progress_token: Option<Value>,
    /// The progress last sent, and how many times some was.
    sent: Mutex<(f64, u32)>,
    began: Instant,
    cancel: CancellationToken,
    least: Option<Severity>,
    task: Option<Arc<Task>>,
}

impl Request {
    pub fn set_log_level(self, params: Params<'_>) -> Result<Answer, RpcError> {
        *self.session.log_level.lock() = Some(params.parse::<SetLevel>()?.level);
        Answer::now(json!({}))
    }

    /// The least severity that the agent has asked to see, if it has.
    pub fn log_level(&self) -> Result<Option<Severity>, RpcError> {
        match self.edge.revision.is_stateless() {
            true => self
                .meta
                .get(envelope::LOG_LEVEL)
                .map(Severity::deserialize)
                .transpose()
                .map_err(RpcError::invalid_params),
            false => Ok(*self.session.log_level.lock()),
        }
    }

    /// None unless the agent follows the call in some way.
    pub fn observer(&self) -> Option<Arc<dyn Observer>> {
        let progress_token = self
            .meta
            .get("progressToken")
            .filter(|token| token.is_string() || token.is_i64())
            .cloned();
        let (least, task) = (self.log_level().ok().flatten(), self.task.clone());
        (progress_token.is_some() || least.is_some() || task.is_some()).then(|| {
            let (outlet, revision) = (self.outlet.clone(), self.edge.revision);
            Arc::new(Follower {
                outlet,
                revision,
                progress_token,
                sent: Mutex::new((f64::MIN, 0)),
                began: Instant::now(),
                cancel: self.cancel.clone(),
                least,
                task,
            }) as _
        })
    }
}

impl Follower {
    /// Nothing more belongs to a request that is cancelled, or has been answered with a task.
    fn is_heard(&self) -> bool {
        !self.cancel.is_cancelled() && self.task.as_ref().is_none_or(|task| !task.is_wanted())
    }
}

impl Observer for Follower {
    fn progress(&self, done: f64, total: Option<f64>, message: Option<&str>) {
        let (last, count) = &mut *self.sent.lock();
        if self.progress_token.is_none() || !self.is_heard() || !done.is_finite() || done <= *last {
            return;
        }
        if PROGRESS_PACE * count.saturating_sub(PROGRESS_BURST) > self.began.elapsed() {
            return;
        }
        (*last, *count) = (done, *count + 1);
        let mut params = object! { "progressToken": self.progress_token, "progress": done };
        params.extend(
            total
                .filter(|total| total.is_finite())
                .map(|total| ("total".into(), total.into())),
        );
        params.extend(
            message
                .filter(|_| self.revision >= Revision::V2025_03_26)
                .map(|text| ("message".into(), text.into())),
        );
        self.outlet.hint("notifications/progress", params);
    }

    fn log(&self, level: Level, message: &str) {
        let (severity, name) = match level {
            Level::Debug => (Severity::Debug, "debug"),
            Level::Info => (Severity::Info, "info"),
            Level::Warning => (Severity::Warning, "warning"),
            Level::Error => (Severity::Error, "error"),
        };
        if self.least.is_some_and(|least| severity >= least) && self.is_heard() {
            self.outlet.hint(
                "notifications/message",
                json!({"level": name, "data": message}),
            );
        }
    }

    fn become_task(&self) -> bool {
        self.task.as_deref().map(Task::want).is_some()
    }
}
