//! Which of the host's tools a session has, and what a model is told of them.

use serde_json::{Value, json};
use vivarium_policy::HostTool;
use vivarium_protocol::{List, json::Object, object};

use super::read_events::LONGEST_WAIT;
use crate::{deployment::catalog::Catalog, session::Binding};

/// The tools that the host adds to a session, wherever the plugin has none of that name.
pub(crate) fn offered(binding: &Binding) -> Vec<HostTool> {
    let mut tools = binding.guard.view().host_tools();
    tools.retain(|tool| *tool != HostTool::ReadEvents || binding.reader.has_own_tool());
    tools
}

/// Whether the plugin has a tool of this name, even one that awaits approval.
pub(super) fn is_plugins(binding: &Binding, catalog: Option<&Catalog>, tool: HostTool) -> bool {
    catalog.is_some_and(|catalog| catalog.tools.get(tool.name()).is_some())
        || binding.deployment.approval.withholds_tool(tool.name())
}

/// The entries that follow the plugin's own in a list.
pub(crate) fn listings(binding: &Binding, catalog: &Catalog, list: List) -> Vec<Object> {
    if list != List::Tools {
        return Vec::new();
    }
    let mut tools = offered(binding);
    tools.retain(|tool| !is_plugins(binding, Some(catalog), *tool));
    tools.into_iter().map(listing).collect()
}

/// Whether an entry of `tools/list` is one that the host added, and not a plugin's namesake.
pub fn is_host_tool(entry: &Value) -> bool {
    HostTool::ALL.into_iter().any(|tool| {
        entry["name"] == tool.name() && entry["description"] == listing(tool)["description"]
    })
}

/// The tool's entry in `tools/list`, in the newest revision of MCP.
pub(crate) fn listing(tool: HostTool) -> Object {
    let text = |description: &str| json!({"type": "string", "description": description});
    let (description, properties, required): (_, _, &[&str]) = match tool {
        HostTool::ReadEvents => (
            "Read this server's new events and incoming messages, oldest first, or wait for the \
             next. Always pass the `cursor` of the last answer that you got. That acknowledges \
             its events, which otherwise come again, marked `repeated`.",
            json!({
                "cursor": text("The `cursor` of the last answer. Leave it out the first time."),
                "wait_seconds": {
                    "type": "number",
                    "minimum": 0,
                    "description": format!(
                        "How long to wait if nothing is new. The default is 0, and more than {} \
                         counts as that. Call again to wait longer.",
                        LONGEST_WAIT.as_secs()
                    ),
                },
                "rest": text("The `rest` of an event whose text was cut, to get the next part."),
            }),
            &[],
        ),
        HostTool::ListChannels => (
            "List the channels of this server, such as chat rooms, with the id of each.",
            json!({"after": text("The `after` of the last answer, to get the next page.")}),
            &[],
        ),
        HostTool::ReplyToChannel => (
            "Send a message to one of this server's channels. The people there see only what you \
             send with this tool.",
            json!({
                "channel_id": text("The `channel_id` of a message, or of a listed channel."),
                "text": text("What to say."),
                "thread_id": text("The `thread_id` of the message that you answer, if it has one."),
            }),
            &["channel_id", "text"],
        ),
    };
    let is_reply = tool == HostTool::ReplyToChannel;
    object! {
        "name": tool.name(),
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": !is_reply, "destructiveHint": false, "openWorldHint": true},
    }
}
