//! What the user must do in each client to get a plugin's events.

use std::sync::Arc;

use vivarium_policy::{Grant, HostTool, Offer, Permit};

use super::client::Client;
use crate::show;

/// Prints nothing for a plugin that has no events.
pub fn advise(offer: &Arc<Offer>, name: &str, mut clients: impl Iterator<Item = Client>) {
    let permit = Permit::new(offer, &Grant::Plain);
    let tool = HostTool::ReadEvents;
    if tool.exists_under(&permit) {
        show::note(format_args!(
            "{name} has events. The model reads them, or waits for one, with the tool {}",
            tool.name()
        ));
    }
    if tool.applies_to(permit.capabilities()) && clients.any(|it| it == Client::ClaudeCode) {
        show::note(format_args!(
            "For its events to reach Claude Code unasked, start that with its channel, a research \
             preview:\n  claude --dangerously-load-development-channels server:{name}"
        ));
    }
}
