//! A deployment under its author's tests: a fresh instance for each call, timers that fire when
//! told, and questions answered from a script.

use parking_lot::Mutex;
use serde_json::Value;
use vivarium_protocol::{json::Object, object};
use vivarium_sandbox::Question;
use vivarium_store::{Job, JobKind};

use crate::Deployment;

#[derive(Default)]
pub(crate) struct Rehearsal {
    answers: Mutex<Object>,
}

#[derive(Debug, thiserror::Error)]
pub enum RehearsalError {
    #[error(transparent)]
    Store(#[from] vivarium_store::Error),
    #[error("no timer is set")]
    NoTimers,
    #[error("no timer is named `{0}`; those that are set: {1}")]
    NoSuchTimer(String, String),
    #[error("the timer `{0}` is paused, because the grant leaves its feature set off")]
    Paused(String),
    #[error("the timer `{0}` failed: {1}")]
    Failed(String, String),
}

impl Rehearsal {
    /// An answer is MCP's result for the question. A form also takes its values alone, or a yes or
    /// no.
    pub fn answer(&self, question: &Question) -> Result<Object, String> {
        let is_form = question.method == "elicitation/create";
        let is_verdict =
            |action: &Value| matches!(action.as_str(), Some("accept" | "decline" | "cancel"));
        match self.answers.lock().get(&question.name).cloned() {
            Some(Value::Bool(true)) if is_form => Ok(object! {"action": "accept", "content": {}}),
            Some(Value::Bool(false)) if is_form => Ok(object! {"action": "decline"}),
            Some(Value::Object(values))
                if is_form && !values.get("action").is_some_and(is_verdict) =>
            {
                Ok(object! {"action": "accept", "content": values})
            }
            Some(Value::Object(result)) => Ok(result),
            Some(_) => Err(format!(
                "the test's answer to `{}` is not an object",
                question.name
            )),
            None => Err(format!("the test has no answer to `{}`", question.name)),
        }
    }
}

impl Deployment {
    /// Begins a rehearsal, or replaces its answers, which go by their questions' names. Call it
    /// before any session.
    pub fn rehearse(&self, answers: Object) {
        *self
            .rehearsal
            .get_or_init(Rehearsal::default)
            .answers
            .lock() = answers;
    }

    pub(crate) fn is_rehearsing(&self) -> bool {
        self.rehearsal.get().is_some()
    }

    /// Every timer that is set, soonest first.
    pub async fn timers(&self) -> vivarium_store::Result<Vec<Job>> {
        self.scope.all_jobs(JobKind::Timer).await
    }

    /// Runs a timer's handler now and commits it. Without a name, it is the timer that is due
    /// first.
    pub async fn fire_timer(&self, name: Option<&str>) -> Result<(), RehearsalError> {
        let timers = self.timers().await?;
        let job = match name {
            _ if timers.is_empty() => return Err(RehearsalError::NoTimers),
            None => &timers[0],
            Some(name) => timers.iter().find(|job| job.name == name).ok_or_else(|| {
                let names: Vec<_> = timers.iter().map(|job| job.name.as_str()).collect();
                RehearsalError::NoSuchTimer(name.into(), names.join(", "))
            })?,
        };
        let fired = self
            .background
            .fire(job.clone())
            .await
            .ok_or_else(|| RehearsalError::Paused(job.name.clone()))?;
        fired.map_err(|error| RehearsalError::Failed(job.name.clone(), error.to_string()))
    }
}
