//! `concurrency = 1` across hosts.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use super::lookout::Lookout;
use crate::harness::eventually;

async fn queue_reaches(lookout: &Lookout, length: &str) {
    let sql = "SELECT count(*) FROM leases WHERE name LIKE 'turn/%'";
    eventually("the queue for the turn", async || {
        lookout.cluster.sql(sql) == length
    })
    .await;
}

#[tokio::test]
async fn calls_with_outside_effects_take_turns_and_none_conflicts() {
    const EACH: u64 = 15;
    let mut lookout = Lookout::idle(3).await;
    let agents = join_all((0..3).map(|host| lookout.agent(host))).await;
    let calling = join_all(agents.into_iter().map(async |mut agent| {
        let mut numbers = Vec::new();
        for _ in 0..EACH {
            for (tool, method) in [("add", Some("POST")), ("add", None)] {
                numbers.push(
                    agent
                        .call(tool, json!({"name": "n", "method": method}))
                        .await
                        .text(),
                );
            }
            agent
                .call("add_twice", json!({"name": "twice"}))
                .await
                .text();
        }
        numbers
    }));
    let serving = async {
        let (mut posted, mut doubled) = (Vec::new(), Vec::new());
        for _ in 0..6 * EACH {
            let visit = lookout.server.visit().await;
            let (name, number) = visit.head.uri.path().rsplit_once('/').unwrap();
            if name == "/n" {
                &mut posted
            } else {
                &mut doubled
            }
            .push(number.parse::<u64>().unwrap());
            lookout.server.assert_no_visit();
            visit.answer(200, "");
        }
        (posted, doubled)
    };
    let (numbers, (posted, doubled)) = tokio::join!(calling, serving);

    let mut numbers: Vec<u64> = numbers
        .concat()
        .iter()
        .map(|number| number.parse().unwrap())
        .collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(1..=6 * EACH));
    assert!(
        posted.is_sorted_by(|earlier, later| earlier < later),
        "{posted:?}"
    );
    assert_eq!(doubled, Vec::from_iter((1..=3 * EACH).map(|call| 2 * call)));
    lookout.server.assert_no_visit();
}

#[tokio::test]
async fn only_writers_wait_for_the_turn_and_a_dead_host_loses_it() {
    let mut lookout = Lookout::idle(2).await;
    let (mut first, mut second) = (lookout.agent(0).await, lookout.agent(1).await);
    let (plain, posting) = (json!({"name": "n"}), json!({"name": "n", "method": "POST"}));
    // A quick call would fail if it asked for a turn.
    lookout
        .cluster
        .sql("ALTER TABLE leases ADD CONSTRAINT no_turn CHECK (name NOT LIKE 'turn/%')");
    assert_eq!(first.call("add", plain.clone()).await.text(), "1");
    lookout
        .cluster
        .sql("ALTER TABLE leases DROP CONSTRAINT no_turn");

    let call = first.start_call("add", posting.clone()).await;
    let visit = lookout.server.visit().await;
    assert_eq!(second.call("count", plain.clone()).await.text(), "1");
    let waiting = second.start_call("add", plain).await;
    queue_reaches(&lookout, "2").await;
    visit.answer(200, "");
    assert_eq!(
        (
            &*first.reply(call).await.text(),
            &*second.reply(waiting).await.text()
        ),
        ("2", "3")
    );

    first.start_call("add", posting.clone()).await;
    let _unanswered = lookout.server.visit().await;
    let waiting = second.start_call("add", posting).await;
    queue_reaches(&lookout, "2").await;
    lookout.server.assert_no_visit();
    lookout.cluster.stop(0, Signal::KILL).await;
    lookout.server.visit().await.answer(200, "");
    assert_eq!(second.reply(waiting).await.text(), "4");
}
