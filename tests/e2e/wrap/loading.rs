//! Modules that a wrapped server loads at run time, and its workers. The server is
//! `tests/wrapped/loader`.

use serde_json::{Value, json};

use super::made;
use crate::{
    harness::{Agent, Folder, Run},
    network::peer::{Peer, assert_has},
};

const MAIN: &str = "\u{feff}#!/usr/bin/env node\r
import pet, { kind as species, count, feed } from 'pets'\r
import * as legacy from 'legacy/sub';
import size from '#size' with { type: 'json' };
import { basename } from 'node:path';
import { early } from './cycle.js';
export * from 'legacy';
export { default as name } from './typeless/name.js';
export function hoisted() { return 'hoisted' }
feed();
export const { late = await legacy.default.later(), ...rest } = { early };
export default { pet, species, count, size, file: basename(import.meta.filename) }";
const PROJECT: [(&str, &str); 12] = [
    (
        "package.json",
        r##"{"type": "module", "imports": {"#size": "./size.json"}}"##,
    ),
    ("main.js", MAIN),
    ("size.json", "\u{feff}21"),
    (
        "cycle.js",
        "import { hoisted } from './main.js'; export const early = hoisted()",
    ),
    ("typeless/package.json", "{}"),
    ("typeless/name.js", "export default 'Zoë'"),
    (
        "node_modules/pets/package.json",
        r#"{"exports": {".": {"require": "./absent.cjs", "import": "./pets.mjs"}}}"#,
    ),
    (
        "node_modules/pets/pets.mjs",
        "export let kind = 'gecko', count = 0; export const feed = () => count++; export default 'Ada'",
    ),
    ("node_modules/legacy/index.js", "sloppy = exports.old = 1"),
    (
        "node_modules/legacy/sub.js",
        "exports.later = async () => (await import('pets')).kind",
    ),
    ("wrong.js", "import { absent } from 'pets'"),
    ("broken.js", "export default {"),
];

pub fn loader() -> Run {
    Run::file(made("loader.wasm"))
}

pub async fn ask(agent: &mut Agent, tool: &str, arguments: Value) -> Value {
    serde_json::from_str(&agent.call(tool, arguments).await.text()).unwrap()
}

#[tokio::test]
async fn modules_load_from_a_given_folder_and_from_no_other() {
    let (project, other) = (Folder::with(&PROJECT), Folder::with(&[("a.json", "1")]));
    let dir = project.path().canonicalize().unwrap();
    let named = |name: &str| json!({"name": format!("{}/{name}", dir.display())});
    let run = loader().flags(&["--dir", dir.to_str().unwrap()]);
    let mut host = run.stdio().await;
    let expected = json!({
        "default": {"pet": "Ada", "species": "gecko", "count": 1, "size": 21, "file": "main.js"},
        "name": "Zoë", "old": 1, "late": "gecko", "rest": {"early": "hoisted"},
    });
    assert_eq!(ask(&mut host, "import", named("main.js")).await, expected);
    let required = ask(&mut host, "require", named("typeless/name")).await;
    assert_eq!(required["default"], "Zoë");

    project.write("typeless/name.js", "export default 'Eve'");
    for (file, name) in [("typeless/name.js", "Zoë"), ("typeless/name.js?2", "Eve")] {
        assert_eq!(ask(&mut host, "import", named(file)).await["default"], name);
    }
    for (tool, arguments, said) in [
        ("import", named("wrong.js"), "export named 'absent'"),
        ("import", named("broken.js"), "broken.js: Unexpected token"),
        ("require", named("main.js"), "ERR_REQUIRE_ASYNC_MODULE"),
        (
            "import",
            json!({"name": other.join("a.json")}),
            "ERR_MODULE_NOT_FOUND",
        ),
    ] {
        assert_has(&host.call(tool, arguments).await.tool_error(), &[said]);
    }
}

#[tokio::test]
async fn a_computed_name_finds_a_dependency_and_a_plug_in_that_shares_the_servers_modules() {
    let mut host = loader().stdio().await;
    let expected = json!({"isNumber": true, "registered": ["greeter"]});
    assert_eq!(ask(&mut host, "computed", json!({})).await, expected);
}

#[tokio::test]
async fn a_umd_module_requires_through_the_function_that_it_hands_on() {
    let mut host = loader().stdio().await;
    assert_eq!(ask(&mut host, "umd", json!({})).await, "gecko");
}

#[tokio::test]
async fn a_worker_has_its_own_modules_and_end_and_runs_while_the_server_waits() {
    let mut host = loader().stdio().await;
    ask(&mut host, "computed", json!({})).await;
    let expected = json!({
        "answer": {"isMainThread": false, "registered": [], "size": 2}, "ended": 0, "exited": 3,
        "thrown": "out of crickets", "waits": ["ok", "not-equal", "timed-out"], "word": 42,
    });
    assert_eq!(ask(&mut host, "workers", json!({})).await, expected);
}

#[tokio::test]
async fn a_logging_transport_writes_even_the_words_before_an_exit() {
    let mut host = loader().stdio().await;
    ask(&mut host, "log", json!({"words": "Grüße"})).await;
    host.process.wait_for_log("): Grüße").await;

    let run = loader().flags(&["--env", "NEEDS_KEY=1"]);
    let mut host = run.spawn_stdio();
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let mut answer = host.request("initialize", hello).await;
    if !answer.failed() {
        answer = host.request("tools/list", json!({})).await;
    }
    let cure = [
        "): FEEDER_API_KEY is not set",
        "To give it: --secret FEEDER_API_KEY=env:FEEDER_API_KEY",
        "The whole command, with your own values for …: vivarium run ",
    ];
    assert_has(answer.error(-32603)["message"].as_str().unwrap(), &cure);
}

#[tokio::test]
async fn os_names_the_home_and_the_temporary_folder() {
    let mut host = loader().stdio().await;
    let expected = json!(["/home/server", "/home/server", "/tmp"]);
    assert_eq!(ask(&mut host, "folders", json!({})).await, expected);
}

#[tokio::test]
async fn a_manual_redirect_is_handed_to_the_server() {
    const MOVED: &str = "HTTP/1.1 302 Found\r\nlocation: /next\r\nset-cookie: a=1\r\n\
        set-cookie: b=2\r\nconnection: close\r\ncontent-length: 5\r\n\r\nmoved";
    let peer = Peer::start();
    let mut host = loader().flags(&["--net", &peer.url]).stdio().await;
    for (method, body) in [("GET", "\r\n\r\n"), ("POST", "\r\n\r\nGrüße")] {
        let arguments = json!({"url": peer.url, "method": method});
        let (seen, answer) = tokio::join!(peer.serve(MOVED), ask(&mut host, "redirect", arguments));
        assert!(seen.starts_with(method) && seen.ends_with(body), "{seen}");
        assert_eq!(answer, json!([302, "/next", ["a=1", "b=2"], "moved"]));
    }
}
