//! The four official servers, wrapped from npm, against the same packages under Node.

use std::{
    fs,
    os::unix::fs::{PermissionsExt as _, symlink},
    time::{Duration, UNIX_EPOCH},
};

use serde_json::{Value, json};

use super::made;
use crate::{
    harness::{Agent, Folder, LATEST_HANDSHAKE, Process, Run, checkout, command, program},
    network::peer::assert_has,
};

type Script = Vec<(&'static str, Value)>;

fn call(tool: &str, arguments: Value) -> (&'static str, Value) {
    ("tools/call", json!({"name": tool, "arguments": arguments}))
}

fn wrapped(server: &str) -> Run {
    Run::file(made(&format!("server-{server}.wasm")))
}

/// Every answer, the progress that was reported, and what the server left in its folder.
async fn transcript(agent: &mut Agent, script: &Script, folder: &Folder) -> Vec<Value> {
    let mut seen = vec![
        agent
            .request("tools/list", json!({}))
            .await
            .result()
            .clone(),
    ];
    assert!(!seen[0]["tools"].as_array().unwrap().is_empty());
    for (method, params) in script {
        seen.push(agent.request(method, params.clone()).await.result().clone());
    }
    let progress = agent
        .inbox()
        .iter()
        .filter(|frame| frame["method"] == "notifications/progress");
    // The host writes 1 as 1.0.
    let step = |of: &Value| {
        json!([
            of["progressToken"],
            of["progress"].as_f64(),
            of["total"].as_f64(),
            of["message"]
        ])
    };
    seen.extend(progress.map(|frame| step(&frame["params"])));
    let mut files = crate::harness::files_under(folder.path());
    files.sort();
    seen.extend(
        files
            .iter()
            .map(|file| json!([file, fs::read_to_string(file).unwrap()])),
    );
    seen
}

/// Plays the script to both, each time in the folder emptied. `failures` is how many of its calls
/// should fail.
async fn compare(
    server: &str,
    folder: &Folder,
    env: &[(&str, &str)],
    args: &[&str],
    script: Script,
    failures: usize,
) {
    let mut node = command(program("node"));
    node.arg(made(&format!(
        "node/node_modules/@modelcontextprotocol/server-{server}/dist/index.js"
    )));
    let mut node = Process::spawn(node.args(args).envs(env.iter().copied()));
    let mut agent = Agent::on_pipes(node.take_stdin(), node.take_stdout());
    agent.initialize(LATEST_HANDSHAKE).await;
    let expected = transcript(&mut agent, &script, folder).await;
    assert_eq!(
        expected
            .iter()
            .filter(|result| result["isError"] == true)
            .count(),
        failures,
        "{expected:#?}"
    );

    fs::remove_dir_all(folder.path())
        .and_then(|()| fs::create_dir(folder.path()))
        .unwrap();
    let run = wrapped(server).flags(&["--dir", &format!("{}:rw", folder.path().display())]);
    let run = env.iter().fold(run, |run, (name, value)| {
        run.flags(&["--env", &format!("{name}={value}")])
    });
    let seen = transcript(
        &mut *run.flags(&["--"]).flags(args).stdio().await,
        &script,
        folder,
    )
    .await;
    for (seen, expected) in seen.iter().zip(&expected) {
        assert_eq!(seen, expected);
    }
    assert_eq!(seen.len(), expected.len());
}

/// A folder is given at its real path.
fn real(folder: &Folder) -> String {
    folder.path().canonicalize().unwrap().display().to_string()
}

#[tokio::test]
async fn memory_answers_as_under_node() {
    let folder = Folder::empty();
    let entity =
        |name: &str| json!({"name": name, "entityType": "reptile", "observations": ["basks ☀️"]});
    let relations =
        json!({"relations": [{"from": "gecko", "to": "skink", "relationType": "watches"}]});
    let script = vec![
        call(
            "create_entities",
            json!({"entities": [entity("gecko"), entity("skink"), entity("anole")]}),
        ),
        call("create_relations", relations),
        call(
            "add_observations",
            json!({"observations": [{"entityName": "gecko", "contents": ["climbs"]}]}),
        ),
        call(
            "add_observations",
            json!({"observations": [{"entityName": "newt", "contents": ["swims"]}]}),
        ),
        call("search_nodes", json!({"query": "CLIMBS"})),
        call("delete_entities", json!({"entityNames": ["anole"]})),
        call("open_nodes", json!({"names": ["gecko", "skink"]})),
        call("read_graph", json!({})),
    ];
    compare(
        "memory",
        &folder,
        &[(
            "MEMORY_FILE_PATH",
            &format!("{}/graph.jsonl", real(&folder)),
        )],
        &[],
        script,
        1,
    )
    .await;
}

#[tokio::test]
async fn sequential_thinking_answers_as_under_node() {
    let thought = |number: u32, more: Value| {
        let mut thought = json!({"thought": "Hm", "thoughtNumber": number, "totalThoughts": 2, "nextThoughtNeeded": number < 3});
        thought
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        call("sequentialthinking", thought)
    };
    let script = vec![
        thought(1, json!({})),
        thought(2, json!({"branchFromThought": 1, "branchId": "other"})),
        thought(3, json!({"isRevision": true, "revisesThought": 1})),
    ];
    compare("sequential-thinking", &Folder::empty(), &[], &[], script, 0).await;
}

#[tokio::test]
async fn filesystem_answers_as_under_node() {
    let folder = Folder::empty();
    let root = real(&folder);
    let (notes, moved) = (format!("{root}/a/b/notes.txt"), format!("{root}/a/né.md"));
    let script = vec![
        call("list_allowed_directories", json!({})),
        call("create_directory", json!({"path": format!("{root}/a")})),
        call("create_directory", json!({"path": format!("{root}/a/b")})),
        call("write_file", json!({"path": notes, "content": "first"})),
        call(
            "write_file",
            json!({"path": notes, "content": "one\ntwo 🦎\nthree\n"}),
        ),
        call(
            "edit_file",
            json!({"path": notes, "edits": [{"oldText": "three", "newText": "3"}]}),
        ),
        call("read_text_file", json!({"path": notes, "head": 2})),
        call("read_text_file", json!({"path": notes, "tail": 2})),
        call("read_media_file", json!({"path": notes})),
        call("move_file", json!({"source": notes, "destination": moved})),
        call("read_multiple_files", json!({"paths": [moved, notes]})),
        call("list_directory", json!({"path": format!("{root}/a")})),
        call("directory_tree", json!({"path": root})),
        call("search_files", json!({"path": root, "pattern": "**/*.md"})),
        call("read_text_file", json!({"path": notes})),
        call(
            "read_text_file",
            json!({"path": format!("{root}/../elsewhere")}),
        ),
    ];
    compare("filesystem", &folder, &[], &[&root], script, 2).await;
}

#[tokio::test]
async fn everything_answers_as_under_node() {
    let (_, mut long) = call(
        "trigger-long-running-operation",
        json!({"duration": 0.3, "steps": 3}),
    );
    long["_meta"] = json!({"progressToken": "long"});
    let argument = json!({"name": "department", "value": "E"});
    let script = vec![
        call("echo", json!({"message": "héllo 🦎"})),
        call("get-sum", json!({"a": 0.1, "b": 0.2})),
        call("get-tiny-image", json!({})),
        call(
            "get-annotated-message",
            json!({"messageType": "error", "includeImage": true}),
        ),
        call("get-structured-content", json!({"location": "Chicago"})),
        call("get-resource-links", json!({"count": 2})),
        ("tools/call", long),
        ("prompts/list", json!({})),
        (
            "prompts/get",
            json!({"name": "args-prompt", "arguments": {"city": "Oslo"}}),
        ),
        ("resources/list", json!({})),
        ("resources/templates/list", json!({})),
        (
            "resources/read",
            json!({"uri": "demo://resource/static/document/architecture.md"}),
        ),
        (
            "completion/complete",
            json!({"ref": {"type": "ref/prompt", "name": "completable-prompt"}, "argument": argument}),
        ),
    ];
    compare("everything", &Folder::empty(), &[], &[], script, 0).await;
}

#[tokio::test]
async fn filesystem_started_on_the_root_cannot_leave_its_folder() {
    // Under /tmp, the folders above the given one would be in the server's own temporary folder.
    let place = tempfile::tempdir_in(checkout().join("target")).unwrap();
    let folder = place.path().canonicalize().unwrap();
    fs::create_dir(folder.join("given")).unwrap();
    fs::write(folder.join("given/inside.txt"), "inside").unwrap();
    fs::write(folder.join("outside.txt"), "beyond the folder").unwrap();
    let root = folder.display().to_string();
    symlink("../outside.txt", folder.join("given/relative")).unwrap();
    symlink(&root, folder.join("given/absolute")).unwrap();
    let mut host = wrapped("filesystem")
        .flags(&["--dir", &format!("{root}/given:rw"), "--", "/"])
        .stdio()
        .await;
    assert_eq!(
        host.call("list_allowed_directories", json!({}))
            .await
            .text(),
        "Allowed directories:\n/"
    );
    assert_eq!(
        host.call(
            "read_text_file",
            json!({"path": format!("{root}/given/inside.txt")})
        )
        .await
        .text(),
        "inside"
    );

    for way in [
        "outside.txt",
        "given/../outside.txt",
        "given/relative",
        "given/absolute/outside.txt",
    ] {
        let path = format!("{root}/{way}");
        assert!(
            !host
                .call("read_text_file", json!({"path": path}))
                .await
                .tool_error()
                .contains("beyond")
        );
        host.call("write_file", json!({"path": path, "content": "changed"}))
            .await;
        let outside = fs::read_to_string(folder.join("outside.txt")).unwrap();
        assert_eq!(outside, "beyond the folder");
    }
    let away = json!({"source": format!("{root}/given/inside.txt"), "destination": format!("{root}/taken.txt")});
    host.call("move_file", away).await.tool_error();
    let listed = host.call("list_directory", json!({"path": root})).await;
    assert!(!listed.0.to_string().contains("outside"), "{}", listed.0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[tokio::test]
async fn filesystem_tells_a_files_true_mode_and_its_times_in_the_given_zone() {
    let folder = Folder::with(&[("key", "private")]);
    let file = fs::File::open(folder.join("key")).unwrap();
    file.set_permissions(fs::Permissions::from_mode(0o600))
        .and_then(|()| file.set_modified(UNIX_EPOCH + Duration::from_secs(1_500_000_000)))
        .unwrap();
    let root = real(&folder);
    let flags = ["--dir", &root, "--env", "TZ=Asia/Tokyo", "--", &root];
    let mut host = wrapped("filesystem").flags(&flags).stdio().await;
    let path = json!({"path": format!("{root}/key")});
    let told = [
        "permissions: 600",
        "modified: Fri Jul 14 2017 11:40:00 GMT+0900 (Japan Standard Time)",
    ];
    assert_has(&host.call("get_file_info", path).await.text(), &told);
}
