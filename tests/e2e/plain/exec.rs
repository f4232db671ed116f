//! `watch --exec`, and `watch` across a restart of its host.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::announce;
use crate::harness::{Finished, Folder, Process, Run, Serve, eventually, vivarium};

#[tokio::test]
async fn an_event_is_acknowledged_only_when_its_command_succeeds() {
    let (host, folder) = (Run::plugin("counter").listen().await, Folder::empty());
    let watch = |command: &str, count: &str| {
        let flags = ["--subscriber=job", "--count", count, "--exec", command];
        Process::spawn(host.command("watch", &flags).current_dir(folder.path()))
    };
    let failing = watch("exit 3", "1");
    failing.wait_for_log("Watching").await;
    let mut sender = host.dial_as("~sender").await;
    sender.initialize("2025-11-25").await;
    let hostile = "$(touch pwned); `touch pwned` '\"\n";
    for text in [hostile, "second"] {
        announce(&mut sender, text).await;
    }
    failing.wait_for_log("exit status: 3").await;
    failing.signal(Signal::INT);
    failing.finish().await;

    let flaky = r#"[ -e tried ] || { touch tried; exit 1; }
        printf '%s|%s|%s;' "$VIVARIUM_ATTEMPT" "$VIVARIUM_EVENT_TAGS" "$VIVARIUM_EVENT_TEXT"
        cat >>events"#;
    let printed = watch(flaky, "2").finish().await;
    let expected = format!("2|counter:announced|{hostile};1|counter:announced|second;");
    assert_eq!(printed.success(), expected);
    let events = folder.read("events");
    let first: Value = serde_json::from_str(events.lines().next().unwrap()).unwrap();
    assert_eq!(first["payload"]["content"][0]["text"], hostile);
    assert!(!folder.join("pwned").exists());

    // Neither a NUL nor a text too long for a variable keeps the command from starting.
    announce(&mut sender, &format!("\0{}", "x".repeat(200_000))).await;
    let length = watch("echo ${#VIVARIUM_EVENT_TEXT}", "1").finish().await;
    assert_eq!(length.success(), "16383\n");
}

#[tokio::test]
async fn watch_outlasts_a_kill_of_its_host_and_ends_with_its_token() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/count", "counter", json!({})).await;
    let token = served.token("acme", json!({"name": "ann"})).await;
    let (folder, url) = (
        Folder::empty(),
        served.http("acme/count").replacen("http", "ws", 1),
    );
    let command = r#"echo "$VIVARIUM_EVENT_TEXT" >>seen"#;
    let flags = [
        "watch",
        &url,
        "--token",
        &token,
        "--subscriber=job",
        "--exec",
        command,
    ];
    let watch = Process::spawn(vivarium(&flags).current_dir(folder.path()));
    watch.wait_for_log("Watching").await;
    let has_seen = async |expected: &str| {
        let seen = || fs::read_to_string(folder.join("seen")).unwrap_or_default();
        eventually(expected, async || seen().len() >= expected.len()).await;
        assert_eq!(seen(), expected);
    };
    announce(&mut served.client("acme/count", &token).await, "before").await;
    has_seen("before\n").await;

    let address = served.url.trim_start_matches("http://").to_owned();
    let serve = served.stop(Signal::KILL).await;
    watch.wait_for_log("reconnecting").await;
    watch.signal(Signal::STOP);
    let served = serve.listen(&address).start().await;
    announce(&mut served.client("acme/count", &token).await, "away").await;
    watch.signal(Signal::CONT);
    has_seen("before\naway\n").await;

    let revoke = ["token", "revoke", "acme/ann"];
    Finished::of(&mut served.command(&revoke)).await.success();
    watch
        .finish()
        .await
        .assert_fails_with(&["refused the token"]);
}
