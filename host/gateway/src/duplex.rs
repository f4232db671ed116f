//! What WebSocket and stdio share: one ordered stream of messages each way.

use std::sync::Arc;

use futures_util::{Sink, SinkExt as _, Stream, StreamExt as _, poll};
use tokio::sync::mpsc::Receiver;
use vivarium_policy::Limit;
use vivarium_protocol::{Message, RpcError, code};
use vivarium_quota::{Account, Held};
use vivarium_runtime::{Handled, Outgoing, Outlet, Session, Throttle};

use crate::{body::require_room_to_parse, charge::requests_in};

/// Output goes out at this many messages even while there is more to do, so that the agent can get
/// on with them.
const BATCH: usize = 32;

/// A message's text, or why what arrived is not text.
pub(crate) type Frame<T> = Result<T, RpcError>;

pub(crate) struct Duplex<W> {
    session: Arc<Session>,
    outlet: Outlet,
    outgoing: Receiver<Outgoing>,
    pub writer: W,
    unflushed: usize,
    /// The tenant whose `request-rate` the messages count towards. Past that they are read more
    /// slowly, and none is refused.
    account: Option<Arc<Account>>,
    throttle: Throttle,
    /// The tenant had no memory for a message that cannot be answered with a refusal, so no more
    /// are read.
    pub is_refused: bool,
    paused_until: Option<tokio::time::Instant>,
}

impl<W: Sink<Outgoing> + Unpin> Duplex<W> {
    pub fn new(session: Arc<Session>, writer: W, account: Option<Arc<Account>>) -> Self {
        let (outlet, outgoing) = Outlet::for_connection(account.clone());
        let throttle = outlet.throttle();
        session.attach(outlet.clone());
        Self {
            session,
            outlet,
            outgoing,
            writer,
            unflushed: 0,
            account,
            throttle,
            is_refused: false,
            paused_until: None,
        }
    }

    /// Serves the agent until its input or its session ends, giving None, or until `interrupt`
    /// resolves. Output is flushed when there is nothing else to do, or after a [`BATCH`], so many
    /// calls share one write.
    pub async fn pump<T: AsRef<str>, I>(
        &mut self,
        input: &mut (impl Stream<Item = Frame<T>> + Unpin),
        interrupt: impl Future<Output = I>,
    ) -> Result<Option<I>, W::Error> {
        let mut interrupt = std::pin::pin!(interrupt);
        let session = self.session.clone();
        let mut closed = std::pin::pin!(session.closed());
        while !session.is_closed() {
            let paused_until = self.paused_until;
            let has_tenant = self.account.is_some();
            let throttle = &mut self.throttle;
            let next = async {
                match paused_until {
                    Some(until) if until > tokio::time::Instant::now() => {
                        tokio::time::sleep_until(until).await
                    }
                    // One read can hold hundreds of messages, and other tenants need this thread.
                    _ if has_tenant => tokio::task::consume_budget().await,
                    _ => {}
                }
                session.room().await;
                throttle.room().await;
                input.next().await
            };
            tokio::select! {
                biased;
                Some(message) = self.outgoing.recv() => self.write(message).await?,
                frame = next => match frame {
                    Some(Ok(text)) => {
                        self.count(text.as_ref());
                        self.receive(text.as_ref()).await?;
                        if self.is_refused {
                            return Ok(None);
                        }
                    }
                    Some(Err(error)) => {
                        self.count("");
                        self.write(Outgoing::error(None, &error)).await?;
                    }
                    None => return Ok(None),
                },
                interruption = &mut interrupt => return Ok(Some(interruption)),
                () = &mut closed => {}
                flushed = self.writer.flush(), if self.unflushed > 0 => {
                    flushed?;
                    self.unflushed = 0;
                }
            }
        }
        Ok(None)
    }

    /// Reads no more, and writes every answer that is still owed.
    pub async fn finish(&mut self) -> Result<(), W::Error> {
        let session = self.session.clone();
        self.pump(
            &mut futures_util::stream::pending::<Frame<String>>(),
            session.answered(),
        )
        .await?;
        self.write_waiting().await?;
        self.writer.flush().await
    }

    fn count(&mut self, text: &str) {
        if let Some(account) = &self.account {
            let requests = requests_in(text.as_bytes());
            self.paused_until = account.traffic.count_requests(requests, text.len());
        }
    }

    async fn receive(&mut self, text: &str) -> Result<(), W::Error> {
        if let Some(account) = &self.account
            && let Err(reached) = require_room_to_parse(account, text)
        {
            let Ok(Message::Request { id, .. }) =
                Message::parse(text, self.session.limits().size(Limit::JsonDepth))
            else {
                self.is_refused = true;
                return Ok(());
            };
            return self
                .write(Outgoing::error(
                    Some(&id),
                    &RpcError::new(code::OVERLOADED, reached),
                ))
                .await;
        }
        let receive = || self.session.receive(text, &self.outlet);
        let (handled, pause) = match &self.account {
            Some(account) => account.traffic.meter(receive),
            None => (receive(), None),
        };
        self.paused_until = self.paused_until.max(pause);
        if let Handled::Reply(reply) = handled {
            let reply = if reply.text.len() > Held::FREE {
                self.outlet.count(reply)
            } else {
                reply
            };
            self.write_waiting().await?;
            self.write(reply).await?;
        }
        Ok(())
    }

    async fn write_waiting(&mut self) -> Result<(), W::Error> {
        while let Ok(message) = self.outgoing.try_recv() {
            self.write(message).await?;
        }
        Ok(())
    }

    async fn write(&mut self, message: Outgoing) -> Result<(), W::Error> {
        self.unflushed += 1;
        self.writer.feed(message).await?;
        // An agent that is not reading yet does not hold up its own input.
        if self.unflushed.is_multiple_of(BATCH) && poll!(self.writer.flush())?.is_ready() {
            self.unflushed = 0;
        }
        Ok(())
    }
}

impl<W> Drop for Duplex<W> {
    fn drop(&mut self) {
        self.session.close();
    }
}
