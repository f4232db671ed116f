//! `call`, `watch`, `inspect` and `build`.

use serde_json::json;

use crate::harness::{Finished, Folder, Process, Run, checkout, files_under, vivarium};

const HELLO: [&str; 2] = ["echo", r#"{"text": "hello"}"#];

#[tokio::test]
async fn call_prints_the_text_from_a_file_a_websocket_or_http() {
    let run = Run::plugin("echo");
    assert_eq!(
        Finished::of(&mut run.command("call", &HELLO))
            .await
            .success()
            .trim_end(),
        "hello"
    );

    let host = run.listen().await;
    for url in [&host.ws, &host.http] {
        let finished = Finished::of(
            vivarium(&["call", url])
                .args(HELLO)
                .arg(format!("--token={}", host.token)),
        )
        .await;
        assert_eq!(finished.success().trim_end(), "hello", "{url}");
    }
}

#[tokio::test]
async fn call_prints_the_result_as_json() {
    let finished = Finished::of(Run::plugin("echo").command("call", &HELLO).arg("--json")).await;
    assert_eq!(finished.json()["content"][0]["text"], "hello");
}

#[tokio::test]
async fn call_exits_1_on_a_tool_error() {
    let root = Folder::empty();
    let run = Run::plugin("files").dir("root", root.path());
    let finished =
        Finished::of(&mut run.command("call", &["read_file", r#"{"path": "absent.txt"}"#])).await;
    assert_eq!(finished.status.code(), Some(1));
    assert!((finished.stdout + &finished.stderr).contains("absent.txt"));
}

#[tokio::test]
async fn call_explains_bad_arguments_and_a_bad_token() {
    let host = Run::plugin("echo").listen().await;
    Finished::of(&mut host.command("call", &["echo", "{text: hello}"]))
        .await
        .assert_fails_with(&["JSON"]);
    Finished::of(
        vivarium(&["call", &host.ws])
            .args(HELLO)
            .arg("--token=wrong"),
    )
    .await
    .assert_fails_with(&["token"]);
}

#[tokio::test]
async fn call_shows_a_stub_for_a_reference_and_saves_it_when_asked() {
    let (root, saved) = (Folder::empty(), Folder::empty());
    let content = b"\x00\xff payload";
    root.write("data.bin", content);
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut read = host.command("call", &["read_file", r#"{"path": "data.bin"}"#]);

    let stub = Finished::of(&mut read).await.success().to_owned();
    assert!(
        stub.contains("data.bin") && !stub.contains("payload") && !stub.contains(&host.token),
        "{stub}"
    );

    Finished::of(read.arg("--save").arg(saved.path()))
        .await
        .success();
    let files: Vec<_> = files_under(saved.path())
        .iter()
        .map(|file| std::fs::read(file).unwrap())
        .collect();
    assert_eq!(files, [content]);
}

#[tokio::test]
async fn watch_prints_events_and_stops_at_its_count() {
    let host = Run::plugin("counter").listen().await;
    let as_text = Process::spawn(&mut host.command("watch", &["--count", "2"]));
    let as_json = Process::spawn(&mut host.command("watch", &["--count", "1", "--json"]));
    as_text.wait_for_log("Watching").await;
    as_json.wait_for_log("Watching").await;

    let mut agent = host.agent(&["counter.events"]).await;
    for text in ["first", "second", "third"] {
        agent.call("announce", json!({"text": text})).await.text();
    }
    let printed = as_text.finish().await.success().to_owned();
    assert!(
        printed.contains("first") && printed.contains("second") && !printed.contains("third"),
        "{printed}"
    );
    assert_eq!(
        as_json.finish().await.json()["payload"]["content"][0]["text"],
        "first"
    );
}

#[tokio::test]
async fn call_and_watch_leave_an_absent_agent_its_events() {
    let host = Run::plugin("counter").listen().await;
    host.agent(&["counter.events"]).await.close().await;

    let watch = Process::spawn(&mut host.command("watch", &["--count", "1"]));
    watch.wait_for_log("Watching").await;
    Finished::of(&mut host.command("call", &["announce", r#"{"text": "for everyone"}"#]))
        .await
        .success();
    assert!(watch.finish().await.success().contains("for everyone"));

    assert_eq!(
        host.agent(&["counter.events"])
            .await
            .accept_push()
            .await
            .text(),
        "for everyone"
    );
}

#[tokio::test]
async fn inspect_shows_tools_and_feature_sets_of_a_file_or_a_host() {
    let root = Folder::empty();
    let run = Run::plugin("files").writable_dir("root", root.path());
    let host = run.listen().await;
    for mut inspect in [run.command("inspect", &[]), host.command("inspect", &[])] {
        let text = Finished::of(&mut inspect).await.success().to_owned();
        let json = Finished::of(inspect.arg("--json")).await.json().to_string();
        for name in [
            "read_file",
            "list_directory",
            "search_files",
            "write_file",
            "files.watch",
            "files.write",
        ] {
            assert!(text.contains(name), "no {name} in {text}");
            assert!(json.contains(&format!("\"{name}\"")), "no {name} in {json}");
        }
    }
}

#[tokio::test]
async fn build_makes_a_plugin_with_a_schema_from_the_signature() {
    let out = Folder::empty();
    let mut build = vivarium(&["build", "tests/guests/echo", "-o"]);
    build
        .arg(out.join("built.wasm"))
        .current_dir(checkout())
        .env("CARGO_TARGET_DIR", checkout().join("target/guests"));
    // As the Makefile builds guests, so that nothing is compiled again.
    build
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16");
    Finished::of(&mut build).await.success();

    let mut host = Run::file(out.join("built.wasm")).stdio().await;
    let list = host.request("tools/list", json!({})).await;
    let tool = &list.result()["tools"][0];
    assert!(
        tool["description"]
            .as_str()
            .is_some_and(|text| !text.is_empty()),
        "{tool}"
    );
    assert_eq!(tool["inputSchema"]["properties"]["text"]["type"], "string");
    assert_eq!(tool["inputSchema"]["required"], json!(["text"]));
    assert_eq!(
        host.call("echo", json!({"text": "built"})).await.text(),
        "built"
    );
}

#[tokio::test]
async fn build_names_a_typo_in_the_manifest_with_its_line_and_keeps_the_old_output() {
    let manifest = "name = \"typo\"\nversion = \"0.1.0\"\n\n\n\n\nconcurency = 2\n";
    let project = Folder::with(&[
        ("plugin.toml", manifest),
        ("typo.wasm", "the last good build"),
    ]);
    let finished =
        Finished::of(vivarium(&["build", "-o", "typo.wasm"]).current_dir(project.path())).await;
    finished.assert_fails_with(&["plugin.toml", "concurency"]);
    assert!(
        ["line 7", "plugin.toml:7"]
            .iter()
            .any(|place| finished.stderr.contains(place)),
        "{}",
        finished.stderr
    );
    assert_eq!(project.read("typo.wasm"), "the last good build");
}

#[tokio::test]
async fn build_without_a_manifest_says_what_it_looked_for() {
    let project = Folder::empty();
    Finished::of(vivarium(&["build"]).arg(project.path()))
        .await
        .assert_fails_with(&["plugin.toml"]);
}
