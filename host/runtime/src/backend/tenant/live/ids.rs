//! Putting a deployment's prefix on the channels that it names, and taking that off again.

use std::borrow::Cow;

use serde_json::{Value, value::RawValue};
use vivarium_protocol::{Method, RpcError};

use crate::{
    backend::tenant::{
        names::{Prefix, split_feature_set},
        relabel::{Label, each, edit},
    },
    members::Members,
    session::request::raw,
};

/// Relabels one of a child's requests to the agent, which may thereby become another method.
pub(in crate::backend::tenant) fn relabel(
    label: &Label,
    method: Method,
    mut params: Members,
) -> Result<(Method, Members), RpcError> {
    match method {
        Method::PushEvent => {
            // Agents send their reply to an event to the channel that this member names.
            edit(&mut params, "origin", |origin| {
                prefix_member(label, origin, "mcplChannelId");
            })?;
            return Ok((method, params));
        }
        Method::RegisterChannels | Method::ChannelsChanged => {
            return relabel_change(label, method, params);
        }
        Method::RequestInference | Method::ChannelIncoming => {
            edit(&mut params, "messages", |it| relabel_messages(label, it))?;
        }
        Method::ModelInfo | Method::ListChannels => {}
        _ => return Ok((method, params)),
    }
    edit(&mut params, "featureSet", |name| label.feature_set(name))?;
    Ok((method, params))
}

fn relabel_change(
    label: &Label,
    mut method: Method,
    mut params: Members,
) -> Result<(Method, Members), RpcError> {
    let (mut present, mut removed) = (Vec::new(), Vec::new());
    for key in ["channels", "added", "updated"] {
        edit(&mut params, key, |channels| {
            for channel in each(channels) {
                relabel_descriptor(label, channel);
                present.extend(channel["id"].as_str().map(String::from));
            }
        })?;
    }
    edit(&mut params, "removed", |ids| {
        for id in each(ids) {
            prefix_id(label, id);
            removed.extend(id.as_str().map(String::from));
        }
    })?;
    edit(&mut params, "featureSet", |name| label.feature_set(name))?;

    // An agent may take a registration for all of the connection's channels, and forget the rest.
    let had_channels = label.channels.note(present, &removed);
    if method == Method::RegisterChannels && had_channels {
        method = Method::ChannelsChanged;
        let channels = params.remove("channels");
        params.extend(channels.map(|channels| ("added".into(), channels)));
    }
    Ok((method, params))
}

/// Relabels the result of a method that named one channel.
pub(super) fn relabel_result(
    label: &Label,
    method: Method,
    mut result: Members,
) -> Result<Members, RpcError> {
    edit(&mut result, "channelId", |id| prefix_id(label, id))?;
    edit(&mut result, "history", |it| relabel_messages(label, it))?;
    edit(&mut result, "channel", |channel| {
        relabel_descriptor(label, channel);
        // An agent registers the channel that it has opened.
        if let (Method::OpenChannel, Some(id)) = (method, channel["id"].as_str()) {
            label.channels.note(vec![id.into()], &[]);
        }
    })?;
    Ok(result)
}

/// The type has the prefix too, since an agent opens a new channel by its type alone.
pub(super) fn relabel_descriptor(label: &Label, channel: &mut Value) {
    prefix_member(label, channel, "id");
    prefix_member(label, channel, "type");
}

fn relabel_messages(label: &Label, messages: &mut Value) {
    for message in each(messages) {
        prefix_member(label, message, "channelId");
        label.content(message.get_mut("content"));
    }
}

fn prefix_member(label: &Label, holder: &mut Value, key: &str) {
    if let Some(id) = holder.get_mut(key) {
        prefix_id(label, id);
    }
}

/// An id that is no string becomes one, since a lax agent could read it as another's.
fn prefix_id(label: &Label, id: &mut Value) {
    match &*id {
        Value::Null => {}
        Value::String(own) => *id = label.prefix.join(own).into(),
        other => *id = label.prefix.join(&other.to_string()).into(),
    }
}

/// The agent's answer to a child's request, in the child's own names. An agent lists all of the
/// connection's channels, and the child gets only its own.
pub(in crate::backend::tenant) fn own_answer<'a>(
    prefix: &Prefix,
    outcome: Result<&'a RawValue, RpcError>,
) -> Result<Cow<'a, RawValue>, RpcError> {
    let result = outcome.map_err(|error| own_error(prefix, error))?;
    // Most answers acknowledge an event, and are spared the parse.
    let text = result.get();
    if !text.contains("\"channels\"") && !text.contains("\"results\"") {
        return Ok(Cow::Borrowed(result));
    }
    let mut members: Members = serde_json::from_str(text).map_err(RpcError::internal)?;
    edit(&mut members, "channels", |channels| {
        let mut all = each(channels).map(Value::take).collect::<Vec<_>>();
        all.retain_mut(|channel| {
            strip(prefix, channel, "type");
            strip(prefix, channel, "id")
        });
        *channels = all.into();
    })?;
    edit(&mut members, "results", |results| {
        for result in each(results) {
            strip(prefix, result, "id");
            strip(prefix, result, "channelId");
        }
    })?;
    raw(members).map(Cow::Owned)
}

fn own_error(prefix: &Prefix, mut error: RpcError) -> RpcError {
    if let Some(data) = &mut error.data {
        strip(prefix, data, "channelId");
        if let Some((_, own)) = data["featureSet"].as_str().and_then(split_feature_set) {
            data["featureSet"] = own.into();
        }
    }
    error
}

/// Takes the prefix off a member, and says whether it had that.
fn strip(prefix: &Prefix, holder: &mut Value, key: &str) -> bool {
    let Some(own) = holder[key].as_str().and_then(|id| prefix.own(id)) else {
        return false;
    };
    holder[key] = own.into();
    true
}
