//! A running call's progress and log, on their way to the agent that made it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{Method, Revision, object};
use vivarium_sandbox::{Level, Observer};

use super::{Agent, Outlet, request::Request, tasks::Task};

/// A call may report progress this many times, and once more for each `PROGRESS_PACE` that it has
/// run.
const PROGRESS_BURST: u32 = 100;
const PROGRESS_PACE: Duration = Duration::from_millis(10);

/// MCP's log levels.
#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// The parameters of `logging/setLevel`.
#[derive(Deserialize, Serialize)]
pub(crate) struct SetLevel {
    pub level: Severity,
}

pub(crate) struct RequestObserver {
    outlet: Outlet,
    revision: Revision,
    progress_token: Option<Value>,
    /// The progress that was last sent, and how many times some was.
    sent: Mutex<(f64, u32)>,
    began: Instant,
    cancel: CancellationToken,
    least: Option<Severity>,
    task: Option<Arc<Task>>,
}

impl RequestObserver {
    /// Gives None unless the agent follows the request in some way.
    pub fn of(
        request: &Request,
        agent: &Agent,
        task: Option<&Arc<Task>>,
    ) -> Option<Arc<dyn Observer>> {
        let token = request.meta.get("progressToken");
        let token = token.filter(|token| token.is_string() || token.is_i64());
        let least = request.log_level(agent).ok().flatten();
        if token.is_none() && least.is_none() && task.is_none() {
            return None;
        }
        Some(Arc::new(Self {
            outlet: request.outlet.clone(),
            revision: request.edge.revision,
            progress_token: token.cloned(),
            sent: Mutex::new((f64::MIN, 0)),
            began: Instant::now(),
            cancel: request.cancel.clone(),
            least,
            task: task.cloned(),
        }))
    }

    /// Nothing more belongs to a request that is cancelled, or has been answered with a task.
    fn is_heard(&self) -> bool {
        !self.cancel.is_cancelled() && self.task.as_ref().is_none_or(|task| !task.is_wanted())
    }
}

impl Observer for RequestObserver {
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
        if let Some(total) = total.filter(|total| total.is_finite()) {
            params.insert("total".into(), total.into());
        }
        if let Some(message) = message.filter(|_| self.revision >= Revision::V2025_03_26) {
            params.insert("message".into(), message.into());
        }
        self.outlet.hint(Method::Progress, params);
    }

    fn log(&self, level: Level, message: &str) {
        let severity = match level {
            Level::Debug => Severity::Debug,
            Level::Info => Severity::Info,
            Level::Warning => Severity::Warning,
            Level::Error => Severity::Error,
        };
        if self.least.is_some_and(|least| severity >= least) && self.is_heard() {
            let params = json!({"level": severity, "data": message});
            self.outlet.hint(Method::Log, params);
        }
    }

    fn become_task(&self) -> bool {
        if let Some(task) = &self.task {
            task.want();
        }
        self.task.is_some()
    }
}
