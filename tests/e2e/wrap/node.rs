//! What a wrapped server finds of Node, and what it is told about the rest. The server is
//! `tests/wrapped/probe`.

use serde_json::{Value, json};

use super::made;
use crate::{
    harness::{Agent, Run},
    network::peer::{Authority, Peer, assert_has, header},
};

fn probe() -> Run {
    Run::file(made("probe.wasm"))
}

async fn ask(agent: &mut Agent, tool: &str, arguments: Value) -> Value {
    serde_json::from_str(&agent.call(tool, arguments).await.text()).unwrap()
}

#[tokio::test]
async fn a_server_finds_its_own_files_and_only_the_variables_that_it_is_given() {
    let mut host = probe()
        .env("PRIVATE", "the host's")
        .flags(&["--env", "MODE=dry", "--", "-v", "a b"])
        .stdio()
        .await;
    let facts = json!({
        "version": "1.2.3", "name": "@vivarium/node-probe", "greeting": "Grüße\n", "optional": "MODULE_NOT_FOUND",
        "data": ["greeting.txt"], "args": ["-v", "a b"],
        "env": {"MODE": "dry", "HOME": "/home/server", "TMPDIR": "/tmp"},
        "sha256": "ba7816bf", "stores": [20, 1],
    });
    assert_eq!(ask(&mut host, "facts", json!({})).await, facts);
    // Longer than one read, so that characters are cut in two.
    let words = "🦎é".repeat(50_001);
    assert!(ask(&mut host, "echo", json!({"words": words})).await == words);
}

#[tokio::test]
async fn a_server_that_keeps_async_contexts_still_finds_the_prototypes_of_async_functions() {
    let found = ask(&mut *probe().stdio().await, "intrinsics", json!({})).await;
    assert_eq!(found, json!([true, "AsyncFunction"]));
}

#[tokio::test]
async fn each_start_draws_its_own_random_numbers() {
    let first = ask(&mut *probe().stdio().await, "chance", json!({})).await;
    let second = ask(&mut *probe().stdio().await, "chance", json!({})).await;
    assert!(first[0] != second[0] && first[1] != second[1], "{first}");
}

#[tokio::test]
async fn what_cannot_work_is_named_and_the_server_lives_on() {
    let peer = Peer::start();
    let mut host = probe().flags(&["--net", &peer.url]).stdio().await;
    for (tool, named) in [
        (
            "exec",
            "no subprocesses: the server tried to run git status",
        ),
        ("exec_sync", "no subprocesses: the server tried to run ls"),
        ("connect", "--net tcp://127.0.0.1:"),
        ("listen", "cannot listen on a port"),
        (
            "add_on",
            "no native add-ons: the server tried to load ./build/fast.node",
        ),
        ("deadlock", "no threads"),
        (
            "write_beside_code",
            "inside the plugin file, which is read-only",
        ),
    ] {
        assert_has(
            &host
                .call(tool, json!({"port": peer.port}))
                .await
                .tool_error(),
            &[named],
        );
    }
    peer.assert_not_dialled();
    host.process
        .wait_for_log("The sandbox has no subprocesses")
        .await;
}

#[tokio::test]
async fn an_uncaught_error_ends_the_server_and_is_logged() {
    let mut host = probe().stdio().await;
    assert!(host.call("crash", json!({})).await.failed());
    host.process.wait_for_log("TypeError").await;
}

#[tokio::test]
async fn a_secret_in_an_undeclared_place_is_not_sent_and_the_log_says_how_to_declare_it() {
    let peer = Peer::start();
    let url = format!("https://localhost:{}", peer.port);
    let mut host = probe()
        .flags(&["--net", &url, "--secret", "API_KEY=env:KEY"])
        .env("KEY", "k3y-kept")
        .stdio()
        .await;
    let held = ask(&mut host, "facts", json!({})).await["env"]["API_KEY"]
        .as_str()
        .unwrap()
        .to_owned();
    host.call("fetch", json!({"url": format!("{url}/?key={held}")}))
        .await
        .tool_error();
    host.process.wait_for_log("The whole command").await;
    assert_has(&host.process.log(), &["--secret-in API_KEY=query:key"]);
    peer.assert_not_dialled();
}

#[tokio::test]
async fn both_http_clients_send_a_secret_that_the_server_never_holds() {
    const KEY: &str = "k3y-kept-by-the-host";
    let (peer, stranger, authority) = (Peer::start(), Peer::start(), Authority::generate());
    let url = format!("https://localhost:{}", peer.port);
    let run = probe().flags(&["--net", &url, "--secret", "API_KEY=env:KEY"]);
    let mut host = run
        .env("KEY", KEY)
        .env("SSL_CERT_FILE", authority.file())
        .stdio()
        .await;
    let held = ask(&mut host, "facts", json!({})).await["env"]["API_KEY"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(!held.contains(KEY));
    let echo = format!(
        "HTTP/1.1 201 Created\r\ncontent-length: {}\r\n\r\n{KEY}",
        KEY.len()
    );
    for tool in ["fetch", "request"] {
        let serve = async {
            peer.accept()
                .await
                .secure(&authority)
                .await
                .unwrap()
                .serve(&echo)
                .await
        };
        let (seen, answer) = tokio::join!(
            serve,
            ask(&mut host, tool, json!({"url": format!("{url}/a?b=c")}))
        );
        assert!(
            seen.starts_with("POST /a?b=c ") && seen.ends_with("\r\n\r\nGrüße"),
            "{seen}"
        );
        assert_eq!(
            header(&seen, "authorization"),
            Some(&*format!("Bearer {KEY}"))
        );
        assert_eq!(answer, json!([201, held]));
        host.call(
            tool,
            json!({"url": format!("https://localhost:{}/", stranger.port)}),
        )
        .await
        .tool_error();
    }
    stranger.assert_not_dialled();
    host.process
        .wait_for_log(&format!("--net https://localhost:{}", stranger.port))
        .await;
}

#[tokio::test]
async fn text_that_is_cut_inside_an_emoji_still_arrives() {
    let mut host = probe().stdio().await;
    assert_eq!(
        host.call("echo", json!({"words": "Ship 🚀 today", "cut": 6}))
            .await
            .text(),
        "Ship \u{fffd}"
    );
}
