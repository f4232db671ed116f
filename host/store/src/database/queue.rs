//! The writes that wait for a writer thread. A lane's are written in order, by one thread at a
//! time.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

use super::writer::Writer;
use super::{Batch, Host, Lane, spawn};
use crate::{Error, Result};

pub(super) const MAX_WAITING: usize = 100_000;
const RETRY: Duration = Duration::from_millis(200);
const SHORTLY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    Now,
    /// The write goes with the next write, so as to share its sync, or else after [`SHORTLY`].
    Shortly,
}

/// Takes the outcome of the batch's commit.
pub(super) type Reply = Box<dyn FnOnce(Result<()>)>;
pub(super) type Request = Box<dyn FnOnce(Result<&Batch>) -> Reply + Send>;
pub(super) type Note = Box<dyn Fn(&Batch) -> Result<()> + Send>;

pub(super) enum Task {
    /// A write that someone waits for, with the time when it was queued.
    Request(Instant, Request),
    Note(Note),
}

pub(super) struct Queue {
    host: Arc<Host>,
    most_threads: usize,
    most_batched: usize,
    state: Mutex<State>,
    filled: Condvar,
    /// Each thread holds a receiver.
    running: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// A lane is here while it is ready, resting or being written.
    lanes: HashMap<Lane, Waiting>,
    ready: VecDeque<Lane>,
    /// When lanes are due, in order of time. An alarm that its lane no longer has counts for
    /// nothing.
    alarms: VecDeque<(Instant, Lane)>,
    tasks: usize,
    threads: usize,
    idle: usize,
    closed: bool,
}

struct Waiting {
    tasks: VecDeque<Task>,
    /// Notes that failed, to be tried again.
    backlog: Vec<Note>,
    /// Neither ready nor being written.
    is_resting: bool,
    /// When its rest ends.
    alarm: Option<Instant>,
    /// Whether one of its tasks is to be written now.
    is_urgent: bool,
}

impl State {
    fn wake(&mut self, lane: Lane) {
        if self
            .lanes
            .get_mut(&lane)
            .is_some_and(|waiting| mem::take(&mut waiting.is_resting))
        {
            self.ready.push_back(lane);
        }
    }

    fn rest(&mut self, lane: Lane, duration: Duration) {
        let (Some(waiting), at) = (self.lanes.get_mut(&lane), Instant::now() + duration) else {
            return;
        };
        (waiting.is_resting, waiting.alarm) = (true, Some(at));
        self.alarms.insert(
            self.alarms.partition_point(|(other, _)| *other <= at),
            (at, lane),
        );
    }
}

impl Queue {
    pub fn new(host: &Arc<Host>, most_threads: usize, most_batched: usize) -> Arc<Self> {
        let (host, running) = (host.clone(), watch::Sender::new(()));
        Arc::new(Self {
            host,
            most_threads,
            most_batched,
            state: Mutex::default(),
            filled: Condvar::new(),
            running,
        })
    }

    pub fn push(self: &Arc<Self>, lane: Lane, task: Task, urgency: Urgency) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::Closed);
        }
        if state.tasks >= MAX_WAITING {
            return Err(Error::Busy);
        }
        let needs_thread = state
            .lanes
            .get(&lane)
            .is_none_or(|waiting| waiting.is_resting);
        if needs_thread && state.ready.len() >= state.idle && state.threads < self.most_threads {
            let (queue, running) = (self.clone(), self.running.subscribe());
            spawn("store-writer", move || {
                queue.serve();
                drop(running);
            })?;
            state.threads += 1;
        }
        state.tasks += 1;
        let fresh = || Waiting {
            tasks: VecDeque::new(),
            backlog: Vec::new(),
            is_resting: true,
            alarm: None,
            is_urgent: false,
        };
        let waiting = state.lanes.entry(lane).or_insert_with(fresh);
        waiting.tasks.push_back(task);
        waiting.is_urgent |= urgency == Urgency::Now;
        match urgency {
            Urgency::Now if needs_thread => state.wake(lane),
            Urgency::Shortly if needs_thread && waiting.tasks.len() == 1 => {
                state.rest(lane, SHORTLY)
            }
            _ => return Ok(()),
        }
        self.filled.notify_one();
        Ok(())
    }

    fn serve(&self) {
        let mut writer = Writer::new(self.host.clone(), self.most_batched);
        let mut state = self.state.lock();
        loop {
            while let Some(&(at, lane)) = state
                .alarms
                .front()
                .filter(|(at, _)| state.closed || *at <= Instant::now())
            {
                state.alarms.pop_front();
                if state
                    .lanes
                    .get(&lane)
                    .is_some_and(|waiting| waiting.alarm == Some(at))
                {
                    state.wake(lane);
                }
            }
            if let Some(lane) = state.ready.pop_front() {
                self.take_turn(&mut state, &mut writer, lane);
                continue;
            }
            if state.closed {
                return;
            }
            state.idle += 1;
            match state.alarms.front() {
                Some(&(at, _)) => {
                    self.filled.wait_until(&mut state, at);
                }
                None => self.filled.wait(&mut state),
            }
            state.idle -= 1;
        }
    }

    fn take_turn(&self, state: &mut MutexGuard<State>, writer: &mut Writer, lane: Lane) {
        let Some(waiting) = state.lanes.get_mut(&lane) else {
            return;
        };
        let count = waiting.tasks.len().min(self.most_batched);
        let (tasks, backlog) = (
            waiting.tasks.drain(..count).collect(),
            mem::take(&mut waiting.backlog),
        );
        waiting.is_urgent = !waiting.tasks.is_empty();
        state.tasks -= count;
        let backlog = MutexGuard::unlocked(state, || writer.write(lane, backlog, tasks));

        let state = &mut **state;
        let Some(waiting) = state.lanes.get_mut(&lane) else {
            return;
        };
        waiting.backlog = backlog;
        if waiting.is_urgent {
            state.ready.push_back(lane);
        } else if !waiting.tasks.is_empty() {
            state.rest(lane, SHORTLY);
        } else if !waiting.backlog.is_empty() && !state.closed {
            state.rest(lane, RETRY);
        } else {
            state.lanes.remove(&lane);
        }
    }

    pub fn has_started(&self) -> bool {
        self.state.lock().threads > 0
    }

    /// Refuses further tasks. The threads end after those that are waiting.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_all();
    }

    pub async fn stopped(&self) {
        self.running.closed().await;
    }
}
