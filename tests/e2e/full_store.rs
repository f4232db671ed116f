//! A store with no room refuses a call whole, says which limit it met, and works again once there
//! is room.

use serde_json::{Value, json};

use crate::harness::{Agent, Books, Host, LEDGER, Run, entry_of, eventually};

async fn start(limit: &str) -> (Host, Agent) {
    let host = Run::plugin("ledger")
        .flags(&["--limit", limit])
        .listen()
        .await;
    let agent = host.agent(LEDGER).await;
    (host, agent)
}

fn entry(id: &str, mut arguments: Value) -> Value {
    arguments["id"] = id.into();
    arguments
}

/// Posts entries until one is refused, and checks that it left nothing. Gives the others' ids, and
/// the refusal.
async fn fill(agent: &mut Agent, arguments: &Value) -> (Vec<String>, String) {
    let mut accepted = Vec::new();
    for id in (0..100).map(|number| format!("entry-{number}")) {
        let reply = agent.call("post", entry(&id, arguments.clone())).await;
        if reply.failed() {
            assert!(!accepted.is_empty(), "{reply:?}");
            assert_eq!(Books::audit(agent).await.ids, accepted);
            return (accepted, reply.tool_error());
        }
        accepted.push(id);
    }
    panic!("the store never filled");
}

/// The refused entry has no event, so the next after the accepted ones' is that of the entry which
/// found room.
async fn assert_recovers(agent: &mut Agent, accepted: &[String], arguments: Value) {
    for id in accepted {
        assert_eq!(entry_of(&agent.accept_push().await).1, *id);
    }
    eventually("room", async || {
        !agent
            .call("post", entry("again", arguments.clone()))
            .await
            .failed()
    })
    .await;
    assert_eq!(
        entry_of(&agent.accept_push().await),
        (accepted.len() + 1, "again".into())
    );
}

#[track_caller]
fn assert_names(refusal: &str, limit: &str) {
    let (name, _) = limit.split_once('=').unwrap();
    assert!(refusal.contains(&format!("--limit {name}=")), "{refusal}");
}

#[tokio::test]
async fn full_keys_or_timers_refuse_calls_until_the_plugin_gives_some_up() {
    for (limit, arguments) in [
        ("store-bytes=64KiB", json!({"padding": 10_000})),
        ("timers=3", json!({"echo_after_ms": 3_600_000})),
    ] {
        let (_host, mut agent) = start(limit).await;
        let (accepted, refusal) = fill(&mut agent, &arguments).await;
        assert_names(&refusal, limit);
        agent
            .call("release", json!({"name": accepted[0]}))
            .await
            .text();
        assert_recovers(&mut agent, &accepted, arguments).await;
    }
}

#[tokio::test]
async fn full_outbox_refuses_calls_until_the_subscriber_catches_up() {
    for limit in ["outbox-events=5", "outbox-bytes=1KiB"] {
        let (_host, mut agent) = start(limit).await;
        let (accepted, refusal) = fill(&mut agent, &json!({})).await;
        assert_names(&refusal, limit);
        assert_recovers(&mut agent, &accepted, json!({})).await;
    }
}

#[tokio::test]
async fn full_blobs_refuse_calls_until_one_is_delivered_and_deleted() {
    let (limit, arguments) = ("blob-bytes=64KiB", json!({"blob_bytes": 20_000}));
    let run = Run::plugin("ledger").flags(&["--limit", limit]);
    let host = run.listen().await;
    let mut agent = host.agent(LEDGER).await;
    let (accepted, refusal) = fill(&mut agent, &arguments).await;
    assert_names(&refusal, limit);
    let files = std::fs::read_dir(run.data().join("blobs")).unwrap();
    assert_eq!(files.count(), accepted.len());
    agent.accept_push().await;
    agent
        .call("release", json!({"name": accepted[0]}))
        .await
        .text();
    agent.call("post", entry("again", arguments)).await.text();
}

#[tokio::test]
async fn session_that_takes_no_events_cannot_fill_the_outbox_and_the_log_counts_its_losses() {
    let host = Run::plugin("ledger")
        .flags(&["--limit", "outbox-events=2"])
        .listen()
        .await;
    let mut client = host.http_session().await;
    for number in 0..6 {
        client
            .call("post", json!({"id": number.to_string()}))
            .await
            .text();
    }
    host.process.wait_for_log("took them expired=4").await;
}

/// Linux only, since no other system lets one process change another's limits.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn writes_that_the_system_refuses_fail_their_calls_and_lose_nothing_else() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let (host, mut agent) = start("store-bytes=1GiB").await;
    let (pid, usual) = (
        Pid::from_raw(host.process.id().try_into().unwrap()),
        getrlimit(Resource::Fsize),
    );
    // The first call may write to the compile cache.
    Books::audit(&mut agent).await;
    prlimit(
        pid,
        Resource::Fsize,
        Rlimit {
            current: Some(1 << 20),
            ..usual
        },
    )
    .unwrap();

    let refusal = agent
        .call("post", json!({"id": "large", "blob_bytes": 2 << 20}))
        .await
        .tool_error();
    assert!(refusal.contains("ulimit -f"), "{refusal}");
    let arguments = json!({"padding": 100_000});
    let (accepted, refusal) = fill(&mut agent, &arguments).await;
    assert!(refusal.contains("the host's log says why"), "{refusal}");
    host.process
        .wait_for_log("check the data folder's disk, its quota and `ulimit -f`")
        .await;

    prlimit(pid, Resource::Fsize, usual).unwrap();
    assert_recovers(&mut agent, &accepted, arguments).await;
    let host = host.kill().await.listen().await;
    assert_eq!(
        Books::audit(&mut host.agent(LEDGER).await).await.ids.len(),
        accepted.len() + 1
    );
}
