//! Grants, feature sets and receipts (MCPL §5, §6).

use serde_json::{Value, json};

use super::{
    AFTER_USER, BEFORE_USER, OBSERVE, SYSTEM, agent, each, journal, live, policy, write_variant,
};
use crate::harness::{Agent, Folder, Run};

/// The feature sets that a grant leaves available.
async fn available(agent: &mut Agent, update: Value) -> Vec<String> {
    let receipt = agent.grant(update).await;
    let lost = receipt
        .get("unavailableFeatures")
        .map_or(Vec::new(), |lost| each(lost, "featureSet"));
    agent
        .feature_sets()
        .into_iter()
        .filter(|name| !lost.iter().any(|lost| lost == name))
        .map(String::from)
        .collect()
}

#[tokio::test]
async fn manifest_advertises_every_leaf_and_only_known_uses() {
    let host = live().await;
    let agent = agent(&host, &[]).await;
    let mut manifest = agent.manifest().as_object().unwrap().clone();
    let sets = manifest.remove("featureSets").unwrap();
    manifest.remove("revision");
    let channels = [
        "register",
        "lifecycle",
        "publish",
        "incoming",
        "streaming",
        "acknowledge",
        "typing",
    ];
    let expected = json!({
        "version": "0.5", "pushEvents": true, "modelInfo": true, "inferenceLifecycle": true,
        "inferenceRequest": {"streaming": true},
        "contextHooks": {"beforeInference": {"observe": true, "inject": {"system": true, "beforeUser": true, "afterUser": true}}},
        "channels": channels.into_iter().map(|leaf| (leaf, true)).collect::<Value>(),
    });
    assert_eq!(Value::from(manifest), expected);

    let known = [
        "pushEvents",
        "tools",
        "modelInfo",
        "inferenceRequest",
        "inferenceRequest.streaming",
        "inferenceLifecycle",
    ];
    let is_known = |path: &str| {
        known.contains(&path)
            || [OBSERVE, SYSTEM, BEFORE_USER, AFTER_USER].contains(&path)
            || path
                .strip_prefix("channels.")
                .is_some_and(|leaf| channels.contains(&leaf))
    };
    for set in sets.as_object().unwrap().values() {
        let uses = set["uses"].as_array().unwrap();
        assert!(set["description"].is_string() && !uses.is_empty(), "{set}");
        assert!(
            uses.iter().all(|path| is_known(path.as_str().unwrap())),
            "{set}"
        );
    }
    assert_eq!(sets["live.notes"]["rollback"], true);
}

#[tokio::test]
async fn wildcard_stands_for_one_segment_and_a_parent_grants_no_leaf() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let cases: [(&str, &[&str]); 9] = [
        (
            "*",
            &[
                "live.events",
                "live.inference",
                "live.lifecycle",
                "live.model",
                "live.notes",
            ],
        ),
        ("contextHooks", &[]),
        ("contextHooks.*", &[]),
        ("contextHooks.beforeInference.*", &["live.observe"]),
        (
            "contextHooks.*.inject.*",
            &["live.after", "live.before", "live.system"],
        ),
        ("*.*.*.system", &["live.system"]),
        ("channels", &[]),
        ("channels.typing.*", &[]),
        ("some.later.capability", &[]),
    ];
    for (pattern, expected) in cases {
        assert_eq!(
            available(&mut agent, json!({"effectiveCapabilities": [pattern]})).await,
            expected,
            "{pattern}"
        );
    }
    assert_eq!(
        available(&mut agent, json!({"effectiveCapabilities": ["channels.*"]}))
            .await
            .len(),
        7
    );
}

#[tokio::test]
async fn selection_narrows_and_never_supplies_a_capability() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let cases: [(Value, Value, &[&str]); 6] = [
        (Value::Null, Value::Null, &["live.events", "live.notes"]),
        (json!([]), Value::Null, &[]),
        (
            json!(["live.notes", "live.model", "unknown"]),
            Value::Null,
            &["live.notes"],
        ),
        (json!(["live.*"]), json!(["live.notes"]), &["live.events"]),
        (json!(["live.notes"]), json!(["live.notes"]), &[]),
        (Value::Null, json!(["live.*"]), &[]),
    ];
    for (enabled, disabled, expected) in cases {
        let mut update = json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": enabled, "disabled": disabled});
        update
            .as_object_mut()
            .unwrap()
            .retain(|_, list| !list.is_null());
        assert_eq!(
            available(&mut agent, update.clone()).await,
            expected,
            "{update}"
        );
        assert_eq!(
            !agent.call("notes", json!({})).await.failed(),
            expected.contains(&"live.notes"),
            "{update}"
        );
    }
}

#[tokio::test]
async fn denied_capabilities_take_no_part_in_the_decision() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    agent
        .grant(json!({"effectiveCapabilities": ["*"], "deniedCapabilities": ["pushEvents"]}))
        .await;
    agent.call("push", json!({"text": "allowed"})).await.text();
    assert_eq!(agent.accept_push().await.text(), "allowed");

    agent
        .grant(json!({"effectiveCapabilities": ["tools"], "deniedCapabilities": ["modelInfo"]}))
        .await;
    agent
        .call("push", json!({"text": "absent"}))
        .await
        .tool_error();
}

#[tokio::test]
async fn malformed_policy_is_rejected_and_leaves_nothing_granted() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    for malformed in [
        json!({"effectiveCapabilities": ["tools", "pushEvents"], "deniedCapabilities": ["pushEvents"]}),
        json!({"effectiveCapabilities": "tools"}),
        json!({"effectiveCapabilities": ["tools", 5]}),
        json!({"effectiveCapabilities": ["tools"], "enabled": {"live.notes": true}}),
        json!({"effectiveCapabilities": ["tools"], "disabled": "live.notes"}),
        json!({"effectiveCapabilities": vec!["tools"; 2000]}),
        json!([["tools"]]),
    ] {
        agent.grant(policy(&["pushEvents"])).await;
        agent
            .request("featureSets/update", malformed)
            .await
            .error(-32602);
        assert_eq!(
            agent.call("journal", json!({})).await.error(-32002)["data"]["capability"],
            "tools"
        );
    }
}

#[tokio::test]
async fn notification_cannot_be_the_first_grant() {
    let host = live().await;
    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;
    agent
        .notify(
            "featureSets/update",
            json!({"effectiveCapabilities": ["tools"], "disabled": []}),
        )
        .await;
    agent.call("journal", json!({})).await.error(-32002);
    host.process
        .wait_for_log("a grant sent as a notification is ignored")
        .await;
}

#[tokio::test]
async fn notification_that_cannot_be_read_still_takes_away() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    for disabled in [json!("live.notes"), json!(["live.notes", 5])] {
        agent.grant(policy(&[])).await;
        agent
            .notify("featureSets/update", json!({"disabled": disabled}))
            .await;
        agent.call("notes", json!({})).await.error(-32002);
    }
    agent.grant(policy(&[])).await;
    agent
        .notify(
            "featureSets/update",
            json!({"description": "only metadata"}),
        )
        .await;
    agent.call("notes", json!({})).await.text();
}

#[tokio::test]
async fn degraded_receipt_gives_every_lost_set_its_effect() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let receipt = agent.grant(policy(&["inferenceRequest"])).await;
    assert_eq!(
        (&receipt["accepted"], &receipt["mode"]),
        (&json!(true), &json!("degraded"))
    );
    let lost = receipt["unavailableFeatures"].as_array().unwrap();
    assert_eq!(lost.len(), agent.feature_sets().len() - 2);
    assert!(
        lost.iter().all(|lost| lost["effect"] == "disabled"),
        "{receipt}"
    );
    let streaming = lost
        .iter()
        .find(|lost| lost["featureSet"] == "live.streaming")
        .unwrap();
    assert_eq!(
        streaming["missingCapabilities"],
        json!(["inferenceRequest.streaming"])
    );

    let everything = json!({"effectiveCapabilities": ["*", "*.*", "*.*.*", "*.*.*.*"]});
    assert_eq!(agent.grant(everything).await, json!({"accepted": true}));
}

#[tokio::test]
async fn refusal_names_its_fallback_and_leaves_only_plain_tools() {
    let folder = Folder::empty();
    let required = |manifest: String| {
        manifest.replace(
            "uses = [\"modelInfo\"]",
            "uses = [\"modelInfo\"]\nrequired = true",
        )
    };
    write_variant(&folder.join("live.wasm"), "live", required);
    let host = Run::file(folder.join("live.wasm")).listen().await;
    let mut agent = host.dial().await;
    agent.initialize_mcpl("0.5").await;

    let receipt = agent.grant(policy(&["pushEvents"])).await;
    assert_eq!(
        (&receipt["accepted"], &receipt["fallback"]),
        (&json!(false), &json!("mcp-only")),
        "{receipt}"
    );
    assert_eq!(receipt["missingCapabilities"], json!(["modelInfo"]));
    assert!(
        receipt["reason"].as_str().unwrap().contains("live.model"),
        "{receipt}"
    );
    assert!(journal(&mut agent).await.is_empty());
    agent
        .call("push", json!({"text": "refused"}))
        .await
        .tool_error();
    agent.call("notes", json!({})).await.error(-32001);

    assert_eq!(
        agent.grant(policy(&["pushEvents", "modelInfo"])).await["accepted"],
        true
    );
    agent.call("push", json!({"text": "accepted"})).await.text();
    assert_eq!(agent.accept_push().await.text(), "accepted");
}

#[tokio::test]
async fn every_ungranted_method_gets_the_error_for_its_capability() {
    let host = live().await;
    let mut ungranted = host.dial().await;
    ungranted.initialize_mcpl("0.5").await;
    for agent in [&mut ungranted, &mut agent(&host, &[]).await] {
        for (method, capability) in [
            ("inference/lifecycle", "inferenceLifecycle"),
            ("channels/list", "channels.register"),
            ("channels/open", "channels.lifecycle"),
            ("channels/close", "channels.lifecycle"),
            ("channels/publish", "channels.publish"),
            ("channels/outgoing/chunk", "channels.streaming"),
            ("channels/outgoing/complete", "channels.streaming"),
            ("channels/acknowledge", "channels.acknowledge"),
            ("channels/typing", "channels.typing"),
            ("context/beforeInference", AFTER_USER),
        ] {
            assert_eq!(
                agent.request(method, json!({})).await.error(-32002)["data"]["capability"],
                capability
            );
        }
        for removed in [
            "context/afterInference",
            "scope/elevate",
            "featureSets/changed",
        ] {
            agent.request(removed, json!({})).await.error(-32601);
        }
    }
}

#[tokio::test]
async fn capability_that_a_set_does_not_declare_is_refused_with_a_warning() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents"]).await;
    let refusal = agent
        .call(
            "push",
            json!({"text": "undeclared", "feature": "live.notes"}),
        )
        .await
        .tool_error();
    assert!(refusal.contains("uses = [\"pushEvents\"]"), "{refusal}");
    host.process
        .wait_for_log("may not use pushEvents in live.notes")
        .await;
}
