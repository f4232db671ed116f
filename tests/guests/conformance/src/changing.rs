//! A tool and a prompt that come and go.

use vivarium_sdk::{Result, changes, prompt, store, tool};

/// Withdraws what has this name, or offers it again.
fn toggle(name: &str) -> Result<String> {
    let mut withdrawn: Vec<String> = store::get("withdrawn")?.unwrap_or_default();
    let was_withdrawn = withdrawn.extract_if(.., |other| other == name).count() > 0;
    if !was_withdrawn {
        withdrawn.push(name.into());
    }
    store::set("withdrawn", &withdrawn)?;
    changes::offer_only(|name| withdrawn.iter().all(|other| other != name))?;
    Ok(format!(
        "{name} is {}",
        if was_withdrawn {
            "offered"
        } else {
            "withdrawn"
        }
    ))
}

/// Withdraws `transient_tool`, or offers it again.
#[tool]
fn test_trigger_tool_change() -> Result<String> {
    toggle("transient_tool")
}

/// Withdraws `transient_prompt`, or offers it again.
#[tool]
fn test_trigger_prompt_change() -> Result<String> {
    toggle("transient_prompt")
}

/// Comes and goes.
#[tool]
fn transient_tool() -> &'static str {
    "Here for now"
}

/// Comes and goes.
#[prompt]
fn transient_prompt() -> String {
    "Here for now".into()
}
