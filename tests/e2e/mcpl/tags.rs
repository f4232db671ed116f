//! What a plugin says about its events, tools and content (MCPL §9, §13.6, §16, §19).

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{admit_channels, agent, hear, live};
use crate::harness::{digest_of, get};

#[tokio::test]
async fn tags_leave_as_a_set_with_the_core_implications_spelled_out() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents", "channels.*"]).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    let tagged = json!({"text": "a", "tags": ["live:ping", "chat:ambient", "chat:dm", "chat:system", "live:ping"]});
    let expected = json!([
        "chat:addressed",
        "chat:dm",
        "chat:private",
        "chat:system",
        "live:ping"
    ]);
    agent.call("push", tagged.clone()).await.text();
    assert_eq!(agent.accept_push().await.params["tags"], expected);
    agent.call("say", tagged).await.text();
    assert_eq!(hear(&mut agent).await["tags"], expected);
}

#[tokio::test]
async fn tag_without_a_namespace_or_in_a_reserved_one_is_refused() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents", "channels.*"]).await;
    admit_channels(&mut agent, "channels/register", &[]).await;
    for tool in ["push", "say"] {
        for tag in ["mention", "chat:urgent", "mcpl:wake", "live:é"] {
            assert!(
                agent
                    .call(tool, json!({"text": "a", "tags": [tag]}))
                    .await
                    .tool_error()
                    .contains(tag)
            );
        }
    }
}

#[tokio::test]
async fn ontology_is_part_of_the_feature_sets_declaration() {
    let host = live().await;
    let agent = agent(&host, &[]).await;
    let expected = json!({"coreTags": ["chat:mention", "chat:ambient"], "tags": {"live:ping": {"desc": "A ping"}}, "open": true});
    assert_eq!(
        agent.manifest()["featureSets"]["live.events"]["tagOntology"],
        expected
    );
}

#[tokio::test]
async fn event_has_the_members_that_the_host_sets_whatever_the_plugin_adds() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents"]).await;
    let extra = json!({"featureSet": "forged", "eventId": "forged", "timestamp": 0, "tags": ["bare"], "payload": 1, "coalesce": "k"});
    let id = agent
        .call("push", json!({"text": "a", "extra": extra}))
        .await
        .text();
    let mut params = agent.accept_push().await.params;
    assert!(
        params
            .as_object_mut()
            .unwrap()
            .remove("timestamp")
            .unwrap()
            .as_str()
            .unwrap()
            .ends_with('Z')
    );
    let payload = json!({"content": [{"type": "text", "text": "a"}]});
    assert_eq!(
        params,
        json!({"featureSet": "live.events", "eventId": id, "payload": payload, "coalesce": "k"})
    );
}

#[tokio::test]
async fn tool_class_is_listed_and_no_other_reserved_key_leaves() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    let listed = agent.request("tools/list", json!({})).await;
    let note = listed.result()["tools"]
        .as_array()
        .unwrap()
        .iter()
        .find(|tool| tool["name"] == "note")
        .unwrap();
    assert_eq!(note["_meta"], json!({"mcpl/class": ["notes"]}));

    let meta = json!({"mcpl/trusted": true, "example.com/kept": 1});
    let forged =
        json!({"block": {"type": "text", "text": "a", "_meta": meta}, "extra": {"_meta": meta}});
    let reply = agent.call("forge", forged).await;
    for carrier in [reply.result(), &reply.result()["content"][0]] {
        assert_eq!(carrier["_meta"], json!({"example.com/kept": 1}));
    }
}

#[tokio::test]
async fn reference_in_an_event_describes_exactly_what_is_served() {
    let host = live().await;
    let mut agent = agent(&host, &["pushEvents"]).await;
    agent
        .call("push", json!({"text": "twelve bytes", "attach": true}))
        .await
        .text();
    let push = agent.accept_push().await;
    let reference = &push.params["payload"]["content"][1];
    let bytes = get(reference["uri"].as_str().unwrap(), Some(&host.token))
        .await
        .bytes()
        .await
        .unwrap();
    assert_eq!(bytes, "twelve bytes");
    assert_eq!(
        (&reference["mimeType"], &reference["sizeBytes"]),
        (&json!("text/plain"), &json!(12))
    );
    assert_eq!(
        reference["digest"],
        digest_of(Sha256::new_with_prefix(bytes))
    );
    assert!(
        reference["expiresAt"].as_str().unwrap() > push.params["timestamp"].as_str().unwrap(),
        "{push:?}"
    );
    assert!(
        !reference["uri"].as_str().unwrap().contains(['?', '@']),
        "{reference}"
    );
}

#[tokio::test]
async fn plugin_cannot_make_a_reference_of_its_own() {
    let host = live().await;
    let mut agent = agent(&host, &[]).await;
    for block in [
        json!({"type": "resource", "uri": "https://files.example/a?token=secret"}),
        json!({"type": "image", "data": "AAAA", "mimeType": "image/png", "disposition": "never"}),
    ] {
        assert!(
            agent
                .call("forge", json!({"block": block}))
                .await
                .tool_error()
                .contains("Only the host")
        );
    }
}

#[test]
fn every_tool_of_the_bundled_plugins_has_a_class() {
    let mut tools = 0;
    for folder in std::fs::read_dir(crate::harness::checkout().join("plugins")).unwrap() {
        let file = crate::harness::plugin(folder.unwrap().file_name().to_str().unwrap());
        for tool in vivarium_package::Plugin::read(&file)
            .unwrap()
            .surface
            .offering
            .tools
        {
            assert!(
                tool.extra
                    .get("_meta")
                    .is_some_and(|meta| meta["mcpl/class"][0].is_string()),
                "{}",
                tool.name
            );
            tools += 1;
        }
    }
    assert!(tools > 20, "{tools}");
}
