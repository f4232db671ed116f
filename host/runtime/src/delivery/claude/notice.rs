//! The parameters of `notifications/claude/channel`.

use serde_json::Value;
use vivarium_protocol::{Printable, json::Object, object};

/// The client puts each notification into a tag of this name.
const TAG: &str = "channel";

/// Takes an event as `read_events` shows it. The client drops a notification whose `meta` has
/// anything but strings.
pub(super) fn of_event(mut shown: Object) -> Object {
    let text = shown.shift_remove("text").unwrap_or_default();
    let mut meta = Object::new();
    for (key, fact) in shown {
        let fact = match fact {
            Value::String(fact) => fact,
            Value::Array(tags) if key == "tags" => {
                let tags: Vec<_> = tags.iter().filter_map(Value::as_str).collect();
                tags.join(" ")
            }
            _ => continue,
        };
        meta.insert(key, attribute(&fact).into());
    }
    object! {"content": content(text.as_str().unwrap_or_default()), "meta": meta}
}

pub(super) fn of_unsent(count: u64) -> Object {
    let content = format!(
        "Up to {count} earlier events were not sent here. The tool read_events has those that are \
         still kept."
    );
    object! {"content": content, "meta": {"unsent": count.to_string()}}
}

/// Keeps a plugin's text from ending its tag, or from opening one in another server's name.
fn content(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut safe = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let name = piece.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let start = name.get(..TAG.len());
        let is_tag = start.is_some_and(|it| it.eq_ignore_ascii_case(TAG));
        safe.extend([if is_tag { "&lt;" } else { "<" }, piece]);
    }
    safe
}

/// Keeps a value within the quotes of its attribute.
fn attribute(text: &str) -> String {
    content(&Printable::line(text).to_string()).replace('"', "'")
}
