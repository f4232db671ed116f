//! What people meet in their first minutes with an MCP server.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Folder, LATEST_HANDSHAKE, Reply, Run, files_under, slow_to_compile};

#[tokio::test]
async fn initialize_is_answered_while_the_plugin_is_still_compiling() {
    let (work, cache) = (Folder::empty(), Folder::empty());
    // Lock files and the like are small; machine code is not.
    let compiled = || {
        files_under(cache.path())
            .iter()
            .any(|file| file.metadata().is_ok_and(|file| file.len() > 100_000))
    };
    let run =
        Run::file(work.write("echo.wasm", slow_to_compile())).env("VIVARIUM_CACHE", cache.path());

    let mut host = run.stdio().await;
    assert_eq!(host.tool_names().await, ["echo"]);
    assert!(!compiled(), "the answers waited for the compiler");

    assert_eq!(
        host.call("echo", json!({"text": "worth the wait"}))
            .await
            .text(),
        "worth the wait"
    );
    assert!(compiled());
    let (finished, _) = host.close().await;
    assert!(
        finished.stderr.to_lowercase().contains("compiling"),
        "no progress on stderr: {finished:?}"
    );
}

#[tokio::test]
async fn what_a_guest_prints_goes_to_the_log_and_not_to_stdout() {
    let mut host = Run::plugin("counter").stdio().await;
    host.call("shout", json!({"text": "printed by the guest"}))
        .await
        .text();
    host.process.wait_for_log("printed by the guest").await;
    // Reading stdout to its end fails on any line that is not JSON-RPC.
    let (finished, unasked) = host.close().await;
    finished.success();
    assert!(unasked.is_empty(), "{unasked:?}");
}

#[tokio::test]
async fn piped_requests_are_all_answered_after_stdin_closes() {
    let cache = Folder::empty();
    let mut host = Run::plugin("echo")
        .env("VIVARIUM_CACHE", cache.path())
        .spawn_stdio();
    let client = json!({"name": "pipe", "version": "1"});
    host.start(
        "initialize",
        json!({"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": client}),
    )
    .await;
    host.notify("notifications/initialized", json!({})).await;
    for id in 1..=100 {
        host.start_call("echo", json!({"text": id.to_string()}))
            .await;
    }

    let (finished, mut replies) = host.close().await;
    finished.success();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    let texts: Vec<_> = replies
        .into_iter()
        .skip(1)
        .map(|reply| Reply(reply).text())
        .collect();
    assert_eq!(texts, Vec::from_iter((1..=100).map(|id| id.to_string())));
}

#[tokio::test]
async fn stored_value_is_there_for_the_next_call_and_after_a_crash() {
    let host = Run::plugin("counter").listen().await;
    let mut http = host.http_session().await;
    http.call("put", json!({"key": "colour", "value": "green"}))
        .await
        .text();
    assert_eq!(
        http.call("get", json!({"key": "colour"})).await.text(),
        "green"
    );

    let host = host.kill().await.listen().await;
    assert_eq!(
        host.http_session()
            .await
            .call("get", json!({"key": "colour"}))
            .await
            .text(),
        "green"
    );
}

#[tokio::test]
async fn five_windows_share_state_and_outlive_the_first() {
    let run = Run::plugin("counter");
    let mut windows = join_all((0..5).map(|_| run.stdio())).await;
    for (window, count) in windows.iter_mut().zip(1..) {
        assert_eq!(
            window.call("increment", json!({})).await.text(),
            count.to_string()
        );
    }

    windows.remove(0).close().await.0.success();
    for (window, count) in windows.iter_mut().zip(6..) {
        assert_eq!(
            window.call("increment", json!({})).await.text(),
            count.to_string()
        );
    }
}
