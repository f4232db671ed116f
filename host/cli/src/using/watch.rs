//! `vivarium watch`: prints what a server sends unasked, or runs a command for it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use vivarium_agent::{
    Agent, Arrival, ChannelChange, Error, Grant, ManifestChange, Mode, RecentEvents, View,
};
use vivarium_protocol::{Printable, json, mcpl::Capability, object};

use super::{content::SaveFlags, exec, infer::InferFlags, target::Target};
use crate::show;

/// The pause before dialling again, which doubles with each failure.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Print one line of JSON for each arrival: a push event as it was sent, anything else with a
    /// `method`
    #[arg(long)]
    json: bool,
    /// Stop after this many events and channel messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Run this shell command for each event and channel message, in order, until it succeeds;
    /// the event is its stdin, as JSON, and is acknowledged only then
    #[arg(long, value_name = "COMMAND", conflicts_with = "json", value_parser = NonEmptyStringValueParser::new())]
    exec: Option<String>,
    /// Be this lasting subscriber, whose events are kept while it is away [default: a temporary
    /// one]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    subscriber: Option<String>,
    /// Exit when the connection ends
    #[arg(long)]
    no_reconnect: bool,
    #[command(flatten)]
    saving: SaveFlags,
    #[command(flatten)]
    inferring: InferFlags,
    #[command(flatten)]
    target: Target,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    args.saving.prepare()?;
    args.target.subscriber = args.subscriber.take();
    let connection = args.target.connect_with(args.inferring.model()).await?;
    let mut watcher = Watcher::new(&args);
    // This outlives the work, so that an interrupted session still sends its acknowledgements.
    let mut redialled: Option<Agent> = None;
    let outcome = connection
        .run(async |first| {
            loop {
                let Some(ended) = watcher.watch(redialled.as_ref().unwrap_or(first)).await? else {
                    return Ok(watcher.status);
                };
                redialled = Some(reconnect(&args, ended).await?);
            }
        })
        .await;
    if let Some(agent) = redialled {
        agent.close().await;
    }
    outcome
}

/// Dials until the server is back, or refuses for a reason that will not pass.
async fn reconnect(args: &Args, ended: Error) -> Result<Agent> {
    let target = &args.target;
    let Some(url) = target
        .url()
        .filter(|_| ended.may_pass() && !args.no_reconnect)
    else {
        return Err(ended.into());
    };
    let why = ended.to_string();
    let why = why.lines().next().unwrap_or_default();
    show::note(format_args!("note: {why}; reconnecting"));
    if !target.is_durable() {
        show::note(
            "note: the events until then are lost; to have them kept, add --subscriber NAME",
        );
    }
    let mut pause = FIRST_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        match target.dial_server(url, args.inferring.model()).await {
            Err(error) if error.downcast_ref().is_some_and(Error::may_pass) => {
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            dialled => return dialled,
        }
    }
}

/// What `watch` keeps from one session to the next.
struct Watcher<'a> {
    args: &'a Args,
    status: ExitCode,
    is_hinted: bool,
    left: u64,
    /// What has been dealt with, which comes again if its acknowledgement was lost with a session.
    handled: RecentEvents,
}

impl<'a> Watcher<'a> {
    fn new(args: &'a Args) -> Self {
        Self {
            args,
            status: ExitCode::SUCCESS,
            is_hinted: args.json,
            left: args.count.unwrap_or(u64::MAX),
            handled: RecentEvents::default(),
        }
    }

    /// Gives the reason if the session ends before the work does.
    async fn watch(&mut self, agent: &Agent) -> Result<Option<Error>> {
        show::note(format_args!(
            "Watching {}; Ctrl-C stops",
            Printable::line(&speaking_sets(agent)?)
        ));
        while self.left > 0 {
            let (arrival, acknowledgement) = match agent.next_unacknowledged().await {
                Ok(next) => next,
                Err(ended) => return Ok(Some(ended)),
            };
            let key = key(&arrival);
            let is_new = key.as_ref().is_none_or(|key| !self.handled.contains(key));
            if is_new && !self.handle(agent, &arrival).await? {
                break;
            }
            if let Some(key) = key {
                self.handled.insert(&key);
            }
            agent.acknowledge(acknowledgement).await;
        }
        Ok(None)
    }

    /// Gives false if nobody reads our output any more.
    async fn handle(&mut self, agent: &Agent, arrival: &Arrival) -> Result<bool> {
        let args = self.args;
        let mut saved = Vec::new();
        if let Some(content) = content(arrival) {
            self.left -= 1;
            saved = args.saving.save(agent.references(), content).await;
        }
        if saved.contains(&None) {
            self.status = ExitCode::FAILURE;
        }
        if let Some(command) = &args.exec {
            let input = show::json_line(&as_json(arrival)?);
            exec::until_it_succeeds(command, arrival, &saved, &input, args.target.timeout()).await;
            return Ok(true);
        }
        let line = if args.json {
            for line in saved.iter().flatten() {
                show::note(line);
            }
            show::json_line(&as_json(arrival)?)
        } else {
            // An arrival takes one line whatever it holds, so that no arrival can pass for two.
            format!("{}\n", Printable::line(&as_text(arrival, &saved)))
        };
        let is_read = show::print(&line).await?;
        self.is_hinted = self.is_hinted || content(arrival).is_some_and(|it| args.saving.hint(it));
        Ok(is_read)
    }
}

/// Tells an event from every other. A server's ids may start again when it does, so an id is not
/// enough.
fn key(arrival: &Arrival) -> Option<String> {
    match arrival {
        Arrival::Event(event) => Some(format!("{} {}", event.timestamp, event.id)),
        Arrival::Message(message) => Some(message.raw.get().into()),
        Arrival::Channels(_) | Arrival::Manifest(_) => None,
    }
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
