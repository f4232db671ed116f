//! Putting a deployment's prefix into what its session says. All else stays as it was written.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;
use vivarium_protocol::{Message, Printable, RpcError, envelope, jsonrpc, jsonrpc::Params};

use super::names::Prefix;
use crate::session::{
    Outgoing, events,
    proxy::{Members, member, read_member, set_member},
};

/// How a link reads in a revision that has none.
const LINK_IN_TEXT: &str = " is the resource ";

pub(super) struct Label {
    pub prefix: Prefix,
    pub blob_base: Arc<str>,
    pub server_info: Value,
    pub stirred: watch::Sender<()>,
}

impl Label {
    /// None for what the aggregate says in its own words.
    pub fn apply(&self, message: Outgoing) -> Option<Outgoing> {
        let text = match Message::parse(&message.text, usize::MAX) {
            Ok(Message::Notification { method, .. }) if method == "mcpl/manifestChanged" => {
                self.stirred.send_replace(());
                return None;
            }
            Ok(Message::Notification { method, params }) => {
                jsonrpc::notification(&method, self.params(&method, params)?)
            }
            Ok(Message::Request { id, method, params }) => {
                jsonrpc::request(&id, &method, self.params(&method, params)?)
            }
            Ok(Message::Response {
                id,
                outcome: Err(error),
            }) => jsonrpc::error(id.as_ref(), &self.error(error)),
            Ok(Message::Response {
                id: Some(id),
                outcome: Ok(result),
            }) => match serde_json::from_str(result.get()) {
                Ok(result) => match self.result(result) {
                    Ok(result) => jsonrpc::result(&id, result),
                    Err(error) => return Some(Outgoing::error(Some(&id), &error)),
                },
                Err(_) => return Some(message),
            },
            _ => return Some(message),
        };
        Some(Outgoing { text, ..message })
    }

    /// None, with a line in the log, for parameters that cannot be relabelled.
    fn params(&self, method: &str, params: Params<'_>) -> Option<Members> {
        let report = |error: &RpcError| {
            let (deployment, cause) = (self.prefix.as_str(), Printable::line(&error.message));
            tracing::warn!(%deployment, "Left out a {method} on the tenant's endpoint: {cause}");
        };
        params
            .parse()
            .and_then(|params| self.edit_params(method, params))
            .inspect_err(report)
            .ok()
    }

    fn edit_params(&self, method: &str, mut params: Members) -> Result<Members, RpcError> {
        match method {
            "notifications/resources/updated" => {
                edit(&mut params, "uri", |uri| self.resource(uri))?
            }
            "notifications/message" => {
                let (ours, its) = (self.prefix.as_str(), member::<String>(&params, "logger"));
                set_member(
                    &mut params,
                    "logger",
                    its.map_or(ours.into(), |its| format!("{ours}/{its}")),
                );
            }
            "push/event" => {
                edit(&mut params, "featureSet", |name| {
                    rename(name, |name| self.prefix.feature_set(name))
                })?;
                // Agents drop an event whose id they have seen, and a plugin may choose its own.
                edit(&mut params, "eventId", |id| {
                    rename(id, |id| self.prefix.join(id))
                })?;
                edit(&mut params, "payload", |payload| {
                    self.content(payload.get_mut("content"))
                })?;
            }
            _ => {}
        }
        Ok(params)
    }

    fn result(&self, mut result: Members) -> Result<Members, RpcError> {
        edit(&mut result, "content", |content| {
            self.content(Some(content))
        })?;
        edit(&mut result, "messages", |all| {
            each(all).for_each(|message| self.content(message.get_mut("content")))
        })?;
        edit(&mut result, "contents", |all| {
            each(all).for_each(|contents| self.contents(contents))
        })?;
        edit(&mut result, "_meta", |meta| {
            meta.get_mut(envelope::SERVER_INFO)
                .into_iter()
                .for_each(|info| info.clone_from(&self.server_info));
        })?;
        if result.contains_key("taskId") && result.contains_key("pollIntervalMs") {
            edit(&mut result, "taskId", |id| {
                rename(id, |id| self.prefix.join(id))
            })?;
            edit(&mut result, "result", |ended| {
                self.content(ended.get_mut("content"))
            })?;
        }
        Ok(result)
    }

    fn error(&self, mut error: RpcError) -> RpcError {
        if let Some(data) = &mut error.data {
            data.get_mut("uri")
                .into_iter()
                .for_each(|uri| self.resource(uri));
            self.feature_set_of(data);
        }
        error
    }

    fn contents(&self, contents: &mut Value) {
        if contents["uri"]
            .as_str()
            .is_some_and(|uri| uri.starts_with(events::URI))
            && let Some(text) = contents.get_mut("text")
        {
            rename(text, |page| {
                self.events(page).unwrap_or_else(|| page.into())
            });
        }
        contents
            .get_mut("uri")
            .into_iter()
            .for_each(|uri| self.resource(uri));
    }

    fn events(&self, page: &str) -> Option<String> {
        let mut page: Value = serde_json::from_str(page).ok()?;
        self.resource(page.get_mut("next")?);
        for event in each(page.get_mut("events")?) {
            self.feature_set_of(event);
            rename(event.get_mut("eventId")?, |id| self.prefix.join(id));
            self.content(event.get_mut("content"));
        }
        Some(page.to_string())
    }

    fn feature_set_of(&self, object: &mut Value) {
        object
            .get_mut("featureSet")
            .into_iter()
            .for_each(|name| rename(name, |name| self.prefix.feature_set(name)));
    }

    /// One block, or a list of them.
    fn content(&self, content: Option<&mut Value>) {
        for block in content.into_iter().flat_map(each) {
            let path = match block["type"].as_str() {
                Some("resource_link") => "/uri",
                Some("resource") => "/resource/uri",
                Some("text") => {
                    if let Some(text) = block["text"].as_str().and_then(|text| self.link_in(text)) {
                        block["text"] = text.into();
                    }
                    continue;
                }
                _ => continue,
            };
            block
                .pointer_mut(path)
                .into_iter()
                .for_each(|uri| rename(uri, |uri| self.link(uri)));
        }
    }

    fn link_in(&self, text: &str) -> Option<String> {
        let (label, uri) = text
            .strip_prefix('[')?
            .strip_suffix(']')?
            .rsplit_once(LINK_IN_TEXT)?;
        (uri.contains(':') && !uri.contains(' '))
            .then(|| format!("[{label}{LINK_IN_TEXT}{}]", self.link(uri)))
    }

    /// A client may fetch a web address itself.
    fn link(&self, uri: &str) -> String {
        if uri.starts_with("https://") || uri.starts_with("http://") {
            uri.into()
        } else {
            self.prefix.uri(uri)
        }
    }

    /// A blob's address names its deployment already.
    pub fn resource(&self, uri: &mut Value) {
        rename(uri, |uri| {
            if uri.starts_with(&*self.blob_base) {
                uri.into()
            } else {
                self.prefix.uri(uri)
            }
        });
    }
}

/// What cannot be read cannot be relabelled, and could name another deployment's things, so it
/// fails the message.
fn edit(members: &mut Members, key: &str, change: impl FnOnce(&mut Value)) -> Result<(), RpcError> {
    if let Some(mut value) = read_member(members, key)? {
        change(&mut value);
        set_member(members, key, value);
    }
    Ok(())
}

pub(super) fn rename(name: &mut Value, change: impl FnOnce(&str) -> String) {
    if let Value::String(name) = name {
        *name = change(name);
    }
}

fn each(value: &mut Value) -> impl Iterator<Item = &mut Value> {
    match value {
        Value::Array(items) => items.iter_mut(),
        one => std::slice::from_mut(one).iter_mut(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_cannot_be_read_is_an_error() {
        let mut members: Members =
            serde_json::from_str(r#"{"contents": [{"uri": "a:b", "size": 1e999}]}"#).unwrap();
        assert!(
            edit(&mut members, "contents", |_| {})
                .unwrap_err()
                .message
                .contains("`contents`")
        );
    }
}
