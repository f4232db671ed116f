//! `vivarium call TARGET METHOD`: sends one MCPL or MCP method, and prints its result.

use std::{
    hash::{BuildHasher as _, RandomState},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use vivarium_agent::{Agent, Error, Turn, View};
use vivarium_protocol::{Printable, code, json, json::Object, mcpl::Capability, object};

use super::{
    content::{self, SaveFlags},
    infer,
};
use crate::show;

const CONVERSATION: &str = "cli";
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(10);

pub async fn call(
    agent: &Agent,
    method: &str,
    mut params: Object,
    json: bool,
    saving: &SaveFlags,
) -> Result<ExitCode> {
    json::fill(&mut params, defaults(method));
    if let Some(text) = params
        .get_mut("content")
        .filter(|content| content.is_string() && method.starts_with("channels/"))
    {
        *text = json!([{"type": "text", "text": text}]);
    }
    if method.starts_with("channels/") && params.contains_key("channelId") {
        wait_for_channels(agent).await;
    }
    let explain = |error| explain(agent, method, error);
    let result = match method {
        "context/beforeInference" => return hook(agent, params, json, saving).await,
        "initialize" | "featureSets/update" => {
            bail!(
                "{method} is part of connecting\n  Choose the grant with --grant, --deny, --enable and --disable."
            )
        }
        "channels/open" => agent
            .open_channel(params)
            .await
            .map_err(explain)?
            .to_string(),
        _ if is_notification(method) => {
            agent.notify(method, params).await.map_err(explain)?;
            // Any answer to this shows that the notification has been read.
            return match agent.request("ping", json!({})).await {
                Ok(_) | Err(Error::Rpc(_)) => Ok(ExitCode::SUCCESS),
                Err(error) => Err(error.into()),
            };
        }
        _ => agent
            .request(method, params)
            .await
            .map_err(explain)?
            .get()
            .into(),
    };
    let value: Value = serde_json::from_str(&result).context("the result cannot be read")?;
    let shown = if json {
        show::json_line(&result)
    } else {
        format!("{value:#}").lines().map(show::json_line).collect()
    };
    show::print(&shown).await?;
    if value["success"] == false || value["delivered"] == false || value["isError"] == true {
        let reason = value["reason"].as_str().unwrap_or("see its result");
        bail!(
            "{} failed: {}",
            Printable::line(method),
            Printable::line(reason)
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// Waits for a server that has just started to register its channels.
async fn wait_for_channels(agent: &Agent) {
    let registered = async || {
        while agent
            .grant()
            .capabilities()
            .has(Capability::ChannelsRegister)
            && agent.channels().is_empty()
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    if tokio::time::timeout(Duration::from_secs(1), registered())
        .await
        .is_err()
    {
        show::note("note: waiting for the server to register its channels");
        let _ = tokio::time::timeout(REGISTRATION_PATIENCE, registered()).await;
    }
}

fn is_notification(method: &str) -> bool {
    matches!(method, "inference/lifecycle" | "channels/typing")
        || ["notifications/", "channels/outgoing/"]
            .iter()
            .any(|family| method.starts_with(family))
}

/// What a method requires and a person has no reason to invent.
fn defaults(method: &str) -> Object {
    let id = format!("cli-{:016x}", RandomState::new().hash_one(()));
    match method {
        "context/beforeInference" => {
            object! {"inferenceId": id, "conversationId": CONVERSATION, "turnIndex": 0, "model": infer::model_info()}
        }
        "inference/lifecycle" => {
            object! {"inferenceId": id, "conversationId": CONVERSATION, "turnIndex": 0}
        }
        "channels/outgoing/chunk" => {
            object! {"inferenceId": id, "conversationId": CONVERSATION, "index": 0}
        }
        "channels/outgoing/complete" => object! {"inferenceId": id, "conversationId": CONVERSATION},
        "channels/publish" => object! {"conversationId": CONVERSATION},
        _ => Object::new(),
    }
}

async fn hook(agent: &Agent, params: Object, json: bool, saving: &SaveFlags) -> Result<ExitCode> {
    let turn: Turn =
        serde_json::from_value(params.into()).context("the arguments do not describe a turn")?;
    let grant = agent.grant();
    ensure!(
        grant.has_hook(),
        "no context hook is granted\n  The server offers: {}\n  To add one to the default grant:  --grant +CAPABILITY",
        grant.advertised()
    );
    if turn.user_message.is_some() && !grant.capabilities().has(Capability::Observe) {
        show::note(format_args!(
            "note: userMessage is withheld, because {} is not granted",
            Capability::Observe
        ));
    }
    let contribution = agent.before_inference(&turn).await?;
    for why in &contribution.dropped {
        show::note(format_args!("note: dropped an injection: {why}"));
    }
    let injections = &contribution.injections;
    let shown = if json {
        let raw: Vec<_> = injections.iter().map(|injection| &injection.raw).collect();
        show::json_line(
            &json!({"featureSet": contribution.feature_set, "contextInjections": raw}).to_string(),
        )
    } else {
        let parts = injections.iter().map(|injection| {
            let position = injection.raw["position"].as_str().unwrap_or_default();
            format!(
                "[{position} {}]\n{}\n",
                Printable::line(&injection.namespace),
                content::for_stdout(&injection.content).trim_end()
            )
        });
        parts.collect()
    };
    show::print(&shown).await?;
    let all = View {
        pieces: injections
            .iter()
            .flat_map(|injection| injection.content.pieces.clone())
            .collect(),
    };
    if !json {
        if injections.is_empty() {
            show::note("note: the hook injected nothing");
        }
        saving.hint(&all);
    }
    let saved = saving.save(agent.references(), &all).await;
    for line in saved.iter().flatten() {
        show::note(line);
    }
    Ok(if saved.contains(&None) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn explain(agent: &Agent, method: &str, error: Error) -> anyhow::Error {
    match &error {
        Error::NotGranted(needed) if agent.grant().advertised().has(*needed) => {
            anyhow!("{error}\n  Name it in --grant, and not in --deny.")
        }
        Error::NotGranted(needed) => {
            anyhow!("the server does not offer `{needed}`, which {method} needs")
        }
        Error::Rpc(refusal) if refusal.code == code::METHOD_NOT_FOUND => {
            anyhow!(
                "{error}\n  A name with `/` is a method. For a tool of that name:  tools/call '{{\"name\": …}}'"
            )
        }
        Error::Timeout { .. } => anyhow!("{error}\n  To wait longer:  --timeout SECONDS"),
        _ => error.into(),
    }
}
