//! After `kill -9`, every commit has its audit entry, and whatever else may be missing is marked.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{COUNTER, acme, entries};
use crate::harness::{Finished, Puppet, Run, Serve, eventually, vivarium};

async fn each_commit_has_one_entry_and_the_kill_one_mark(serve: Serve) {
    let (served, boss) = acme(serve.start().await, "1GiB").await;
    let served = served.stop(Signal::TERM).await.start().await;
    let mut agent = served.agent(COUNTER, &boss, &["counter.events"]).await;
    for _ in 0..20 {
        agent.call("increment", json!({})).await.text();
    }
    // Commits that only add events take a path of their own.
    agent.call("announce", json!({"text": "once"})).await.text();
    // The kill finds some of these committed but unanswered.
    for _ in 0..30 {
        agent.start_call("increment", json!({})).await;
    }
    agent.call("increment", json!({})).await.text();

    let served = served.stop(Signal::KILL).await.start().await;
    eventually("the mark", async || {
        !entries(&served, "action=audit.gap").await.is_empty()
    })
    .await;
    let calls = entries(&served, "action=call.tool").await;
    let count = |tool: &str| {
        calls
            .iter()
            .filter(|call| call["subject"] == tool && call["detail"] == "ok")
            .count()
    };
    let committed = served
        .client(COUNTER, &boss)
        .await
        .call("read", json!({}))
        .await
        .text();
    assert_eq!(
        (count("increment").to_string(), count("announce")),
        (committed, 1)
    );
    assert!(
        calls
            .iter()
            .all(|call| call["micros"].as_u64() > Some(0) && call["actor"] == calls[0]["actor"])
    );

    // Neither a stop in good order nor a host that is still running leaves a mark.
    let served = served.stop(Signal::TERM).await.start().await;
    let _other = served.serve.start().await;
    assert_eq!(
        entries(&served, "action=audit.gap&deployment=counter")
            .await
            .len(),
        1
    );
    served.tenant("later", json!({})).await;
    assert_eq!(
        served.get("tenants/later/audit?action=audit.gap").await["entries"],
        json!([])
    );
}

#[tokio::test]
async fn each_commit_has_one_entry_and_a_kill_leaves_one_mark() {
    each_commit_has_one_entry_and_the_kill_one_mark(Serve::fresh()).await;
}

#[tokio::test]
async fn calls_of_a_server_that_a_kill_may_have_lost_are_marked_for_its_tenant() {
    let (served, _) = acme(Serve::fresh().start().await, "1GiB").await;
    served.deploy("acme/parrot", "parrot", json!({})).await;
    let viewer = served
        .token(
            "acme",
            json!({"name": "viewer", "role": "viewer", "deployment": "parrot"}),
        )
        .await;
    served
        .client("acme/parrot", &served.admin_token)
        .await
        .call("echo", json!({"text": "hello"}))
        .await
        .text();
    let served = served.stop(Signal::KILL).await.start().await;
    let (_, page) = served
        .ask(
            &viewer,
            reqwest::Method::GET,
            "tenants/acme/audit",
            Value::Null,
        )
        .await;
    let mut marks = page["entries"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["action"] == "audit.gap");
    assert!(
        marks
            .next()
            .is_some_and(|mark| mark["deployment"] == "parrot"),
        "{page}"
    );
}

/// Each entry's action, subject and outcome, oldest first, as read with no host running.
async fn log_of(run: &Run) -> Vec<String> {
    let printed =
        Finished::of(vivarium(&["audit", "--all", "--json", "--data"]).arg(run.data())).await;
    let show = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        let [action, subject, detail] =
            ["action", "subject", "detail"].map(|name| entry[name].as_str().unwrap());
        if action.starts_with("call.") {
            format!("{action} {subject} {detail}")
        } else {
            action.into()
        }
    };
    let mut log: Vec<_> = printed.success().lines().map(show).collect();
    log.retain(|entry| entry != "grant");
    log.sort();
    log
}

#[tokio::test]
async fn a_call_that_commits_early_has_one_entry_however_it_ends() {
    let mut site = Puppet::start().await;
    let run = Run::plugin("lookout").flags(&[
        "--set",
        &format!("server={}", site.origin),
        "--net",
        &site.origin,
    ]);
    // A first subscriber that refuses the socket and the timer keeps their calls out of the log.
    let mut first = run.spawn_stdio();
    first.initialize_mcpl("0.5").await;
    first.enable(&[]).await;
    first.close().await.0.success();
    let host = run.listen().await;
    let mut agent = host.agent(&[]).await;
    let arguments = json!({"name": "count"});

    let finished = agent.start_call("add_twice", arguments.clone()).await;
    site.visit().await.answer(200, "");
    assert_eq!(agent.reply(finished).await.text(), "2");
    let cancelled = agent.start_call("add_twice", arguments.clone()).await;
    let _unanswered = site.visit().await;
    agent
        .notify("notifications/cancelled", json!({"requestId": cancelled}))
        .await;
    eventually("the outcome", async || log_of(&run).await.len() == 2).await;
    agent.start_call("add_twice", arguments).await;
    let _unanswered = site.visit().await;

    let run = host.kill().await;
    let expected = [
        "audit.gap",
        "call.tool add_twice cancelled",
        "call.tool add_twice interrupted",
        "call.tool add_twice ok",
    ];
    assert_eq!(log_of(&run).await, expected);
}

#[tokio::test]
async fn a_rollback_has_its_entry_in_its_commit() {
    let host = Run::plugin("live").listen().await;
    let mut agent = host.agent(&["live.notes"]).await;
    let state = agent
        .call("note", json!({"key": "a", "text": "1"}))
        .await
        .result()["state"]
        .clone();
    let rollback = json!({"featureSet": "live.notes", "checkpoint": state["parent"]});
    assert_eq!(
        agent.request("state/rollback", rollback).await.result()["success"],
        true
    );
    let log = log_of(&host.kill().await).await;
    assert!(
        log.contains(&"call.rollback live.notes ok".into()),
        "{log:?}"
    );
}

mod postgres {
    #[tokio::test]
    async fn each_commit_has_one_entry_and_a_kill_leaves_one_mark() {
        let database = vivarium_backends::Postgres::shared().database();
        super::each_commit_has_one_entry_and_the_kill_one_mark(super::super::on_postgres(
            &database,
        ))
        .await;
    }
}
