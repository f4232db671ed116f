use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{ONLINE, TOKEN, WITH_TOKEN, reaching, relay, report, set_failing};
use crate::harness::{Agent, Puppet, Reply};

async fn request(agent: &mut Agent, server: &Puppet, name: &str, mut options: Value) -> Reply {
    options["name"] = name.into();
    options["url"] = format!("{}/{name}", server.origin).into();
    agent.call("request", options).await
}

#[tokio::test]
async fn a_request_leaves_with_its_secret_and_is_answered_by_a_call() {
    let (mut server, _host, mut agent) = relay(WITH_TOKEN).await;
    let placeholder = agent.call("token", json!({})).await.text();
    request(
        &mut agent,
        &server,
        "note",
        json!({"headers": [["Authorization", placeholder]]}),
    )
    .await
    .text();
    let visit = server.visit().await;
    assert_eq!(
        (
            visit.head.method.as_str(),
            visit.head.uri.path(),
            &*visit.body
        ),
        ("POST", "/note", &b"note"[..])
    );
    assert_eq!(visit.head.headers["authorization"], TOKEN);
    visit.answer(201, TOKEN);
    assert_eq!(
        report(&mut agent).await,
        json!({"request": "note", "status": 201, "body": placeholder})
    );
}

#[tokio::test]
async fn a_bad_or_uncommitted_request_never_leaves() {
    let (mut server, _host, mut agent) = relay(ONLINE).await;
    for (options, expected) in [
        (json!({"then_fail": true}), "on purpose"),
        (json!({"method": "GE T"}), "not an HTTP method"),
        (json!({"method": "trace"}), "may not send"),
        (json!({"headers": [["x-a", "1\r\nx-b: 2"]]}), "x-a"),
        (json!({"headers": [["Host", "other"]]}), "Only the host"),
    ] {
        let error = request(&mut agent, &server, "bad", options)
            .await
            .tool_error();
        assert!(error.contains(expected), "{error}");
    }
    request(&mut agent, &server, "good", json!({})).await.text();
    server.visit().await.answer(200, "");
    assert_eq!(report(&mut agent).await["request"], "good");
    server.assert_no_visit();
}

#[tokio::test]
async fn a_request_is_aborted_when_it_is_replaced_cancelled_or_too_slow() {
    let (mut server, _host, mut agent) = relay(ONLINE).await;
    request(&mut agent, &server, "poll", json!({})).await.text();
    let mut replaced = server.visit().await;
    request(&mut agent, &server, "poll", json!({})).await.text();
    let mut cancelled = server.visit().await;
    replaced.wait_for_abort().await;
    agent
        .call("cancel_request", json!({"name": "poll"}))
        .await
        .text();
    cancelled.wait_for_abort().await;

    request(&mut agent, &server, "slow", json!({"timeout_ms": 200}))
        .await
        .text();
    let expected = json!({"request": "slow", "error": "ErrorKind::Unavailable: No whole response came within 200ms"});
    assert_eq!(report(&mut agent).await, expected);
}

#[tokio::test]
async fn a_request_is_sent_again_until_its_response_commits() {
    let (mut server, host, mut agent) = relay(ONLINE).await;
    set_failing(&mut agent, "response", true).await;
    request(&mut agent, &server, "once", json!({})).await.text();
    let _unanswered = server.visit().await;
    let host = host.kill().await.listen().await;
    server.visit().await.answer(200, "fails");
    host.process
        .wait_for_log("`once` failed, and will be tried again in 1 s")
        .await;

    let mut agent = host.agent(ONLINE).await;
    set_failing(&mut agent, "response", false).await;
    server.visit().await.answer(200, "commits");
    assert_eq!(report(&mut agent).await["body"], "commits");
    request(&mut agent, &server, "next", json!({})).await.text();
    assert_eq!(server.visit().await.head.uri, "/next");
}

#[tokio::test]
async fn a_plugin_that_resends_at_once_after_a_failure_is_paced() {
    let (mut server, _host, mut agent) = relay(ONLINE).await;
    request(&mut agent, &server, "poll", json!({"insist": true}))
        .await
        .text();
    let mut visit = server.visit().await;
    for least in [1, 2] {
        let failed = Instant::now();
        visit.answer(500, "");
        visit = server.visit().await;
        assert!(failed.elapsed() + Duration::from_millis(10) >= Duration::from_secs(least));
    }
}

#[tokio::test]
async fn requests_past_the_limit_wait_their_turn() {
    let mut server = Puppet::start().await;
    let host = reaching("relay", "server", &server)
        .flags(&["--limit", "open-requests=1"])
        .listen()
        .await;
    let mut agent = host.agent(ONLINE).await;
    agent
        .call("open", json!({"url": server.ws("/")}))
        .await
        .text();
    let line = server.line().await;
    for name in ["a", "b", "c"] {
        request(&mut agent, &server, name, json!({})).await.text();
    }
    server.assert_no_visit();
    drop(line);
    for name in ["a", "b", "c"] {
        let visit = server.visit().await;
        assert_eq!(visit.body, name);
        visit.answer(200, "");
    }
}

#[tokio::test]
async fn a_narrowing_stops_only_the_requests_that_lose_by_it() {
    let (mut server, _host, mut agent) = relay(&["relay.calls", "relay.net", "relay.timers"]).await;
    request(&mut agent, &server, "kept", json!({})).await.text();
    let kept = server.visit().await;
    agent.enable(ONLINE).await;
    kept.answer(200, "");
    assert_eq!(report(&mut agent).await["status"], 200);

    request(&mut agent, &server, "paused", json!({}))
        .await
        .text();
    let mut paused = server.visit().await;
    agent.enable(&[]).await;
    paused.wait_for_abort().await;
    agent.enable(ONLINE).await;
    let mut denied = server.visit().await;
    agent.enable(&["relay.calls"]).await;
    denied.wait_for_abort().await;
    let expected = json!({"request": "paused", "error": "ErrorKind::Denied: The request was stopped because it lost a permission"});
    assert_eq!(report(&mut agent).await, expected);
}
