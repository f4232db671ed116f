//! When a session's server starts, stops and starts again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use vivarium_protocol::{List, RpcError, code};
use vivarium_sandbox::server::Line;

use super::{InputOrder, link::Ending, server::Server};
use crate::{backoff::backoff, session::Binding};

/// A crash after this long is not one of a series.
const STEADY: Duration = Duration::from_secs(60);

pub(super) struct Supervisor {
    binding: Arc<Binding>,
    in_order: InputOrder,
    /// The last server is the current one, and any others are stopping.
    servers: Mutex<Vec<Arc<Server>>>,
    /// The number of crashes in a row. They are counted once a server has had things to say
    /// unasked, and so must be started again unasked.
    crashes: Mutex<Option<u32>>,
    showed_tools: AtomicBool,
}

impl Supervisor {
    pub fn new(binding: &Arc<Binding>, in_order: &InputOrder) -> Arc<Self> {
        Arc::new(Self {
            binding: binding.clone(),
            in_order: in_order.clone(),
            servers: Mutex::default(),
            crashes: Mutex::default(),
            showed_tools: AtomicBool::new(false),
        })
    }

    /// The server that was started last, which may have ended.
    pub fn latest(&self) -> Option<Arc<Server>> {
        self.servers.lock().last().cloned()
    }

    /// Gives the running server, or a new one if that has ended or no longer fits the session.
    pub fn current(self: &Arc<Self>) -> Arc<Server> {
        let mut servers = self.servers.lock();
        if let Some(server) = servers.last().filter(|it| !it.link.stop().is_cancelled()) {
            if server.fits() && server.knows_client() {
                return server.clone();
            }
            server.link.end(Ending::Outdated);
        }
        let (server, lines) = Server::new(&self.binding, &self.in_order);
        servers.retain(|server| !server.link.ended().is_cancelled());
        servers.push(server.clone());
        let running = self.clone().supervise(server.clone(), lines);
        self.binding.context().shutdown.spawn_resident(running);
        server
    }

    /// Gives a server that has finished its handshake and knows what the session wants of it.
    pub async fn ready(self: &Arc<Self>) -> Result<Arc<Server>, RpcError> {
        loop {
            let server = self.current();
            match server.ready().await {
                Ok(_) => return server.catch_up().await.map(|()| server),
                Err(_) if matches!(server.link.ending(), Some(Ending::Outdated)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Has a server that crashes started again, without waiting for a request.
    pub fn keep_running(&self) {
        self.crashes.lock().get_or_insert(0);
    }

    /// Replaces a server that the session's permit opens more or less to, or that holds a secret's
    /// old value. The future ends when its I/O has.
    pub fn narrow(self: &Arc<Self>) -> BoxFuture<'static, ()> {
        let mut stale = self.servers.lock().clone();
        stale.retain(|server| !server.link.ended().is_cancelled() && !server.fits());
        for server in &stale {
            server.link.end(Ending::Outdated);
        }
        let changes = &self.binding.changes;
        let shows_tools = self.binding.guard.view().shows_tools();
        if self.showed_tools.swap(shows_tools, SeqCst) != shows_tools {
            changes.report_list(List::Tools);
        }
        if !stale.is_empty() {
            for list in List::ANNOUNCED {
                changes.report_list(list);
            }
            self.restart();
        }
        Box::pin(async move {
            for server in stale {
                server.link.ended().cancelled().await;
            }
        })
    }

    /// Starts a server, unless the session has closed or moved on to another backend.
    fn restart(self: &Arc<Self>) {
        let is_relayed = self.binding.context().release().profile.is_relayed();
        if is_relayed && !self.binding.agent.closed.is_cancelled() {
            self.current();
        }
    }

    fn supervise(
        self: Arc<Self>,
        server: Arc<Server>,
        lines: mpsc::Receiver<Line>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let began = Instant::now();
            let this = self.clone();
            server.run(lines, move || this.keep_running()).await;
            if let Some(Ending::Failed(error)) = server.link.ending()
                && error.code == code::INTERNAL_ERROR
                && let Some(pause) = self.note_crash(began.elapsed())
            {
                let this = self.clone();
                self.binding.agent.spawn_until_closed(async move {
                    tokio::time::sleep(pause).await;
                    this.restart();
                });
            }
        })
    }

    /// Gives the pause before the next start, if there should be one.
    fn note_crash(&self, lifetime: Duration) -> Option<Duration> {
        let mut crashes = self.crashes.lock();
        let crashes = crashes.as_mut()?;
        let earlier = if lifetime > STEADY { 0 } else { *crashes };
        *crashes = earlier + 1;
        Some(backoff(earlier))
    }
}
