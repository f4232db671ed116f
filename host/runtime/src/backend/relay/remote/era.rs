//! Which of MCP's ways of speaking a server has. It is stored, so that only a first start probes.

use serde::{Deserialize, Serialize};
use vivarium_package::RemoteAddress;
use vivarium_protocol::{Digest, json};
use vivarium_store::Scope;

use crate::{backend::relay::server::Server, deployment::Release};

const NAME: &str = "era";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Era {
    /// It takes `initialize`, on Streamable HTTP or a WebSocket.
    Handshake,
    /// It has only MCP 2026-07-28.
    Stateless,
    HttpSse,
}

impl Era {
    /// The era of a server that has finished its handshake.
    pub fn of(server: &Server, address: &RemoteAddress) -> Self {
        if server.requests.is_stateless() {
            Self::Stateless
        } else if address.is_socket() || server.link.separates_requests() {
            Self::Handshake
        } else {
            Self::HttpSse
        }
    }

    pub async fn recall(scope: &Scope, release: &Release) -> Option<Self> {
        let stored = scope.kept(NAME).await.ok()??;
        let (digest, era): (Digest, _) = serde_json::from_slice(&stored).ok()?;
        if digest == release.digest { era } else { None }
    }

    /// If the store fails, the next start only has to probe again.
    pub async fn remember(scope: &Scope, release: &Release, era: Option<Self>) {
        if let Ok(stored) = scope.kept(NAME).await {
            let new = json::to_string(&(release.digest, era)).into();
            let _ = scope.swap_kept(NAME, stored, new).await;
        }
    }
}
