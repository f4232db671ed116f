//! Interleaved transactions on two hosts, checked against a map: each commit that succeeds must
//! look as if it ran alone.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

type State = BTreeMap<(&'static str, &'static str), u8>;
type Answer = Vec<(String, Vec<u8>)>;

#[derive(Clone, Copy, Debug)]
enum Step {
    Get(&'static str),
    Set(&'static str, u8),
    Delete(&'static str),
    Scan(&'static str, Option<&'static str>, usize),
    Commit,
}

fn steps() -> impl Strategy<Value = Vec<(usize, &'static str, Step)>> {
    let key = || prop::sample::select(&["", "a", "a\0", "a%", "ab", "aé", "a\u{10ffff}", "b"][..]);
    let step = prop_oneof![
        2 => key().prop_map(Step::Get),
        4 => (key(), any::<u8>()).prop_map(|(key, value)| Step::Set(key, value)),
        2 => key().prop_map(Step::Delete),
        3 => (prop::sample::select(&["", "a", "ab"][..]), prop::option::of(key()), 0..4usize)
            .prop_map(|(prefix, after, limit)| Step::Scan(prefix, after, limit)),
        3 => Just(Step::Commit),
    ];
    prop::collection::vec(
        (
            0..3usize,
            prop::sample::select(&["", "", "", "other"][..]),
            step,
        ),
        1..120,
    )
}

fn apply(state: &mut State, bucket: &'static str, step: Step) -> Answer {
    let entries = state
        .iter()
        .filter(|((b, _), _)| *b == bucket)
        .map(|((_, k), v)| (k.to_string(), vec![*v]));
    match step {
        Step::Get(key) => return entries.filter(|(k, _)| k == key).collect(),
        Step::Scan(prefix, after, limit) => {
            return entries
                .filter(|(k, _)| k.starts_with(prefix) && Some(&k[..]) > after)
                .take(limit)
                .collect();
        }
        Step::Set(key, value) => drop(state.insert((bucket, key), value)),
        Step::Delete(key) => drop(state.remove(&(bucket, key))),
        Step::Commit => {}
    }
    Vec::new()
}

async fn perform(transaction: &mut Transaction, bucket: &str, step: Step) -> Result<Answer> {
    match step {
        Step::Get(key) => {
            return Ok(Vec::from_iter(
                transaction.get(bucket, key).await?.map(|v| (key.into(), v)),
            ));
        }
        Step::Scan(prefix, after, limit) => {
            return transaction.scan(bucket, prefix, after, limit).await;
        }
        Step::Set(key, value) => transaction.set(bucket, key, vec![value])?,
        Step::Delete(key) => transaction.delete(bucket, key)?,
        Step::Commit => transaction.commit().await?,
    }
    Ok(Vec::new())
}

async fn check(hosts: [&Store; 2], steps: Vec<(usize, &'static str, Step)>) {
    let name = random_id();
    let mut calls = Vec::new();
    for host in [hosts[0], hosts[0], hosts[1]] {
        calls.push((
            host.scope("local", &name, ROOMY).await.unwrap().begin(),
            Vec::<(&str, Step, Answer)>::new(),
            0,
        ));
    }
    let (mut state, mut commits) = (State::new(), 0);
    for (call, bucket, step) in steps {
        let (transaction, log, began) = &mut calls[call];
        if log.is_empty() {
            *began = commits;
        }
        let (writes, reads) = (transaction.has_writes(), transaction.reads.count);
        let result = perform(transaction, bucket, step).await;
        let mut alone = state.clone();
        let differing = log
            .iter()
            .filter(|(bucket, step, answer)| apply(&mut alone, bucket, *step) != *answer)
            .count();
        match (step, result) {
            (Step::Commit, Ok(_)) => {
                assert!(
                    differing == 0 || (!writes && reads == 1),
                    "a stale call committed"
                );
                (state, commits) = (alone, commits + usize::from(writes));
                log.clear();
            }
            (Step::Commit, Err(Error::Conflict)) => {
                assert!(
                    commits > *began && reads > 0,
                    "a call conflicted with nothing"
                );
                log.clear();
            }
            (_, result) => {
                let answer = result.unwrap();
                assert_eq!(answer, apply(&mut alone, bucket, step));
                log.push((bucket, step, answer));
            }
        }
    }
}

#[test]
fn interleaved_transactions_are_serializable() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let setup = runtime.block_on(Setup::new(ROOMY));
    let hosts = [
        setup.store.clone(),
        runtime.block_on(setup.another_host()).0,
    ];
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let run = |steps| {
        runtime.block_on(check(hosts.each_ref(), steps));
        Ok(())
    };
    TestRunner::new(config).run(&steps(), run).unwrap();
}
