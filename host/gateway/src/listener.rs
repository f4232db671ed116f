//! Starting and stopping the gateway, and what its routes share.

use std::{io, sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_control::Control;
use vivarium_policy::{Limit, Limits};

use crate::{
    Exposure, Routes, accept::Acceptor, drain::Drain, origin::Origins, router::router,
    session_table::SessionTable, unverified::UnverifiedBodies,
};

/// How long connections get to write their last answers.
const CLOSE_TIME: Duration = Duration::from_secs(2);
/// This is longer than a balancer should keep an idle connection.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(2);
/// A listening socket and its connections.
pub struct Gateway {
    shared: Arc<Shared>,
}

/// What every route's handler has.
pub struct Shared {
    pub control: Arc<Control>,
    pub(crate) sessions: SessionTable,
    pub(crate) origins: Origins,
    pub(crate) unverified: UnverifiedBodies,
    pub(crate) connections: TaskTracker,
    pub(crate) drain: Drain,
    /// This is cancelled when connections should write what they owe, and close.
    pub closing: CancellationToken,
}

impl Gateway {
    pub fn start(
        listener: TcpListener,
        control: Arc<Control>,
        exposure: Exposure,
        pages: Routes,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let handshake_time = handshake_time(&control);
        let delay = match exposure.shutdown_delay {
            Some(delay) => delay,
            None if control.store().is_shared() => SHUTDOWN_DELAY,
            None => Duration::ZERO,
        };
        let shared = Arc::new(Shared {
            control,
            sessions: SessionTable::default(),
            origins: Origins::new(address, &exposure),
            unverified: UnverifiedBodies::default(),
            connections: TaskTracker::new(),
            drain: Drain::with_delay(delay),
            closing: CancellationToken::new(),
        });
        let router = router(shared.clone(), pages);
        let acceptor = Acceptor::new(shared.clone(), router, exposure.tls, handshake_time);
        tokio::spawn(acceptor.run(listener));
        Ok(Self { shared })
    }

    /// The `http://` or `https://` origin at which agents find this gateway.
    pub fn origin(&self) -> &str {
        &self.shared.origins.advertised
    }

    /// Fails readiness and stops listening. With a shutdown delay it serves for that long first,
    /// and then tells agents to reconnect as soon as they have their answers.
    pub async fn drain(&self) {
        self.shared.drain.run(&self.shared.closing).await;
    }
    /// Sends what is still owed, and ends every session. Drain the runtime first.
    pub async fn close(&self) {
        self.shared.drain.stop_accepting();
        self.shared.closing.cancel();
        self.shared.connections.close();
        let _ = tokio::time::timeout(CLOSE_TIME, self.shared.connections.wait()).await;
        self.shared.control.replicas.leave();
        self.shared.sessions.close_all();
        self.shared.control.close_books().await;
    }
}

/// The path is not known until a request's head has been read, so a deployment's own limit counts
/// only if it is alone on the host.
fn handshake_time(control: &Control) -> Duration {
    if !control.is_managed()
        && let Some(alone) = control.sites(None).pop().and_then(|site| site.running())
    {
        return alone.limits().time(Limit::HandshakeTime);
    }
    Limits::default().time(Limit::HandshakeTime)
}
