//! A store's one background thread: it polls SQLite for other hosts' changes, beats, clears dead
//! hosts and starts sweeps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Result;
use crate::changes::Stamp;
use crate::clock::after;
use crate::database::{Lane, spawn};
use crate::scope::ScopeId;
use crate::sql::Heartbeat;
use crate::store::Shared;

const POLL: Duration = Duration::from_millis(100);
const BEAT: Duration = Duration::from_secs(1);
const FIRST_SWEEP: Duration = Duration::from_secs(2);
const SWEEP: Duration = Duration::from_secs(60);
/// How often blobs outside the data folder are listed, to find orphans.
const REMOTE_LISTING: Duration = Duration::from_secs(6 * 3600);
/// The scopes that one round clears of a dead host, which leaves room in the queue for calls.
const MAX_CLEARED: usize = 10_000;
/// When the machine wakes or its clock jumps, every heartbeat looks dead. A live host beats again
/// within this time.
const SECOND_CHANCE: Duration = Duration::from_millis(1500);

/// The clock has jumped once it is this far from the monotonic one, by which timers wait.
const JUMP: u64 = 1000;

#[derive(Default)]
pub(crate) struct Upkeep {
    started: AtomicBool,
    stopped: AtomicBool,
}

impl Upkeep {
    pub fn start(store: &Arc<Shared>) -> Result<()> {
        if store.upkeep.started.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        let weak = Arc::downgrade(store);
        let started = spawn("store-upkeep", move || run(&weak));
        if let Err(error) = started {
            store.upkeep.started.store(false, Ordering::SeqCst);
            return Err(error);
        }
        Ok(())
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
    }
}

fn run(store: &Weak<Shared>) {
    let mut stamp = 0;
    let suspects = Arc::new(Mutex::new(Vec::new()));
    let mut sweeper: Option<JoinHandle<()>> = None;
    let (mut next_beat, mut next_sweep) = (Instant::now(), Instant::now() + FIRST_SWEEP);
    let (mut next_listing, mut checker) = (next_sweep, None::<JoinHandle<()>>);
    let Some(mut clock_began) = store.upgrade().map(|store| store.clock.now()) else {
        return;
    };
    let began = Instant::now();
    loop {
        thread::sleep(POLL);
        let Some(store) = store
            .upgrade()
            .filter(|store| !store.upkeep.stopped.load(Ordering::SeqCst))
        else {
            return;
        };
        if !store.database.is_shared() {
            report("poll", poll(&store, &mut stamp));
        }
        let now = Instant::now();
        let then = store.clock.now() - after(0, now - began);
        if clock_began.abs_diff(then) > JUMP {
            clock_began = then;
            store.scopes.announce_all();
        }
        if now >= next_beat {
            next_beat = now + BEAT;
            store.database.beat();
            let (shared, suspects) = (store.clone(), suspects.clone());
            let check = move || {
                report(
                    "check on other hosts",
                    clear_dead_hosts(&shared, &mut suspects.lock()),
                )
            };
            if !store.database.is_shared() {
                check();
            } else if checker.as_ref().is_none_or(JoinHandle::is_finished) {
                // The check has a thread of its own, since its reads wait behind the calls' and the
                // next beat must not.
                checker = spawn("store-check", check).ok();
            }
        }
        // A sweep has a thread of its own, so that a long one cannot cost this host its leases.
        if now >= next_sweep && sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            next_sweep = now + SWEEP;
            let is_listing_due = now >= next_listing;
            if is_listing_due {
                next_listing = now + listing_period(&store);
            }
            sweeper = spawn("store-sweep", move || sweep_in_turn(&store, is_listing_due)).ok();
        }
    }
}

/// All of this work is tried again, and the calls that meet the same fault report it.
fn report(work: &str, result: Result<()>) {
    if let Err(error) = result {
        tracing::debug!("the store could not {work}: {error}");
    }
}

fn poll(store: &Shared, since: &mut Stamp) -> Result<()> {
    let seen = *since;
    for (scope, stamp) in store
        .database
        .read_blocking(move |db| db.changed_scopes(seen))?
    {
        store.scopes.announce(scope, stamp);
        *since = stamp.max(*since);
    }
    Ok(())
}

fn clear_dead_hosts(store: &Shared, suspects: &mut Vec<(Heartbeat, Instant)>) -> Result<()> {
    let silent = store.database.read_blocking(|db| db.silent_hosts())?;
    suspects.retain(|(suspect, _)| silent.contains(suspect));
    for heartbeat in silent {
        match suspects
            .iter()
            .position(|(suspect, _)| *suspect == heartbeat)
        {
            None => {
                // The dead host's leases can be taken from now on, and whoever wants one waits for
                // a change.
                let host = heartbeat.host.clone();
                let scopes = store
                    .database
                    .read_blocking(move |db| db.scopes_held_by(&host))?;
                for scope in scopes {
                    store.scopes.wake(scope);
                }
                suspects.push((heartbeat, Instant::now()));
            }
            Some(index) if suspects[index].1.elapsed() >= SECOND_CHANCE => {
                suspects.swap_remove(index);
                clear_dead_host(store, heartbeat)?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn clear_dead_host(store: &Shared, last: Heartbeat) -> Result<()> {
    let (database, host) = (&store.database, last.host.clone());
    for scope in database
        .read_blocking(move |db| db.scopes_held_by(&host))?
        .into_iter()
        .take(MAX_CLEARED)
    {
        let last = last.clone();
        database.note(Lane::Scope(scope), move |batch| {
            batch.clear_dead_host_from(scope, &last)
        });
    }
    database.note(Lane::Heartbeat, move |batch| batch.forget_dead_host(&last));
    Ok(())
}

fn listing_period(store: &Shared) -> Duration {
    if store.database.is_shared() || store.blobs.folder().is_none() {
        REMOTE_LISTING
    } else {
        Duration::ZERO
    }
}

/// Of the hosts that share PostgreSQL, one does each chore.
fn sweep_in_turn(store: &Shared, is_listing_due: bool) {
    let in_turn = |name: &'static str, period: Duration, chore: fn(&Shared) -> Result<()>| {
        let claim = || {
            store
                .database
                .write_blocking(Lane::Installation, move |batch| {
                    batch.claim_chore(name, period)
                })
        };
        let is_ours = if store.database.is_shared() {
            claim()
        } else {
            Ok(true)
        };
        report(
            name,
            is_ours.and_then(|is_ours| if is_ours { chore(store) } else { Ok(()) }),
        );
    };
    store.scopes.forget_unused();
    // Files go first: on a full disk, that may be what lets the database write again.
    if is_listing_due {
        in_turn("remove orphans", listing_period(store), remove_orphans);
    }
    in_turn("sweep", SWEEP, sweep);
}

pub(crate) fn remove_orphans(store: &Shared) -> Result<()> {
    let without_rows = |ids| {
        store
            .database
            .read_blocking(move |db| db.without_blob_rows(ids))
    };
    store.blobs.remove_orphans(store.clock.now(), without_rows)
}

/// Removes what has expired or been settled. It blocks.
pub(crate) fn sweep(store: &Shared) -> Result<()> {
    store.database.read_blocking(|db| {
        db.remove_cut_lifelines();
        Ok(())
    })?;
    let round = store.database.read_blocking(|db| db.plan_sweep())?;
    let outcomes = Vec::from_iter(round.due.into_iter().map(|scope| sweep_scope(store, scope)));
    if let Some(reached) = round.reached {
        store
            .database
            .write_blocking(Lane::Installation, move |batch| batch.note_sweep(reached))?;
    }
    outcomes.into_iter().collect()
}

fn sweep_scope(store: &Shared, scope: ScopeId) -> Result<()> {
    loop {
        let swept = store
            .database
            .write_blocking(Lane::Scope(scope), move |batch| batch.sweep(scope))?;
        store.blobs.remove(&swept.blobs);
        if !swept.more {
            return Ok(());
        }
    }
}
