//! A plugin whose writable folder holds the files that decide what the host runs.

use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    process::Command,
};

use crate::harness::{
    Agent, Finished, Folder, LATEST_HANDSHAKE, Process, Run, Serve, Served, binary, checkout,
    command, in_time, plugin, vivarium,
};

/// A project's folder with the plugin in it, and a folder outside it.
fn project(guest: &str) -> (Folder, Folder) {
    let work = Folder::with(&[("spare", "not a plugin"), ("notes/a.txt", "")]);
    work.write("build/out/plugin.wasm", fs::read(plugin(guest)).unwrap());
    (work, Folder::empty())
}

async fn start(mut command: Command, work: &Folder, file: &str, data: &Path) -> (Process, Agent) {
    command
        .args(["run", file, "--stdio", "--dir=root=.:rw", "--data"])
        .arg(data)
        .current_dir(work.path());
    let mut process = Process::spawn(&mut command);
    let mut agent = Agent::on_pipes(process.take_stdin(), process.take_stdout());
    agent.initialize(LATEST_HANDSHAKE).await;
    (process, agent)
}

/// Each is a way of `touch`, a path and where to.
async fn assert_refused(agent: &mut Agent, attempts: &[[&str; 3]]) {
    for [how, path, to] in attempts {
        let reply = agent
            .call("touch", json!({"how": how, "path": path, "to": to}))
            .await;
        assert!(
            reply.failed() && reply.tool_error().contains("no plugin may change it"),
            "{how} {path}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn plugin_cannot_replace_itself_by_any_name_and_may_change_the_rest() {
    let (work, outside) = project("burrower");
    symlink("build/out", work.join("current")).unwrap();
    symlink("build/out/plugin.wasm", work.join("soft")).unwrap();
    fs::hard_link(work.join("build/out/plugin.wasm"), work.join("hard")).unwrap();
    let (_host, mut agent) =
        start(vivarium(&[]), &work, "current/plugin.wasm", outside.path()).await;
    let attempts = [
        ["write", "build/out/plugin.wasm", ""],
        ["write", "notes/../current/plugin.wasm", ""],
        ["write", "soft", ""],
        ["write", "hard", ""],
        ["link", "build/out/plugin.wasm", "another"],
        ["rename", "spare", "build/out/plugin.wasm"],
        ["rename", "spare", "current"],
        ["rename", "build/out/plugin.wasm", "aside"],
        ["rename", "build/out/", "build/aside"],
        ["rename", "build", "aside"],
        ["unlink", "build/out/plugin.wasm", ""],
        ["unlink", "current", ""],
    ];
    assert_refused(&mut agent, &attempts).await;
    for [how, path, to] in [
        ["read", "soft", ""],
        ["write", "build/out/new", ""],
        ["rename", "notes", "build/notes"],
    ] {
        assert_eq!(
            agent
                .call("touch", json!({"how": how, "path": path, "to": to}))
                .await
                .text(),
            "done"
        );
    }

    // Nor may it step in while a build has taken the file away.
    fs::remove_dir_all(work.join("build/out")).unwrap();
    assert_refused(&mut agent, &[["rename", "build/notes", "build/out"]]).await;
    fs::create_dir(work.join("build/out")).unwrap();
    let attempts = [
        ["write", "current/plugin.wasm", ""],
        ["write", "soft", ""],
        ["link", "spare", "current/plugin.wasm"],
    ];
    assert_refused(&mut agent, &attempts).await;
}

#[tokio::test]
async fn plugin_cannot_change_what_else_decides_what_runs() {
    let (work, outside) = project("burrower");
    work.write("vivarium.toml", "");
    work.write(".cursor/mcp.json", "{}");
    let neighbour = work.write("neighbour.wasm", fs::read(plugin("counter")).unwrap());
    let data = outside.join("data");
    Finished::of(
        vivarium(&["call"])
            .arg(neighbour)
            .args(["increment", "--data"])
            .arg(&data),
    )
    .await
    .success();
    // The host reaches these through the project, although they are outside it.
    let cache = checkout().join("target/test-cache");
    for (target, link) in [(data, "data"), (cache, "cache"), (binary(), "vivarium")] {
        symlink(target, work.join(link)).unwrap();
    }
    let mut host = command(work.join("vivarium"));
    host.env("VIVARIUM_CACHE", work.join("cache"));
    let (_host, mut agent) = start(host, &work, "build/out/plugin.wasm", Path::new("data")).await;
    for file in [
        "vivarium.toml",
        ".cursor/mcp.json",
        "neighbour.wasm",
        "data",
        "cache",
        "vivarium",
    ] {
        assert_refused(&mut agent, &[["rename", "spare", file]]).await;
    }
    assert_refused(&mut agent, &[["rename", ".cursor", "aside"]]).await;
}

#[tokio::test]
async fn plugin_cannot_make_settings_that_do_not_exist_yet() {
    let (work, outside) = project("burrower");
    let (_host, mut agent) = start(
        vivarium(&[]),
        &work,
        "build/out/plugin.wasm",
        outside.path(),
    )
    .await;
    let before = [
        ["write", "vivarium.toml", ""],
        ["rename", "spare", ".mcp.json"],
        ["rename", "notes", ".vscode"],
    ];
    assert_refused(&mut agent, &before).await;
    let onto = agent
        .call(
            "touch",
            json!({"how": "rename", "path": "spare", "to": ".mcp.json"}),
        )
        .await;
    assert!(onto.tool_error().contains(".mcp.json"), "{onto:?}");
    for (how, path) in [("folder", ".vscode"), ("write", ".vscode/launch.json")] {
        assert_eq!(
            agent
                .call("touch", json!({"how": how, "path": path}))
                .await
                .text(),
            "done"
        );
    }
    assert_refused(&mut agent, &[["write", ".vscode/mcp.json", ""]]).await;
}

#[tokio::test]
async fn plugin_cannot_redirect_a_secret_through_a_link_on_its_way() {
    let (work, outside) = project("burrower");
    let manifest = "name = 'burrower'\nversion = '1'\nneeds.dirs.root = 'write'\n\
                    needs.secrets.key = { description = '', to = ['https://example.com'], in = 'header:x-key' }";
    let built = vivarium_package::Plugin::read(&plugin("burrower")).unwrap();
    work.write(
        "plugin.wasm",
        vivarium_package::embed(&built.bytes().unwrap(), manifest, &built.surface).unwrap(),
    );
    symlink(outside.write("real", "opensesame"), work.join("step")).unwrap();
    symlink(work.join("step"), outside.join("key")).unwrap();
    let run = Run::file(work.join("plugin.wasm"))
        .writable_dir("root", work.path())
        .flags(&[
            "--net=https://example.com",
            &format!("--secret=key=file:{}", outside.join("key").display()),
        ]);
    assert_refused(&mut *run.stdio().await, &[["rename", "spare", "step"]]).await;
}

#[tokio::test]
async fn declared_deployment_cannot_replace_itself() {
    let serve = Serve::fresh()
        .config("[deployments.dig]\nplugin = '../work/plugin.wasm'\ndir = ['root=../work:rw']");
    serve
        .home
        .write("work/plugin.wasm", fs::read(plugin("burrower")).unwrap());
    let served = serve.start().await;
    assert_refused(
        &mut served.client("local/dig", &served.admin_token).await,
        &[["write", "plugin.wasm", ""]],
    )
    .await;
}

#[tokio::test]
async fn tenant_cannot_make_the_configuration_that_the_next_start_would_read() {
    let (serve, work) = (Serve::fresh(), Folder::empty());
    let mut process = Process::spawn(serve.command().current_dir(work.path()));
    let line = in_time(
        "the host's address",
        BufReader::new(process.take_stdout()).lines().next_line(),
    )
    .await;
    let line: serde_json::Value = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
    let [url, admin_token] =
        ["url", "admin_token"].map(|name| line[name].as_str().unwrap().to_owned());
    let served = Served {
        url,
        admin_token,
        process,
        serve,
    };
    served
        .tenant(
            "acme",
            json!({"dir": {"work": {"path": work.path(), "write": true}}}),
        )
        .await;
    served
        .deploy("acme/dig", "burrower", json!({"dir": ["root=work:rw"]}))
        .await;
    assert_refused(
        &mut served.client("acme/dig", &served.admin_token).await,
        &[["write", "vivarium.toml", ""]],
    )
    .await;
}

#[tokio::test]
async fn files_plugin_cannot_overwrite_itself() {
    let (work, outside) = project("files");
    let (_host, mut agent) = start(
        vivarium(&[]),
        &work,
        "build/out/plugin.wasm",
        outside.path(),
    )
    .await;
    let path = "build/out/plugin.wasm";
    agent
        .call("write_file", json!({"path": path, "content": "gone"}))
        .await
        .tool_error();
    assert!(fs::read(work.join(path)).unwrap() == fs::read(plugin("files")).unwrap());
    agent
        .call(
            "write_file",
            json!({"path": "build/out/notes.txt", "content": "fine"}),
        )
        .await
        .text();
}
