//! Servers that stall, flood or redirect.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse as _, Redirect, Response},
};
use futures_util::{Stream, StreamExt as _, stream};
use serde_json::json;

use super::{
    credentials::{KEY, with_key},
    echo, failure,
    mock::Mock,
};
use crate::{
    harness::eventually,
    network::peer::{Peer, assert_has},
};

const EVENTS: &str = "text/event-stream";

fn streamed(kind: &str, pieces: impl Stream<Item = String> + Send + 'static) -> Response {
    let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

#[tokio::test]
async fn a_call_does_not_overtake_a_setting_that_is_slow_to_be_taken() {
    let taken = Arc::new(AtomicUsize::new(0));
    let mock = Mock::with(move |seen| match seen.message["method"].as_str()? {
        "initialize" => Some(seen.answer(json!({
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "logging": {}},
            "serverInfo": {"name": "mock", "version": "1"},
        }))),
        "logging/setLevel" => {
            let answer = json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": {}});
            let taken = taken.clone();
            let slowly = stream::once(async move {
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                taken.store(1, SeqCst);
                answer.to_string()
            });
            Some(streamed("application/json", slowly))
        }
        "tools/call" => Some(seen.say(&taken.load(SeqCst).to_string())),
        _ => None,
    });
    let mut host = mock.await.run().stdio().await;
    let level = json!({"level": "debug"});
    host.request("logging/setLevel", level).await.result();
    assert_eq!(echo(&mut host, "").await.text(), "1");
}

#[tokio::test]
async fn a_stalled_or_endless_answer_fails_its_own_call_only() {
    let endless = || stream::repeat("x".repeat(1 << 16));
    let mock = Mock::with(move |seen| match seen.text() {
        "stall" => Some(streamed(EVENTS, stream::pending())),
        "json" => Some(streamed("application/json", endless())),
        "event" => Some(streamed(EVENTS, endless())),
        "accepted" => Some(StatusCode::ACCEPTED.into_response()),
        "bad" => Some((StatusCode::BAD_REQUEST, "No such header").into_response()),
        "page" => Some(streamed("text/html", stream::iter(["<html>".into()]))),
        "busy" => Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "30")]).into_response()),
        _ => None,
    });
    let mock = mock.await;
    let limits = ["--limit=wall-time=3s", "--limit=result-size=1MiB"];
    let mut host = mock.run().flags(&limits).stdio().await;
    let stalled = host.start_call("echo", json!({"text": "stall"})).await;
    for (text, told) in [
        ("json", "result-size"),
        ("event", "result-size"),
        ("page", "not MCP"),
        ("accepted", "not sent again"),
        ("bad", "400 Bad Request: No such header"),
        ("busy", "429 Too Many Requests, with Retry-After: 30"),
    ] {
        assert_has(failure(&echo(&mut host, text).await), &[told]);
        assert_eq!(echo(&mut host, "a").await.text(), "a");
    }
    assert_has(failure(&host.reply(stalled).await), &["wall-time"]);
    let is_told = async || mock.all("notifications/cancelled").len() == 1;
    eventually("the cancellation", is_told).await;
    assert_eq!(mock.all("initialize").len(), 1);
}

#[tokio::test]
async fn a_flood_of_messages_is_read_slowly_while_calls_go_on() {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    let mock = Mock::with(move |seen| {
        let params = json!({"level": "debug", "data": "x".repeat(1000)});
        let notice = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params});
        let (event, count) = (format!("data: {notice}\n\n"), count.clone());
        let flood = stream::repeat(event).inspect(move |_| {
            count.fetch_add(1, SeqCst);
        });
        (seen.verb == "GET").then(|| streamed(EVENTS, flood))
    });
    let mock = mock.await;
    let began = std::time::Instant::now();
    let mut host = mock.run().stdio().await;
    for _ in 0..5 {
        assert_eq!(echo(&mut host, "a").await.text(), "a");
    }
    eventually("the flood", async || sent.load(SeqCst) > 12_000).await;
    assert_eq!(echo(&mut host, "b").await.text(), "b");
    // The sockets' buffers take the first few thousand.
    let allowed = 12_000 + 2_100 * (began.elapsed().as_secs() as usize + 1);
    assert!(sent.load(SeqCst) < allowed, "{sent:?}");
}

#[tokio::test]
async fn a_redirect_needs_a_rule_and_takes_no_credential_to_another_origin() {
    let (outside, other) = (Peer::start(), Mock::plain().await);
    let targets = [format!("{}/", outside.url), other.url()];
    let mock = Mock::with(move |seen| {
        let target = match seen.text() {
            "outside" => &targets[0],
            "other" => &targets[1],
            "query" => &format!("{}?{}", targets[1], seen.uri.query().unwrap()),
            "loop" => "/mcp",
            _ => return None,
        };
        Some(Redirect::temporary(target).into_response())
    });
    let mock = mock.await;
    let run = with_key(mock.run(), KEY).flags(&["--net", &other.origin, "--header=X-Team=a"]);
    let places = [
        "--secret-in=token=header:Authorization",
        "--secret-in=token=query:key",
    ];
    let mut host = run.flags(&places).stdio().await;
    assert_has(
        failure(&echo(&mut host, "query").await),
        &["may not send the secret"],
    );
    let denied = echo(&mut host, "outside").await;
    assert_has(failure(&denied), &["may not reach", &outside.url]);
    outside.assert_not_dialled();
    assert_has(failure(&echo(&mut host, "loop").await), &["redirected"]);

    assert_eq!(echo(&mut host, "other").await.text(), "other");
    let arrived = other.seen().pop().unwrap();
    assert_eq!(
        ["authorization", "x-team"].map(|it| arrived.header(it)),
        [""; 2]
    );
}

#[tokio::test]
async fn the_older_transport_cannot_send_messages_to_another_origin() {
    let other = Mock::plain().await;
    let event = format!("event: endpoint\ndata: {}\n\n", other.url());
    let mock = Mock::with(move |seen| {
        if seen.verb != "GET" {
            return Some(StatusCode::METHOD_NOT_ALLOWED.into_response());
        }
        let events = stream::iter([event.clone()]).chain(stream::pending());
        Some(streamed(EVENTS, events))
    });
    let run = mock.await.run().flags(&["--net", &other.origin]);
    let refused = echo(&mut *run.stdio().await, "a").await;
    assert_has(failure(&refused), &["another origin"]);
    assert!(other.seen().is_empty());
}
