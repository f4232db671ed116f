//! The host's handshake with a server, and what the agent's own handshake takes from it.

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_policy::declared_feature_sets;
use vivarium_protocol::{
    Method, Revision, RpcError, code, envelope,
    json::Object,
    mcpl::{self, Capabilities, Capability},
};
use vivarium_quota::{Held, Weigh as _};

use super::{
    requests::{Requests, client_info},
    stored::{Greeting, Recorder},
};
use crate::{
    Deployment,
    deployment::{Release, statement::speaks_unasked},
    members::{Members, members, unreadable},
    session::{flow::overloaded, handshake::Introduction},
};

/// What a server has said of itself.
pub(super) struct ServerIntroduction {
    pub capabilities: Value,
    pub words: Words,
    /// Counts what is kept of a large introduction towards the tenant's `memory`.
    _held: Option<Held>,
}

/// The approved part of a server's [`Greeting`].
#[derive(Clone)]
pub(super) struct Words {
    info: Option<Arc<Value>>,
    instructions: Option<String>,
}

impl ServerIntroduction {
    pub fn speaks_mcpl(&self) -> bool {
        self.capabilities["experimental"]["mcpl"].is_object()
    }
}

impl Words {
    pub async fn approved(deployment: &Deployment, release: &Release, greeting: Greeting) -> Self {
        let instructions = greeting.instructions.as_deref();
        let vetting = deployment.approval.vet_instructions(release, instructions);
        Self {
            instructions: vetting.await,
            info: greeting.info.map(Arc::new),
        }
    }

    /// Puts the server's own words in place of its manifest's.
    pub fn add_to(&self, introduction: &mut Introduction) {
        if let Some(info) = &self.info {
            introduction.server_info = info.clone();
        }
        if let Some(instructions) = &self.instructions {
            introduction.instructions = instructions.clone();
        }
    }
}

/// Greets a server and vets its answer. `on_live` is called if the server may send events.
pub(super) async fn shake_hands(
    deployment: &Deployment,
    release: &Release,
    requests: &Arc<Requests>,
    recorder: &Recorder,
    on_live: impl FnOnce(),
) -> Result<ServerIntroduction, RpcError> {
    let mut result = greet(requests).await?;
    let instructions = &result["instructions"];
    if !instructions.is_string() && !instructions.is_null() {
        let text = "Left out the server's `instructions`, which are not a string";
        deployment.context.warn(text);
    }
    let weight = result["capabilities"].weight() + instructions.weight();
    let held = deployment
        .account()
        .hold_message(weight)
        .map_err(overloaded)?;
    // The feature sets come first, since only those of a first handshake need no approval.
    let experimental = &result["capabilities"]["experimental"];
    if speaks_unasked(experimental) {
        on_live();
    }
    deployment.adopt_statement(release, experimental).await;
    report_unread_feature_sets(deployment, &experimental["mcpl"]);
    let greeting = Greeting {
        info: name_and_version(&result),
        instructions: instructions.as_str().map(Into::into),
    };
    let lasting = Some(&greeting).filter(|_| !speaks_unasked(experimental));
    recorder.note_greeting(lasting).await;
    Ok(ServerIntroduction {
        words: Words::approved(deployment, release, greeting).await,
        capabilities: result["capabilities"].take(),
        _held: held,
    })
}

/// Always asks for the same revision, so that the lists which were approved do not depend on the
/// agent. A server that refuses `initialize`, or is remembered to, is tried as a stateless one.
async fn greet(requests: &Arc<Requests>) -> Result<Value, RpcError> {
    let everything: Capabilities = Capability::ALL.iter().copied().collect();
    let mut live = everything.advertisement();
    live.insert("version".into(), mcpl::VERSION.into());
    live.insert("featureSets".into(), true.into());
    let mut capabilities = requests.client().clone();
    capabilities["experimental"] = json!({"mcpl": live});
    let params = members(json!({
        "protocolVersion": Revision::V2025_11_25.as_str(),
        "capabilities": capabilities,
        "clientInfo": client_info(),
    }));
    let refusals = [
        code::METHOD_NOT_FOUND,
        code::UNSUPPORTED_VERSION,
        code::INVALID_PARAMS,
        code::HEADER_MISMATCH,
    ];
    let result = if requests.is_stateless() {
        requests.ask(Method::Discover, Members::new()).await?
    } else {
        match requests.ask(Method::Initialize, params).await {
            Err(error) if refusals.contains(&error.code) => {
                requests.become_stateless();
                let discovered = requests.ask(Method::Discover, Members::new()).await;
                discovered.map_err(|_| error)?
            }
            result => result?,
        }
    };
    let result: Option<Object> =
        serde_json::from_str(result.get()).map_err(|cause| unreadable("result", &cause))?;
    let result = Value::Object(result.unwrap_or_default());
    if !requests.is_stateless() {
        let chosen = result["protocolVersion"].as_str().and_then(Revision::parse);
        let link = requests.link();
        link.set_revision(chosen.unwrap_or(Revision::V2025_03_26));
        link.notify(Method::Initialized, json!({})).await?;
    }
    Ok(result)
}

/// The other members of a server's `serverInfo` are free text that no approval covers.
fn name_and_version(result: &Value) -> Option<Value> {
    let signed = &result["_meta"][envelope::SERVER_INFO];
    let info = result.get("serverInfo").unwrap_or(signed);
    let (name, version) = (info["name"].as_str()?, info["version"].as_str()?);
    Some(json!({"name": format!("{name:.100}"), "version": format!("{version:.100}")}))
}

/// Names the feature sets that a server declares in its file's place, and that the host could not
/// take up.
fn report_unread_feature_sets(deployment: &Deployment, mcpl: &Value) {
    let offer = deployment.offer();
    if !offer.declared().takes_stated_features() {
        return;
    }
    for (name, _) in declared_feature_sets(mcpl) {
        if !offer.declared().features.contains_key(name) {
            deployment.context.warn(format_args!(
                "Left out the server's feature set `{name:.100}`: its name or its `uses` is \
                 invalid, or the server has too many"
            ));
        }
    }
}
