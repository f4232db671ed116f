//! The manifest's revision, and replacing a running plugin (MCPL §17).

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{agent, journal, live, policy, write_variant};
use crate::harness::{Agent, Folder, Host, Run, digest_of, eventually, http_client};

const CHANGED: &str = "mcpl/manifestChanged";
const NEWS: &str = "\n[features.news]\ndescription = \"News\"\nuses = [\"pushEvents\"]\n";

/// A host whose plugin file a test rewrites.
struct Replaceable {
    host: Host,
    guest: &'static str,
    path: PathBuf,
    _folder: Folder,
}

impl Replaceable {
    async fn start(guest: &'static str, edit: impl FnOnce(String) -> String) -> Self {
        let folder = Folder::empty();
        let path = folder.join("plugin.wasm");
        write_variant(&path, guest, edit);
        Self {
            host: Run::file(&path)
                .flags(&["--allow", "changes"])
                .listen()
                .await,
            guest,
            path,
            _folder: folder,
        }
    }

    async fn replace(&self, edit: impl FnOnce(String) -> String) {
        let count = || {
            self.host
                .process
                .log()
                .matches("Replaced the plugin")
                .count()
        };
        let before = count();
        write_variant(&self.path, self.guest, edit);
        self.host.process.signal(Signal::HUP);
        eventually("the plugin to be replaced", async || count() > before).await;
    }
}

async fn fetch(agent: &mut Agent) -> Value {
    agent
        .request("mcpl/manifest", json!({}))
        .await
        .result()
        .clone()
}

#[tokio::test]
async fn revision_is_the_digest_of_the_canonical_manifest() {
    let plugin = Replaceable::start("echo", |manifest| manifest + NEWS).await;
    let canonical = r#"{"featureSets":{"news":{"description":"News","uses":["pushEvents"]}},"pushEvents":true,"version":"0.5"}"#;
    let mut expected: Value = serde_json::from_str(canonical).unwrap();
    expected["revision"] = digest_of(Sha256::new_with_prefix(canonical)).into();
    assert_eq!(plugin.host.agent(&[]).await.manifest(), &expected);
}

#[tokio::test]
async fn manifest_needs_no_grant_and_is_the_same_after_a_restart() {
    let host = live().await;
    let before = agent(&host, &[]).await.manifest().to_string();
    let host = host.terminate().await.listen().await;
    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    assert_eq!(agent.manifest().to_string(), before);
    assert_eq!(&fetch(&mut agent).await, agent.manifest());
}

#[tokio::test]
async fn replacement_is_announced_once_to_each_session_with_the_right_domains() {
    let plugin = Replaceable::start("echo", |manifest| manifest + NEWS).await;
    let mut ungranted = plugin.host.dial().await;
    ungranted.initialize_mcpl("0.5").await;
    let mut agents = [plugin.host.agent(&["news"]).await, ungranted];
    let mut plain = plugin.host.dial().await;
    plain.initialize("2025-06-18").await;

    let tagged = format!("{NEWS}tag-ontology = {{ open = true }}\n");
    let wider = tagged.replace("\"pushEvents\"", "\"pushEvents\", \"modelInfo\"");
    let cases: [(&str, &[&str]); 4] = [
        (&tagged, &["tagOntology"]),
        (&tagged.replace("News", "Olds"), &["featureSets"]),
        (&wider, &["capabilities", "featureSets"]),
        (NEWS, &["capabilities", "featureSets", "tagOntology"]),
    ];
    for (features, domains) in cases {
        plugin.replace(|manifest| manifest + features).await;
        for agent in &mut agents {
            let announced = agent.next(CHANGED).await;
            let expected = json!({"revision": fetch(agent).await["revision"], "domains": domains});
            assert_eq!(
                (announced.get("id"), &announced["params"]),
                (None, &expected)
            );
        }
    }
    let [granted, ungranted] = agents;
    for agent in [granted, ungranted, plain, plugin.host.agent(&[]).await] {
        assert_eq!(agent.close().await, [] as [Value; 0]);
    }
}

#[tokio::test]
async fn new_version_with_the_same_manifest_keeps_its_revision_and_is_not_announced() {
    let plugin = Replaceable::start("echo", |manifest| manifest + NEWS).await;
    let mut agent = plugin.host.agent(&[]).await;
    plugin
        .replace(|manifest| manifest.replace("0.1.0", "0.2.0") + NEWS)
        .await;
    assert_eq!(
        plugin.host.agent(&[]).await.server["serverInfo"]["version"],
        "0.2.0"
    );
    assert_eq!(&fetch(&mut agent).await, agent.manifest());
    assert_eq!(agent.close().await, [] as [Value; 0]);
}

#[tokio::test]
async fn replacement_keeps_state_takes_away_at_once_and_grants_nothing_new() {
    let without_events = |manifest: String| manifest.replace("live.events", "live.other");
    let plugin = Replaceable::start("live", without_events).await;
    let mut agent = agent(&plugin.host, &["*"]).await;
    agent.call("mark", json!({"text": "kept"})).await.text();
    let push = json!({"text": "news"});

    plugin.replace(|manifest| manifest).await;
    assert_eq!(journal(&mut agent).await, [json!({"mark": "kept"})]);
    assert!(
        agent
            .call("push", push.clone())
            .await
            .tool_error()
            .contains("live.events is not enabled")
    );
    agent.grant(policy(&["*"])).await;
    agent.call("push", push.clone()).await.text();
    agent.accept_push().await;

    plugin.replace(without_events).await;
    agent.call("push", push.clone()).await.tool_error();
    // A set that comes back is an addition like any other.
    plugin.replace(|manifest| manifest).await;
    assert!(
        agent
            .call("push", push)
            .await
            .tool_error()
            .contains("live.events is not enabled")
    );
}

#[tokio::test]
async fn damaged_file_leaves_the_old_plugin_running() {
    let plugin = Replaceable::start("echo", |manifest| manifest + NEWS).await;
    let mut agent = plugin.host.agent(&[]).await;
    std::fs::write(&plugin.path, "half written").unwrap();
    plugin.host.process.signal(Signal::HUP);
    plugin
        .host
        .process
        .wait_for_log("Keeping the old plugin")
        .await;
    assert_eq!(
        agent
            .call("echo", json!({"text": "still here"}))
            .await
            .text(),
        "still here"
    );
    assert_eq!(agent.close().await, [] as [Value; 0]);
}

#[tokio::test]
async fn replacement_does_not_bring_back_the_grant_of_a_subscribers_older_session() {
    let plugin = Replaceable::start("relay", |manifest| manifest).await;
    let host = &plugin.host;
    let _sessions = [
        host.agent(&["relay.hooks"]).await,
        host.agent(&["relay.hooks"]).await,
        host.agent(&[]).await,
    ];
    for version in 1..5 {
        plugin
            .replace(|manifest| manifest.replace("0.1.0", &format!("0.1.{version}")))
            .await;
        let delivery = http_client()
            .post(format!("{}/hook/plain", host.http))
            .bearer_auth(&host.token);
        assert_eq!(delivery.send().await.unwrap().status(), 503);
    }
}
