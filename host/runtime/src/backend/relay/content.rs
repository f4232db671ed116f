//! The content blocks in a server's messages. Only the host makes references, since agents fetch
//! them with its token.

use serde_json::Value;
use vivarium_protocol::{Block, Edge, RpcError, json::Object, mcpl};

use crate::members::{Members, read_member, set_member};

/// The members that lead to blocks, in MCP and MCPL.
const HOLDERS: [&str; 5] = [
    "content",
    "payload",
    "messages",
    "history",
    "contextInjections",
];

/// With no edge the blocks stay in the newest shape, as the outbox keeps them. What cannot be read
/// cannot be checked, so it fails the message.
pub(super) fn screen_members(members: &mut Members, edge: Option<&Edge>) -> Result<(), RpcError> {
    // PHP writes an empty object as an empty list.
    members.retain(|key, member| key != "_meta" || member.get() != "[]");
    if let Some(meta) = read_member::<Object>(members, "_meta")? {
        let mut holder = Object::from_iter([("_meta".into(), meta.into())]);
        mcpl::drop_reserved_meta(&mut holder);
        set_member(members, "_meta", &holder["_meta"]);
    } else {
        members.remove("_meta");
    }
    for key in HOLDERS {
        if let Some(mut value) = read_member::<Value>(members, key)? {
            screen(key, &mut value, edge);
            set_member(members, key, value);
        }
    }
    Ok(())
}

fn screen(key: &str, value: &mut Value, edge: Option<&Edge>) {
    match value {
        Value::Array(items) => {
            for item in items {
                screen(key, item, edge);
            }
        }
        Value::Object(object) if key == "content" => {
            mcpl::drop_reserved_meta(object);
            let has_disposition = object.contains_key("disposition");
            let mut block = Block::Other(std::mem::take(object));
            if has_disposition || block.is_reference() {
                block = Block::text("[The server sent a reference, which only the host may make]");
            }
            if let Some(edge) = edge {
                edge.adapt(&mut block);
            }
            *object = block.into_object();
        }
        Value::Object(object) => {
            for (key, value) in object {
                if HOLDERS.contains(&key.as_str()) {
                    screen(key, value, edge);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meta_is_screened_whatever_else_it_holds() {
        let screened = |text| {
            let mut members: Members = serde_json::from_str(text).unwrap();
            screen_members(&mut members, None).map(|()| members["_meta"].to_string())
        };
        assert_eq!(
            screened(r#"{"_meta": {"mcpl/x": 1, "y": "\ud800"}}"#).unwrap(),
            "{\"y\":\"\u{fffd}\"}"
        );
        assert!(screened(r#"{"_meta": {"mcpl/x": 1, "y": 1e999}}"#).is_err());
    }
}
