//! `initialize` and the policy exchange (MCPL §4.2.3, §5.3).

use std::{fmt, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Printable, Revision,
    mcpl::{self, Capabilities, Receipt},
};

use crate::{Error, Grant, Wishes, inbox::Extras, peer::Peer};

const TIMEOUT: Duration = Duration::from_secs(30);

/// What the handshake established.
#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Mcpl(Receipt),
    /// The application must tell its operator (MCPL §18.5).
    PlainMcp(Fallback),
}

/// Why a session speaks plain MCP.
#[derive(Clone, Debug, PartialEq)]
pub enum Fallback {
    NotAdvertised,
    OlderVersion(String),
    GrantRefused(String),
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAdvertised => f.write_str("the server does not offer MCPL"),
            Self::OlderVersion(version) => {
                write!(f, "the server's MCPL version, {version:?}, has no grants")
            }
            Self::GrantRefused(reason) => write!(
                f,
                "the server refused the grant: {}",
                Printable::line(reason)
            ),
        }
    }
}

/// Returns the server's `initialize` result.
pub(crate) async fn initialize(peer: &Peer, wanted: Capabilities) -> Result<Value, Error> {
    let mut support = wanted.advertisement();
    support.extend([
        ("version".into(), mcpl::VERSION.into()),
        ("featureSets".into(), true.into()),
    ]);
    let params = json!({
        "protocolVersion": Revision::V2025_11_25.as_str(),
        "capabilities": {"experimental": {"mcpl": support}},
        "clientInfo": {"name": "vivarium", "version": env!("CARGO_PKG_VERSION")},
    });
    let raw = peer
        .request(
            peer.next_id(),
            "initialize",
            params,
            Extras::default(),
            TIMEOUT,
        )
        .await?;
    let server: Value =
        serde_json::from_str(raw.get()).map_err(|error| Error::Protocol(error.to_string()))?;
    let version = &server["protocolVersion"];
    let Some(revision) = version.as_str().and_then(Revision::parse) else {
        return Err(Error::Protocol(format!(
            "it chose the unknown MCP revision {:.40}",
            version.to_string()
        )));
    };
    peer.transport.set_revision(revision);
    peer.notify("notifications/initialized", json!({})).await?;
    Ok(server)
}

/// What a session's grant is made from.
pub(crate) struct Negotiation {
    /// Held while a grant is being changed, so that changes take turns.
    pub wishes: tokio::sync::Mutex<Wishes>,
    pub manifest: Mutex<Value>,
    pub mode: Mutex<Mode>,
    has_tools: bool,
    /// The version as the server stated it in `initialize`.
    version: Option<String>,
}

impl Negotiation {
    pub fn new(server: &Value) -> Self {
        let manifest = &server["capabilities"]["experimental"]["mcpl"];
        let version = manifest
            .is_object()
            .then(|| manifest["version"].as_str().unwrap_or_default().to_owned());
        Self {
            wishes: Default::default(),
            manifest: manifest.clone().into(),
            mode: Mode::PlainMcp(
                version
                    .clone()
                    .map_or(Fallback::NotAdvertised, Fallback::OlderVersion),
            )
            .into(),
            has_tools: server["capabilities"]["tools"].is_object(),
            version,
        }
    }

    pub fn has_grants(&self) -> bool {
        self.version.as_deref().is_some_and(mcpl::sends_grants)
    }

    fn grant(&self, wishes: &Wishes) -> Result<Grant, Error> {
        Grant::new(
            wishes,
            Some(&*self.manifest.lock()).filter(|_| self.has_grants()),
            self.has_tools,
        )
    }

    /// Adopts new wishes, unless they are mistaken.
    pub async fn wish(&self, peer: &Peer, wishes: &Wishes) -> Result<Mode, Error> {
        let mut current = self.wishes.lock().await;
        self.grant(wishes)?.check_sets(wishes)?;
        *current = wishes.clone();
        self.negotiate(peer, wishes).await
    }

    pub async fn negotiate(&self, peer: &Peer, wishes: &Wishes) -> Result<Mode, Error> {
        let grant = self.grant(wishes)?;
        if self.has_grants() {
            let mode = exchange(peer, grant).await?;
            *self.mode.lock() = mode;
        } else {
            peer.inbox.change_grant(|_| grant);
            peer.transport.listen(false).await;
        }
        Ok(self.mode.lock().clone())
    }
}

/// Sends a grant. What it takes away goes at once; what it adds waits for the receipt (§6.7).
async fn exchange(peer: &Peer, grant: Grant) -> Result<Mode, Error> {
    let _negotiating = peer.inbox.negotiating.lock().await;
    peer.inbox
        .change_grant(|current| grant.shared_with(current));
    peer.transport
        .listen(!(grant.capabilities() & Grant::unasked()).is_empty())
        .await;
    let (update, extras) = (
        grant.update(),
        Extras {
            grant: Some(grant),
            ..Extras::default()
        },
    );
    let receipt = receipt(
        &peer
            .request(
                peer.next_id(),
                "featureSets/update",
                update,
                extras,
                TIMEOUT,
            )
            .await?,
    );
    if receipt.accepted {
        return Ok(Mode::Mcpl(receipt));
    }
    let mut reason = receipt.reason.unwrap_or_else(|| "it gave no reason".into());
    if !receipt.missing_capabilities.is_empty() {
        reason += &format!(" (it wants {})", receipt.missing_capabilities);
    }
    if receipt.fallback.as_deref() == Some("mcp-only") {
        return Ok(Mode::PlainMcp(Fallback::GrantRefused(reason)));
    }
    peer.inbox.end(Error::GrantRefused(reason.clone()));
    Err(Error::GrantRefused(reason))
}

/// Reads a receipt. Its verdict stands even if the details name capabilities newer than ours.
pub(crate) fn receipt(raw: &RawValue) -> Receipt {
    serde_json::from_str(raw.get()).unwrap_or_else(|_| {
        let receipt: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        let text = |key: &str| receipt[key].as_str().map(String::from);
        let (mode, fallback, reason) = (text("mode"), text("fallback"), text("reason"));
        Receipt {
            accepted: receipt["accepted"] == true,
            mode,
            fallback,
            reason,
            ..Receipt::default()
        }
    })
}
