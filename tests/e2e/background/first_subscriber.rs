//! A deployment works before any agent has connected, and its events wait for the first.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::report;
use crate::harness::{
    Agent, Finished, Folder, Process, Run, Serve, Served, eventually, http_client,
};

const RELAY: &str = "acme/relay";
const HOOKS: &[&str] = &["relay.hooks"];

/// Sends a body of this size to the relay's unsigned webhook, and gives the status.
async fn deliver(base: &str, token: &str, size: usize) -> u16 {
    let request = http_client().post(format!("{base}/hook/plain"));
    let request = request.bearer_auth(token).body("a".repeat(size));
    request.send().await.unwrap().status().as_u16()
}

async fn assert_sizes(agent: &mut Agent, sizes: &[usize]) {
    for size in sizes {
        assert_eq!(report(agent).await["size"], *size);
    }
}

async fn acme(serve: Serve) -> Served {
    let served = serve.start().await;
    served.tenant("acme", json!({})).await;
    served
}

async fn background(served: &Served, place: &str) -> Value {
    served.get(&Served::path(place)).await["background"].take()
}

/// Checks that `deployment show` and the console's overview both say this.
async fn assert_shown(served: &Served, texts: &[&str]) {
    let shown = Finished::of(&mut served.command(&["deployment", "show", RELAY])).await;
    let visitor = served.sign_in(&served.admin_token).await;
    let page = served.visit(&visitor, Method::GET, "/console/t/acme/d/relay");
    let page = page.send().await.unwrap().text().await.unwrap();
    for text in texts {
        assert!(shown.success().contains(text), "{shown:?}");
        assert!(page.contains(text), "{page}");
    }
}

async fn remind_in_console(served: &Served, token: &str, seconds: &str) {
    let visitor = served.sign_in(token).await;
    let request = served.visit(&visitor, Method::POST, "/console/t/acme/d/bell/tools");
    let fields = [
        ("tool", "remind"),
        ("text.text", "tea"),
        ("json.after_seconds", seconds),
    ];
    let answer = request.form(&fields).send().await.unwrap().text().await;
    let answer = answer.unwrap();
    assert!(answer.contains("Will remind"), "{answer}");
}

#[tokio::test]
async fn visitors_neither_stop_the_work_nor_take_the_events_that_wait() {
    let run = Run::plugin("relay");
    let host = run.listen().await;
    let watching = Process::spawn(&mut host.command("watch", &["--count", "1"]));
    watching.wait_for_log("Watching").await;
    assert_eq!(deliver(&host.http, &host.token, 1).await, 200);
    watching.finish().await.success();

    let mut refusing = host.dial_as("~refusing").await.join(&[]).await;
    assert_eq!(deliver(&host.http, &host.token, 2).await, 200);
    refusing.barrier().await;
    refusing.close().await;
    let cancel = ["cancel_timer", r#"{"name": "none"}"#];
    for mut visit in [
        host.command("inspect", &[]),
        host.command("call", &cancel),
        run.command("call", &cancel),
        run.command("approve", &["--yes"]),
    ] {
        Finished::of(&mut visit).await.success();
    }

    let host = host.kill().await.listen().await;
    assert_eq!(deliver(&host.http, &host.token, 3).await, 200);
    assert_sizes(&mut host.agent(HOOKS).await, &[1, 2, 3]).await;
}

#[tokio::test]
async fn start_handlers_run_on_a_host_that_listens_and_not_for_a_command_that_disables_them() {
    let root = Folder::empty();
    // The plugin's `start` fails on this setting, which the log then shows.
    let run = Run::plugin("files").dir("root", root.path());
    let run = run.flags(&["--set", "watch_seconds=0"]);
    let call = ["list_directory", "--disable", "files.watch", "--stay", "1"];
    let called = Finished::of(&mut run.command("call", &call)).await;
    called.success();
    assert!(!called.stderr.contains("start handler"), "{called:?}");
    let host = run.listen().await;
    host.process.wait_for_log("start handler").await;
}

#[tokio::test]
async fn a_reminder_that_is_set_in_the_console_fires_and_goes_to_the_first_agent() {
    let served = acme(Serve::fresh()).await;
    served.deploy("acme/bell", "reminders", json!({})).await;
    remind_in_console(&served, &served.admin_token, "1").await;
    eventually("the reminder to fire", async || {
        background(&served, "acme/bell").await["waiting"] == 1
    })
    .await;

    let token = served.token("acme", json!({"name": "laptop"})).await;
    let mut agent = served.agent("acme/bell", &token, &["reminders"]).await;
    assert_eq!(agent.accept_push().await.text(), "tea");
    remind_in_console(&served, &served.admin_token, "0").await;
    assert_eq!(agent.accept_push().await.params["origin"]["reminder"], 2);
}

#[tokio::test]
async fn an_isolated_callers_reminder_outlasts_a_restart_and_stays_its_own() {
    let served = acme(Serve::fresh()).await;
    let policy = json!({"isolate": "caller"});
    served.deploy("acme/bell", "reminders", policy).await;
    let ann = served.token("acme", json!({"name": "ann"})).await;
    remind_in_console(&served, &ann, "2").await;
    let served = served.stop(Signal::KILL).await.start().await;

    // Asking the API for the caller's events would itself load the caller.
    let store = rusqlite::Connection::open(served.serve.data().join("store.sqlite")).unwrap();
    let sql = "SELECT caller FROM scopes WHERE head > 0";
    eventually("the reminder to fire", async || {
        store.query_row(sql, [], |row| row.get(0)) == Ok("ann".to_owned())
    })
    .await;
    assert_eq!(background(&served, "acme/bell").await["under"], "callers");
    let mut agent = served.agent("acme/bell", &ann, &["reminders"]).await;
    assert_eq!(agent.accept_push().await.text(), "tea");
}

async fn the_oldest_expire_and_the_stand_in_ends_for_good(serve: Serve) {
    let served = acme(serve).await;
    let policy = json!({"limit": {"outbox-events": "3"}});
    served.deploy(RELAY, "relay", policy.clone()).await;
    let (base, admin) = (served.http(RELAY), &served.admin_token);
    for size in 1..=5 {
        assert_eq!(deliver(&base, admin, size).await, 200);
    }
    let paused = ["relay.signed"];
    let expected = json!({"under": "policy", "paused": paused, "waiting": 3, "expired": 2});
    assert_eq!(background(&served, RELAY).await, expected);
    let shown = ["under the policy", "3 waiting for a subscriber, 2 expired"];
    assert_shown(&served, &shown).await;
    served.process.wait_for_log("came for them expired=2").await;

    let token = served.token("acme", json!({"name": "laptop"})).await;
    let mut agent = served.agent(RELAY, &token, HOOKS).await;
    assert_sizes(&mut agent, &[3, 4, 5]).await;
    let audience = format!("{}/sessions", Served::path(RELAY));
    assert_eq!(served.get(&audience).await["subscribers"][0]["expired"], 2);
    agent.enable(&["relay.timers"]).await;
    assert_eq!(deliver(&base, admin, 6).await, 503);
    assert_shown(&served, &["under its subscribers", "relay.hooks"]).await;

    served
        .api(Method::DELETE, "tenants/acme/tokens/laptop", Value::Null)
        .await;
    eventually("the subscriber to go", async || {
        background(&served, RELAY).await["under"] == "nobody"
    })
    .await;
    served.deploy(RELAY, "relay", policy).await;
    assert_eq!(deliver(&base, admin, 7).await, 503);
    assert_shown(&served, &["Waits for a subscriber"]).await;
}

#[tokio::test]
async fn a_full_outbox_drops_the_oldest_and_what_an_agent_refused_never_comes_back() {
    the_oldest_expire_and_the_stand_in_ends_for_good(Serve::fresh()).await;
}

mod postgres {
    use vivarium_backends::Postgres;

    use super::*;

    #[tokio::test]
    async fn a_full_outbox_drops_the_oldest_and_what_an_agent_refused_never_comes_back() {
        let (serve, database) = (Serve::fresh(), Postgres::shared().database());
        let blobs = format!("file://{}", serve.home.join("blobs").display());
        let key = serve.home.join("key");
        let serve = serve.flags(&["--database", &database, "--blobs", &blobs]);
        let serve = serve.flags(&["--key-file", key.to_str().unwrap()]);
        the_oldest_expire_and_the_stand_in_ends_for_good(serve).await;
    }
}
