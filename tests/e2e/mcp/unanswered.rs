//! A question that nobody answers. Linux only, since the test moves the host's clock.

#![cfg(target_os = "linux")]

use serde_json::json;

use super::{Almanac, Transport, ask::everything, client::tool_call};
use crate::{clock::Clock, harness::Run};

#[tokio::test]
async fn question_is_withdrawn_after_an_hour_whatever_progress_the_client_reports() {
    let clock = Clock::of(Run::plugin("almanac")).await;
    let almanac = Almanac::of(clock.run.clone()).await;
    let mut client = almanac
        .client_with(("2025-11-25", Transport::Stdio), everything())
        .await;
    let call = client
        .start("tools/call", tool_call("nag", json!({})))
        .await;
    let question = client.take(|frame| frame["method"] == "roots/list").await;
    client.result("ping", json!({})).await;

    clock.set_monotonic(3000);
    client
        .notify(
            "notifications/progress",
            json!({"progressToken": question["id"], "progress": 1}),
        )
        .await;
    client.result("ping", json!({})).await;
    assert!(client.inbox.is_empty(), "{:?}", client.inbox);

    clock.set_monotonic(3601);
    client.result("ping", json!({})).await;
    assert_eq!(
        client.next("notifications/cancelled").await["requestId"],
        question["id"]
    );
    let reply = client.reply(call).await;
    assert!(
        reply.failed() && reply.0.to_string().contains("within an hour"),
        "{reply:?}"
    );
}
