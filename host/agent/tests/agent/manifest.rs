use std::time::{Duration, Instant};

use serde_json::{Value, json};
use vivarium_agent::{Arrival, Options, Wishes};

use crate::{
    script::{notification, push, result, soon},
    socket::session_with,
};

fn original() -> Value {
    let news = json!({"uses": ["pushEvents"], "tagOntology": {"coreTags": ["chat:dm"]}});
    json!({"version": "0.5", "pushEvents": true, "featureSets": {"news": news, "old": {"uses": ["pushEvents"]}}})
}

fn announcement() -> Value {
    notification(
        "mcpl/manifestChanged",
        json!({"revision": "sha256:claimed", "domains": ["featureSets"]}),
    )
}

#[tokio::test]
async fn removals_bite_before_the_new_grant_and_additions_after_its_receipt() {
    let wishes = Wishes {
        enabled: ["news", "old", "*"].map(String::from).into(),
        ..Wishes::default()
    };
    let (agent, mut server) = session_with(
        Options {
            wishes,
            ..Options::default()
        },
        original(),
    )
    .await;
    let sets = json!({"news": {"uses": ["nonsense"]}, "new": {"uses": ["pushEvents"]}});
    let changed =
        json!({"version": "0.5", "pushEvents": true, "inferenceRequest": {}, "featureSets": sets});
    server.say(announcement()).await;
    server.answer("mcpl/manifest", changed.clone()).await;

    let update = server.hear().await;
    assert_eq!(
        update["params"]["effectiveCapabilities"],
        json!(["pushEvents", "tools"])
    );
    for (set, code) in [("old", -32003), ("news", -32001), ("new", -32001)] {
        assert_eq!(
            server.ask(push(1, set, "early")).await["error"]["code"],
            code,
            "{set}"
        );
    }
    server.say(result(&update, json!({"accepted": true}))).await;
    let Arrival::Manifest(change) = soon(agent.next()).await.unwrap() else {
        panic!()
    };
    let impacts: Vec<_> = change
        .impacts
        .iter()
        .map(|each| (each.impact, &*each.subject, each.disposition))
        .collect();
    let expected = [
        (
            "capability-expansion-pending",
            "inferenceRequest",
            "decision-needed",
        ),
        ("feature-degraded", "news", "applied"),
        ("feature-degraded", "old", "applied"),
        ("feature-restored", "new", "applied"),
        ("ontology-acceptance-invalidated", "news", "informational"),
    ];
    assert_eq!((impacts, agent.manifest()), (expected.into(), changed));
    server.say(push(2, "new", "on time")).await;
    assert!(matches!(soon(agent.next()).await, Ok(Arrival::Event(event)) if event.id == "on time"));
}

#[tokio::test]
async fn a_burst_shares_one_fetch_and_an_unreadable_or_unchanged_manifest_changes_nothing() {
    let (agent, mut server) = session_with(Options::default(), original()).await;
    let grant = agent.grant();
    let fetch = server.ask(announcement()).await;
    for _ in 0..200 {
        server.say(announcement()).await;
    }
    assert!(server.is_silent().await);
    let answered = Instant::now();
    server.say(result(&fetch, json!("nonsense"))).await;
    server.answer("mcpl/manifest", original()).await;
    assert!(
        answered.elapsed() >= Duration::from_secs(1),
        "fetches are a second apart"
    );
    assert!(server.is_silent().await);
    assert_eq!(agent.grant(), grant);
}

#[tokio::test]
async fn dropping_the_agent_ends_the_session() {
    let (agent, mut server) = session_with(Options::default(), original()).await;
    drop(agent);
    assert!(
        soon(futures_util::StreamExt::next(&mut server.0))
            .await
            .unwrap()
            .unwrap()
            .is_close()
    );
}
