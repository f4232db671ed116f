//! Hooks, inference, channels and state, through `call` and `watch`.

use serde_json::{Value, json};

use crate::harness::{Finished, Host, Process, Run, eventually};

async fn call(host: &Host, args: &[&str]) -> Finished {
    Finished::of(&mut host.command("call", args)).await
}

async fn journal_gets(host: &Host, text: &str) {
    eventually(text, async || {
        call(host, &["journal"])
            .await
            .success()
            .replace(": ", ":")
            .contains(text)
    })
    .await;
}

#[tokio::test]
async fn call_runs_a_hook_under_the_grant_that_its_flags_make() {
    let run = Run::plugin("live");
    let hook = async |flags: &[&str]| {
        let mut call = run.command(
            "call",
            &["context/beforeInference", r#"{"userMessage": "hello"}"#],
        );
        Finished::of(call.args(flags)).await.success().to_owned()
    };
    let by_default = hook(&[]).await;
    assert!(
        by_default.starts_with("[beforeUser echo]\nheard: hello\n[afterUser "),
        "{by_default}"
    );
    let inject = "+contextHooks.beforeInference.inject.system";
    let blind = hook(&[
        "--json",
        "--grant",
        inject,
        "--deny",
        "contextHooks.*.observe",
    ])
    .await;
    let injections = &serde_json::from_str::<Value>(&blind).unwrap()["contextInjections"];
    assert!(
        injections[0]["position"] == "system" && blind.contains("heard: nothing"),
        "{blind}"
    );
}

#[tokio::test]
async fn a_shell_command_answers_inference_and_the_prompt_stays_text() {
    let host = Run::plugin("live").listen().await;
    let prompt = r#"{"prompt": "é $(echo no)", "stream": true}"#;
    for (command, entry) in [
        (
            "tr a-z A-Z; printf $VIVARIUM_MAX_TOKENS",
            r#""answer":"é $(ECHO NO)50""#,
        ),
        ("printf 'x\\303'; printf '\\251'", r#""answer":"xé""#),
        ("exit 3", "exit status:3"),
    ] {
        let _staying = Process::spawn(&mut host.command(
            "call",
            &["infer", prompt, "--infer", command, "--stay", "600"],
        ));
        journal_gets(&host, entry).await;
    }
    journal_gets(&host, r#""chunk":"é $(ECHO NO)"#).await;
    call(&host, &["infer", prompt])
        .await
        .assert_fails_with(&["--infer"]);
}

#[tokio::test]
async fn watch_shows_channels_and_their_messages_and_call_publishes() {
    let host = Run::plugin("live").listen().await;
    let as_text = Process::spawn(&mut host.command("watch", &["--count", "1"]));
    let as_json = Process::spawn(&mut host.command("watch", &["--count", "1", "--json"]));
    as_text.wait_for_log("Watching").await;
    as_json.wait_for_log("Watching").await;
    call(&host, &["say", r#"{"text": "anyone?"}"#])
        .await
        .success();

    let text = as_text.finish().await.success().to_owned();
    assert!(
        text.contains("registered room:lobby") && text.ends_with("Ada: anyone?\n"),
        "{text}"
    );
    let json = as_json.finish().await.success().to_owned();
    let lines: Vec<Value> = json
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(lines[0]["method"], "channels/register", "{json}");
    let last = lines.last().unwrap();
    assert_eq!(
        (&last["method"], &last["messageId"]),
        (&json!("channels/incoming"), &json!("anyone?"))
    );

    let publish = [
        "channels/publish",
        r#"{"channelId": "room:lobby", "content": "here"}"#,
    ];
    assert_eq!(call(&host, &publish).await.json()["messageId"], "sent-here");
    assert_eq!(
        call(&host, &["channels/list"]).await.json()["channels"][0]["id"],
        "room:lobby"
    );
}

#[tokio::test]
async fn call_shows_a_checkpoint_and_rolls_back_to_it() {
    let host = Run::plugin("live").listen().await;
    let first = call(&host, &["note", r#"{"key": "a", "text": "1"}"#])
        .await
        .stderr;
    let checkpoint = first
        .split_once("checkpoint: ")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    call(&host, &["note", r#"{"key": "a", "text": "2"}"#])
        .await
        .success();
    let params = json!({"featureSet": "live.notes", "checkpoint": checkpoint}).to_string();
    assert_eq!(
        call(&host, &["state/rollback", &params]).await.json()["success"],
        true
    );
    assert_eq!(call(&host, &["notes"]).await.success(), "a=1");
}

#[tokio::test]
async fn call_waits_for_the_first_channels_before_it_publishes() {
    let host = Run::plugin("live").listen().await;
    call(&host, &["declare", r#"{"rooms": []}"#])
        .await
        .success();
    let mut agent = host.agent(&["live.rooms"]).await;
    let publish = [
        "channels/publish",
        r#"{"channelId": "room:late", "content": "here"}"#,
    ];
    let publishing = Process::spawn(&mut host.command("call", &publish));
    publishing
        .wait_for_log("waiting for the server to register")
        .await;
    agent
        .call("declare", json!({"rooms": ["late"]}))
        .await
        .text();
    assert_eq!(publishing.finish().await.json()["messageId"], "sent-here");
}
