//! An ordinary plugin that asks for too much.

use serde_json::json;

use super::terrace::Terrace;
use crate::harness::plugin;

async fn glutton(policy: &str) -> Terrace {
    Terrace::start(&plugin("glutton"), policy).await
}

#[tokio::test]
async fn endless_loop_is_stopped_at_cpu_time_and_commits_nothing() {
    let mut host = glutton("limit.cpu-time = '200ms'").await;
    host.refuses("spin", json!({}), &["cpu-time=200ms", "--limit cpu-time="])
        .await;
    assert_eq!(host.call("mark", json!({})).await.text(), "none");
}

#[tokio::test]
async fn neighbour_answers_while_every_instance_loops() {
    let mut host = glutton("limit = { cpu-time = '1h', wall-time = '1h' }").await;
    for _ in 0..8 {
        host.hostile.start_call("spin", json!({})).await;
    }
    host.process.wait_for_log("spinning").await;
    for _ in 0..20 {
        assert_eq!(
            host.neighbour
                .call("sleep", json!({"milliseconds": 1}))
                .await
                .text(),
            "awake"
        );
    }
    host.hostile.barrier().await;
    assert!(
        host.hostile.inbox().is_empty(),
        "the loops should still be running"
    );
}

#[tokio::test]
async fn endless_sleep_is_stopped_at_wall_time() {
    let mut host = glutton("limit.wall-time = '300ms'").await;
    host.refuses(
        "sleep",
        json!({"milliseconds": 1u64 << 40}),
        &["wall-time=300ms"],
    )
    .await;
}

#[tokio::test]
async fn memory_stack_and_handles_run_out_for_the_guest_alone() {
    let mut host = glutton("limit.memory = '32MiB'").await;
    host.refuses("hoard_memory", json!({}), &["memory=32MiB"])
        .await;
    host.refuses("recurse", json!({}), &["stack overflow"])
        .await;
    host.refuses("hoard_handles", json!({}), &["handles=512"])
        .await;
    assert_eq!(host.call("mark", json!({})).await.text(), "none");
}

#[tokio::test]
async fn huge_poll_lists_and_random_requests_are_refused() {
    let mut host = glutton("").await;
    assert_eq!(
        host.call("poll_many", json!({"count": 100})).await.text(),
        "100"
    );
    host.refuses("poll_many", json!({"count": 10_000}), &["handles=512"])
        .await;
    host.refuses(
        "poll_many",
        json!({"count": 4_000_000}),
        &["result-size=8MiB"],
    )
    .await;
    assert_eq!(
        host.call("randomise", json!({"count": 1024})).await.text(),
        "1024"
    );
    host.refuses(
        "randomise",
        json!({"count": 1u64 << 40}),
        &["too many random bytes", "1048576"],
    )
    .await;
}

#[tokio::test]
async fn log_flood_is_dropped_and_counted() {
    let mut host = glutton("limit.log-rate = '5'").await;
    host.call("flood_log", json!({"lines": 20_000}))
        .await
        .text();
    host.process
        .wait_for_log("Lines dropped so far: 10000")
        .await;
    let log = host.process.log();
    assert!(
        log.contains("log-rate=5") && log.matches("flood ").count() < 1000,
        "{log}"
    );
}

#[tokio::test]
async fn event_and_blob_floods_are_refused() {
    let mut host = glutton("limit = { event-rate = '20', blob-bytes = '1MiB' }").await;
    host.refuses("flood_events", json!({}), &["event-rate=20"])
        .await;
    host.refuses("flood_blob", json!({}), &["blob-bytes"]).await;
}

#[tokio::test]
async fn guest_sees_nothing_of_the_host_or_of_another_deployment() {
    let mut host = glutton("").await;
    assert_eq!(
        host.call("look_around", json!({})).await.text(),
        r#"[] ["plugin"] 0"#
    );

    host.neighbour
        .call("sleep", json!({"milliseconds": 0}))
        .await
        .text();
    assert_eq!(host.neighbour.call("mark", json!({})).await.text(), "slept");
    assert_eq!(host.call("mark", json!({})).await.text(), "none");

    let blob = json!({"id": host.neighbour.call("make_blob", json!({})).await.text()});
    assert_eq!(
        host.neighbour.call("read_blob", blob.clone()).await.text(),
        "private"
    );
    host.refuses("read_blob", blob, &["There is no blob"]).await;
}

#[tokio::test]
async fn wasi_sockets_are_denied() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut host = glutton("").await;
    let worked = host
        .call(
            "use_sockets",
            json!({"port": listener.local_addr().unwrap().port()}),
        )
        .await
        .text();
    assert_eq!(worked, "[false, false, false, false]");
    listener.set_nonblocking(true).unwrap();
    listener.accept().unwrap_err();
}
