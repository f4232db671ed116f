//! Sessions with a plugin that is an MCP server itself.
//!
//! The host stays the agent's server: it keeps the handshake, the grant, the subscriptions and the
//! outbox. Towards the guest it is a client with ids of its own. So nothing that the guest writes
//! reaches the agent as it stands, and either side may speak any revision.

mod attribution;
mod backpressure;
mod changes;
mod content;
mod exchange;
mod inbound;
mod introduction;
mod lifetime;
mod lists;
mod live;
mod question_rules;
mod questions;
mod relay;
mod rounds;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
    time::Instant,
};

pub(super) use changes::{Editions, Subscription};
use parking_lot::Mutex;
pub(super) use relay::Method;
use serde_json::{Value, value::RawValue};
use tokio::sync::{Semaphore, SetOnce, mpsc, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_policy::Permit;
use vivarium_protocol::{Id, RpcError, json};
use vivarium_sandbox::{
    Account, HandedSecrets,
    server::{Line, Notes},
};

use crate::release::Release;

/// An object whose members stay as they were written.
pub(super) type Members = BTreeMap<String, Box<RawValue>>;

/// A session's side of its server.
#[derive(Default)]
pub(super) struct Proxy {
    /// The last is the current one. Any others are stopping.
    servers: Mutex<Vec<Arc<Server>>>,
    /// Held until a message is queued, so that the server sees the agent's order.
    lane: tokio::sync::Mutex<()>,
    changes: Mutex<changes::Changes>,
    parked: Mutex<HashMap<String, rounds::Parked>>,
    /// Crashes in a row. Some once a server has had things to say unasked, and so is started again
    /// unasked.
    crashes: Mutex<Option<u32>>,
}

/// One run of a guest.
struct Server {
    release: Arc<Release>,
    /// What the sandbox consults. Messages are checked against the session's permit of the moment
    /// instead.
    permit: Arc<Permit>,
    /// The secrets whose values are in its variables.
    secrets: HandedSecrets,
    /// The client capabilities that it is told of.
    client: Value,
    /// The account of the tenant that owns the deployment.
    account: Arc<Account>,
    input: mpsc::Sender<Line>,
    backpressure: backpressure::Backpressure,
    refusals: Notes,
    introduction: SetOnce<introduction::Introduction>,
    /// It has no `initialize`, only MCP 2026-07-28.
    is_stateless: OnceLock<()>,
    /// The revision that it chose.
    revision: OnceLock<String>,
    waiting: Mutex<exchange::Waiting>,
    /// Clients that must not hear each other send it requests.
    is_shared: bool,
    /// Kept only for a server that is shared.
    attribution: Mutex<attribution::Attribution>,
    exchanges: TaskTracker,
    used: Mutex<Instant>,
    lists: Mutex<lists::Lists>,
    told: tokio::sync::Mutex<changes::Told>,
    /// Its own requests that are being answered, by its ids.
    asked: Mutex<HashMap<Id, CancellationToken>>,
    room_to_ask: Arc<Semaphore>,
    /// How many of them wait for the agent.
    questions: watch::Sender<usize>,
    /// Its ids for the inference requests that the agent is working on, by ours.
    inferences: Mutex<HashMap<u64, Id>>,
    stop: CancellationToken,
    /// The first reason that it was given to stop, or that it gave.
    why: OnceLock<RpcError>,
    /// Cancelled once the guest and its I/O have ended.
    ended: CancellationToken,
}

/// Looks at a member that is passed on as it stands, or whose absence is an error too. Otherwise
/// use [`read_member`].
pub(super) fn member<T: serde::de::DeserializeOwned>(members: &Members, key: &str) -> Option<T> {
    serde_json::from_str(members.get(key)?.get()).ok()
}

/// Reads a member whole, or says why that cannot be done. None if it is absent or null.
pub(super) fn read_member<T: serde::de::DeserializeOwned>(
    members: &Members,
    key: &str,
) -> Result<Option<T>, RpcError> {
    let Some(member) = members.get(key) else {
        return Ok(None);
    };
    json::read_exactly(member.get()).map_err(|cause| unreadable(key, &cause))
}

/// Reads a page of a list, in which an integer beyond 64 bits becomes a double, as a bound in a
/// schema may.
pub(super) fn read_listings(page: &Members, key: &str) -> Result<Vec<json::Object>, RpcError> {
    let missing = || RpcError::internal(format!("The server's answer has no list of {key}"));
    let listings = serde_json::from_str(page.get(key).ok_or_else(missing)?.get());
    // Go writes an empty list as null.
    listings
        .map(Option::unwrap_or_default)
        .map_err(|cause| unreadable(key, &cause))
}

pub(super) fn unreadable(key: &str, cause: &serde_json::Error) -> RpcError {
    RpcError::internal(format!(
        "The server's `{key}` cannot be passed on: {:.300}",
        cause.to_string()
    ))
}

pub(super) fn set_member(members: &mut Members, key: &str, value: impl serde::Serialize) {
    members.extend(
        serde_json::value::to_raw_value(&value)
            .ok()
            .map(|value| (key.into(), value)),
    );
}

fn members(value: Value) -> Members {
    serde_json::from_str(&value.to_string()).unwrap_or_default()
}
