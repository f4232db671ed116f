//! The Inspector's command line, which makes one request and exits.

use std::fs;

use axum::Router;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::stage::{Stage, Transport, assert_has_the_reminder, content_of, revision_of};
use crate::harness::{
    Finished, Folder, Reply, Run, Tap, checkout, command, eventually, program, serve_site,
};

async fn inspector(server: &Value, era: &str, args: &[&str]) -> Finished {
    let home = Folder::empty();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut node = command(program("node"));
    node.env("HOME", home.path())
        .env("MCP_INSPECTOR_SECRET_STORE", "memory");
    node.arg(checkout().join("tests/clients/node_modules/.bin/mcp-inspector"))
        .arg("--cli");
    match server["args"].as_array() {
        Some(args) => node
            .arg(text(&server["command"]))
            .args(args.iter().map(text))
            .arg("--"),
        None => node
            .args([&text(&server["url"]), "--transport", "http", "--header"])
            .arg(format!("Authorization: Bearer {}", text(&server["token"]))),
    };
    Finished::of(
        node.args(["--protocol-era", era, "--format", "json", "--method"])
            .args(args),
    )
    .await
}

/// The Inspector fails if it finds an error in a schema.
async fn strict_tool_names(server: &Value, era: &str) -> Vec<String> {
    Reply(
        inspector(server, era, &["tools/list", "--strict"])
            .await
            .json(),
    )
    .tool_names()
}

async fn tour(transport: Transport, era: &'static str) {
    let stage = Stage::new(transport, era, &["whole.bin"]).await;
    let call = async |server, tool, arguments: Value| {
        let args = [
            "tools/call",
            "--tool-name",
            tool,
            "--tool-args-json",
            &arguments.to_string(),
        ];
        Reply(inspector(server, era, &args).await.json())
    };
    let read = async |server, uri: &str| {
        inspector(server, era, &["resources/read", "--uri", uri])
            .await
            .json()["result"]["contents"][0]
            .take()
    };

    assert_eq!(
        strict_tool_names(&stage.files, era).await,
        ["list_directory", "read_events", "read_file", "search_files"]
    );
    let link = call(&stage.files, "read_file", json!({"path": "whole.bin"})).await;
    let contents = read(&stage.files, link.reference()["uri"].as_str().unwrap()).await;
    assert!(
        STANDARD.decode(contents["blob"].as_str().unwrap()).unwrap() == content_of("whole.bin")
    );

    call(
        &stage.reminders,
        "remind",
        json!({"text": "stretch", "after_seconds": 0}),
    )
    .await
    .text();
    let mut events = Value::Null;
    eventually("the reminder", async || {
        let contents = read(&stage.reminders, "vivarium://events").await;
        events = serde_json::from_str(contents["text"].as_str().unwrap()).unwrap();
        events["events"] != json!([])
    })
    .await;
    assert_has_the_reminder(&events);
    stage.assert_valid_frames(&[]);
}

#[tokio::test]
async fn tours_on_stdio() {
    tour(Transport::Stdio, "legacy").await;
    tour(Transport::Stdio, "modern").await;
}

#[tokio::test]
async fn tours_on_http() {
    tour(Transport::Http, "legacy").await;
    tour(Transport::Http, "modern").await;
}

/// A set-up in which all of a plugin's tools exist. `site` stands in for whatever it would dial.
fn with_every_tool(name: &str, folder: &Folder, site: &str) -> Run {
    let run = Run::plugin(name).env("SECRET", "not-a-real-secret");
    let dialling = |setting: &str, address: &str| {
        run.clone().flags(&[
            "--set",
            &format!("{setting}={address}"),
            "--net",
            address,
            "--allow",
            "plain-http-secrets",
        ])
    };
    match name {
        "files" | "sqlite" => run.writable_dir("root", folder.path()),
        "feeds" | "fetch" | "uptime" => run.flags(&["--net", site]),
        "github" => dialling("api", site).flags(&[
            "--secret",
            "token=env:SECRET",
            "--secret",
            "webhook=env:SECRET",
        ]),
        "matrix" => dialling("homeserver", site).flags(&["--secret", "token=env:SECRET"]),
        "ticker" => dialling("feed", &site.replacen("http", "ws", 1)),
        _ => run,
    }
}

#[tokio::test]
async fn strict_mode_finds_no_error_in_any_plugin() {
    let (folder, site) = (Folder::empty(), serve_site(Router::new()).await);
    for entry in fs::read_dir(checkout().join("plugins"))
        .unwrap()
        .map(Result::unwrap)
    {
        if !entry.path().join("plugin.toml").exists() {
            continue;
        }
        let name = entry.file_name().into_string().unwrap();
        let run = with_every_tool(&name, &folder, &site);
        let described = Finished::of(&mut run.command("inspect", &["--json"]))
            .await
            .json();
        let manifest = fs::read_to_string(entry.path().join("plugin.toml")).unwrap();
        let added: &[&str] = if manifest.contains("channels.publish") {
            &["list_channels", "read_events", "reply_to_channel"]
        } else if manifest.contains("pushEvents") {
            &["read_events"]
        } else {
            &[]
        };
        let (host, tap) = (run.listen().await, Tap::default());
        let server = tap.http(&host).await;
        for era in ["legacy", "modern"] {
            let mut all = Reply(json!({"result": described})).tool_names();
            all.extend(added.iter().map(ToString::to_string));
            all.sort();
            assert_eq!(
                strict_tool_names(&server, era).await,
                all,
                "{name}: see `with_every_tool`"
            );
            assert!(
                tap.judge()
                    .contains(&(revision_of(era).into(), "tools/list".into()))
            );
        }
    }
}
