//! `kill -9` under load loses nothing that was acknowledged, and shows no half of a call.
//!
//! `CRASH_KILLS` sets how many kills there are. The seed fixes how far into each run the kill
//! comes.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::watch;

use crate::harness::{Agent, Books, Host, LEDGER, Run, entry_of, http_client, in_time};

/// What the world outside the host has been told.
#[derive(Default)]
struct Witness {
    /// The id and number of each entry whose call or webhook was answered.
    acknowledged: watch::Sender<Vec<(String, usize)>>,
    /// The entry's id and the event's id, by the entry's number.
    events: RefCell<BTreeMap<usize, (String, String)>>,
}

impl Witness {
    fn acknowledge(&self, id: String, answer: &str) {
        self.acknowledged
            .send_modify(|entries| entries.push((id, answer.parse().unwrap())));
    }

    async fn call_for_ever(&self, host: &Host, prefix: String) {
        let mut agent = host.dial_as(&format!("~{prefix}")).await.join(LEDGER).await;
        for turn in 0.. {
            let id = format!("{prefix}-{turn}");
            let blob_bytes = if turn % 3 == 0 { 5000 } else { 0 };
            let echo = (turn % 2 == 0).then_some(turn * 7 % 50);
            let reply = agent
                .call(
                    "post",
                    json!({"id": id, "blob_bytes": blob_bytes, "echo_after_ms": echo}),
                )
                .await;
            self.acknowledge(id, &reply.text());
        }
    }

    async fn send_webhooks_for_ever(&self, host: &Host, prefix: String) {
        let (client, url) = (http_client(), format!("{}/hook/post", host.http));
        for turn in 0.. {
            let id = format!("{prefix}-{turn}");
            let response = client
                .post(&url)
                .bearer_auth(&host.token)
                .body(id.clone())
                .send()
                .await
                .unwrap();
            self.acknowledge(
                id,
                &response.error_for_status().unwrap().text().await.unwrap(),
            );
        }
    }

    /// A session may begin with events that were seen before, but it leaves no gap and changes
    /// none.
    async fn take_events(&self, agent: &mut Agent, until: impl Fn(&str) -> bool) {
        let mut previous = None;
        loop {
            let push = agent.next_push().await;
            let (number, id) = entry_of(&push);
            assert!(
                previous
                    .replace(number)
                    .is_none_or(|previous| number == previous + 1),
                "{number} is out of order"
            );
            assert!(
                number <= self.events.borrow().len() + 1,
                "the event before {number} was lost"
            );
            let event = (id, push.event_id().to_owned());
            assert_eq!(
                *self
                    .events
                    .borrow_mut()
                    .entry(number)
                    .or_insert(event.clone()),
                event
            );
            agent.acknowledge(&push).await;
            if until(&event.0) {
                return;
            }
        }
    }

    /// Loads the host, and kills it a moment after it has answered this many more times.
    async fn load_and_kill(
        &self,
        host: Host,
        round: usize,
        answers: usize,
        moment: Duration,
    ) -> Run {
        let load = async {
            let calls =
                (0..3).map(|caller| self.call_for_ever(&host, format!("call-{round}-{caller}")));
            let hooks = (0..2)
                .map(|sender| self.send_webhooks_for_ever(&host, format!("hook-{round}-{sender}")));
            let events = async {
                self.take_events(&mut host.agent(LEDGER).await, |_| false)
                    .await
            };
            tokio::join!(join_all(calls), join_all(hooks), events)
        };
        let (mut acknowledged, goal) = (
            self.acknowledged.subscribe(),
            self.acknowledged.borrow().len() + answers,
        );
        let kill = async {
            drop(
                in_time(
                    "the host to answer",
                    acknowledged.wait_for(|entries| entries.len() >= goal),
                )
                .await,
            );
            tokio::time::sleep(moment).await;
            // While the requests are still open, so that the host has had no cause to cancel them.
            host.process.signal(Signal::KILL);
        };
        tokio::select! {
            _ = load => unreachable!("the load never ends"),
            () = kill => {}
        }
        host.kill().await
    }
}

#[tokio::test]
async fn kills_under_load_lose_nothing_acknowledged_and_leave_no_half_call() {
    let kills: usize =
        std::env::var("CRASH_KILLS").map_or(20, |kills| kills.parse().expect("a number of kills"));
    let run = Run::plugin("ledger").flags(&[
        "--limit",
        "event-rate=1000000",
        "--limit",
        "outbox-events=1000000",
    ]);
    let (witness, mut seeded) = (Witness::default(), TestRunner::deterministic());
    let mut host = run.listen().await;
    host.agent(LEDGER)
        .await
        .call("repeat", json!({"name": "tick", "every_ms": 100}))
        .await
        .text();

    // With no answers to wait for, the kill lands in the recovery from the last one.
    let plan = (prop_oneof![1 => Just(0), 5 => 1..40usize], 0..10u64);
    for round in 0..kills {
        let (answers, millis) = plan.new_tree(&mut seeded).unwrap().current();
        host = witness
            .load_and_kill(host, round, answers, Duration::from_millis(millis))
            .await
            .listen()
            .await;
    }

    // Timers start in the order that they are due, so by this one's event all the others have at
    // least started.
    let mut agent = host.agent(LEDGER).await;
    agent.call("release", json!({"name": "tick"})).await.text();
    agent
        .call("post", json!({"id": "last", "echo_after_ms": 100}))
        .await
        .text();
    witness
        .take_events(&mut agent, |id| id.starts_with("last@"))
        .await;
    let host = host.terminate().await.listen().await;
    let mut agent = host.agent(LEDGER).await;
    agent.call("post", json!({"id": "end"})).await.text();
    witness.take_events(&mut agent, |id| id == "end").await;
    let books = Books::audit(&mut agent).await;

    let (acknowledged, events) = (witness.acknowledged.borrow(), witness.events.borrow());
    for (id, number) in acknowledged.iter() {
        assert_eq!(
            books.credits[id]["number"], *number,
            "{id} was acknowledged"
        );
    }
    books.assert_announced(&events);

    let of_kind = |prefix| {
        acknowledged
            .iter()
            .filter(|(id, _)| id.starts_with(prefix))
            .count()
    };
    let (calls, hooks, timers) = (
        of_kind("call"),
        of_kind("hook"),
        books.echoes("tick") + books.firings("tick"),
    );
    let unanswered = books.ids.len() - calls - hooks - timers - 2;
    println!(
        "{kills} kills: {calls} calls, {hooks} webhooks, {timers} timers, {unanswered} committed but unanswered"
    );
    assert!(
        calls > 0 && hooks > 0 && timers > 1,
        "the load was not what it should be"
    );
}
