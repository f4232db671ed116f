//! Putting a deployment's prefix into what its session says. All else stays as it was written.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;
use vivarium_protocol::{Method, Printable, RpcError, envelope, jsonrpc::Params};

use super::{
    live::{self, OwnChannels},
    names::Prefix,
};
use crate::{
    delivery::events,
    members::{Members, member, read_member, set_member},
    session::{
        HostMessage,
        request::{Outcome, raw},
    },
};

/// These words join a link's label to its address, in a revision that has no links.
const LINK_IN_TEXT: &str = " is the resource ";

pub(crate) struct Label {
    pub(super) prefix: Prefix,
    pub blob_base: Arc<str>,
    /// What the tenant's endpoint calls itself.
    pub server_info: Arc<Value>,
    pub(super) channels: OwnChannels,
    /// Tells the backend that the child's manifest may have changed.
    pub changed: watch::Sender<()>,
}

impl Label {
    /// Gives None for what the backend says in its own words, and, with a line in the log, for what
    /// cannot be relabelled.
    pub fn message(&self, message: HostMessage) -> Option<HostMessage> {
        let method = message.method;
        if method == Method::ManifestChanged {
            self.changed.send_replace(());
            return None;
        }
        let params = Params::from(&*message.params).parse();
        let relabelled = params.and_then(|params| {
            let (method, params) = live::relabel(self, method, self.params(method, params)?)?;
            Ok((method, raw(params)?))
        });
        match relabelled {
            Ok((method, params)) => Some(HostMessage {
                method,
                params,
                ..message
            }),
            Err(error) => {
                let (deployment, cause) = (self.prefix.as_str(), Printable::line(&error.message));
                tracing::warn!(%deployment, "Left out a {method} on the tenant's endpoint: {cause}");
                None
            }
        }
    }

    pub fn outcome(&self, outcome: Outcome) -> Outcome {
        let result = outcome.map_err(|error| self.error(error))?;
        match serde_json::from_str(result.get()) {
            Ok(members) => raw(self.result(members)?),
            Err(_) => Ok(result),
        }
    }

    fn params(&self, method: Method, mut params: Members) -> Result<Members, RpcError> {
        match method {
            Method::ResourceUpdated => edit(&mut params, "uri", |uri| self.resource(uri))?,
            Method::Log => {
                let ours = self.prefix.as_str();
                let logger = match member::<String>(&params, "logger") {
                    Some(its) => format!("{ours}/{its}"),
                    None => ours.into(),
                };
                set_member(&mut params, "logger", logger);
            }
            Method::PushEvent => {
                edit(&mut params, "featureSet", |name| self.feature_set(name))?;
                // Agents drop an event whose id they have seen, and a plugin may choose its own.
                edit(&mut params, "eventId", |id| self.id(id))?;
                edit(&mut params, "payload", |it| {
                    self.content(it.get_mut("content"))
                })?;
            }
            _ => {}
        }
        Ok(params)
    }

    fn result(&self, mut result: Members) -> Result<Members, RpcError> {
        // A server may have signed its result, but the agent's server is the tenant's endpoint.
        edit(&mut result, "_meta", |meta| {
            if let Some(signed) = meta.get_mut(envelope::SERVER_INFO) {
                signed.clone_from(&self.server_info);
            }
        })?;
        edit(&mut result, "content", |it| self.content(Some(it)))?;
        edit(&mut result, "messages", |messages| {
            for message in each(messages) {
                self.content(message.get_mut("content"));
            }
        })?;
        edit(&mut result, "contents", |all| {
            for contents in each(all) {
                self.contents(contents);
            }
        })?;
        if result.contains_key("taskId") && result.contains_key("pollIntervalMs") {
            edit(&mut result, "taskId", |id| self.id(id))?;
            edit(&mut result, "result", |it| {
                self.content(it.get_mut("content"))
            })?;
        }
        Ok(result)
    }

    fn error(&self, mut error: RpcError) -> RpcError {
        if let Some(data) = &mut error.data {
            if let Some(uri) = data.get_mut("uri") {
                self.resource(uri);
            }
            if let Some(name) = data.get_mut("featureSet") {
                self.feature_set(name);
            }
            if let Some(id) = data.get_mut("channelId") {
                self.id(id);
            }
        }
        error
    }

    fn contents(&self, contents: &mut Value) {
        let uri = contents["uri"].as_str();
        if uri.is_some_and(|uri| uri.starts_with(events::URI))
            && let Some(text) = contents.get_mut("text")
        {
            rename(text, |page| {
                self.events(page).unwrap_or_else(|| page.into())
            });
        }
        if let Some(uri) = contents.get_mut("uri") {
            self.resource(uri);
        }
    }

    fn events(&self, page: &str) -> Option<String> {
        let mut page: Value = serde_json::from_str(page).ok()?;
        self.resource(page.get_mut("next")?);
        for event in each(page.get_mut("events")?) {
            if let Some(name) = event.get_mut("featureSet") {
                self.feature_set(name);
            }
            self.id(event.get_mut("eventId")?);
            self.content(event.get_mut("content"));
        }
        Some(page.to_string())
    }

    pub(super) fn feature_set(&self, name: &mut Value) {
        rename(name, |name| self.prefix.feature_set(name));
    }

    fn id(&self, id: &mut Value) {
        rename(id, |id| self.prefix.join(id));
    }

    /// Relabels one block, or a list of them.
    pub(super) fn content(&self, content: Option<&mut Value>) {
        for block in content.into_iter().flat_map(each) {
            let path = match block["type"].as_str() {
                Some("resource_link") => "/uri",
                // A reference's address names its deployment already.
                Some("resource") if block.get("uri").is_none() => "/resource/uri",
                Some("text") => {
                    if let Some(text) = block["text"].as_str().and_then(|text| self.link_in(text)) {
                        block["text"] = text.into();
                    }
                    continue;
                }
                _ => continue,
            };
            if let Some(uri) = block.pointer_mut(path) {
                rename(uri, |uri| self.prefix.link(uri));
            }
        }
    }

    fn link_in(&self, text: &str) -> Option<String> {
        let (label, uri) = text
            .strip_prefix('[')?
            .strip_suffix(']')?
            .rsplit_once(LINK_IN_TEXT)?;
        (uri.contains(':') && !uri.contains(' '))
            .then(|| format!("[{label}{LINK_IN_TEXT}{}]", self.prefix.link(uri)))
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
pub(super) fn edit(
    members: &mut Members,
    key: &str,
    change: impl FnOnce(&mut Value),
) -> Result<(), RpcError> {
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

pub(super) fn each(value: &mut Value) -> impl Iterator<Item = &mut Value> {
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
