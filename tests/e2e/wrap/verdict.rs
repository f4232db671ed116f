//! What `wrap` and `add` say of a server that does not simply start.

use serde_json::json;

use super::{made, wrap, wrap_command};
use crate::{
    harness::{Finished, Folder, Run},
    network::peer::{Peer, assert_has},
};

/// Answers the handshake, lists one tool, and fails every call for want of a variable.
const SERVE: &str = r#"
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, params } = JSON.parse(line);
  const result = {
    protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" },
    tools: [{ name: "t", inputSchema: { type: "object" } }],
    isError: true, content: [{ type: "text", text: "Set the environment variable LATE_REGION" }],
  };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});"#;

/// A server that runs this code before it serves.
fn server(code: &str) -> Folder {
    let manifest = r#"{"name": "plain", "bin": "main.js"}"#;
    let source = format!("{code};{SERVE}");
    Folder::with(&[("package.json", manifest), ("main.js", &source)])
}

fn demands(variable: &str) -> String {
    format!("if (!process.env.{variable}) {{ console.error('No {variable}'); process.exit(1) }}")
}

#[tokio::test]
async fn a_server_that_no_setting_cures_is_refused_with_the_cause() {
    let behind_a_key = demands("API_TOKEN") + "require('child_process').execSync('git')";
    for (code, cause) in [
        ("require('absent')", "Cannot find module 'absent'"),
        (
            "require('v8').serialize(1)",
            "v8.serialize is not supported",
        ),
        ("process.env.SOME_OPTION; null.length", "TypeError"),
        ("throw new Error('the roof fell in')", "the roof fell in"),
        (
            "try { require('child_process').execSync('hg') } catch { require('absent') }",
            "no subprocesses: the server tried to run hg",
        ),
        (
            &behind_a_key,
            "no subprocesses: the server tried to run git",
        ),
    ] {
        let folder = server(code);
        let said = ["cannot start in the sandbox", cause, "--force"];
        wrap(&folder, &[]).await.assert_fails_with(&said);
        assert!(!folder.join("server.wasm").exists());
    }
}

#[tokio::test]
async fn a_server_that_wants_a_setting_is_wrapped_with_the_whole_command() {
    for (code, said, command) in [
        (
            &*(demands("API_TOKEN") + &demands("TEAM_ID")),
            "With API_TOKEN, TEAM_ID it starts, and lists 1 tool",
            "run server.wasm --secret 'API_TOKEN=env:API_TOKEN' --env 'TEAM_ID=VALUE'\n",
        ),
        (
            "process.env.REGIONS.split(',')",
            "With REGIONS it starts",
            "run server.wasm --env 'REGIONS=VALUE'\n",
        ),
        (
            "process.argv[2].trim()",
            "With an argument it starts",
            "add server.wasm --client claude-code -- ARGUMENTS\n",
        ),
        (
            "require('fs').readFileSync('/etc/feeder.conf')",
            "/etc/feeder.conf",
            "run server.wasm --dir PATH:rw\n",
        ),
        (
            "fetch('https://localhost:1/'); return",
            "Only your own settings can show whether it works",
            "run server.wasm --net https://localhost:1\n",
        ),
    ] {
        let folder = server(code);
        let wrapped = wrap(&folder, &[]).await;
        wrapped.success();
        assert_has(&wrapped.stderr, &[said, command]);
        assert!(folder.join("server.wasm").exists());
    }
}

#[tokio::test]
async fn what_a_server_may_want_later_is_named_then_and_when_it_does() {
    let later = "exports.later = () => [require('child_process'), require('puppeteer'), require('./fast.node')]";
    let folder = server(&format!("process.env.LATE_TOKEN; {later}"));
    let wrapped = wrap(&folder, &[]).await;
    let said = [
        "It starts, and lists 1 tool",
        "may want a subprocess (in plain)",
        "may want a browser (in plain)",
        "may want a native add-on (in plain)",
        "--secret LATE_TOKEN=env:LATE_TOKEN",
    ];
    assert_has(&wrapped.stderr, &said);

    let run = Run::file(folder.join("server.wasm"));
    let failure = run.stdio().await.call("t", json!({})).await.tool_error();
    let cure = ["To give it: --env LATE_REGION=VALUE", "The whole command"];
    assert_has(&failure, &cure);
    let run = run.flags(&["--env", "LATE_REGION=eu"]);
    let failure = run.stdio().await.call("t", json!({})).await.tool_error();
    assert!(!failure.contains("To give it"), "{failure}");
}

#[tokio::test]
async fn a_name_that_the_registry_lacks_is_not_found() {
    let (registry, folder) = (Peer::start(), Folder::empty());
    let mut command = wrap_command("npm:@nobody/nothing", &folder, &[]);
    command
        .env("npm_config_registry", &registry.url)
        .env("npm_config_noproxy", "127.0.0.1")
        .env("npm_config_cache", folder.join("cache"));
    let refusing = async {
        loop {
            let absent = "HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
            registry.serve(absent).await;
        }
    };
    let wrapped = tokio::select! {
        wrapped = Finished::of(&mut command) => wrapped,
        never = refusing => never,
    };
    wrapped.assert_fails_with(&["@nobody/nothing was not found in the npm registry"]);
}

#[tokio::test]
async fn a_server_that_exits_at_once_is_added_only_by_force() {
    let home = Folder::empty();
    let run = Run::file(made("loader.wasm")).env("HOME", home.path());
    let run = run.flags(&["--env", "NEEDS_KEY=1", "--client", "cursor", "--yes"]);
    let refused = Finished::of(&mut run.command("add", &[])).await;
    refused.assert_fails_with(&[
        "FEEDER_API_KEY is not set",
        "The whole command, with your own values for …: vivarium add ",
        "Nothing was added",
    ]);
    assert!(!home.join(".cursor/mcp.json").exists());

    let forced = Finished::of(&mut run.command("add", &["--force"])).await;
    forced.success();
    assert_has(&forced.stderr, &["warning: ", "Added node-loader"]);
}
