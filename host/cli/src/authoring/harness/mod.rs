//! `vivarium harness`: the real runtime, driven by a plugin's tests with one line of JSON each way.

mod peer;
mod webhooks;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};
use vivarium_protocol::{
    Method, RpcError,
    json::Object,
    mcpl::{Capabilities, Capability, Update, pattern_matches},
};
use vivarium_runtime::Deployment;
use vivarium_server::{Signals, standalone::SingleHost};

use self::{
    peer::Peer,
    webhooks::{Delivery, Sender},
};
use crate::{flags::SetupFlags, show};

const PATIENCE_MS: u64 = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// A plugin file, from `vivarium build`
    plugin: PathBuf,
    #[command(flatten)]
    flags: SetupFlags,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Op {
    Grant {
        features: Option<Vec<String>>,
        capabilities: Option<Vec<String>>,
    },
    Call {
        tool: String,
        arguments: Option<Object>,
        answers: Option<Object>,
    },
    Request {
        method: String,
        params: Option<Object>,
        answers: Option<Object>,
    },
    Timers {},
    FireTimer {
        name: Option<String>,
    },
    Webhook(Delivery),
    NextEvent {
        timeout_ms: Option<u64>,
    },
    NextMessage {
        timeout_ms: Option<u64>,
    },
    AnswerInference {
        text: String,
        timeout_ms: Option<u64>,
    },
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    args.flags.data.get_or_insert_with(|| scratch.path().into());
    args.flags.policy.allow.push("changes".into());
    let setup = args.flags.setup(&args.plugin).await?;
    let host = SingleHost::start(setup.with_made_up_signing_secrets()?).await?;
    let outcome = tokio::select! {
        served = serve(&host) => served.map(|()| ExitCode::SUCCESS),
        status = signals.next() => Ok(status),
    };
    host.shutdown_unless_interrupted(signals).await;
    outcome
}

async fn serve(host: &SingleHost) -> Result<()> {
    let deployment = &host.deployment;
    // Memory is scratch, so no test may pass by relying on it.
    deployment.keep_no_idle_instances();
    deployment.hold_timers();
    deployment.loaded().await?;
    let mut peer = Peer::open(deployment).await?;
    let mut sender = Sender::new(host);
    let everything = json!(update(deployment, None, None)?);
    peer.request(Method::UpdateGrant, everything).await?;
    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    loop {
        // Reading on meanwhile keeps the host from sending an event again for want of an answer.
        let line = tokio::select! {
            line = lines.next_segment() => line.context("cannot read standard input")?,
            Some(()) = peer.receive() => continue,
        };
        let Some(line) = line else { break };
        let request = match vivarium_protocol::text::decode(&line) {
            Ok(text) if text.trim_ascii().is_empty() => continue,
            Ok(text) => serde_json::from_str(&text).map_err(anyhow::Error::from),
            Err(error) => Err(error.into()),
        };
        let outcome = match request {
            Ok(op) => perform(op, deployment, &mut peer, &mut sender).await,
            Err(error) => Err(anyhow!("the harness cannot read this request: {error}")),
        };
        let reply = outcome.map_or_else(
            |error| json!({"error": format!("{error:#}")}),
            |value| json!({"ok": value}),
        );
        if !show::print(&show::json_line(&reply.to_string())).await? {
            break;
        }
    }
    Ok(())
}

async fn perform(
    op: Op,
    deployment: &Deployment,
    peer: &mut Peer,
    sender: &mut Sender<'_>,
) -> Result<Value> {
    let patience =
        |timeout_ms: Option<u64>| Duration::from_millis(timeout_ms.unwrap_or(PATIENCE_MS));
    match op {
        Op::Grant {
            features,
            capabilities,
        } => {
            peer.request(
                Method::UpdateGrant,
                json!(update(deployment, features, capabilities)?),
            )
            .await
        }
        Op::Call {
            tool,
            arguments,
            answers,
        } => {
            peer.set_answers(answers.unwrap_or_default());
            peer.request(
                Method::CallTool,
                json!({"name": tool, "arguments": arguments.unwrap_or_default()}),
            )
            .await
        }
        Op::Request {
            method,
            params,
            answers,
        } => {
            peer.set_answers(answers.unwrap_or_default());
            let method = Method::parse(&method)
                .ok_or_else(|| anyhow!(RpcError::method_not_found(&method).message))?;
            peer.request(method, params.unwrap_or_default().into())
                .await
        }
        Op::Timers {} => Ok(deployment
            .timers()
            .await?
            .iter()
            .map(|timer| json!({"name": timer.name, "due": timer.due}))
            .collect()),
        Op::FireTimer { name } => {
            fire_timer(deployment, name.as_deref()).await?;
            Ok(Value::Null)
        }
        Op::Webhook(delivery) => sender.send(delivery).await,
        Op::NextEvent { timeout_ms } => {
            let Some(request) = peer.take(Method::PushEvent, patience(timeout_ms)).await else {
                return Ok(Value::Null);
            };
            let (event, content) = (&request.params, &request.params["payload"]["content"]);
            let tags = event.get("tags").cloned().unwrap_or(json!([]));
            Ok(
                json!({"featureSet": event["featureSet"], "tags": tags, "text": text_of(content), "content": content}),
            )
        }
        Op::NextMessage { timeout_ms } => {
            let request = peer
                .take(Method::ChannelIncoming, patience(timeout_ms))
                .await;
            let Some(mut message) = request.map(|mut request| request.params["messages"][0].take())
            else {
                return Ok(Value::Null);
            };
            message["text"] = text_of(&message["content"]).into();
            Ok(message)
        }
        Op::AnswerInference { text, timeout_ms } => {
            let request = peer
                .take(Method::RequestInference, patience(timeout_ms))
                .await;
            let request = request.context("the plugin has not asked for inference")?;
            peer.answer(
                request.id,
                Ok(json!({"content": text, "model": peer::MODEL, "finishReason": "end_turn"})),
            );
            Ok(request.params)
        }
    }
}

/// Runs a timer's handler now and commits it. Without a name, it is the timer that is due first.
async fn fire_timer(deployment: &Deployment, name: Option<&str>) -> Result<()> {
    let timers = deployment.timers().await?;
    ensure!(!timers.is_empty(), "no timer is set");
    let Some(timer) = timers
        .iter()
        .find(|it| name.is_none_or(|name| it.name == name))
    else {
        let names: Vec<_> = timers.iter().map(|timer| timer.name.as_str()).collect();
        let (name, names) = (name.unwrap_or_default(), names.join(", "));
        bail!("no timer is named `{name}`; those that are set: {names}");
    };
    let name = &timer.name;
    match deployment.fire_timer(timer.clone()).await {
        Some(Ok(())) => Ok(()),
        Some(Err(why)) => bail!("the timer `{name}` failed: {why}"),
        None => bail!("the timer `{name}` is paused, because the grant leaves its feature set off"),
    }
}

/// A misspelt name is an error, since a test would otherwise pass under a grant that it did not
/// mean.
fn update(
    deployment: &Deployment,
    features: Option<Vec<String>>,
    capabilities: Option<Vec<String>>,
) -> Result<Update> {
    let offer = deployment.offer();
    for pattern in features.iter().flatten() {
        let is_known = offer
            .manifest()
            .features
            .keys()
            .any(|name| pattern_matches(pattern, name));
        ensure!(
            is_known,
            "`{pattern}` matches no feature set in plugin.toml"
        );
    }
    for pattern in capabilities.iter().flatten() {
        ensure!(
            !Capabilities::matching(std::slice::from_ref(pattern)).is_empty(),
            "`{pattern}` matches no capability"
        );
    }
    let everything = || {
        Capability::ALL
            .iter()
            .map(|capability| capability.path().into())
            .collect()
    };
    Ok(Update {
        effective_capabilities: Some(capabilities.unwrap_or_else(everything)),
        enabled: features,
        ..Update::default()
    })
}

fn text_of(content: &Value) -> String {
    let texts: Vec<_> = content
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|block| block["text"].as_str())
        .collect();
    texts.join("\n")
}
