//! What the tenant's endpoint says of itself, and telling the agent when deployments come and go.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use vivarium_protocol::{
    List, Method,
    json::Object,
    mcpl::{self, Capabilities, manifest::changed_domains},
    object,
};

use super::children::Children;
use crate::session::{Agent, handshake::Introduction};

pub(super) fn of(agent: &Agent, children: &Children, server_info: &Arc<Value>) -> Introduction {
    let mut sections = Vec::new();
    for child in children.all() {
        let text = child.instructions();
        if !text.is_empty() {
            sections.push(format!("{}*: {text}", child.label.prefix.join("")));
        }
    }
    Introduction {
        server_info: server_info.clone(),
        manifest: (!agent.is_older_mcpl()).then(|| Arc::new(manifest(children))),
        instructions: sections.join("\n\n"),
        has_tasks: true,
    }
}

/// One MCPL manifest, made of the children's.
pub(super) fn manifest(children: &Children) -> Value {
    let (mut capabilities, mut feature_sets) = (Capabilities::NONE, Object::new());
    for child in children.all() {
        let release = child.binding().context().release();
        for (name, feature) in release.offer.feature_sets() {
            capabilities = capabilities | feature.uses;
            let declaration = release.advertisement["featureSets"][&**name].clone();
            feature_sets.insert(child.label.prefix.feature_set(name), declaration);
        }
    }
    let mut manifest = object! { "version": mcpl::VERSION };
    manifest.extend(capabilities.advertisement());
    manifest.insert("featureSets".into(), feature_sets.into());
    let mut manifest = Value::Object(manifest);
    let revision = mcpl::manifest::revision(&manifest).expect("a prefix keeps an identifier valid");
    manifest["revision"] = revision.to_string().into();
    manifest
}

/// Compares with what the agent was last told, so changes in quick succession are announced as one.
pub(super) struct Announcer {
    agent: Arc<Agent>,
    children: Arc<Children>,
    told: Mutex<Told>,
}

#[derive(Default)]
struct Told {
    manifest: Arc<Value>,
    /// The lists that the agent has read, each with the edition that it knows.
    lists: BTreeMap<List, u64>,
}

impl Announcer {
    pub fn new(agent: &Arc<Agent>, children: &Arc<Children>) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.clone(),
            children: children.clone(),
            told: Mutex::default(),
        })
    }

    pub fn note_manifest(&self, manifest: &Arc<Value>) {
        self.told.lock().manifest = manifest.clone();
    }

    /// Call it before reading the children whose lists the agent will get.
    pub fn note_listed(&self, list: List) {
        let edition = self.children.edition();
        self.told.lock().lists.insert(list.announced_as(), edition);
    }

    /// Announces changes until the session closes.
    pub fn start(self: &Arc<Self>) {
        let this = self.clone();
        self.agent.spawn_until_closed(async move {
            let mut changes = this.children.changes();
            loop {
                for (method, params) in this.news() {
                    this.agent.peer.reserve().await.notify(method, params);
                }
                let _ = changes.changed().await;
            }
        });
    }

    fn news(&self) -> Vec<(Method, Value)> {
        let manifest = self.agent.is_mcpl().then(|| manifest(&self.children));
        let edition = self.children.edition();
        let (mut told, mut news) = (self.told.lock(), Vec::new());
        if let Some(manifest) = manifest.filter(|manifest| *manifest != *told.manifest) {
            let domains = changed_domains(&told.manifest, &manifest);
            let params = json!({"revision": manifest["revision"], "domains": domains});
            news.push((Method::ManifestChanged, params));
            told.manifest = Arc::new(manifest);
        }
        for (list, known) in &mut told.lists {
            if *known < edition {
                *known = edition;
                news.push((list.changed(), json!({})));
            }
        }
        news
    }
}
