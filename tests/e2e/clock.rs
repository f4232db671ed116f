//! Downtime, and a clock that jumps. Linux only: the host's clock is shifted by preloading
//! `clock_shift.c`.

#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    os::unix::fs::FileExt as _,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::json;

use crate::harness::{
    Agent, Books, Finished, Folder, LEDGER, Run, checkout, command, entry_of, get, in_time,
};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// The clock of every host that `run` starts, those that are running included.
pub struct Clock {
    pub run: Run,
    shift: File,
    folder: Folder,
}

impl Clock {
    async fn new(flags: &[&str]) -> Self {
        Self::of(Run::plugin("ledger").flags(flags)).await
    }

    pub async fn of(run: Run) -> Self {
        let folder = Folder::empty();
        let (library, path) = (folder.path().join("shift.so"), folder.path().join("shift"));
        let source = checkout().join("tests/e2e/clock_shift.c");
        Finished::of(
            command("cc")
                .args(["-shared", "-fPIC", "-o"])
                .args([&library, &source]),
        )
        .await
        .success();
        let mut clock = Self {
            run,
            shift: File::create(path).unwrap(),
            folder,
        };
        clock.run = clock
            .variables()
            .into_iter()
            .fold(clock.run.clone(), |run, (name, value)| run.env(name, value));
        clock.set(0);
        clock
    }

    /// These give any process this clock.
    pub fn variables(&self) -> [(&'static str, PathBuf); 2] {
        [
            ("LD_PRELOAD", self.folder.join("shift.so")),
            ("CLOCK_SHIFT", self.folder.join("shift")),
        ]
    }

    /// In seconds from the true time.
    pub fn set(&self, shift: i64) {
        self.shift.write_all_at(&shift.to_ne_bytes(), 0).unwrap();
    }

    /// Puts the clock that timeouts use this many seconds ahead. A process notices when it next
    /// wakes.
    pub fn set_monotonic(&self, shift: i64) {
        self.shift.write_all_at(&shift.to_ne_bytes(), 8).unwrap();
    }
}

fn true_time() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs() as i64
}

async fn next_id(agent: &mut Agent) -> String {
    entry_of(&agent.accept_push().await).1
}

/// Takes events until this timer has fired for a time at which the clock read at most `shift`, give
/// or take an hour.
async fn fires_at(agent: &mut Agent, timer: &str, shift: i64) {
    let is_wanted = |id: String| {
        id.split_once('@').is_some_and(|(name, due)| {
            name == timer && due.parse::<i64>().unwrap() / 1000 < true_time() + shift + HOUR
        })
    };
    in_time("the timer", async {
        while !is_wanted(next_id(agent).await) {}
    })
    .await;
}

#[tokio::test]
async fn after_a_week_down_the_backlog_comes_in_order_and_each_missed_timer_fires_once() {
    let clock = Clock::new(&[]).await;
    let host = clock.run.listen().await;
    let mut agent = host.agent(LEDGER).await;
    agent
        .call("post", json!({"id": "first", "echo_after_ms": DAY * 1000}))
        .await
        .text();
    agent.call("post", json!({"id": "second"})).await.text();
    agent
        .call("repeat", json!({"name": "hourly", "every_ms": HOUR * 1000}))
        .await
        .text();
    let in_half_a_day = format!("0 {} * * *", (true_time() / HOUR + 12) % 24);
    agent
        .call("repeat", json!({"name": "daily", "cron": in_half_a_day}))
        .await
        .text();
    let run = host.kill().await;

    clock.set(7 * DAY);
    let host = run.listen().await;
    let mut agent = host.agent(LEDGER).await;
    assert_eq!(
        [next_id(&mut agent).await, next_id(&mut agent).await],
        ["first", "second"]
    );
    for number in 3..=5 {
        assert_eq!(entry_of(&agent.accept_push().await).0, number);
    }
    // Any other missed firing would be due before this one.
    agent
        .call("post", json!({"id": "sentinel", "echo_after_ms": 0}))
        .await
        .text();
    fires_at(&mut agent, "sentinel", 7 * DAY).await;
    let books = Books::audit(&mut agent).await;
    assert_eq!(
        ["first", "hourly", "daily"].map(|timer| books.firings(timer)),
        [1; 3]
    );

    clock.set(7 * DAY + 2 * HOUR);
    assert!(next_id(&mut agent).await.starts_with("hourly@"));
}

#[tokio::test]
async fn late_event_has_an_unexpired_reference_that_works_after_the_acknowledgement() {
    let clock = Clock::new(&[]).await;
    let host = clock.run.listen().await;
    host.agent(LEDGER)
        .await
        .call("post", json!({"id": "ab", "blob_bytes": 6}))
        .await
        .text();
    let run = host.kill().await;

    clock.set(7 * DAY);
    let host = run.listen().await;
    let mut agent = host.agent(LEDGER).await;
    let reference = agent.accept_push().await.params["payload"]["content"][1].clone();
    // Its commit follows the acknowledgement's, and its event tells the host's time.
    agent.call("post", json!({"id": "now"})).await.text();
    let now = agent.accept_push().await.params["timestamp"].clone();
    assert!(
        reference["expiresAt"].as_str() > now.as_str(),
        "{reference} at {now}"
    );
    let fetch = async || get(reference["uri"].as_str().unwrap(), Some(&host.token)).await;
    assert_eq!(fetch().await.text().await.unwrap(), "ababab");

    clock.set(7 * DAY + 2 * HOUR);
    assert_eq!(fetch().await.status(), 404);
}

#[tokio::test]
async fn subscriber_lapses_after_14_days_and_the_log_counts_what_it_missed() {
    let clock = Clock::new(&[]).await;
    let host = clock.run.listen().await;
    let mut agent = host.dial_as("absent").await.join(LEDGER).await;
    for id in ["a", "b", "c"] {
        agent.call("post", json!({"id": id})).await.text();
    }
    let run = host.kill().await;

    clock.set(15 * DAY);
    let host = run.listen().await;
    host.process
        .wait_for_log("The subscriber \"absent\" lapsed after 14 days away waiting=3")
        .await;
    host.process
        .wait_for_log("Undelivered events expired after 14 days events=3")
        .await;
    let mut agent = host.dial_as("absent").await.join(LEDGER).await;
    agent.call("post", json!({"id": "fresh"})).await.text();
    assert_eq!(next_id(&mut agent).await, "fresh");
}

#[tokio::test]
async fn clock_set_back_under_two_hosts_keeps_a_repeat_going_and_a_one_shot_at_its_time() {
    let clock = Clock::new(&[]).await;
    let (host, _other) = (clock.run.listen().await, clock.run.listen().await);
    let mut agent = host.agent(LEDGER).await;
    agent
        .call("post", json!({"id": "later", "echo_after_ms": HOUR * 1000}))
        .await
        .text();
    agent
        .call("repeat", json!({"name": "tick", "every_ms": 200}))
        .await
        .text();
    fires_at(&mut agent, "tick", 0).await;

    clock.set(-DAY);
    fires_at(&mut agent, "tick", -DAY).await;
    fires_at(&mut agent, "tick", -DAY).await;
    agent.call("release", json!({"name": "tick"})).await.text();
    assert_eq!(Books::audit(&mut agent).await.firings("later"), 0);

    clock.set(2 * HOUR);
    fires_at(&mut agent, "later", 2 * HOUR).await;
}

#[tokio::test]
async fn clock_set_back_across_a_crash_leaves_no_lease_or_repeat_waiting_for_it_to_catch_up() {
    let clock = Clock::new(&[]).await;
    let host = clock.run.listen().await;
    let mut agent = host.agent(LEDGER).await;
    agent
        .call("repeat", json!({"name": "tick", "every_ms": 200}))
        .await
        .text();
    fires_at(&mut agent, "tick", 0).await;
    let run = host.kill().await;
    // Without the dead host's lock file, only its heartbeat tells, and that now lies in the future.
    fs::remove_dir_all(run.data().join("hosts")).unwrap();

    clock.set(-DAY);
    let host = run.listen().await;
    fires_at(&mut host.agent(LEDGER).await, "tick", -DAY).await;
}

#[tokio::test]
async fn wall_time_deadline_ignores_the_clock() {
    let clock = Clock::new(&["--limit", "wall-time=5s"]).await;
    let host = clock.run.listen().await;
    let mut agent = host.agent(LEDGER).await;
    let mut nap_across = async |ms: i64, shift| {
        let call = agent.start_call("nap", json!({"ms": ms})).await;
        host.process
            .wait_for_log(&format!("napping for {ms} ms"))
            .await;
        clock.set(shift);
        agent.reply(call).await
    };
    assert_eq!(nap_across(500, DAY).await.text(), "awake");
    assert!(
        nap_across(HOUR * 1000, -DAY)
            .await
            .tool_error()
            .contains("wall-time=5s")
    );
}
