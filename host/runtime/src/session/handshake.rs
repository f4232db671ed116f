//! How an agent meets the server: `initialize`, or nothing at all since 2026-07-28.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};
use vivarium_policy::Grant;
use vivarium_protocol::{
    Edge, Revision, RpcError, envelope, json::Object, jsonrpc::Params, mcpl, object,
};
use vivarium_quota::Held;

use super::{
    Session,
    flow::{overloaded, weight_of},
    request::{Answer, Request, raw},
};
use crate::release::Release;

/// How often a client with no session of its own is noted as still there.
const PRESENCE: Duration = Duration::from_secs(3600);

/// What `initialize` settled.
pub(super) struct Handshake {
    pub edge: Edge,
    /// The client's capabilities.
    pub client: Arc<Value>,
    /// Counts a large `initialize`, of which the session, its server and its replica each keep
    /// parts.
    _held: Option<Held>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Initialize {
    protocol_version: String,
    #[serde(default)]
    capabilities: Value,
}

impl Initialize {
    /// The revision, and whether the agent sends grants.
    pub fn settle(&self) -> (Revision, bool) {
        let version = self
            .capabilities
            .pointer("/experimental/mcpl/version")
            .and_then(Value::as_str);
        (
            Revision::negotiate(&self.protocol_version),
            version.is_some_and(mcpl::sends_grants),
        )
    }

    /// Only the handshake reads the experimental ones, and a session keeps the rest for as long as
    /// it is open.
    fn lasting_capabilities(mut self) -> Value {
        self.capabilities
            .as_object_mut()
            .and_then(|capabilities| capabilities.remove("experimental"));
        self.capabilities
    }
}

pub(super) fn already_initialized() -> RpcError {
    RpcError::invalid_request("This session is already initialized")
}

pub(super) fn not_initialized() -> RpcError {
    RpcError::invalid_params(
        "Send `initialize` first, or the `_meta` of MCP 2026-07-28 with every request",
    )
}

impl Session {
    pub(super) fn initialize(self: &Arc<Self>, params: Params<'_>) -> Result<Answer, RpcError> {
        let held = self
            .deployment
            .account()
            .hold_message(2 * weight_of(params))
            .map_err(overloaded)?;
        let asked: Initialize = params.parse()?;
        let (revision, is_mcpl) = asked.settle();
        let edge = Edge {
            revision,
            mcpl: is_mcpl,
            blob_base: self.blob_base.clone(),
        };
        // A second one could trade a narrow grant for a plain session's.
        let handshake = Handshake {
            edge,
            client: Arc::new(asked.lasting_capabilities()),
            _held: held,
        };
        self.handshake
            .set(handshake)
            .map_err(|_| already_initialized())?;

        let release = self.deployment.release();
        let mut result =
            object! { "protocolVersion": revision.as_str(), "serverInfo": release.server_info };
        result.extend(introduction(&release, revision));
        // Stateless requests may have come first, with a plain session's permit.
        let (grant, permit) = if is_mcpl {
            (None, &release.nothing)
        } else {
            (Some(Grant::Plain), &release.plain)
        };
        *self.grant.lock() = grant;
        drop(self.authority.replace(permit.clone()));
        if is_mcpl && !release.kind.is_server() {
            *self.told_manifest.lock() = Some(release.advertisement.clone());
            return Answer::now(result);
        }
        let session = self.clone();
        Answer::soon(async move {
            if release.kind.is_server() {
                Box::pin(session.introduce_server(&mut result)).await;
            }
            session.enrol().await;
            raw(result)
        })
    }

    /// Gives a session with no handshake a plain one's permit, for a request that stands by itself.
    pub(super) fn admit_stateless(self: &Arc<Self>) {
        let mut enrolled = self.enrolled.lock();
        if self.handshake.get().is_some()
            || enrolled.is_some_and(|since| since.elapsed() < PRESENCE)
        {
            return;
        }
        *enrolled = Some(Instant::now());
        *self.grant.lock() = Some(Grant::Plain);
        drop(
            self.authority
                .replace(self.deployment.release().plain.clone()),
        );
        let session = self.clone();
        self.tasks.spawn(async move { session.enrol().await });
    }

    /// Tools still work when the store cannot take one more subscriber.
    pub(super) async fn enrol(&self) {
        // The subscriber may have sent a later grant since an adopted session began. A transient
        // one went with its host.
        let is_adopted = self
            .replica
            .get()
            .is_some_and(|replica| replica.is_adopted())
            && !self.is_transient();
        let stored = if is_adopted {
            self.store_grant_over(None).await
        } else {
            self.store_grant().await
        };
        if let Err(error) = stored {
            self.deployment
                .warn(format_args!("A session will get no events: {error}"));
        }
    }
}

impl Request {
    pub fn discover(self) -> Result<Answer, RpcError> {
        let mut result = introduction(&self.session.deployment.release(), self.edge.revision);
        result.insert("supportedVersions".into(), json!(Revision::newest_first()));
        if !self.session.deployment.release().kind.is_server() {
            return Answer::now(result);
        }
        Answer::soon(async move {
            self.session.introduce_server(&mut result).await;
            raw(result)
        })
    }
}

/// Every list may fill when the plugin is replaced, so all are offered.
pub(super) fn capabilities(revision: Revision, manifest: &Value) -> Object {
    let mut capabilities = object! {
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"listChanged": true, "subscribe": true},
        "logging": {},
    };
    capabilities
        .extend((revision >= Revision::V2025_03_26).then(|| ("completions".into(), json!({}))));
    // MCPL needs a handshake.
    capabilities.extend(match revision.is_stateless() {
        true => object! { "extensions": {envelope::TASKS: {}} },
        false => object! { "experimental": {"mcpl": manifest} },
    });
    capabilities
}

fn introduction(release: &Release, revision: Revision) -> Object {
    let mut introduction =
        object! { "capabilities": capabilities(revision, &release.advertisement) };
    let description = &release.offer.manifest().description;
    introduction.extend(
        (!description.is_empty()).then(|| ("instructions".into(), description.as_str().into())),
    );
    introduction
}
