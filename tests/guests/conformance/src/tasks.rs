//! Tools that become tasks. One that ignores a failure of `become_task` also serves a client without them.

use std::{thread::sleep, time::Duration};

use vivarium_sdk::{Error, Result, ask, call, tool};

use crate::questions::{text_field, user_name};

/// Greets at once.
#[tool]
fn greet(name: String) -> String {
    format!("Hello, {name}!")
}

/// Takes as long as it is told to.
#[tool]
fn slow_compute(seconds: f64, #[default("job")] label: String) -> Result<String> {
    let duration = Duration::try_from_secs_f64(seconds)?;
    call::become_task().ok();
    sleep(duration);
    Ok(format!("Finished {label} after {seconds} s"))
}

/// Runs only as a task, and fails after a second.
#[tool]
fn failing_job() -> Result<()> {
    call::become_task()?;
    sleep(Duration::from_secs(1));
    Err(Error::other("The job failed, as it always does"))
}

/// Fails with an error of the protocol.
#[tool]
fn protocol_error_job() -> Result<()> {
    call::become_task().ok();
    call::escalate();
    Err(Error::other("The job broke down, as it always does"))
}

/// Asks whether to delete a file, and deletes nothing.
#[tool]
fn confirm_delete(filename: String) -> Result<String> {
    call::become_task().ok();
    let is_sure = ask::confirm("sure", &format!("Delete {filename}?"))?;
    Ok(format!(
        "Would {} {filename}",
        if is_sure { "delete" } else { "keep" }
    ))
}

/// Asks two questions at once.
#[tool]
fn multi_input() -> Result<String> {
    call::become_task().ok();
    let (first, second) = (
        text_field("first", "Who goes first?", "name"),
        text_field("second", "Who is next?", "name"),
    );
    Ok(format!("{}, then {}", first?, second?))
}

/// Asks the user's name, and only then becomes a task.
#[tool]
fn test_tool_with_task() -> Result<String> {
    let name = user_name()?;
    call::become_task()?;
    Ok(format!("Hello, {name}!"))
}
