//! Progress and logging.

use std::time::Instant;

use serde_json::{Value, json};

use super::{Almanac, STATELESS, Transport, client::tool_call, column, everywhere};
use crate::harness::Run;

const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

fn report(steps: impl Into<Value>, meta: Value) -> Value {
    let mut params = tool_call("report", json!({"steps": steps.into()}));
    params["_meta"] = meta;
    params
}

#[tokio::test]
async fn progress_needs_a_token_only_rises_and_ends_with_the_response() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        for (token, is_sent) in [
            (json!("t"), true),
            (json!(0), true),
            (json!(null), false),
            (json!(1.5), false),
        ] {
            client
                .result(
                    "tools/call",
                    report([0.0, 2.0, 2.0, 1.0, 2.5], json!({"progressToken": token})),
                )
                .await;
            let heard = client.heard("notifications/progress");
            let steps: &[f64] = if is_sent { &[0.0, 2.0, 2.5] } else { &[] };
            assert_eq!(json!(column(&heard, "progress")), json!(steps));
            for params in heard.as_array().unwrap() {
                assert_eq!(
                    (&params["progressToken"], params["total"].as_f64()),
                    (&token, Some(9.0))
                );
                assert_eq!(params["message"] == "working", pair.0 >= "2025-03-26");
            }
        }
    }
}

#[tokio::test]
async fn flood_of_progress_is_thinned() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client((STATELESS, Transport::Socket)).await;
    client.call("mirror", json!({})).await.text();
    let began = Instant::now();
    client
        .result(
            "tools/call",
            report((0..5000).collect::<Value>(), json!({"progressToken": 1})),
        )
        .await;
    let (count, allowed) = (
        column(&client.heard("notifications/progress"), "progress").len(),
        101 + began.elapsed().as_millis() / 10,
    );
    assert!(
        (100..=allowed as usize).contains(&count),
        "{count} of {allowed}"
    );
}

#[tokio::test]
async fn log_goes_only_to_a_client_that_asked_and_from_its_level_up() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let mut bystander = almanac.client((pair.0, Transport::Socket)).await;
        for (level, expected) in [
            (None, &[][..]),
            (Some("debug"), &["detail", "careful", "broken"]),
            (Some("error"), &["broken"]),
            (Some("alert"), &[]),
        ] {
            let mut meta = json!({});
            match level {
                Some(level) if client.is_stateless() => meta[LOG_LEVEL] = level.into(),
                Some(level) => drop(
                    client
                        .result("logging/setLevel", json!({"level": level}))
                        .await,
                ),
                None => {}
            }
            client.result("tools/call", report(json!([]), meta)).await;
            assert_eq!(
                json!(column(&client.heard("notifications/message"), "data")),
                json!(expected)
            );
        }
        match client.is_stateless() {
            true => client
                .request("tools/list", json!({"_meta": {LOG_LEVEL: "loud"}}))
                .await
                .error(-32602)
                .clone(),
            false => client
                .request("logging/setLevel", json!({"level": "loud"}))
                .await
                .error(-32602)
                .clone(),
        };
        bystander.result("tools/list", json!({})).await;
        assert_eq!(bystander.inbox, [] as [Value; 0]);
    }
}

#[tokio::test]
async fn log_level_of_a_stateless_request_reaches_no_other_request() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client((STATELESS, Transport::Http)).await;
    client
        .start(
            "subscriptions/listen",
            json!({"notifications": {}, "_meta": {LOG_LEVEL: "debug"}}),
        )
        .await;
    client
        .next("notifications/subscriptions/acknowledged")
        .await;
    client
        .result("tools/call", report(json!([]), json!({LOG_LEVEL: "error"})))
        .await;
    client
        .result("tools/call", report(json!([]), json!({})))
        .await;
    assert_eq!(
        client.heard("notifications/message"),
        json!([{"level": "error", "data": "broken"}])
    );
}

#[tokio::test]
async fn log_to_a_client_is_held_to_the_log_rate() {
    let almanac = Almanac::of(Run::plugin("almanac").flags(&["--limit", "log-rate=1"])).await;
    let mut client = almanac.client((STATELESS, Transport::Socket)).await;
    for _ in 0..10 {
        client
            .result("tools/call", report(json!([]), json!({LOG_LEVEL: "debug"})))
            .await;
    }
    assert!((1..30).contains(&column(&client.heard("notifications/message"), "data").len()));
}
