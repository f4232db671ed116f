//! The opening of an MCPL session, and the grants that follow it.

use serde_json::json;

use crate::harness::{Folder, Run};

const READING_TOOLS: [&str; 3] = ["list_directory", "read_file", "search_files"];

#[tokio::test]
async fn real_agents_sequence_lists_and_calls() {
    let root = Folder::with(&[("note.txt", "hello")]);
    let host = Run::plugin("files")
        .writable_dir("root", root.path())
        .listen()
        .await;
    let mut agent = host.dial().await;

    agent.initialize_mcpl("0.5").await;
    assert_eq!(agent.server["protocolVersion"], "2024-11-05");
    assert_eq!(agent.server["serverInfo"]["name"], "files");
    assert_eq!(agent.manifest()["version"], "0.5");
    assert_eq!(agent.manifest()["pushEvents"], true);
    assert_eq!(agent.feature_sets(), ["files.watch", "files.write"]);
    assert_eq!(
        agent.manifest()["featureSets"]["files.watch"]["uses"],
        json!(["pushEvents"])
    );

    let receipt = agent.enable(&["files.watch", "files.write"]).await;
    assert!(
        receipt.get("mode").is_none(),
        "nothing is degraded (MCPL §6.7): {receipt}"
    );
    assert_eq!(
        agent.tool_names().await,
        ["list_directory", "read_file", "search_files", "write_file"]
    );
    assert_eq!(
        agent
            .call("read_file", json!({"path": "note.txt"}))
            .await
            .text(),
        "hello"
    );
}

#[tokio::test]
async fn nothing_works_before_the_first_grant() {
    let host = Run::plugin("echo").listen().await;
    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    let refusal = agent.call("echo", json!({"text": "early"})).await;
    assert_eq!(refusal.error(-32002)["data"]["capability"], "tools");

    agent.enable(&[]).await;
    assert_eq!(
        agent.call("echo", json!({"text": "granted"})).await.text(),
        "granted"
    );
}

#[tokio::test]
async fn grant_does_not_carry_over_a_reconnect() {
    let host = Run::plugin("echo").listen().await;
    host.agent(&[]).await.close().await;
    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    agent
        .call("echo", json!({"text": "early"}))
        .await
        .error(-32002);
}

#[tokio::test]
async fn update_without_capabilities_grants_nothing() {
    let host = Run::plugin("echo").listen().await;
    let mut agent = host.agent(&[]).await;
    agent.grant(json!({})).await;
    agent
        .call("echo", json!({"text": "late"}))
        .await
        .error(-32002);
}

#[tokio::test]
async fn receipt_names_what_a_denied_capability_costs() {
    let host = Run::plugin("reminders").listen().await;
    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    let receipt = agent
        .grant(json!({"effectiveCapabilities": ["tools"], "enabled": ["reminders"]}))
        .await;

    assert_eq!(
        (&receipt["accepted"], &receipt["mode"]),
        (&json!(true), &json!("degraded")),
        "{receipt}"
    );
    let lost = &receipt["unavailableFeatures"][0];
    assert_eq!(lost["featureSet"], "reminders");
    assert_eq!(lost["missingCapabilities"], json!(["pushEvents"]));
    assert_eq!(lost["effect"], "disabled");
}

#[tokio::test]
async fn tool_exists_only_while_its_feature_set_is_enabled() {
    let root = Folder::empty();
    let host = Run::plugin("files")
        .writable_dir("root", root.path())
        .listen()
        .await;
    let mut agent = host.agent(&[]).await;
    let write = json!({"path": "new.txt", "content": "written"});

    assert_eq!(agent.tool_names().await, READING_TOOLS);
    let refusal = agent.call("write_file", write.clone()).await;
    assert_eq!(refusal.error(-32001)["data"]["featureSet"], "files.write");
    assert!(!root.join("new.txt").exists());

    agent.enable(&["files.write"]).await;
    agent.call("write_file", write).await.text();
    assert_eq!(root.read("new.txt"), "written");
}

#[tokio::test]
async fn feature_set_that_the_policy_starves_is_not_advertised() {
    let root = Folder::empty();
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut agent = host.agent(&["files.write"]).await;
    assert_eq!(agent.feature_sets(), ["files.watch"]);
    assert_eq!(agent.tool_names().await, READING_TOOLS);
    host.process.wait_for_log("files.write").await;
    host.process.wait_for_log(":rw").await;
}

#[tokio::test]
async fn notification_narrows_but_never_widens() {
    let root = Folder::empty();
    let host = Run::plugin("files")
        .writable_dir("root", root.path())
        .listen()
        .await;
    let mut agent = host.agent(&["files.write"]).await;
    let write = json!({"path": "new.txt", "content": "written"});

    agent
        .notify("featureSets/update", json!({"disabled": ["files.write"]}))
        .await;
    agent.call("write_file", write.clone()).await.error(-32001);
    agent
        .notify(
            "featureSets/update",
            json!({"effectiveCapabilities": ["tools"], "enabled": ["files.write"]}),
        )
        .await;
    agent.call("write_file", write).await.error(-32001);
}

#[tokio::test]
async fn agent_from_before_grants_gets_tools_and_no_pushes() {
    let host = Run::plugin("counter").listen().await;
    let mut witness = host
        .dial_as("witness")
        .await
        .join(&["counter.events"])
        .await;
    let mut old = host.dial().await;
    old.initialize_mcpl("0.4").await;
    assert!(old.manifest().is_null(), "{}", old.server);
    old.request("mcpl/manifest", json!({})).await.error(-32601);
    host.process.wait_for_log("an MCPL before 0.5").await;
    old.notify("featureSets/update", json!({"enabled": ["counter.events"]}))
        .await;
    assert_eq!(old.call("increment", json!({})).await.text(), "1");

    witness
        .call("announce", json!({"text": "news"}))
        .await
        .text();
    assert_eq!(witness.accept_push().await.text(), "news");
    old.barrier().await;
    old.assert_no_push();
}
