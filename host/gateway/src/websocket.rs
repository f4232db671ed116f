//! One session on one WebSocket (MCPL §4.2).

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse as _, Response},
};
use futures_util::{SinkExt as _, StreamExt as _, stream};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use std::{
    future::ready,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::{Instant, interval_at, sleep, sleep_until, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message, Utf8Bytes,
        handshake::derive_accept_key,
        protocol::{
            CloseFrame, Role, WebSocketConfig,
            frame::{
                Frame,
                coding::{CloseCode, Data, OpCode},
            },
        },
    },
};
use vivarium_control::Principal;
use vivarium_policy::Limit;
use vivarium_protocol::RpcError;
use vivarium_quota::Account;
use vivarium_runtime::{Outgoing, Session};

use crate::{
    auth::Admitted, connection::Connection, duplex::Duplex, freshness::TokenCheck,
    listener::Shared, metered::StreamMeter, refusal::Refusal,
};

/// A busy agent missed_pings pongs, so only this many pings in a row with no traffic at all end a
/// session.
const MAX_MISSED_PINGS: u32 = 3;
/// How long the agent gets to read the close frame.
const CLOSE_TIME: Duration = Duration::from_secs(1);
/// Every connection holds this much, however idle.
const READ_BYTES: usize = 2 * 1024;
const WRITE_BYTES: usize = 16 * 1024;
/// The library copies each frame into a buffer that never shrinks, so a longer message goes out in
/// fragments.
const FRAGMENT_BYTES: usize = 32 * 1024;
const SUBPROTOCOL: &str = "mcp";
/// Pings go out at this many moments of each interval, so that many connections share a wake-up.
/// One costs about 20 µs, and 10,000 idle connections would otherwise cause 400 a second.
const PING_STEPS: u32 = 200;

fn next_ping(interval: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let origin = *ORIGIN;
    let now = Instant::now();
    let past_step = (now - origin).as_nanos() % (interval / PING_STEPS).as_nanos().max(1);
    now + interval - Duration::from_nanos(past_step as u64)
}

pub(crate) fn accept(
    upgrade: OnUpgrade,
    session: Arc<Session>,
    admitted: Admitted,
    request: &Parts,
) -> Result<Response, Refusal> {
    let Admitted {
        who,
        shared,
        account,
        endpoint,
        ..
    } = admitted;
    // A session at a tenant's endpoint may hold no deployment's, and its connection must still
    // count.
    let mut slot = None;
    if let Some(account) = &account
        && matches!(endpoint, crate::auth::Endpoint::Tenant(_))
    {
        slot = Some(
            account
                .traffic
                .take_connection()
                .inspect_err(|_| session.close())?,
        );
    }
    let most = Some(session.limits().size(Limit::MessageSize));
    let config = WebSocketConfig::default()
        .max_message_size(most)
        .max_frame_size(most)
        .read_buffer_size(READ_BYTES)
        .write_buffer_size(WRITE_BYTES);
    let ping = session.limits().time(Limit::PingInterval);
    let tracked = shared.connections.token();
    let meter =
        Connection::of(request).map_or_else(Arc::default, |connection| connection.meter().clone());
    tokio::spawn(async move {
        let _counted = (tracked, slot);
        let Ok(upgraded) = upgrade.await else {
            session.close();
            return;
        };
        let socket =
            WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config))
                .await;
        let missed_pings = AtomicU32::new(0);
        if let Some(account) = &account {
            meter.charge_to(account);
        }
        // This watches from outside, so that it also ends a session whose writes are stuck.
        let silence = async {
            while missed_pings.fetch_add(1, Relaxed) <= MAX_MISSED_PINGS {
                sleep_until(next_ping(ping)).await;
            }
        };
        // This watches from outside too, since an agent that never stops sending would keep the
        // conversation from looking.
        let ended = async {
            tokio::select! {
                () = who.ended() => session.close(),
                () = session.closed() => {}
            }
            sleep(2 * CLOSE_TIME).await;
        };
        tokio::select! {
            biased;
            _ = converse(socket, session.clone(), &who, &shared, &missed_pings, &meter, account) => {}
            () = silence => {}
            () = ended => {}
        }
    });
    Ok(switch_protocols(&request.headers))
}

/// Answers an opening handshake that has been checked (RFC 6455 §4.2.2).
fn switch_protocols(request: &HeaderMap) -> Response {
    let key = request
        .get(header::SEC_WEBSOCKET_KEY)
        .map_or(&[][..], HeaderValue::as_bytes);
    let lists = request
        .get_all(header::SEC_WEBSOCKET_PROTOCOL)
        .into_iter()
        .filter_map(|list| list.to_str().ok());
    let is_offered = lists
        .flat_map(|list| list.split(','))
        .any(|offer| offer.trim() == SUBPROTOCOL);
    (
        StatusCode::SWITCHING_PROTOCOLS,
        [
            (header::CONNECTION, "upgrade"),
            (header::UPGRADE, "websocket"),
        ],
        [(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key))],
        is_offered.then_some([(header::SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOL)]),
        (),
    )
        .into_response()
}

/// Splits one text message into frames (RFC 6455 §5.4).
fn fragments(mut text: Bytes) -> impl Iterator<Item = Result<Message, Error>> {
    (0..text.len().div_ceil(FRAGMENT_BYTES)).map(move |index| {
        let kind = if index == 0 {
            Data::Text
        } else {
            Data::Continue
        };
        let fragment = text.split_to(text.len().min(FRAGMENT_BYTES));
        Ok(Message::Frame(Frame::message(
            fragment,
            OpCode::Data(kind),
            text.is_empty(),
        )))
    })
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
    socket: WebSocketStream<TokioIo<Upgraded>>,
    session: Arc<Session>,
    who: &Principal,
    shared: &Shared,
    missed_pings: &AtomicU32,
    meter: &StreamMeter,
    account: Option<Arc<Account>>,
) -> Result<(), Error> {
    let limits = session.limits();
    let (sink, stream) = socket.split();
    let was_too_large = OnceLock::new();
    let token = TokenCheck::default();
    let freshness = shared.control.store().freshness();
    let input = stream
        .scan((), |(), message| {
            missed_pings.store(0, Relaxed);
            match &message {
                Ok(Message::Ping(data) | Message::Pong(data)) => meter.pass_control(data.len()),
                _ => meter.finish_message(),
            }
            if let Err(error) = &message {
                let _ = was_too_large.set(matches!(error, Error::Capacity(_)));
            }
            ready(message.ok())
        })
        .filter_map(async |message| {
            match message {
                Message::Text(text) => token.passes(who, freshness).await.then_some(Ok(Text(text))),
                Message::Binary(_) => Some(Err(RpcError::invalid_request(
                    "Send JSON-RPC in text messages, not binary ones",
                ))),
                _ => {
                    // The conversation never sees pings and pongs, so a flood of those is slowed
                    // here.
                    if let Some(account) = &account
                        && let Some(turn) = account.traffic.count_requests(1, 0)
                    {
                        sleep_until(turn).await;
                    }
                    None
                }
            }
        });
    let mut input = std::pin::pin!(input);
    let writer =
        sink.with_flat_map(|message: Outgoing| stream::iter(fragments(message.into_bytes())));
    let mut duplex = Duplex::new(session.clone(), writer, account.clone());

    let handshake_ends = Instant::now() + limits.time(Limit::HandshakeTime);
    let ping = limits.time(Limit::PingInterval);
    let mut pings = interval_at(next_ping(ping), ping);
    let (code, reason) = loop {
        let interrupt = async {
            tokio::select! {
                _ = pings.tick() => Interruption::Ping,
                () = sleep_until(handshake_ends), if !session.is_initialized() => Interruption::NoHandshake,
                () = shared.closing.cancelled() => Interruption::Shutdown,
                () = freshness.lapsed() => Interruption::CutOff,
            }
        };
        let over =
            |limit: Limit| format!("Reached the limit {}={}", limit.name(), limits.show(limit));
        match duplex.pump(&mut input, interrupt).await? {
            Some(Interruption::Ping) => {
                duplex
                    .writer
                    .get_mut()
                    .send(Message::Ping(Default::default()))
                    .await?
            }
            Some(Interruption::NoHandshake) if session.is_initialized() => {}
            Some(Interruption::NoHandshake) => {
                break (CloseCode::Policy, over(Limit::HandshakeTime));
            }
            Some(Interruption::Shutdown) => {
                duplex.finish().await?;
                break (CloseCode::Restart, "The host is shutting down".into());
            }
            Some(Interruption::CutOff) => {
                duplex.finish().await?;
                break (CloseCode::Again, "The host cannot read its database".into());
            }
            None if was_too_large.get() == Some(&true) => {
                break (CloseCode::Size, over(Limit::MessageSize));
            }
            None if meter.is_refused() || duplex.is_refused => {
                duplex.finish().await?;
                break (CloseCode::Again, "Reached the tenant's quota memory".into());
            }
            None if !who.is_valid() => {
                break (
                    CloseCode::Policy,
                    "The token was revoked or has expired".into(),
                );
            }
            None if session.is_closed() => {
                break (CloseCode::Restart, "The deployment has stopped".into());
            }
            None => return Ok(()),
        }
    };
    session.close();
    duplex.writer.flush().await?;
    duplex
        .writer
        .get_mut()
        .send(Message::Close(Some(CloseFrame {
            code,
            reason: reason.into(),
        })))
        .await?;
    // Closing a socket that has unread data resets it, and the agent could lose the reason.
    let _ = timeout(CLOSE_TIME, async {
        input.count().await;
        if was_too_large.get() == Some(&true) || meter.is_refused() {
            std::future::pending::<()>().await;
        }
    })
    .await;
    Ok(())
}
