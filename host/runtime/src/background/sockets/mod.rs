//! WebSockets that the host holds. Each has a [`Driver`], which obeys the plugin's commands and
//! reports back in calls.

mod commands;
mod failures;

use std::{future::pending, sync::Arc, time::Duration};

use commands::Commands;
use failures::{DialBackoff, FailingMessage};
use futures_util::future::join_all;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use vivarium_egress::SocketMessage;
use vivarium_policy::{HandlerKind, Name};
use vivarium_sandbox::{
    ErrorKind, Failure, Pace, Socket, SocketCommand,
    exports::{self, SocketEvent},
};
use vivarium_store::ChangeTopic;

use super::{Worker, access::NetworkAccess, worker::INTERRUPTED};
use crate::{
    backoff::{IDLE_POLL, LEASE_POLL},
    deployment::calls::CallError,
};

const LOST_PERMISSION: &str = "The socket lost a permission";

/// Drops the commands that were meant for an earlier worker's connections.
pub(super) async fn discard_commands(worker: &Worker) -> vivarium_store::Result<()> {
    for handler in worker.handlers(HandlerKind::Socket) {
        let commands = Commands::new(&worker.context.scope, &worker.lease, &handler.name);
        commands.discard().await?;
    }
    Ok(())
}

pub(super) async fn run(worker: &Arc<Worker>) {
    let handlers = worker.handlers(HandlerKind::Socket);
    let drivers = handlers.iter().map(|it| Driver::new(worker, &it.name));
    join_all(drivers.map(Driver::run)).await;
}

/// The fields drop in order, so the I/O has ended when a narrowing stops waiting.
struct Connection<'a> {
    socket: Socket,
    access: NetworkAccess<'a>,
    opened: Instant,
}

impl<'a> Connection<'a> {
    async fn open(
        worker: &'a Worker,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Result<Self, Failure> {
        let mut access = NetworkAccess::new(worker, url)?;
        let permit = access.permit();
        let socket = attempt(
            &mut access,
            worker.context.sandbox.connect_socket(&permit, url, headers),
        )
        .await?;
        Ok(Self {
            socket,
            access,
            opened: Instant::now(),
        })
    }
}

type Reported = (SocketEvent, Result<(), CallError>);

/// One named socket, through all its connections in a worker.
struct Driver<'a> {
    worker: &'a Arc<Worker>,
    name: &'a Name,
    commands: Commands<'a>,
    connection: Option<Connection<'a>>,
    /// The one call that is running. It has a task, so that it goes on while the driver dials or
    /// sends.
    call: Option<JoinHandle<Reported>>,
    /// What the next call reports.
    news: Option<SocketEvent>,
    /// While the news is a closure whose call has failed, this says when to try again and how often
    /// it has failed.
    retry: Option<(Instant, u32)>,
    dials: DialBackoff,
    failing: FailingMessage,
}

impl<'a> Driver<'a> {
    fn new(worker: &'a Arc<Worker>, name: &'a Name) -> Self {
        Self {
            worker,
            name,
            commands: Commands::new(&worker.context.scope, &worker.lease, name),
            connection: None,
            call: None,
            news: None,
            retry: None,
            dials: DialBackoff::new(Instant::now()),
            failing: FailingMessage::default(),
        }
    }

    async fn run(mut self) {
        let mut changes = self.worker.context.scope.changes(&[ChangeTopic::Jobs]);
        while !self.worker.is_over() {
            self.start_call();
            if self.obey().await {
                continue;
            }
            // Commands are looked for after every call too, so that what it ordered happens before
            // the next message is read.
            let poll = match self.commands.refill().await {
                Ok(true) => continue,
                Ok(false) => self.commands.next.unwrap_or(IDLE_POLL),
                Err(error) => {
                    self.worker.grants.doubt();
                    self.warn(format_args!("cannot get its commands: {error}"));
                    LEASE_POLL
                }
            };
            let now = Instant::now();
            let is_idle = self.call.is_none();
            let dial = self
                .commands
                .first()
                .map(|_| self.dials.not_before)
                .filter(|_| is_idle && self.is_clear());
            let retry = self.retry.map(|(at, _)| at).filter(|_| is_idle);
            let wake = dial.into_iter().chain(retry).fold(now + poll, Instant::min);
            tokio::select! {
                biased;
                () = self.worker.over() => {}
                reported = ended(&mut self.call) => self.settle(reported),
                _ = changes.changed() => {}
                event = listen(&mut self.connection, is_idle) => match event {
                    SocketEvent::Closed { code, reason } => self.hang_up(code, reason),
                    event => self.news = Some(event),
                },
                () = sleep_until(wake) => {}
            }
        }
    }

    /// Whether the plugin has been told all that happened, or a failing handler has had its chance.
    fn is_clear(&self) -> bool {
        self.call.is_none() && (self.news.is_none() || self.retry.is_some())
    }

    /// Starts the next call, if it is time for one.
    fn start_call(&mut self) {
        let now = Instant::now();
        let is_time = self.call.is_none() && self.retry.is_none_or(|(at, _)| at <= now);
        let Some(event) = self.news.take_if(|_| is_time) else {
            return;
        };
        let pace = if matches!(event, SocketEvent::Closed { .. }) {
            self.dials.pace(now)
        } else {
            Pace::default()
        };
        let (worker, entry) = (
            self.worker.clone(),
            exports::Socket {
                name: self.name.clone(),
                event: event.clone(),
            },
        );
        self.call = Some(tokio::spawn(async move {
            worker.dispatcher.room().await;
            (event, worker.call(entry, None, pace).await)
        }));
    }

    fn settle(&mut self, reported: Option<Reported>) {
        let failures = self.retry.take().map_or(0, |(_, failures)| failures);
        let Some((event, Err(error))) = reported.filter(|_| !self.worker.is_over()) else {
            return;
        };
        match event {
            SocketEvent::Closed { .. } => {
                let pause = self.worker.report(
                    &format!("The closing of the socket `{}`", self.name),
                    &error,
                    failures,
                );
                self.retry = Some((
                    Instant::now() + pause.unwrap_or(INTERRUPTED),
                    failures + u32::from(pause.is_some()),
                ));
                self.news = Some(event);
            }
            SocketEvent::Message(message) if self.failing.is_hopeless(&message, &error) => {
                self.warn(format_args!(
                    "skipped a message that its handler cannot take: {error}"
                ));
            }
            // Going on would leave a gap behind the plugin's place in the stream. A new connection
            // resumes from it.
            _ => {
                self.warn(format_args!(
                    "was dropped because its handler failed: {error}"
                ));
                if self.connection.is_some() {
                    self.hang_up(None, format!("The handler failed: {error}"));
                }
            }
        }
    }

    /// Carries out the first command. Gives false if there is none, or it must wait.
    async fn obey(&mut self) -> bool {
        match self.commands.first() {
            None => return false,
            Some(SocketCommand::Send(_) | SocketCommand::Close { .. }) => {}
            Some(SocketCommand::Open { .. }) if !self.is_clear() => return false,
            Some(SocketCommand::Open { .. }) => {
                self.disconnect();
                if self.dials.not_before > Instant::now() {
                    return self.forgo_dial();
                }
            }
        }
        match self.commands.take() {
            Some(SocketCommand::Open { url, headers }) => self.dial(&url, &headers).await,
            Some(SocketCommand::Send(message)) => self.send(message).await,
            Some(SocketCommand::Close { code, reason }) => self.close(code, reason).await,
            None => {}
        }
        true
    }

    /// Gives up a dial that is waiting for its turn, if a later command has overtaken it.
    fn forgo_dial(&mut self) -> bool {
        match self.commands.sequel() {
            None => return false,
            Some(SocketCommand::Close { code, reason }) if self.news.is_none() => {
                self.news = Some(SocketEvent::Closed {
                    code: Some(*code),
                    reason: reason.clone(),
                });
            }
            Some(_) => {}
        }
        self.commands.take().is_some()
    }

    async fn dial(&mut self, url: &str, headers: &[(String, Vec<u8>)]) {
        self.dials.begin(Instant::now());
        self.retry = None;
        self.news = Some(match Connection::open(self.worker, url, headers).await {
            Ok(connection) => {
                self.connection = Some(connection);
                SocketEvent::Opened
            }
            Err(Failure {
                message: reason, ..
            }) => {
                self.dials.end(Duration::ZERO, Instant::now());
                self.warn(format_args!("did not open: {reason}"));
                SocketEvent::Closed { code: None, reason }
            }
        });
    }

    async fn send(&mut self, message: SocketMessage) {
        let Some(Connection { socket, access, .. }) = &mut self.connection else {
            return self.warn(format_args!("is not open, so a message for it was dropped"));
        };
        // The message may hold a secret that was granted after the dial.
        if !access.renew() {
            return self.hang_up(None, LOST_PERMISSION.into());
        }
        let permit = access.permit();
        if let Err(Failure {
            message: reason, ..
        }) = attempt(access, socket.send(&permit, message)).await
        {
            self.warn(format_args!(
                "was dropped because a message could not be sent: {reason}"
            ));
            self.hang_up(None, reason);
        }
    }

    async fn close(&mut self, code: u16, reason: String) {
        let Some(Connection {
            socket,
            mut access,
            opened,
        }) = self.connection.take()
        else {
            return;
        };
        access.cover(socket.close(code, &reason)).await;
        self.dials.end(opened.elapsed(), Instant::now());
        self.news = Some(SocketEvent::Closed {
            code: Some(code),
            reason,
        });
    }

    fn hang_up(&mut self, code: Option<u16>, reason: String) {
        self.disconnect();
        self.news = Some(SocketEvent::Closed { code, reason });
    }

    fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.dials.end(connection.opened.elapsed(), Instant::now());
        }
    }

    fn warn(&self, text: std::fmt::Arguments<'_>) {
        if !self.worker.is_over() {
            self.worker
                .context
                .warn(format_args!("The socket `{}` {text}", self.name));
        }
    }
}

async fn attempt<T>(
    access: &mut NetworkAccess<'_>,
    io: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    access
        .cover(io)
        .await
        .unwrap_or_else(|| Err(Failure::new(ErrorKind::Denied, LOST_PERMISSION)))
}

/// Waits for the end of the running call. It is safe to cancel.
async fn ended(call: &mut Option<JoinHandle<Reported>>) -> Option<Reported> {
    let Some(running) = call else {
        return pending().await;
    };
    let reported = running.await.ok();
    *call = None;
    reported
}

/// Waits for the connection's next event. While the plugin is busy nothing is read, which slows the
/// peer down. It is safe to cancel.
async fn listen(connection: &mut Option<Connection<'_>>, is_idle: bool) -> SocketEvent {
    let Some(Connection { socket, access, .. }) = connection else {
        return pending().await;
    };
    let receiving = async {
        if is_idle {
            socket.receive().await
        } else {
            pending().await
        }
    };
    access
        .cover(receiving)
        .await
        .unwrap_or_else(|| SocketEvent::Closed {
            code: None,
            reason: LOST_PERMISSION.into(),
        })
}
