use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};

use super::{EVENTS, POLYGLOT, acme, identity, read, rows};
use crate::harness::{Finished, Folder, Process, Serve, Served, in_time, plugin};

async fn get(served: &Served, part: &str) -> Value {
    served
        .get(&format!("{}/{part}", Served::path(POLYGLOT)))
        .await
}

#[tokio::test]
async fn logs_are_followed_across_a_restart_and_all_callers_but_end_with_their_deployment() {
    let (served, ann) = acme(
        Serve::fresh(),
        json!({"set": {"motto": "one\u{1b}[2J\nforged"}}),
    )
    .await;
    served
        .agent(POLYGLOT, &ann, &[EVENTS])
        .await
        .call("motto", json!({}))
        .await
        .text();
    served
        .process
        .wait_for_log("acme/polyglot: motto: one")
        .await;
    let mut following = Process::spawn(&mut served.command(&["logs", POLYGLOT, "--follow"]));
    let mut lines = BufReader::new(following.take_stdout()).lines();
    let mut next_motto = async || loop {
        let line = in_time("a line", lines.next_line()).await.unwrap().unwrap();
        if line.contains("motto: ") {
            return line.split_once(' ').unwrap().1.to_owned();
        }
    };
    assert_eq!(next_motto().await, r"warning motto: one\u{1b}[2J\nforged");

    served
        .deploy(
            POLYGLOT,
            "polyglot-rust",
            json!({"set": {"motto": "two"}, "isolate": "caller"}),
        )
        .await;
    served
        .agent(POLYGLOT, &ann, &[EVENTS])
        .await
        .call("motto", json!({}))
        .await
        .text();
    let ann = identity(&served, &ann).await;
    assert_eq!(next_motto().await, format!("warning ({ann}) motto: two"));
    let all = Finished::of(&mut served.command(&["logs", POLYGLOT])).await;
    assert_eq!(all.success().matches("motto: ").count(), 2);
    let own =
        Finished::of(&mut served.command(&["logs", POLYGLOT, "--json", "--caller", &ann])).await;
    assert_eq!(own.json()["text"], "motto: two");

    served
        .api(Method::DELETE, &Served::path(POLYGLOT), Value::Null)
        .await;
    served
        .deploy(
            POLYGLOT,
            "polyglot-rust",
            json!({"set": {"motto": "three"}}),
        )
        .await;
    assert!(!get(&served, "logs").await.to_string().contains("motto: "));
    served.stop(Signal::TERM).await;
    following.finish().await.assert_fails_with(&["error: "]);
}

#[tokio::test]
async fn a_reader_who_waits_is_turned_away_when_its_token_is_revoked() {
    let (served, _) = acme(Serve::fresh(), json!({})).await;
    let viewer = served
        .token("acme", json!({"name": "viewer", "role": "viewer"}))
        .await;
    let waiting = format!("{}/events?wait=true", Served::path(POLYGLOT));
    let revoking = async {
        get(&served, "events").await;
        served
            .api(Method::DELETE, "tenants/acme/tokens/viewer", Value::Null)
            .await
    };
    let ((status, _), _) = tokio::join!(read(&served, &viewer, &waiting), revoking);
    assert!([401, 403].contains(&status), "{status}");
}

#[tokio::test]
async fn a_denial_names_the_flag_and_value_that_allow_it_and_repeats_are_counted() {
    let site = crate::harness::serve_site(axum::Router::new().fallback(async || "hello")).await;
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({"net": [site]})).await;
    served
        .deploy(POLYGLOT, "polyglot-rust", json!({"set": {"site": site}}))
        .await;
    let mut agent = served.agent(POLYGLOT, &served.admin_token, &[EVENTS]).await;
    for url in [&site, "https://unasked.example", &site] {
        agent.call("fetch", json!({"url": url})).await.tool_error();
    }
    let denials = get(&served, "denials").await;
    let expected = [
        format!("polyglot may not reach {site} 2 net {site}"),
        "polyglot may not reach https://unasked.example 1 null null".into(),
    ];
    assert_eq!(
        rows(&denials, &["refused", "count", "flag", "value"]),
        expected
    );

    let (flag, value) = (denials[0]["flag"].as_str().unwrap(), &denials[0]["value"]);
    served
        .deploy(
            POLYGLOT,
            "polyglot-rust",
            json!({"set": {"site": site}, flag: [value]}),
        )
        .await;
    assert_eq!(
        agent.call("fetch", json!({"url": site})).await.text(),
        "200 hello"
    );
}

#[tokio::test]
async fn a_tenant_is_not_shown_the_paths_of_a_declared_deployment() {
    let folder = Folder::empty();
    let (path, plugin) = (folder.path().canonicalize().unwrap(), plugin("files"));
    let path = path.to_str().unwrap();
    let config = format!("[deployments.files]\nplugin = {plugin:?}\ndir = ['root={path}']");
    let served = Serve::fresh().config(&config).start().await;
    let viewer = served
        .token("local", json!({"name": "viewer", "role": "viewer"}))
        .await;
    let logs = format!("{}/logs", Served::path("local/files"));
    assert!(
        served
            .get(&logs)
            .await
            .to_string()
            .contains(&format!("--dir root={path}:rw"))
    );
    let shown = read(&served, &viewer, &logs).await.1.to_string();
    assert!(
        shown.contains("--dir root=…:rw") && !shown.contains(path),
        "{shown}"
    );
}

#[tokio::test]
async fn events_sessions_and_subscribers_are_shown_without_moving_a_cursor() {
    let (served, ann) = acme(Serve::fresh(), json!({})).await;
    served.agent(POLYGLOT, &ann, &[EVENTS]).await.close().await;
    // The same subscriber, so that the events are addressed to it, in a session that takes no
    // delivery.
    let mut client = served.client(POLYGLOT, &ann).await;
    client
        .call("announce", json!({"text": "first"}))
        .await
        .text();
    let page = get(&served, "events").await;
    assert_eq!(
        rows(&page["events"], &["kind", "feature_set", "text"]),
        ["push polyglot.events first"]
    );
    let following = format!("events?wait=true&after={}", page["next"]);
    let (page, _) = tokio::join!(
        get(&served, &following),
        client.call("announce", json!({"text": "second"}))
    );
    assert_eq!(rows(&page["events"], &["text"]), ["second"]);

    client.close().await;
    let identity = identity(&served, &ann).await;
    let own = async |list: &str| {
        let audience = get(&served, "sessions").await;
        audience[list]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|one| one["identity"] == identity)
            .unwrap()
            .clone()
    };
    let granted = json!({"capabilities": ["pushEvents", "tools"], "feature_sets": [EVENTS]});
    let expected = json!({
        "identity": identity, "name": "default", "online": false, "granted": granted, "waiting": 2, "skipped": 0, "expired": 0,
    });
    crate::harness::eventually("the agent's leaving", async || {
        own("subscribers").await["online"] == false
    })
    .await;
    assert_eq!(own("subscribers").await, expected);
    let mut agent = served.agent(POLYGLOT, &ann, &[EVENTS]).await;
    assert_eq!(
        [
            agent.accept_push().await.text(),
            agent.accept_push().await.text()
        ],
        ["first", "second"]
    );
    let session = own("sessions").await;
    assert_eq!(
        (
            &session["mcpl"],
            &session["granted"],
            session["revision"].is_string()
        ),
        (&json!(true), &granted, true)
    );
}
