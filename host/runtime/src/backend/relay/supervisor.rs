//! When a server starts, stops and starts again.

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

use super::{
    attachment::{Attachment, Client},
    link::Ending,
    remote::UNDELIVERED,
    server::Server,
};
use crate::backoff::backoff;

/// A crash after this long is not one of a series.
const STEADY: Duration = Duration::from_secs(60);

pub(super) struct Supervisor {
    pub attachment: Arc<Attachment>,
    /// The last server is the current one, and any others are stopping.
    servers: Mutex<Vec<Arc<Server>>>,
    /// The number of crashes in a row. They are counted once a server has had things to say
    /// unasked, and so must be started again unasked.
    crashes: Mutex<Option<u32>>,
    is_pausing: AtomicBool,
    speaks_unasked: AtomicBool,
}

impl Supervisor {
    pub fn new(client: &Arc<Client>) -> Arc<Self> {
        Arc::new(Self {
            attachment: Attachment::new(client),
            servers: Mutex::default(),
            crashes: Mutex::default(),
            is_pausing: AtomicBool::new(false),
            speaks_unasked: AtomicBool::new(false),
        })
    }

    /// The server that was started last, which may have ended.
    pub fn latest(&self) -> Option<Arc<Server>> {
        self.servers.lock().last().cloned()
    }

    /// The server that is running or starting, whether or not it fits its client.
    pub fn running(&self) -> Option<Arc<Server>> {
        self.latest().filter(|it| !it.link.stop().is_cancelled())
    }

    /// Whether one of its servers has said in a handshake that it may send events.
    pub fn speaks_unasked(&self) -> bool {
        self.speaks_unasked.load(SeqCst)
    }

    /// Whether a server should run although no request needs it.
    pub fn is_wanted(&self) -> bool {
        self.crashes.lock().is_some() || self.attachment.is_kept()
    }

    /// Gives the running server, or a new one if that has ended or no longer fits its client.
    pub fn current(self: &Arc<Self>) -> Arc<Server> {
        let mut servers = self.servers.lock();
        if let Some(server) = servers.last().filter(|it| !it.link.stop().is_cancelled()) {
            if server.fits() && server.knows_client() {
                return server.clone();
            }
            server.link.end(Ending::Outdated);
        }
        let (server, lines) = Server::new(&self.attachment);
        servers.retain(|server| !server.link.ended().is_cancelled());
        servers.push(server.clone());
        let running = self.clone().supervise(server.clone(), lines);
        self.attachment.context().shutdown.spawn_resident(running);
        server
    }

    /// Gives a server that has finished its handshake and knows what its client wants of it.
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

    /// Starts a server, unless one is running or the pause after a crash has yet to end.
    pub fn ensure_running(self: &Arc<Self>) {
        self.keep_running();
        if self.running().is_none() && !self.is_pausing.load(SeqCst) {
            self.restart();
        }
    }

    /// Replaces a server that its client's permit opens more or less to, or that holds a secret's
    /// old value. The future ends when its I/O has.
    pub fn narrow(self: &Arc<Self>) -> BoxFuture<'static, ()> {
        let mut stale = self.servers.lock().clone();
        stale.retain(|server| !server.link.ended().is_cancelled() && !server.fits());
        for server in &stale {
            server.link.end(Ending::Outdated);
        }
        if !stale.is_empty() {
            for list in List::ANNOUNCED {
                self.attachment.binding().changes.report_list(list);
            }
            self.restart();
        }
        ended(stale)
    }

    /// Stops its servers at once. Their open requests fail with this error.
    pub fn stop(&self, error: &RpcError) {
        for server in self.servers.lock().iter() {
            server.link.end(Ending::Evicted(error.clone()));
        }
    }

    /// Resolves when the servers that it has now have ended, and their I/O with them.
    pub fn ended(&self) -> BoxFuture<'static, ()> {
        ended(self.servers.lock().clone())
    }

    /// Starts a server, unless its client has closed or moved on to another backend.
    fn restart(self: &Arc<Self>) {
        let context = self.attachment.context();
        if context.release().profile.is_relayed()
            && !context.shutdown.draining.is_cancelled()
            && !self.attachment.client().is_closed()
        {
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
            let on_live = move || {
                this.speaks_unasked.store(true, SeqCst);
                this.keep_running();
            };
            server.run(lines, on_live).await;
            let should_return = match server.link.ending() {
                Some(Ending::Failed(RpcError {
                    code: code::INTERNAL_ERROR | UNDELIVERED,
                    ..
                })) => true,
                Some(Ending::Failed(_) | Ending::Evicted(_)) => self.attachment.must_run(),
                Some(Ending::Outdated) | None => false,
            };
            if should_return && let Some(pause) = self.note_crash(began.elapsed()) {
                self.is_pausing.store(true, SeqCst);
                let context = self.attachment.context().clone();
                context
                    .shutdown
                    .spawn_until_draining(self.restart_after(pause));
            }
        })
    }

    async fn restart_after(self: Arc<Self>, pause: Duration) {
        let _ = tokio::time::timeout(pause, self.attachment.ended()).await;
        self.is_pausing.store(false, SeqCst);
        self.restart();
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

fn ended(servers: Vec<Arc<Server>>) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        for server in servers {
            server.link.ended().cancelled().await;
        }
    })
}
