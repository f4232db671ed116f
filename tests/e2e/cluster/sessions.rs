//! HTTP sessions from before 2026-07-28, which any host may adopt.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use vivarium_backends::{Postgres, S3};

use super::roamer::{NGINX, Roamer, Stream};
use crate::{
    harness::{Cluster, Http, LATEST_HANDSHAKE, Run, eventually, http_client},
    mcp::{ask::obliging, client::tool_call},
};

async fn with_almanac(policy: Value) -> (Cluster, String) {
    let cluster = Cluster::start(3).await;
    cluster.deploy("acme/almanac", "almanac", policy).await;
    let token = cluster.token("agent").await;
    (cluster, token)
}

fn answer(request: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

#[tokio::test]
async fn a_session_outlives_its_host_with_all_that_was_settled_until_it_is_deleted() {
    let (mut cluster, token) = with_almanac(json!({})).await;
    let mut sessions = Vec::new();
    for (place, prefix) in [("acme/almanac", ""), ("acme", "almanac__")] {
        let client = Roamer::new(&cluster, place, &token)
            .initialize(0, "2024-11-05", json!({"roots": {}}))
            .await;
        client
            .call(
                0,
                &format!("{prefix}jot"),
                json!({"id": "a", "text": "first"}),
            )
            .await
            .result();
        let listed = client
            .request(0, "resources/list", json!({}))
            .await
            .result()["resources"]
            .clone();
        let note = listed
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["uri"].as_str().unwrap().ends_with("notes/a"));
        let note = json!({"uri": note.unwrap()["uri"]});
        client
            .request(0, "resources/subscribe", note.clone())
            .await
            .result();
        client
            .request(0, "logging/setLevel", json!({"level": "error"}))
            .await
            .result();
        sessions.push((client, prefix, note));
    }
    cluster.stop(0, Signal::KILL).await;

    let stranger =
        Roamer::new(&cluster, "acme", &cluster.token("stranger").await).headers["authorization"]
            .clone();
    for (client, prefix, note) in &sessions {
        let mut thief = client.clone();
        thief.headers.insert("authorization", stranger.clone());
        assert_eq!(thief.ping(1).await, 404);
        assert_eq!(
            thief.to(1, Method::DELETE).send().await.unwrap().status(),
            404
        );

        let named = |tool| format!("{prefix}{tool}");
        // That revision has no sound.
        assert_eq!(
            client.call(1, &named("media"), json!({})).await.result()["content"][1]["type"],
            "text"
        );
        let logged = async |host| {
            let report = client
                .start(
                    host,
                    "tools/call",
                    tool_call(&named("report"), json!({"steps": []})),
                )
                .await;
            Stream::of(report).rest().await.len() - 1
        };
        assert_eq!([logged(1).await, logged(2).await], [1, 1]);
        client
            .request(2, "logging/setLevel", json!({"level": "debug"}))
            .await
            .result();
        eventually("the other copy to follow", async || logged(1).await == 3).await;

        let mut asking = Stream::of(
            client
                .start(1, "prompts/get", json!({"name": named("locate")}))
                .await,
        );
        let question = asking.find("roots/list").await;
        client.send(1, answer(&question, obliging(&question))).await;
        assert_eq!(
            asking.reply().await.result()["messages"][0]["content"]["text"],
            "file:///project"
        );

        // Once for what it may have missed, and then for a change.
        let mut news = client.listen(1).await;
        assert_eq!(
            news.find("notifications/resources/updated").await["params"],
            *note
        );
        // Nothing waited for this host's claim to the stream to be stored. This answer does.
        client
            .request(1, "logging/setLevel", json!({"level": "debug"}))
            .await
            .result();
        let written = cluster.sql("SELECT sum(version) FROM sessions");
        client
            .call(2, &named("jot"), json!({"id": "a", "text": "second"}))
            .await
            .result();
        assert_eq!(
            news.find("notifications/resources/updated").await["params"],
            *note
        );
        assert_eq!(
            cluster.sql("SELECT sum(version) FROM sessions"),
            written,
            "a call writes nothing of its session"
        );

        assert_eq!(
            client.to(2, Method::DELETE).send().await.unwrap().status(),
            200
        );
        assert_eq!([client.ping(1).await, client.ping(2).await], [404, 404]);
        news.rest().await;
    }
    assert_eq!(
        cluster.sql("SELECT count(*) FROM sessions WHERE state != ''"),
        "0"
    );
}

#[tokio::test]
async fn a_grant_narrowed_on_one_host_is_not_undone_by_a_copy_on_another() {
    let (cluster, token) = with_almanac(json!({})).await;
    for (place, tool, events) in [
        ("acme/almanac", "announce", "almanac.events"),
        ("acme", "almanac__announce", "almanac.almanac.events"),
    ] {
        let agent = Roamer::new(&cluster, place, &token)
            .join(0, &[events])
            .await;
        let may_announce = async |host| {
            !agent
                .call(host, tool, json!({"text": "news"}))
                .await
                .failed()
        };
        let everywhere = async || {
            [
                may_announce(0).await,
                may_announce(1).await,
                may_announce(2).await,
            ]
        };
        assert_eq!(everywhere().await, [true; 3]);

        let mut waiting = tool_call(&tool.replace("announce", "wait"), json!({"name": "never"}));
        waiting["_meta"] = json!({"progressToken": 1});
        let mut running = Stream::of(agent.start(0, "tools/call", waiting).await);
        running.find("notifications/progress").await;
        // Host 2 hears nothing, and wakes to requests that would use its copy and store it.
        cluster.signal(2, Signal::STOP);
        agent.enable(1, &[]).await;
        assert!(!may_announce(0).await);
        assert!(
            running
                .rest()
                .await
                .iter()
                .all(|message| message.get("result").is_none())
        );
        let (is_allowed, ..) = tokio::join!(
            may_announce(2),
            agent.request(2, "logging/setLevel", json!({"level": "error"})),
            async {
                agent.ping(1).await;
                cluster.signal(2, Signal::CONT);
            }
        );
        assert!(!is_allowed);
        assert_eq!(everywhere().await, [false; 3]);
        assert!(
            !cluster
                .sql("SELECT granted FROM subscribers ORDER BY id DESC LIMIT 1")
                .contains("almanac.events")
        );

        agent.enable(2, &[events]).await;
        assert_eq!(everywhere().await, [true; 3]);
        let narrowing = json!({"jsonrpc": "2.0", "method": "featureSets/update", "params": {"disabled": [events]}});
        assert_eq!(agent.send(0, narrowing).await.status(), 202);
        assert_eq!(everywhere().await, [false; 3]);
    }
}

#[tokio::test]
async fn events_follow_a_session_to_the_host_that_gets_its_answers() {
    let (cluster, token) = with_almanac(json!({})).await;
    let agent = Roamer::new(&cluster, "acme/almanac", &token)
        .join(0, &["almanac.events"])
        .await;
    let announce = async |host, text: &str| {
        assert!(
            !agent
                .call(host, "announce", json!({"text": text}))
                .await
                .failed()
        )
    };
    let text = |push: &Value| push["params"]["payload"]["content"][0]["text"].clone();
    let mut first = agent.listen(0).await;
    announce(0, "one").await;
    let unanswered = first.find("push/event").await;

    // The answer goes astray. It settles nothing, and the stream ends so that the agent opens it
    // where its answers go.
    agent
        .send(1, answer(&unanswered, json!({"accepted": true})))
        .await;
    first.rest().await;
    let mut second = agent.listen(1).await;
    let again = second.find("push/event").await;
    assert_eq!(again["params"]["eventId"], unanswered["params"]["eventId"]);
    assert_ne!(again["id"], unanswered["id"]);
    agent
        .send(1, answer(&again, json!({"accepted": true})))
        .await;
    eventually("the answer to be recorded", async || {
        cluster.sql("SELECT cursor FROM subscribers") == "1"
    })
    .await;

    let mut third = agent.listen(0).await;
    second.rest().await;
    announce(1, "two").await;
    assert_eq!(text(&third.find("push/event").await), "two");
}

#[tokio::test]
async fn nginx_keeps_a_session_on_its_host_which_a_server_on_stdio_needs() {
    let mut cluster = Cluster::start(3).await;
    cluster
        .deploy("acme/counter", "rmcp-counter", json!({}))
        .await;
    let client = Roamer::new(&cluster, "acme/counter", &cluster.token("agent").await);
    let mut sessions = Vec::new();
    eventually("every host to have a session", async || {
        let session = client
            .clone()
            .initialize(NGINX, LATEST_HANDSHAKE, json!({}))
            .await;
        assert_eq!(
            [
                session.ping(NGINX).await,
                session.ping(NGINX).await,
                session.ping(NGINX).await
            ],
            [200; 3]
        );
        let direct = [
            session.ping(0).await,
            session.ping(1).await,
            session.ping(2).await,
        ];
        assert_eq!(direct.iter().filter(|status| **status == 404).count(), 2);
        sessions.push((
            session,
            direct.iter().position(|status| *status == 200).unwrap(),
        ));
        (0..3).all(|host| sessions.iter().any(|(_, home)| *home == host))
    })
    .await;
    cluster.stop(0, Signal::KILL).await;
    let moved = sessions.iter().filter(|(_, home)| *home == 0);
    for (session, _) in moved {
        eventually("nginx to turn to another host", async || {
            session.ping(NGINX).await == 404
        })
        .await;
    }
}

#[tokio::test]
async fn hosts_that_run_one_plugin_adopt_sessions_too() {
    let (database, blobs) = (Postgres::shared().database(), S3::shared().place());
    let run = Run::plugin("almanac").flags(&[
        "--database",
        &database,
        "--blobs",
        &blobs,
        "--shutdown-delay",
        "0",
    ]);
    let (first, second) = (run.listen().await, run.listen().await);
    let (mut here, mut there) = (
        Http::new(&first.http, &first.token),
        Http::new(&second.http, &first.token),
    );
    here.initialize(LATEST_HANDSHAKE).await;
    there.headers = here.headers.clone();
    assert_eq!(
        there.call("sum", json!({"a": 1, "b": 2})).await.result()["structuredContent"]["result"],
        3
    );
    let ended = http_client()
        .delete(&first.http)
        .headers(here.headers.clone())
        .send()
        .await
        .unwrap();
    assert_eq!(ended.status(), 200);
    assert_eq!(there.start("ping", json!({})).await.1.status(), 404);
}

#[tokio::test]
async fn abandoned_sessions_are_bounded_and_expire() {
    let (mut cluster, token) = with_almanac(json!({"limit": {"sessions": "3"}})).await;
    let (client, mut sessions) = (Roamer::new(&cluster, "acme/almanac", &token), Vec::new());
    for _ in 0..8 {
        sessions.push(
            client
                .clone()
                .initialize(0, LATEST_HANDSHAKE, json!({}))
                .await,
        );
    }
    eventually("the evicted to end", async || {
        cluster.sql("SELECT count(*) FROM sessions") == "3"
    })
    .await;
    assert_eq!(
        [sessions[0].ping(1).await, sessions[7].ping(1).await],
        [404, 200]
    );

    let mut status = 200;
    for number in 0.. {
        let uri = format!("note://notes/{number}{}", "x".repeat(2000));
        status = sessions[7]
            .start(1, "resources/subscribe", json!({"uri": uri}))
            .await
            .status()
            .as_u16();
        if status != 200 || number == 200 {
            break;
        }
    }
    assert_eq!([status, sessions[7].ping(1).await], [413, 200]);

    cluster.stop(0, Signal::KILL).await;
    cluster.sql("UPDATE sessions SET expires = 0");
    assert_eq!(
        [sessions[6].ping(2).await, sessions[7].ping(2).await],
        [404, 404]
    );
    cluster.restart(0).await;
    eventually("a sweep", async || {
        cluster.sql("SELECT count(*) FROM sessions WHERE state != ''") == "0"
    })
    .await;
}
