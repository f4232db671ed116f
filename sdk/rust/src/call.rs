//! The call that is running.

use std::cell::RefCell;

use serde_json::Value;

pub use crate::host::call::{Level, caller, escalate, feature_sets, id};
use crate::{Result, host::call};

thread_local! {
    /// The other parameters of the running tool's request, parsed only on demand.
    pub(crate) static EXTRA: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The `_meta` of the request that called this tool.
pub fn meta() -> Option<Value> {
    parameter("_meta")
}

/// The state that the agent keeps for this plugin, from [`Reply::state`](crate::tools::Reply::state) (MCPL §8.4).
pub fn state() -> Option<Value> {
    parameter("state")
}

/// The checkpoint that the agent believes to be the latest.
pub fn checkpoint() -> Option<String> {
    parameter("checkpoint")?.as_str().map(Into::into)
}

fn parameter(name: &str) -> Option<Value> {
    let mut extra: Value =
        EXTRA.with_borrow(|extra| serde_json::from_str(extra.as_deref()?).ok())?;
    Some(extra.get_mut(name)?.take())
}

/// Tells the agent how far the call has come, if it asked. Dropped unless `done` has risen.
pub fn progress(done: f64, total: Option<f64>, message: Option<&str>) {
    call::progress(done, total, message);
}

/// Writes to the host's log, as `println!` and `eprintln!` do.
pub fn log(level: Level, message: impl AsRef<str>) {
    call::log(level, message.as_ref());
}

/// Commits what the call has done so far. A later failure does not undo it, and the host will not rerun the call.
pub fn commit() -> Result<()> {
    Ok(call::commit()?)
}

/// Answers the agent now with a task, which it polls while this call goes on. Fails if the agent has no tasks:
/// ignore that to carry on as an ordinary call, or return it to insist.
pub fn become_task() -> Result<()> {
    Ok(call::become_task()?)
}
