//! One session on one WebSocket (MCPL §4.2).

use std::{
    future::ready,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    extract::{
        WebSocketUpgrade,
        ws::{CloseFrame, Message, Utf8Bytes, WebSocket, close_code},
    },
    response::Response,
};
use futures_util::{SinkExt as _, StreamExt as _};
use tokio::time::{Instant, interval_at, sleep_until, timeout};
use tokio_tungstenite::tungstenite;
use vivarium_control::Principal;
use vivarium_policy::Limit;
use vivarium_protocol::RpcError;
use vivarium_runtime::Conversation;

use crate::{duplex::Duplex, intake::Intake, listener::Shared};

/// A busy agent misses pongs, so only this many pings in a row with no traffic at all end a session.
const MISSES: u32 = 3;
const GOODBYE: Duration = Duration::from_secs(1);
/// Every connection holds this much, however idle.
const READ_BYTES: usize = 2 * 1024;
const WRITE_BYTES: usize = 16 * 1024;
/// Pings go out at this many moments of each interval, so that many connections share a wake-up.
const PING_STEPS: u32 = 200;

fn next_ping(interval: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (origin, now) = (*ORIGIN, Instant::now());
    let past_step = (now - origin).as_nanos() % (interval / PING_STEPS).as_nanos().max(1);
    now + interval - Duration::from_nanos(past_step as u64)
}

pub(crate) fn accept(
    upgrade: WebSocketUpgrade,
    session: Conversation,
    crate::auth::Admitted { who, shared, account, .. }: crate::auth::Admitted,
    intake: Option<Arc<Intake>>,
) -> Result<Response, crate::refusal::Refusal> {
    // An aggregate may hold no session, and its connection must still count.
    let seat = account.as_ref().filter(|_| matches!(session, Conversation::Many(_))).map(|account| account.seat());
    let seat = seat.transpose().inspect_err(|_| session.close())?;
    let most = session.limits().size(Limit::MessageSize);
    let upgrade = upgrade.protocols(["mcp"]).max_message_size(most).max_frame_size(most);
    let ping = session.limits().time(Limit::PingInterval);
    let connection = shared.connections.token();
    let response =
        upgrade.read_buffer_size(READ_BYTES).write_buffer_size(WRITE_BYTES).on_upgrade(async move |socket| {
            let (misses, intake) = (AtomicU32::new(0), intake.unwrap_or_default());
            account.iter().for_each(|account| intake.charge_to(account));
            // This watches from outside, so that it also ends a session whose writes are stuck.
            let silence = async {
                while misses.fetch_add(1, Relaxed) <= MISSES {
                    sleep_until(next_ping(ping)).await;
                }
            };
            // From outside too, since an agent that never stops sending would keep the conversation from looking.
            let dismissal = async {
                tokio::select! {
                    () = who.ended() => session.close(),
                    () = session.closed() => {}
                }
                tokio::time::sleep(2 * GOODBYE).await;
            };
            tokio::select! {
                biased;
                _ = converse(socket, session.clone(), &who, &shared, &misses, &intake, account) => {}
                () = silence => {}
                () = dismissal => {}
            }
            drop((connection, seat));
        });
    Ok(response)
}

struct Text(Utf8Bytes);

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

enum Interruption {
    Ping,
    NoHandshake,
    Shutdown,
    CutOff,
}

async fn converse(
    socket: WebSocket,
    session: Conversation,
    who: &Principal,
    shared: &Shared,
    misses: &AtomicU32,
    intake: &Intake,
    account: Option<Arc<vivarium_runtime::Account>>,
) -> Result<(), axum::Error> {
    let limits = session.limits();
    let (sink, stream) = socket.split();
    let was_too_large = OnceLock::new();
    let vigil = crate::gate::Vigil::default();
    let input = stream
        .scan((), |(), message| {
            misses.store(0, Relaxed);
            match &message {
                Ok(Message::Ping(data) | Message::Pong(data)) => intake.pass_control(data.len()),
                _ => intake.finish_message(),
            }
            let is_too_large =
                |error: axum::Error| matches!(error.into_inner().downcast_ref(), Some(tungstenite::Error::Capacity(_)));
            ready(message.map_err(|error| was_too_large.set(is_too_large(error))).ok())
        })
        .filter_map(async |message| {
            match message {
                Message::Text(text) => vigil.admits(who, shared.freshness()).await.then_some(Ok(Text(text))),
                Message::Binary(_) => {
                    Some(Err(RpcError::invalid_request("Send JSON-RPC in text messages, not binary ones")))
                }
                _ => {
                    // The conversation never sees pings and pongs, so a flood of those is slowed here.
                    sleep_until(account.as_ref()?.count_requests(1, 0)?).await;
                    None
                }
            }
        });
    let mut input = std::pin::pin!(input);
    let writer = sink.with(|text: String| ready(Ok::<_, axum::Error>(Message::text(text))));
    let mut duplex = Duplex::new(session.clone(), writer);
    duplex.account.clone_from(&account);

    let handshake_ends = Instant::now() + limits.time(Limit::HandshakeTime);
    let ping = limits.time(Limit::PingInterval);
    let mut pings = interval_at(next_ping(ping), ping);
    let (code, reason) = loop {
        let interrupt = async {
            tokio::select! {
                _ = pings.tick() => Interruption::Ping,
                () = sleep_until(handshake_ends), if !session.is_initialized() => Interruption::NoHandshake,
                () = shared.closing.cancelled() => Interruption::Shutdown,
                () = shared.freshness().lapsed() => Interruption::CutOff,
            }
        };
        let over = |limit: Limit| format!("Reached the limit {}={}", limit.name(), limits.show(limit));
        match duplex.pump(&mut input, interrupt).await? {
            Some(Interruption::Ping) => duplex.writer.get_mut().send(Message::Ping(Default::default())).await?,
            Some(Interruption::NoHandshake) if session.is_initialized() => {}
            Some(Interruption::NoHandshake) => break (close_code::POLICY, over(Limit::HandshakeTime)),
            Some(Interruption::Shutdown) => {
                duplex.finish().await?;
                break (close_code::RESTART, "The host is shutting down".into());
            }
            Some(Interruption::CutOff) => {
                duplex.finish().await?;
                break (close_code::AGAIN, "The host cannot read its database".into());
            }
            None if was_too_large.get() == Some(&true) => break (close_code::SIZE, over(Limit::MessageSize)),
            None if intake.is_refused() => break (close_code::AGAIN, "Reached the tenant's quota memory".into()),
            None if !who.is_valid() => break (close_code::POLICY, "The token was revoked or has expired".into()),
            None if session.is_closed() => break (close_code::RESTART, "The deployment has stopped".into()),
            None => return Ok(()),
        }
    };
    session.close();
    duplex.writer.get_mut().send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await?;
    // Closing a socket that has unread data resets it, and the agent could lose the reason.
    timeout(GOODBYE, async {
        input.count().await;
        if was_too_large.get() == Some(&true) || intake.is_refused() {
            std::future::pending::<()>().await;
        }
    })
    .await
    .ok();
    Ok(())
}
