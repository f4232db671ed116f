//! The host's handshake with a server, and what the agent's own handshake takes from it.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::timeout;
use vivarium_protocol::{
    Revision, RpcError, code, envelope,
    json::Object,
    mcpl::{self, Capabilities, Capability},
};
use vivarium_sandbox::{Held, Weigh as _};

use super::{Server, members, unreadable};
use crate::{Deployment, Session, session::flow::overloaded};

/// An agent's handshake does not wait for a compiler, nor long for a server. The manifest then
/// speaks for it.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);
const START_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Introduction {
    pub capabilities: Value,
    info: Option<Value>,
    /// As approved.
    instructions: Option<String>,
    /// Counts what is kept of a large one towards the tenant's `memory`.
    _held: Option<Held>,
}

impl Introduction {
    pub fn speaks_mcpl(&self) -> bool {
        self.capabilities["experimental"]["mcpl"].is_object()
    }
}

impl Server {
    /// Always asks for the same revision, so that the lists which were approved do not depend on
    /// the agent.
    pub async fn shake_hands(
        self: &Arc<Self>,
        session: &Arc<Session>,
    ) -> Result<Introduction, RpcError> {
        let mut live = Capability::ALL
            .iter()
            .copied()
            .collect::<Capabilities>()
            .advertisement();
        live.extend([
            ("version".into(), mcpl::VERSION.into()),
            ("featureSets".into(), true.into()),
        ]);
        let mut capabilities = self.client.clone();
        capabilities["experimental"] = json!({"mcpl": live});
        let params = json!({
            "protocolVersion": Revision::V2025_11_25.as_str(),
            "capabilities": capabilities,
            "clientInfo": client_info(),
        });
        let result = match self.ask("initialize", members(params)).await {
            Err(error)
                if matches!(
                    error.code,
                    code::METHOD_NOT_FOUND | code::UNSUPPORTED_VERSION | code::INVALID_PARAMS
                ) =>
            {
                self.is_stateless.set(()).ok();
                self.revision.set(Revision::NEWEST.to_string()).ok();
                self.ask("server/discover", Default::default())
                    .await
                    .map_err(|_| error)?
            }
            result => result?,
        };
        let result: Option<Object> =
            serde_json::from_str(result.get()).map_err(|cause| unreadable("result", &cause))?;
        let mut result = Value::Object(result.unwrap_or_default());
        if self.is_stateless.get().is_none() {
            let chosen = result["protocolVersion"].as_str().and_then(Revision::parse);
            self.revision
                .set(chosen.unwrap_or(Revision::V2025_03_26).to_string())
                .ok();
            self.notify("notifications/initialized", json!({})).await?;
        }
        let deployment = &session.deployment;
        if !result["instructions"].is_string() && !result["instructions"].is_null() {
            deployment.warn("Left out the server's `instructions`, which are not a string");
        }
        let info = result
            .get("serverInfo")
            .unwrap_or(&result["_meta"][envelope::SERVER_INFO]);
        let weight = result["capabilities"].weight() + result["instructions"].weight();
        let introduction = Introduction {
            _held: self.account.hold_message(weight).map_err(overloaded)?,
            // The other members are free text that no approval covers.
            info: info["name"]
                .as_str()
                .zip(info["version"].as_str())
                .map(|(name, version)| json!({"name": format!("{name:.100}"), "version": format!("{version:.100}")})),
            instructions: deployment.vet_instructions(&self.release, result["instructions"].as_str()).await,
            capabilities: result["capabilities"].take(),
        };
        if introduction.speaks_mcpl() {
            session.proxy.crashes.lock().get_or_insert(0);
            deployment
                .adopt_feature_sets(
                    &self.release,
                    &introduction.capabilities["experimental"]["mcpl"],
                )
                .await;
            report_unread_feature_sets(
                deployment,
                &introduction.capabilities["experimental"]["mcpl"],
            );
        }
        Ok(introduction)
    }
}

/// Names the feature sets that a server with no manifest declares, and that the host could not take
/// up.
fn report_unread_feature_sets(deployment: &Deployment, mcpl: &Value) {
    let offer = deployment.offer();
    if !offer.declared().is_stand_in {
        return;
    }
    let names: Vec<&str> = match &mcpl["featureSets"] {
        Value::Object(sets) => sets.keys().map(String::as_str).collect(),
        Value::Array(sets) => sets
            .iter()
            .map(|set| set["name"].as_str().unwrap_or_default())
            .collect(),
        _ => Vec::new(),
    };
    for name in names
        .into_iter()
        .filter(|name| !offer.declared().features.contains_key(*name))
    {
        deployment.warn(format_args!(
            "Left out the server's feature set `{name:.100}`: its name or its `uses` is invalid, it is one too many, \
             or it was not in the server's first handshake"
        ));
    }
}

pub(super) fn client_info() -> Value {
    json!({"name": "vivarium", "version": env!("CARGO_PKG_VERSION")})
}

impl Session {
    /// Starts the server, and puts what it says of itself into the host's answer to `initialize` or
    /// `server/discover`.
    pub(in crate::session) async fn introduce_server(self: &Arc<Self>, result: &mut Object) {
        let server = self.server();
        if timeout(LOAD_PATIENCE, server.release.loaded())
            .await
            .is_ok()
            && let Ok(Ok(Introduction {
                info, instructions, ..
            })) = timeout(START_PATIENCE, server.ready()).await
        {
            result
                .get_mut("serverInfo")
                .zip(info.as_ref())
                .into_iter()
                .for_each(|(ours, its)| ours.clone_from(its));
            result.extend(
                instructions
                    .as_deref()
                    .map(|text| ("instructions".into(), text.into())),
            );
        }
        let Some(capabilities) = result["capabilities"].as_object_mut() else {
            return;
        };
        capabilities.remove("extensions");
        let mut told = self.told_manifest.lock();
        let advertisement = &self.deployment.release().advertisement;
        if let Some(experimental) = capabilities.get_mut("experimental") {
            experimental["mcpl"] = Value::clone(advertisement);
            *told = Some(advertisement.clone());
        }
    }
}
