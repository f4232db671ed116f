//! `vivarium serve`, and its file as people save it.

use std::fs;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Finished, Serve, Served, eventually, plugin};

fn serve(files: &[(&str, &str)], config: &str) -> Serve {
    let serve = Serve::fresh().config(config);
    for name in ["counter", "files"] {
        serve.home.write(
            &format!("plugins/{name}.wasm"),
            fs::read(plugin(name)).unwrap(),
        );
    }
    files
        .iter()
        .for_each(|(name, text)| drop(serve.home.write(name, text)));
    serve
}

async fn fails_with(serve: &Serve, texts: &[&str]) {
    Finished::of(&mut serve.command())
        .await
        .assert_fails_with(texts);
}

const NOTES: &str = "[deployments.notes]\nplugin = '../plugins/files.wasm'\n";
const COUNTER: &str = "[deployments.counter]\nplugin = '../plugins/counter.wasm'\n";

#[tokio::test]
async fn files_saved_on_windows_read_like_clean_ones() {
    let files = [
        ("my nötes/a.txt", "ferns"),
        ("etc/token", "\u{feff}opensesame\r\n\r\n"),
    ];
    let config = format!(
        "\u{feff}{NOTES}\ndir = ['root=../my nötes']\ntoken = 'file:token'\nlimit.event-rate = 60\nisolate = 'Caller'\n"
    );
    let served = serve(&files, &config.replace('\n', "\r\n")).start().await;
    let mut agent = served.client("local/notes", "opensesame").await;
    assert_eq!(
        agent
            .call("read_file", json!({"path": "a.txt"}))
            .await
            .text(),
        "ferns"
    );
}

#[tokio::test]
async fn a_deployments_token_opens_no_other_and_the_admin_token_lasts() {
    let serve = serve(
        &[("etc/token", "opensesame")],
        &format!("{NOTES}token = 'file:token'\n{COUNTER}"),
    );
    let first = serve.start().await;
    assert_eq!(
        first.dial("local/counter", "opensesame").await.err(),
        Some(401)
    );
    let second = serve.start().await;
    assert_eq!(second.admin_token, first.admin_token);
    assert!(
        second
            .dial("local/counter", &first.admin_token)
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn what_the_file_declares_changes_only_through_the_file() {
    let serve = serve(
        &[("etc/token", "opensesame")],
        &format!("{COUNTER}token = 'file:token'\n"),
    );
    let served = serve.start().await;
    for (method, path, body) in [
        (
            Method::PUT,
            Served::path("local/counter"),
            json!({"policy": {}}),
        ),
        (Method::DELETE, Served::path("local/counter"), json!(null)),
        (
            Method::PUT,
            "tenants/local/ceiling".into(),
            json!({"net": ["*"]}),
        ),
        (Method::DELETE, "tenants/local".into(), json!(null)),
        (
            Method::DELETE,
            "tenants/local/tokens/owner".into(),
            json!(null),
        ),
    ] {
        let (status, answer) = served.ask(&served.admin_token, method, &path, body).await;
        assert!(
            status == 409 && answer["error"].as_str().unwrap().contains("declared"),
            "{path}: {answer}"
        );
    }
    serve.home.write(
        "etc/vivarium.toml",
        format!("{NOTES}token = 'file:token'\n"),
    );
    served.process.signal(Signal::HUP);
    eventually("the new deployment", async || {
        served.dial("local/notes", "opensesame").await.is_ok()
    })
    .await;
    eventually("the old one to go", async || {
        served
            .dial("local/counter", &served.admin_token)
            .await
            .is_err()
    })
    .await;
}

#[tokio::test]
async fn a_new_tenant_inherits_nothing_from_one_that_was_declared() {
    let served = Serve::fresh().config("[tenants.acme]").start().await;
    let old = served
        .token("acme", json!({"name": "old", "role": "admin"}))
        .await;
    let serve = served.stop(Signal::TERM).await;
    serve.home.write("etc/vivarium.toml", "");
    let served = serve.start().await;
    let (status, answer) = served
        .ask(
            &served.admin_token,
            Method::POST,
            "tenants",
            json!({"name": "acme"}),
        )
        .await;
    assert!(
        status == 400
            && answer["error"]
                .as_str()
                .unwrap()
                .contains("delete it first"),
        "{answer}"
    );
    served
        .api(Method::DELETE, "tenants/acme", json!(null))
        .await;
    served.tenant("acme", json!({})).await;
    assert_eq!(
        served
            .ask(&old, Method::GET, "tenants/acme", json!(null))
            .await
            .0,
        401
    );
}

#[tokio::test]
async fn mistakes_are_named_with_their_place() {
    for (config, texts) in [
        (
            format!("{NOTES}dirs = []"),
            &["vivarium.toml", "line 3", "dirs"][..],
        ),
        (
            format!("{NOTES}limit.cpu-time = 5"),
            &["[deployments.notes]", "cpu-time", "10s"],
        ),
        (
            format!("{NOTES}token = 'opensesame'"),
            &["[deployments.notes]", "env:VARIABLE"],
        ),
        (
            "[deployments.notes]\nplugin = 'absent.wasm'".into(),
            &["[deployments.notes]", "absent.wasm"],
        ),
        (
            "[tokens.admin]\nvalue = 'env:HOME'".into(),
            &["[tokens.admin]", "the host's own"],
        ),
        (
            "[tokens.ci]\nvalue = 'env:HOME'\nrole = 'ADMIN'\ndeployment = 'notes'".into(),
            &["[tenants.NAME.tokens]"],
        ),
        (
            "[tenants.acme]\ndir = ['/srv']".into(),
            &["[tenants.acme]", "NAME=PATH"],
        ),
    ] {
        let serve = serve(&[], &config);
        fails_with(&serve, texts).await;
        assert!(!serve.data().exists());
    }
}

#[tokio::test]
async fn no_plugin_may_rewrite_the_policy_or_a_neighbour() {
    for (folder, file) in [(".", "vivarium.toml"), ("../plugins", "counter.wasm")] {
        let config = format!("{COUNTER}{NOTES}dir = ['root={folder}:rw']");
        fails_with(&serve(&[], &config), &[file, "could replace it"]).await;
        serve(&[], &config.replace(":rw", "")).start().await;
    }
    fails_with(
        &serve(&[], "[tenants.acme]\ndir = ['etc=.:rw']"),
        &["[tenants.acme]", "vivarium.toml"],
    )
    .await;
}

#[tokio::test]
async fn no_plugin_may_read_a_neighbours_token() {
    let config = format!("{COUNTER}token = 'file:../notes/token'\n{NOTES}dir = ['root=../notes']");
    fails_with(
        &serve(&[("notes/token", "opensesame")], &config),
        &["notes/token", "could read it"],
    )
    .await;
}
