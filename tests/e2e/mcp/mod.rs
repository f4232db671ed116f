//! Plain MCP, on every revision and transport. `conformance/catalogue/mcp` ties these tests to the
//! specification.

pub mod ask;
mod cancellation;
mod changes;
pub mod client;
mod content;
mod credentials;
mod eras;
mod events;
mod headers;
mod http;
mod library;
mod notices;
mod request_state;
mod schemas;
mod server_rules;
mod servers;
mod shared_servers;
mod tasks;
mod unanswered;
mod unreadable;

use client::{Client, Transport};
use serde_json::{Value, json};

use crate::harness::{Folder, Host, Run, plugin};

const REVISIONS: [&str; 5] = [
    "2024-11-05",
    "2025-03-26",
    "2025-06-18",
    "2025-11-25",
    STATELESS,
];
const STATELESS: &str = "2026-07-28";
const TRANSPORTS: [Transport; 3] = [Transport::Stdio, Transport::Socket, Transport::Http];
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const TASKS: &str = "io.modelcontextprotocol/tasks";

type Pair = (&'static str, Transport);

/// Each transport with each revision from this one on.
fn since(oldest: &str) -> Vec<Pair> {
    let revisions = REVISIONS.into_iter().filter(|revision| *revision >= oldest);
    revisions
        .flat_map(|revision| TRANSPORTS.map(|transport| (revision, transport)))
        .collect()
}

fn everywhere() -> Vec<Pair> {
    since(REVISIONS[0])
}

fn with_handshake() -> Vec<Pair> {
    everywhere()
        .into_iter()
        .filter(|(revision, _)| *revision != STATELESS)
        .collect()
}

/// A host of the `almanac` guest. Each client on stdio gets one more, on the same data folder.
struct Almanac {
    host: Host,
    run: Run,
    desk: Folder,
    plugin_folder: Option<Folder>,
}

impl Almanac {
    async fn start() -> Self {
        Self::of(Run::plugin("almanac")).await
    }

    async fn of(run: Run) -> Self {
        let desk = Folder::empty();
        let run = run.writable_dir("desk", desk.path());
        Self {
            host: run.listen().await,
            run,
            desk,
            plugin_folder: None,
        }
    }

    /// The guest's code, behind a surface that `vivarium build` never saw.
    async fn with_surface(surface: Value) -> Self {
        let folder = Folder::empty();
        let mut almanac = Self::of(Run::file(
            folder.write("made.wasm", embed(surface).unwrap()),
        ))
        .await;
        almanac.plugin_folder = Some(folder);
        almanac
    }

    async fn client(&self, pair: Pair) -> Client {
        self.client_with(pair, json!({})).await
    }

    async fn client_with(&self, pair: Pair, capabilities: Value) -> Client {
        Client::connect(&self.host, &self.run, pair, capabilities).await
    }
}

fn embed(surface: Value) -> Result<Vec<u8>, String> {
    let manifest = "name = 'made'\nversion = '1.0.0'\nneeds.dirs.desk = 'write'";
    let surface = serde_json::from_value(surface).map_err(|error| error.to_string())?;
    let component = std::fs::read(plugin("almanac")).unwrap();
    vivarium_package::embed(&component, manifest, &surface).map_err(|error| error.to_string())
}

/// One member of each object in a list.
fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
        .iter()
        .map(|item| &item[key])
        .collect()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {list}"))
}
