use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{report, set_failing};
use crate::harness::{Agent, Run, eventually};

const TIMERS: &[&str] = &["relay.timers"];

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as u64
}

async fn next_due(agent: &mut Agent) -> u64 {
    report(agent).await["due"].as_u64().unwrap()
}

#[tokio::test]
async fn a_timer_repeats_until_it_is_cancelled() {
    let host = Run::plugin("relay").listen().await;
    let mut agent = host.agent(TIMERS).await;
    agent
        .call("every", json!({"name": "beat", "millis": 100}))
        .await
        .text();
    let (first, second) = (report(&mut agent).await, report(&mut agent).await);
    assert!(
        second["due"].as_u64().unwrap() >= first["due"].as_u64().unwrap() + 100,
        "{first} {second}"
    );
    assert_ne!(first["call"], second["call"]);

    agent
        .call("cancel_timer", json!({"name": "beat"}))
        .await
        .text();
    agent
        .call("after", json!({"name": "cancelled", "millis": 0}))
        .await
        .text();
    agent
        .call("after", json!({"name": "later", "millis": 400}))
        .await
        .text();
    while report(&mut agent).await["timer"] != "cancelled" {}
    assert_eq!(report(&mut agent).await["timer"], "later");
}

#[tokio::test]
async fn a_cron_timer_is_due_on_its_marks_and_a_bad_one_is_refused() {
    let host = Run::plugin("relay").listen().await;
    let mut agent = host.agent(TIMERS).await;
    for (expression, zone) in [("61 * * * *", "UTC"), ("* * * * *", "Mars/Olympus")] {
        let error = agent
            .call(
                "cron",
                json!({"name": "bad", "expression": expression, "zone": zone}),
            )
            .await;
        assert!(
            error.tool_error().contains("Bad cron schedule"),
            "{error:?}"
        );
    }
    agent
        .call(
            "cron",
            json!({"name": "even", "expression": "*/2 * * * * *", "zone": "Asia/Kolkata"}),
        )
        .await
        .text();
    let (first, second) = (next_due(&mut agent).await, next_due(&mut agent).await);
    assert!(
        first % 2000 == 0 && second % 2000 == 0 && first < second,
        "{first} {second}"
    );
}

#[tokio::test]
async fn a_timer_waits_while_nobody_wants_it_then_fires_once_for_all_it_missed() {
    let host = Run::plugin("relay").listen().await;
    let mut agent = host.agent(TIMERS).await;
    agent
        .call("every", json!({"name": "beat", "millis": 100}))
        .await
        .text();
    next_due(&mut agent).await;
    agent.enable(&[]).await;
    let paused = now();
    eventually("ten beats to be missed", async || now() > paused + 1000).await;
    let resumed = now();
    agent.enable(TIMERS).await;

    let mut dues = vec![next_due(&mut agent).await];
    while dues[dues.len() - 1] < resumed {
        dues.push(next_due(&mut agent).await);
    }
    assert!(
        !dues.iter().any(|due| (paused + 101..resumed).contains(due)),
        "paused {paused}..{resumed}: {dues:?}"
    );
}

#[tokio::test]
async fn a_failing_timer_backs_off_and_keeps_its_call_id() {
    let host = Run::plugin("relay").listen().await;
    let mut agent = host.agent(TIMERS).await;
    set_failing(&mut agent, "timer", true).await;
    agent
        .call("after", json!({"name": "flaky", "millis": 0}))
        .await
        .text();
    host.process.wait_for_log("tried again in 2 s").await;
    set_failing(&mut agent, "timer", false).await;

    let fired = report(&mut agent).await;
    let id = fired["call"].as_str().unwrap();
    for pause in [1, 2] {
        let line = format!(
            "`flaky` failed, and will be tried again in {pause} s: call {id} failed on purpose"
        );
        assert_eq!(host.process.log().matches(&line).count(), 1, "{line}");
    }
}
