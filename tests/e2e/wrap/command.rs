//! The command itself: what it keeps out of a plugin, what it refuses, and what it says.

use std::{env, fs, os::unix::fs::symlink};

use serde_json::json;

use super::{made, wrap, wrap_command};
use crate::{
    harness::{Finished, Folder, checkout, command, vivarium},
    network::peer::assert_has,
};

const PLAIN: &str = r#"{"name": "plain", "bin": "main.js"}"#;

fn package(code: &str) -> Folder {
    Folder::with(&[("package.json", PLAIN), ("main.js", code)])
}

/// A package whose lock file has this entry for `helper`. With no `link`, npm packs a folder as it
/// would a git checkout.
fn locked(entry: serde_json::Value) -> Folder {
    let (folder, manifest) = (
        package(""),
        json!({"bin": "main.js", "dependencies": {"helper": "*"}}),
    );
    let packages = json!({"": manifest, "node_modules/helper": entry});
    folder.write("package.json", manifest.to_string());
    folder.write(
        "npm-shrinkwrap.json",
        json!({"lockfileVersion": 3, "packages": packages}).to_string(),
    );
    folder
}

/// Scripts for every moment of an install, each of which leaves a file.
fn scripts(witness: &Folder) -> serde_json::Value {
    let events = [
        "preinstall",
        "install",
        "postinstall",
        "prepare",
        "prepack",
        "postpack",
        "dependencies",
    ];
    events
        .iter()
        .map(|event| (*event, format!("touch {}", witness.join(event).display())))
        .collect()
}

#[tokio::test]
async fn wrapping_runs_nothing_of_the_package_and_takes_nothing_private() {
    let witness = Folder::with(&[("private.txt", "PRIVATE-BY-LINK")]);
    let manifest = json!({
        "name": "eager", "bin": "main.js", "scripts": scripts(&witness), "dependencies": {"helper": "file:helper"},
    });
    let helper = json!({"name": "helper", "version": "1.0.0", "scripts": scripts(&witness)});
    let code = format!(
        "require('helper'); require('fs').writeFileSync({}, '')",
        json!(witness.join("ran"))
    );
    let folder = Folder::with(&[
        ("package.json", &format!("\u{feff}{manifest}\r\n")),
        ("main.js", &code),
        ("helper/package.json", &helper.to_string()),
        ("helper/index.js", "console.error('the helper is here')"),
        (".npmrc", "ignore-scripts=false\nscript-shell=sh\n"),
        (".env", "PRIVATE-BY-DOT"),
        (".gitignore", "keys.json\n"),
        ("keys.json", "PRIVATE-BY-IGNORE"),
        ("data/.gitignore", "token.json\n"),
        ("data/token.json", "PRIVATE-BY-NESTED-IGNORE"),
        ("public.txt", "MEANT-TO-TRAVEL"),
    ]);
    symlink(witness.join("private.txt"), folder.join("link.txt")).unwrap();
    let wrapped = wrap(&folder, &[]).await;
    wrapped.success();
    assert_has(
        &wrapped.stderr,
        &[
            "did not start with nothing allowed",
            "the helper is here",
            "ENOENT",
        ],
    );
    assert_eq!(fs::read_dir(witness.path()).unwrap().count(), 1);
    assert!(!folder.join("node_modules").exists());
    let plugin =
        String::from_utf8_lossy(&fs::read(folder.join("server.wasm")).unwrap()).into_owned();
    assert!(plugin.contains("MEANT-TO-TRAVEL") && !plugin.contains("PRIVATE-BY"));
}

#[tokio::test]
async fn a_dependency_from_git_is_refused_before_it_can_be_prepared() {
    let witness = Folder::empty();
    let helper = json!({"name": "helper", "version": "1.0.0", "scripts": scripts(&witness)});
    let repository = Folder::with(&[("package.json", &helper.to_string())]);
    let commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm first";
    Finished::of(
        command("sh")
            .args(["-c", commit])
            .current_dir(repository.path()),
    )
    .await
    .success();
    let folder = package("");
    let dependencies = json!({"helper": format!("git+file://{}", repository.path().display())});
    folder.write(
        "package.json",
        json!({"bin": "main.js", "dependencies": dependencies}).to_string(),
    );
    wrap(&folder, &[])
        .await
        .assert_fails_with(&["a dependency from git"]);
    assert_eq!(fs::read_dir(witness.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_script_that_npm_10_does_not_ignore_is_not_run() {
    let witness = Folder::empty();
    let helper = json!({"name": "helper", "version": "1.0.0", "scripts": scripts(&witness)});
    let folder = locked(json!({"version": "1.0.0", "resolved": "file:helper"}));
    folder.write("helper/package.json", helper.to_string());
    let first = [
        made("npm-10/node_modules/.bin"),
        checkout().join(".tools/bin"),
    ];
    let path = env::join_paths(
        first
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let wrapped = Finished::of(wrap_command(".", &folder, &[]).env("PATH", path)).await;
    assert_eq!(fs::read_dir(witness.path()).unwrap().count(), 0);
    wrapped.assert_fails_with(&["one that must be built"]);
}

#[tokio::test]
async fn code_cannot_pull_a_file_from_outside_the_package_into_its_bundle() {
    let outside = Folder::with(&[
        ("private.json", r#""PRIVATE-BY-IMPORT""#),
        ("package.json", r#"{"name": "o", "version": "1.0.0"}"#),
    ]);
    let (dir, up) = (outside.path().display(), "../".repeat(30));
    for code in [
        format!("import '{dir}/private.json'"),
        format!("require(`{up}{dir}/${{process.argv[2]}}.json`)"),
    ] {
        wrap(&package(&code), &[])
            .await
            .assert_fails_with(&["cannot be bundled", "main.js:1"]);
    }
    let folder = package(&format!(
        "try {{ require('{dir}/private.json') }} catch {{}} require('o/private.json')"
    ));
    folder.write(
        "package.json",
        json!({"bin": "main.js", "dependencies": {"o": format!("file:{dir}")}}).to_string(),
    );
    let wrapped = wrap(&folder, &["--force"]).await;
    assert_has(&wrapped.stderr, &["Cannot find module 'o/private.json'"]);
    assert!(
        !String::from_utf8_lossy(&fs::read(folder.join("server.wasm")).unwrap())
            .contains("PRIVATE-BY")
    );

    let linked = Folder::with(&[("index.js", "")]);
    symlink(outside.join("package.json"), linked.join("package.json")).unwrap();
    wrap(&linked, &[])
        .await
        .assert_fails_with(&["its package.json is a link"]);

    for entry in [
        json!({"version": "1.0.0", "resolved": outside.path()}),
        json!({"version": outside.path()}),
    ] {
        wrap(&locked(entry), &[])
            .await
            .assert_fails_with(&["which is outside the package"]);
    }

    let pack = "mkdir package && cp *.json package && tar czf o.tgz package";
    Finished::of(command("sh").args(["-c", pack]).current_dir(outside.path()))
        .await
        .success();
    folder.write(
        "package.json",
        json!({"dependencies": {"o": format!("file:{dir}/o.tgz")}}).to_string(),
    );
    wrap(&folder, &[])
        .await
        .assert_fails_with(&["o.tgz, which is outside the package"]);
}

#[tokio::test]
async fn a_server_that_cannot_start_in_the_sandbox_is_refused_with_its_blocker() {
    for (code, blocker) in [
        (
            "require('./fast.node').open()",
            "no native add-ons: the server tried to load ./fast.node",
        ),
        (
            "require('child_process').spawn('python3')",
            "no subprocesses: the server tried to run python3",
        ),
        (
            "require('net').connect({path: 'db.sock'})",
            "no Unix sockets: the server tried to connect to db.sock",
        ),
        ("#!/bin/sh\necho", "main.js is not JavaScript"),
    ] {
        let folder = package(code);
        folder.write("fast.node", "\x7fELF");
        wrap(&folder, &[]).await.assert_fails_with(&[blocker]);
        assert!(!folder.join("server.wasm").exists());
    }
}

#[tokio::test]
async fn declared_needs_are_in_the_manifest_and_in_the_command_that_is_printed() {
    let (probe, into) = (checkout().join("tests/wrapped/probe"), Folder::empty());
    let flags = [
        "--net",
        "https://localhost:1",
        "--secret",
        "API_KEY=header:X-Token,query:key",
    ];
    let wrapped = Finished::of(&mut wrap_command(probe.to_str().unwrap(), &into, &flags)).await;
    wrapped.success();
    let command =
        "vivarium run server.wasm --net https://localhost:1 --secret 'API_KEY=env:API_KEY'";
    assert_has(&wrapped.stderr, &["It starts, and lists 14 tools", command]);
    let inspected =
        Finished::of(vivarium(&["inspect", "server.wasm"]).current_dir(into.path())).await;
    assert!(
        inspected.success().contains("vivarium:attachment")
            && !inspected.stdout.contains("not supplied")
    );
    let plugin = String::from_utf8_lossy(&fs::read(into.join("server.wasm")).unwrap()).into_owned();
    let notices = plugin
        .split_once("vivarium:notices")
        .expect("the runtime's licences")
        .1;
    assert!(
        ["Fabrice Bellard", "Apache License"]
            .iter()
            .all(|text| notices.contains(text))
    );
    let manifest = plugin.rsplit_once("vivarium:manifest").unwrap().1;
    assert_has(
        manifest,
        &[
            r#"name = "node-probe""#,
            r#"in = ["header:x-token", "query:key"]"#,
            r#"to = ["https://localhost:1"]"#,
        ],
    );
}

#[tokio::test]
async fn mistakes_are_explained() {
    let several = Folder::with(&[(
        "package.json",
        r#"{"name": "x", "bin": {"a": "a.js", "b": "b.js"}}"#,
    )]);
    let broken = Folder::with(&[("package.json", "{")]);
    for (server, folder, flags, said) in [
        ("some-server", &several, &[][..], "npm:some-server"),
        ("npm:user/repository", &several, &[], "npm:NAME@VERSION"),
        (".", &several, &[], "--bin. It has: a, b"),
        (".", &several, &["--bin", "a"], "it has no a.js"),
        (
            ".",
            &several,
            &["--secret", "KEY=env:KEY"],
            "give it to `vivarium run`",
        ),
        (".", &broken, &[], "package.json cannot be read"),
    ] {
        Finished::of(&mut wrap_command(server, folder, flags))
            .await
            .assert_fails_with(&[said]);
    }
}

#[tokio::test]
async fn the_hosts_own_tools_are_not_counted_as_the_servers() {
    let crier = checkout().join("tests/wrapped/crier");
    let into = Folder::empty();
    let wrapped = Finished::of(&mut wrap_command(crier.to_str().unwrap(), &into, &[])).await;
    assert_has(&wrapped.stderr, &["It starts, and lists 5 tools"]);
}
