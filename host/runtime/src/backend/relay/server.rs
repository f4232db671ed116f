//! When a session's server starts and stops.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use vivarium_package::Kind;
use vivarium_policy::{Limit, Permit};
use vivarium_protocol::{RpcError, code};
use vivarium_sandbox::{
    Fault, HandedSecrets, Stop,
    server::{Berth, Line},
};

use super::{Server, inbound::OPEN_QUESTIONS, introduction::Introduction};
use crate::{Session, backoff::backoff, dispatch::CallError};

const QUEUED_INPUT: usize = 64;
const QUEUED_OUTPUT: usize = 4;
/// How long a server gets to finish after the end of its input.
const GRACE: Duration = Duration::from_millis(500);
/// A crash after this long is not one of a series.
const STEADY: Duration = Duration::from_secs(60);

impl Session {
    /// The running server, or a new one if that has ended or no longer fits the session.
    pub(super) fn server(self: &Arc<Self>) -> Arc<Server> {
        let mut servers = self.proxy.servers.lock();
        let (release, permit, client) = (
            self.deployment.release(),
            self.authority.permit(),
            self.client_for_server(),
        );
        if let Some(server) = servers.last().filter(|server| !server.stop.is_cancelled()) {
            if server.fits(self, &permit) && server.client == client {
                return server.clone();
            }
            server.end(revoked());
        }
        let (input, lines) = mpsc::channel(QUEUED_INPUT);
        let server = Arc::new(Server {
            release,
            secrets: HandedSecrets::in_environment(
                &self.deployment.enclosure.secrets(),
                permit.environment(),
            ),
            permit,
            client,
            account: self.deployment.account().clone(),
            input,
            backpressure: Default::default(),
            used: Instant::now().into(),
            room_to_ask: Semaphore::new(OPEN_QUESTIONS).into(),
            refusals: Default::default(),
            introduction: Default::default(),
            is_stateless: Default::default(),
            revision: Default::default(),
            waiting: Default::default(),
            // A handshake or a connection belongs to one client. Stateless requests on HTTP have
            // neither.
            is_shared: self.handshake.get().is_none() && self.peer.outlet().is_none(),
            attribution: Default::default(),
            exchanges: Default::default(),
            lists: Default::default(),
            told: Default::default(),
            asked: Default::default(),
            questions: Default::default(),
            inferences: Default::default(),
            stop: self.deployment.halted.child_token(),
            why: Default::default(),
            ended: CancellationToken::new(),
        });
        servers.retain(|server| !server.ended.is_cancelled());
        servers.push(server.clone());
        self.deployment
            .calls
            .spawn(server.clone().live(self.clone(), lines));
        server
    }

    /// A server that has finished its handshake and knows what the session wants of it.
    pub(super) async fn ready_server(self: &Arc<Self>) -> Result<Arc<Server>, RpcError> {
        loop {
            let server = self.server();
            match server.ready().await {
                Ok(_) => return server.catch_up(self).await.map(|()| server),
                Err(error) if error == revoked() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Replaces a server that the new permit opens more or less to, or that holds a secret's old
    /// value. The future ends when its I/O has.
    pub(crate) fn regrant_server(self: &Arc<Self>) -> impl Future<Output = ()> + Send + use<> {
        let (permit, mut stale) = (self.authority.permit(), self.proxy.servers.lock().clone());
        stale.retain(|server| !server.ended.is_cancelled() && !server.fits(self, &permit));
        stale.iter().for_each(|server| server.end(revoked()));
        self.note_grant(&permit, !stale.is_empty());
        if !stale.is_empty()
            && !self.closed.is_cancelled()
            && self.deployment.release().kind.is_server()
        {
            self.server();
        }
        async move {
            join_all(stale.iter().map(|server| server.ended.cancelled())).await;
        }
    }

    /// Stateless clients share a server, so it may ask anything, and each question is checked
    /// against its request.
    fn client_for_server(&self) -> Value {
        let Some(handshake) = self.handshake.get() else {
            return json!({"sampling": {}, "elicitation": {}, "roots": {}});
        };
        let declared = |name: &str| {
            Some((
                name.into(),
                handshake
                    .client
                    .get(name)
                    .filter(|it| it.is_object())?
                    .clone(),
            ))
        };
        Value::Object(
            ["sampling", "elicitation", "roots"]
                .into_iter()
                .filter_map(declared)
                .collect(),
        )
    }

    /// A place among the deployment's instances. Few HTTP clients end their sessions, so an idle
    /// one's server gives way.
    async fn place(&self) -> Result<OwnedSemaphorePermit, RpcError> {
        let (deployment, places) = (&self.deployment, self.deployment.server_places.clone());
        let full = RpcError::new(
            code::OVERLOADED,
            deployment.limits().reached(Limit::Instances),
        );
        if places.available_permits() == 0 {
            let sessions: Vec<_> = deployment
                .sessions
                .lock()
                .values()
                .filter_map(Weak::upgrade)
                .collect();
            let idle = sessions
                .iter()
                .filter(|session| !std::ptr::eq(self, &***session) && session.is_idle());
            let servers = idle.filter_map(|session| session.proxy.servers.lock().last().cloned());
            let running = servers
                .filter(|server| server.introduction.initialized() && !server.stop.is_cancelled());
            running
                .min_by_key(|server| *server.used.lock())
                .into_iter()
                .for_each(|server| server.end(full.clone()));
        }
        tokio::time::timeout(GRACE * 4, places.acquire_owned())
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or(full)
    }
}

fn revoked() -> RpcError {
    RpcError::new(
        code::CAPABILITY_DENIED,
        "The server was restarted, because its code or its permissions changed, or one of its secrets did",
    )
}

impl Server {
    fn fits(&self, session: &Session, permit: &Permit) -> bool {
        self.release.digest == session.deployment.release().digest
            && self.permit.reaches_as(permit)
            && !self.secrets.is_outdated()
    }

    pub fn end(&self, why: RpcError) {
        self.why.get_or_init(|| why);
        self.stop.cancel();
    }

    /// Resolves once it has ended.
    pub async fn failure(&self) -> RpcError {
        self.ended.cancelled().await;
        self.why
            .get()
            .cloned()
            .unwrap_or_else(|| CallError::Stopped(Stop::Shutdown).into())
    }

    pub async fn ready(&self) -> Result<&Introduction, RpcError> {
        tokio::select! {
            biased;
            introduction = self.introduction.wait() => Ok(introduction),
            failure = self.failure() => Err(failure),
        }
    }

    async fn live(self: Arc<Self>, session: Arc<Session>, lines: mpsc::Receiver<Line>) {
        let (began, closing) = (Instant::now(), CancellationToken::new());
        let leaving = async {
            let drained = async {
                session.deployment.draining.cancelled().await;
                self.exchanges.close();
                self.exchanges.wait().await;
            };
            session.closed.run_until_cancelled(drained).await;
            closing.cancel();
            tokio::time::sleep(GRACE).await;
            self.stop.cancel();
            std::future::pending().await
        };
        let failure = tokio::select! {
            ran = self.run(&session, lines, &closing) => ran.err().filter(|_| !closing.is_cancelled()),
            never = leaving => never,
        };
        if let Some(failure) = failure.filter(|_| self.why.get().is_none()) {
            session.deployment.warn(&failure.message);
            self.end(failure);
        }
        self.stop.cancel();
        self.ended.cancel();

        let has_crashed = self
            .why
            .get()
            .is_some_and(|why| why.code == code::INTERNAL_ERROR);
        if let Some(crashes) = session
            .proxy
            .crashes
            .lock()
            .as_mut()
            .filter(|_| has_crashed)
        {
            *crashes = if began.elapsed() > STEADY {
                1
            } else {
                *crashes + 1
            };
            let (pause, again) = (backoff(*crashes - 1), session.clone());
            session.spawn_until_closed(async move {
                tokio::time::sleep(pause).await;
                again.server();
            });
        }
    }

    async fn run(
        self: &Arc<Self>,
        session: &Arc<Session>,
        lines: mpsc::Receiver<Line>,
        closing: &CancellationToken,
    ) -> Result<(), RpcError> {
        let deployment = &session.deployment;
        let preparing = async {
            let program = self
                .release
                .program()
                .await
                .map_err(CallError::Unloadable)?;
            Ok::<_, RpcError>((program, session.place().await?))
        };
        let prepared = closing
            .run_until_cancelled(self.stop.run_until_cancelled(preparing))
            .await;
        let Some((program, _place)) = prepared.flatten().transpose()? else {
            return Ok(());
        };
        let (output, said) = mpsc::channel(QUEUED_OUTPUT);
        let berth = Berth {
            program,
            enclosure: deployment.enclosure.clone(),
            permit: self.permit.clone(),
            scope: deployment.scope.clone(),
            agent: session.subscriber.clone(),
            refusals: self.refusals.clone(),
            places: deployment.server_places.clone(),
            output,
            closing: closing.clone(),
            stop: self.stop.clone(),
        };
        let guest = async {
            match self.release.kind {
                Kind::Http => Box::pin(berth.run_http(lines)).await,
                _ => Box::pin(berth.run_command(lines)).await,
            }
        };
        // In a task of its own: it may switch the release, and so wait for this guest to end.
        let (server, host) = (self.clone(), session.clone());
        tokio::spawn(async move { server.host(&host).await });
        // What it wrote before it ended still counts.
        let (fault, _) = tokio::join!(
            guest,
            self.stop.run_until_cancelled(self.listen(session, said))
        );
        let cause = match fault {
            Fault::Stopped(_) => return Ok(()),
            Fault::Trap(cause) => cause,
            other => other.to_string(),
        };
        let unmet = self
            .permit
            .offer()
            .shortfalls()
            .iter()
            .filter(|lack| lack.feature_set.is_none());
        let notes = self
            .refusals
            .take()
            .into_iter()
            .chain(unmet.map(ToString::to_string));
        let message = notes.fold(format!("The server stopped: {cause}"), |all, note| {
            all + "\n" + &note
        });
        // Its last words, and what it was refused, may be about any client's request.
        if self.attribution.lock().has_served_several() && message.contains('\n') {
            deployment.warn(&message);
            let headline = message.lines().next().unwrap_or_default();
            return Err(RpcError::internal(format!(
                "{headline}. The deployment's log has its last output"
            )));
        }
        Err(RpcError::internal(message))
    }

    async fn host(self: &Arc<Self>, session: &Arc<Session>) {
        match self.shake_hands(session).await {
            Ok(introduction) => {
                self.introduction.set(introduction).ok();
                self.stop.run_until_cancelled(self.follow(session)).await;
            }
            Err(_) if self.stop.is_cancelled() => {}
            Err(error) => {
                let error =
                    RpcError::internal(format!("The server did not start: {}", error.message));
                session.deployment.warn(&error.message);
                self.end(error);
            }
        }
    }
}
