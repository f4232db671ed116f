//! `vivarium watch`: prints what a server sends unasked, as it comes.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use vivarium_agent::{Agent, Arrival, ChannelChange, Grant, ManifestChange, Mode, View};
use vivarium_protocol::{Printable, json, mcpl::Capability, object};

use super::{content::SaveFlags, infer::InferFlags, target::Target};
use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// Print one line of JSON for each arrival: a push event as it was sent, anything else with a
    /// `method`
    #[arg(long)]
    json: bool,
    /// Stop after this many events and channel messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    saving: SaveFlags,
    #[command(flatten)]
    inferring: InferFlags,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    args.saving.prepare()?;
    args.target
        .connect_with(args.inferring.model())
        .await?
        .run(async |agent| watch(agent, &args).await)
        .await
}

async fn watch(agent: &Agent, args: &Args) -> Result<ExitCode> {
    show::note(format_args!(
        "Watching {}; Ctrl-C stops",
        Printable::line(&speaking_sets(agent)?)
    ));
    let mut status = ExitCode::SUCCESS;
    let mut hinted = args.json;
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0 {
        let arrival = agent.next().await?;
        let mut saved = Vec::new();
        if let Some(content) = content(&arrival) {
            left -= 1;
            saved = args.saving.save(agent.references(), content).await;
        }
        if saved.contains(&None) {
            status = ExitCode::FAILURE;
        }
        let line = if args.json {
            for line in saved.iter().flatten() {
                show::note(line);
            }
            show::json_line(&as_json(&arrival)?)
        } else {
            // An arrival takes one line whatever it holds, so that no arrival can pass for two.
            format!("{}\n", Printable::line(&as_text(&arrival, &saved)))
        };
        if !show::print(&line).await? {
            break;
        }
        hinted = hinted || content(&arrival).is_some_and(|content| args.saving.hint(content));
    }
    Ok(status)
}

/// The feature sets that may speak unasked, or why waiting would be in vain.
fn speaking_sets(agent: &Agent) -> Result<String> {
    if let Mode::PlainMcp(_) = agent.mode() {
        bail!("there is nothing to watch: push events need MCPL");
    }
    let grant = agent.grant();
    let unasked = Grant::unasked();
    ensure!(
        !(grant.advertised() & unasked).is_empty(),
        "there is nothing to watch: the server pushes no events and has no channels"
    );
    let mut sets: Vec<&str> = grant
        .enabled()
        .filter(|(_, uses)| !(*uses & unasked).is_empty())
        .map(|set| set.0)
        .collect();
    // Channels need no feature set (MCPL §14.1).
    if sets.is_empty() && grant.capabilities().has(Capability::ChannelsRegister) {
        sets.push("channels");
    }
    ensure!(
        !sets.is_empty(),
        "there is nothing to watch: no feature set that pushes events is enabled\n  \
         Check --grant, --deny, --enable and --disable."
    );
    ensure!(
        agent.is_listening(),
        "the server offers no event stream over HTTP\n  Try its WebSocket address."
    );
    Ok(sets.join(", "))
}

fn content(arrival: &Arrival) -> Option<&View> {
    match arrival {
        Arrival::Event(event) => Some(&event.content),
        Arrival::Message(message) => Some(&message.content),
        Arrival::Channels(_) | Arrival::Manifest(_) => None,
    }
}

fn as_json(arrival: &Arrival) -> Result<String> {
    let (method, members) = match arrival {
        Arrival::Event(event) => return Ok(event.raw.get().into()),
        Arrival::Message(message) => (
            "channels/incoming",
            serde_json::from_str(message.raw.get())?,
        ),
        Arrival::Channels(change) if change.is_registration => {
            ("channels/register", json!({"channels": change.added}))
        }
        Arrival::Channels(change) => ("channels/changed", json!(change)),
        Arrival::Manifest(change) => ("mcpl/manifestChanged", json!(change)),
    };
    let mut line = object! {"method": method};
    if let Value::Object(members) = members {
        json::fill(&mut line, members);
    }
    Ok(json::to_string(&line))
}

fn as_text(arrival: &Arrival, saved: &[Option<String>]) -> String {
    let pieces = content(arrival).into_iter().flat_map(|view| &view.pieces);
    let pieces = pieces.map(|piece| piece.text().trim_end().to_owned());
    let content = pieces
        .chain(saved.iter().flatten().cloned())
        .collect::<Vec<_>>()
        .join(" ");
    match arrival {
        Arrival::Event(event) => {
            format!(
                "{}  {}  [{}]  {content}",
                event.timestamp,
                event.feature_set,
                event.tags.join(" ")
            )
        }
        Arrival::Message(message) => {
            let tags = message.tags.join(" ");
            format!(
                "{}  {}  [{tags}]  {}: {content}",
                message.timestamp, message.channel_id, message.author
            )
        }
        Arrival::Channels(change) => {
            format!("Channels: {}", or_else(channel_changes(change), "none"))
        }
        Arrival::Manifest(change) => format!(
            "Manifest changed: {}",
            or_else(impacts(change), "the grant is the same")
        ),
    }
}

fn channel_changes(change: &ChannelChange) -> Vec<String> {
    let describe = |verb: &str, channel: &Value| {
        let label = channel["label"]
            .as_str()
            .map(|label| format!(" ({label})"))
            .unwrap_or_default();
        format!(
            "{verb} {}{label}",
            channel["id"].as_str().unwrap_or_default()
        )
    };
    let added = change
        .added
        .iter()
        .map(|channel| describe("registered", channel));
    let updated = change
        .updated
        .iter()
        .map(|channel| describe("updated", channel));
    added
        .chain(updated)
        .chain(change.removed.iter().map(|id| format!("removed {id}")))
        .collect()
}

fn impacts(change: &ManifestChange) -> Vec<String> {
    change
        .impacts
        .iter()
        .map(|each| format!("{} {} ({})", each.impact, each.subject, each.disposition))
        .collect()
}

fn or_else(items: Vec<String>, empty: &str) -> String {
    if items.is_empty() {
        empty.into()
    } else {
        items.join(", ")
    }
}
