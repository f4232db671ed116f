//! The idle connections of one deployment.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use vivarium_policy::{Destination, Environment, Limit, Limits, Permit};
use vivarium_quota::{Account, Held};

use crate::http_connection::{BUFFER_BYTES, HttpConnection};

/// Many servers close an HTTP/1.1 connection after five idle seconds, and do not say so. A POST
/// that crossed that close would fail, and could not be sent again.
const USUAL_IDLE_TIME: Duration = Duration::from_secs(4);
const LONGEST_IDLE_TIME: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    state: Mutex<State>,
    most: usize,
    account: Arc<Account>,
}

#[derive(Default)]
struct State {
    /// The newest is last.
    idle: Vec<Idle>,
    generation: Generation,
    is_swept: bool,
}

/// Counts the times that the pool was emptied. A connection that was in use then does not return.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Generation(u64);

struct Idle {
    connection: HttpConnection,
    destination: Destination,
    /// Stands for the permit that it was checked against, since no two share an environment.
    permit: Weak<Environment>,
    until: Instant,
    _held: Held,
}

/// How long a connection may be idle after a response with these headers.
pub(crate) fn idle_time(connection: &HttpConnection, headers: &HeaderMap) -> Duration {
    if connection.is_http2() {
        return LONGEST_IDLE_TIME;
    }
    let stated = headers.get("keep-alive").and_then(|value| {
        let mut parts = value.to_str().ok()?.split(',');
        parts.find_map(|part| part.trim().strip_prefix("timeout=")?.parse::<u64>().ok())
    });
    stated.map_or(USUAL_IDLE_TIME, |seconds| {
        Duration::from_secs(seconds.saturating_sub(1)).min(LONGEST_IDLE_TIME)
    })
}

impl Pool {
    pub fn new(limits: &Limits, account: Arc<Account>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            most: limits.size(Limit::OpenRequests),
            account,
        })
    }

    pub fn generation(&self) -> Generation {
        self.state.lock().generation
    }

    /// A connection that this very permit has used for the destination.
    pub fn take(&self, permit: &Permit, destination: &Destination) -> Option<HttpConnection> {
        let fits = |idle: &Idle| {
            idle.permit.as_ptr() == Arc::as_ptr(permit.environment())
                && idle.destination == *destination
                && idle.until > Instant::now()
        };
        loop {
            let mut connection = {
                let mut state = self.state.lock();
                let index = state.idle.iter().rposition(fits)?;
                state.idle.remove(index).connection
            };
            if connection.is_ready() {
                return Some(connection);
            }
        }
    }

    /// Keeps a connection whose exchange is over, if the tenant has the memory.
    pub fn keep(
        self: &Arc<Self>,
        connection: HttpConnection,
        (permit, destination): (&Permit, Destination),
        generation: Generation,
        idle_time: Duration,
    ) {
        let mut held = self.account.hold();
        let has_room = held.try_cover(BUFFER_BYTES);
        let mut state = self.state.lock();
        if !has_room || state.generation != generation {
            return connection.close();
        }
        if state.idle.len() >= self.most {
            state.idle.remove(0).connection.close();
        }
        state.idle.push(Idle {
            connection,
            destination,
            permit: Arc::downgrade(permit.environment()),
            until: Instant::now() + idle_time,
            _held: held,
        });
        if !std::mem::replace(&mut state.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    pub fn clear(&self) {
        let mut state = self.state.lock();
        state.generation.0 += 1;
        for idle in state.idle.drain(..) {
            idle.connection.close();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Closes the connections that have been idle for too long, and answers the others' pings, until
/// none is left.
async fn sweep(pool: Weak<Pool>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let (mut state, now) = (pool.state.lock(), Instant::now());
        let is_spent = |idle: &mut Idle| idle.until <= now || !idle.connection.is_ready();
        for idle in state.idle.extract_if(.., is_spent) {
            idle.connection.close();
        }
        if state.idle.is_empty() {
            state.is_swept = false;
            return;
        }
    }
}
