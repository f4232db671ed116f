//! The connections that reads run on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::queue::MAX_WAITING;
use super::{Db, Host, spawn};
use crate::{Error, Result};

const IDLE_INLINE: usize = 16;
/// The longest that a caller waits for a thread and its answer together.
const DEADLINE: Duration = Duration::from_secs(20);

pub(super) enum Readers {
    Inline(Arc<Host>, Mutex<Vec<Db>>),
    Threads(Arc<Pool>),
}

/// Takes the thread's connection, which it makes if there is none.
type Read = Box<dyn FnOnce(&mut Option<Db>) + Send>;

/// Threads with a connection each, started as they are needed.
pub(super) struct Pool {
    host: Arc<Host>,
    most: usize,
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    reads: VecDeque<Read>,
    threads: usize,
    idle: usize,
    /// Threads from before the last `clear` end when they have nothing to do.
    generation: u64,
}

impl Readers {
    pub fn inline(first: Db) -> Self {
        Self::Inline(first.host.clone(), Mutex::new(vec![first]))
    }

    pub fn on_threads(host: &Arc<Host>, most: usize) -> Self {
        Self::Threads(Arc::new(Pool {
            host: host.clone(),
            most,
            state: Mutex::default(),
            filled: Condvar::new(),
        }))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self::Threads(pool) = self else {
            return self.read_blocking(read);
        };
        let answer = tokio::time::timeout(DEADLINE, pool.submit(read)?).await;
        answer
            .map_err(|_| Error::Busy)?
            .map_err(|_| Error::Closed)?
    }

    pub fn read_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (host, idle) = match self {
            Self::Inline(host, idle) => (host, idle),
            Self::Threads(pool) => {
                return pool
                    .submit(read)?
                    .blocking_recv()
                    .map_err(|_| Error::Closed)?;
            }
        };
        let db = idle.lock().pop();
        let db = db.map_or_else(|| Db::connect(host), Ok)?;
        let result = read(&db);
        let mut idle = idle.lock();
        if idle.len() < IDLE_INLINE && db.is_reusable() {
            idle.push(db);
        }
        result
    }

    /// Closes the idle connections. A later read makes another.
    pub fn clear(&self) {
        match self {
            Self::Inline(_, idle) => idle.lock().clear(),
            Self::Threads(pool) => {
                pool.state.lock().generation += 1;
                pool.filled.notify_all();
            }
        }
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Pool {
    fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<oneshot::Receiver<Result<T>>> {
        let mut state = self.state.lock();
        if state.reads.len() >= MAX_WAITING {
            return Err(Error::Busy);
        }
        if state.reads.len() >= state.idle && state.threads < self.most {
            let (pool, generation) = (self.clone(), state.generation);
            spawn("store-reader", move || pool.serve(generation))?;
            state.threads += 1;
        }
        let ((reply, answer), host) = (oneshot::channel(), self.host.clone());
        state.reads.push_back(Box::new(move |kept| {
            if !reply.is_closed() {
                let db = kept
                    .take()
                    .filter(Db::is_reusable)
                    .map_or_else(|| Db::connect(&host), Ok);
                let _ = reply.send(db.and_then(|db| read(kept.insert(db))));
            }
        }));
        self.filled.notify_one();
        Ok(answer)
    }

    fn serve(&self, generation: u64) {
        let mut db = None;
        loop {
            let mut state = self.state.lock();
            if let Some(read) = state.reads.pop_front() {
                drop(state);
                read(&mut db);
            } else if state.generation != generation {
                state.threads -= 1;
                return;
            } else {
                state.idle += 1;
                self.filled.wait(&mut state);
                state.idle -= 1;
            }
        }
    }
}
