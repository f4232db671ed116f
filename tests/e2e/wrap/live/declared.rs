//! What a server declares in its handshake needs approval, and the policy's leave.

use std::fs;

use reqwest::Method;
use serde_json::json;
use vivarium_package::embed;
use vivarium_policy::Surface;

use super::{super::made, NEWS, ask, crier, news, town};
use crate::{
    harness::{Agent, Finished, Folder, Served, User, checkout},
    network::peer::assert_has,
};

const EARS: &str = "crier.ears";
const OBSERVES: &str = "New need: [crier.ears] capability contextHooks.beforeInference.observe";

async fn assert_pushes(agent: &mut Agent) {
    let response = ask(agent, "push/event", news("Oyez")).await;
    assert_eq!(response["result"]["accepted"], true, "{response}");
    assert_eq!(agent.accept_push().await.text(), "Oyez");
}

#[tokio::test]
async fn a_feature_set_that_was_not_in_the_first_handshake_waits_for_approval() {
    let run = crier(&[]);
    let host = run.listen().await;
    let sets = ["crier.hints", "crier.news", "crier.rooms", "crier.thoughts"];
    assert_eq!(host.agent(&[]).await.feature_sets(), sets);

    let more = host.terminate().await.flags(&["more"]);
    let host = more.listen().await;
    let mut agent = host.agent(NEWS).await;
    assert_eq!(agent.feature_sets(), sets);
    assert_pushes(&mut agent).await;

    let approved = Finished::of(&mut more.command("approve", &["--yes"])).await;
    assert_has(approved.success(), &[OBSERVES]);
    agent.next("mcpl/manifestChanged").await;
    assert!(host.agent(&[]).await.feature_sets().contains(&EARS));
}

#[tokio::test]
async fn a_server_that_declared_nothing_at_first_gains_nothing_unapproved() {
    let run = crate::harness::Run::file(made("crier.wasm"));
    run.clone()
        .flags(&["--", "mute"])
        .stdio()
        .await
        .tool_names()
        .await;
    let host = run.flags(&["--", "claude"]).listen().await;
    assert_eq!(host.agent(&[]).await.feature_sets(), [""; 0]);
    let withheld = "Withheld until approved: feature set: claude.channel";
    host.process.wait_for_log(withheld).await;
}

#[tokio::test]
async fn the_policy_keeps_a_server_that_can_send_from_observing() {
    let folder = Folder::empty();
    let run = crate::harness::Run::file(made("crier.wasm")).writable_dir("out", folder.path());
    let host = run.flags(&["--", "more"]).listen().await;
    let agent = host.agent(&[]).await;
    let sets = agent.feature_sets();
    assert!(sets.contains(&NEWS[0]) && !sets.contains(&EARS), "{sets:?}");
    host.process.wait_for_log("--allow observe-and-send").await;
}

#[tokio::test]
async fn an_upgrade_keeps_the_grant_and_waits_for_approval_of_what_it_adds() {
    let (served, token) = town(&[]).await;
    let mut agent = served.agent("town/crier", &token, NEWS).await;
    let (folder, path) = (Folder::empty(), Served::path("town/crier"));
    let manifest = "name = 'crier'\nversion = '2'\nopen = true";
    let wrapped = fs::read(made("crier.wasm")).unwrap();
    let upgrade = embed(&wrapped, manifest, &Surface::default()).unwrap();
    let digest = served
        .upload("town", &folder.write("2.wasm", upgrade))
        .await;
    let body = json!({"plugin": digest, "policy": {"args": ["more"]}});
    served.api(Method::PUT, &path, body).await;
    served.process.wait_for_log("Withheld until approved").await;
    assert_pushes(&mut agent).await;
    let manifest = agent.request("mcpl/manifest", json!({})).await;
    assert!(manifest.result()["featureSets"].get(EARS).is_none());

    let pending = served.get(&path).await["pending"].take();
    assert_has(pending["diff"].as_str().unwrap(), &[OBSERVES]);
    let approval = json!({"digest": pending["digest"]});
    let approve = format!("{path}/approve");
    served.api(Method::POST, &approve, approval).await;
    let manifest = agent.request("mcpl/manifest", json!({})).await;
    assert!(manifest.result()["featureSets"].get(EARS).is_some());
}

#[tokio::test]
async fn add_and_inspect_show_the_feature_sets() {
    let (user, file) = (User::fresh(), made("crier.wasm"));
    let file = file.to_str().unwrap();
    let mut add = user.command(&["add", file, "--client", "claude-code", "--yes"]);
    add.env("VIVARIUM_CACHE", checkout().join("target/test-cache"));
    let added = Finished::of(&mut add).await;
    assert_has(added.success(), &["[crier.news] capability pushEvents"]);
    assert_has(&added.stderr, &["has events"]);
    assert!(!added.stderr.contains("Withheld"), "{}", added.stderr);

    let report = Finished::of(&mut crier(&[]).command("inspect", &["--json"])).await;
    let uses = &report.json()["featureSets"]["crier.news"]["uses"];
    assert_eq!(*uses, json!(["pushEvents"]));
}

#[tokio::test]
async fn a_server_from_before_mcpl_0_5_pushes_from_a_set_that_does_not_say_so() {
    let host = crier(&["old"]).listen().await;
    assert_pushes(&mut host.agent(NEWS).await).await;
}
