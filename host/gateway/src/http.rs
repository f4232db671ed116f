//! Streamable HTTP. An answer is plain JSON unless something has to go ahead of it.

use std::{future::pending, sync::Arc};

use axum::{
    body::Bytes,
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt as _, stream};
use serde_json::value::RawValue;
use tokio::sync::mpsc::Receiver;
use vivarium_policy::Limit;
use vivarium_protocol::{
    Message, Method, Revision, RpcError, code, envelope::Meta, json::mend, jsonrpc,
};
use vivarium_quota::Held;
use vivarium_runtime::{Handled, Outgoing, Outlet, Replica, Session};

use crate::{
    auth::Admitted,
    body::{self, require_room_to_parse},
    charge::requests_in,
    freshness::until_cut_off,
    refusal::{Refusal, json},
    sse::{self, event},
    stateless::{self, PROTOCOL_VERSION},
};

const SESSION_ID: &str = "mcp-session-id";

#[utoipa::path(post, path = "/t/{tenant}/{name}")]
pub(crate) async fn post(admitted: Admitted, request: Request) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let limits = admitted.endpoint.limits();
    let (body, _held) = body::read(body, limits, admitted.account.as_deref()).await?;
    if let Some(account) = &admitted.account {
        // The HTTP request itself has been counted as one.
        account
            .traffic
            .count_requests(requests_in(&body) - 1, body.len());
    }
    let not_text = |error| Refusal {
        status: StatusCode::BAD_REQUEST,
        error: RpcError::new(code::PARSE_ERROR, error),
    };
    let text = &*mend(str::from_utf8(&body).map_err(not_text)?);
    if let Some(account) = &admitted.account {
        require_room_to_parse(account, text)?;
    }
    let message = match Message::parse(text, limits.size(Limit::JsonDepth)) {
        Ok(message) => message,
        Err(_) if text.trim_start().starts_with('[') && parts.headers.contains_key(SESSION_ID) => {
            let session = session(&admitted, &parts.headers).await?;
            return Box::pin(batch(&admitted, &session, text)).await;
        }
        Err(malformed) => return Ok(json(StatusCode::BAD_REQUEST, malformed.reply())),
    };
    let is_announced = stateless::is_announced(&parts.headers);
    let Message::Request { id, method, params } = &message else {
        if is_announced {
            // With no session there is nothing for a notification to refer to.
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        let session = session(&admitted, &parts.headers).await?;
        return in_session(&admitted, &session, message).await;
    };
    let meta = Meta::of(*params);
    if is_announced || meta.is_stateless() || method == Method::Discover.name() {
        if let Err(error) = stateless::check(&admitted, &parts.headers, method, *params, &meta) {
            return Ok(json(
                StatusCode::BAD_REQUEST,
                jsonrpc::error(Some(id), &error),
            ));
        }
        let session = admitted.shared_session(&parts.uri, &parts.headers)?;
        let is_endless = method == Method::Listen.name();
        let response = exchange(
            &admitted,
            |outlet| session.answer(message, meta, outlet),
            stateless::status,
        )
        .await;
        return Ok(if is_endless {
            until_cut_off(admitted.shared.clone(), response)
        } else {
            response
        });
    }
    if method != Method::Initialize.name() {
        let session = session(&admitted, &parts.headers).await?;
        return in_session(&admitted, &session, message).await;
    }
    let (id, session) =
        Box::pin(admitted.begin_session(&parts.uri, &parts.headers, *params)).await?;
    let mut response = in_session(&admitted, &session, message).await?;
    if session.is_initialized()
        && let Ok(id) = HeaderValue::try_from(&id)
    {
        response.headers_mut().insert(SESSION_ID, id);
    } else {
        admitted.shared.sessions.close(admitted.holder(), &id);
    }
    Ok(response)
}

/// Opens the stream for messages that belong to no request.
pub(crate) async fn listen(admitted: &Admitted, headers: &HeaderMap) -> Result<Response, Refusal> {
    let session = session(admitted, headers).await?;
    let closing = admitted.shared.closing.clone();
    let replica = session.replica().cloned();
    if let Some(replica) = &replica {
        replica.hold();
    }
    // When another host gets the agent's answers, the stream ends and the agent opens it there.
    let displaced = async move {
        if let Some(replica) = replica {
            replica.displaced().await
        } else {
            pending().await
        }
    };
    let (outlet, receiver) = Outlet::for_response(admitted.account.clone());
    session.attach(outlet);
    // Some clients and proxies hold back the headers until the body has begun.
    let opening = stream::once(async { sse::COMMENT });
    let stream = opening
        .chain(messages(receiver))
        .take_until(closing.run_until_cancelled_owned(displaced));
    Ok(until_cut_off(
        admitted.shared.clone(),
        events(admitted, stream),
    ))
}

#[utoipa::path(delete, path = "/t/{tenant}/{name}")]
pub(crate) async fn delete(admitted: Admitted, headers: HeaderMap) -> Result<StatusCode, Refusal> {
    admitted.end_session(session_id(&headers)?).await?;
    Ok(StatusCode::OK)
}

fn session_id(headers: &HeaderMap) -> Result<&str, Refusal> {
    if stateless::is_announced(headers) {
        return Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "This revision of MCP has no sessions; use POST",
        ));
    }
    let id = headers.get(SESSION_ID).and_then(|id| id.to_str().ok());
    id.ok_or_else(|| {
        Refusal::bad_request(
            "Send `initialize` first, and then its Mcp-Session-Id header with every request",
        )
    })
}

async fn session(admitted: &Admitted, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
    if headers
        .get(PROTOCOL_VERSION)
        .is_some_and(|version| version.to_str().ok().and_then(Revision::parse).is_none())
    {
        return Err(Refusal::bad_request(format!(
            "MCP-Protocol-Version must be one of {}",
            Revision::ALL.map(Revision::as_str).join(", ")
        )));
    }
    admitted.find_session(session_id(headers)?, headers).await
}

async fn in_session(
    admitted: &Admitted,
    session: &Arc<Session>,
    message: Message<'_>,
) -> Result<Response, Refusal> {
    let changed = session.replica().filter(|replica| replica.note(&message));
    let handle = |outlet: &Outlet| session.handle(message, outlet);
    let response = exchange(admitted, handle, |_| StatusCode::OK).await;
    once_saved(changed, response).await
}
async fn batch(
    admitted: &Admitted,
    session: &Arc<Session>,
    text: &str,
) -> Result<Response, Refusal> {
    let mut changed = None;
    if let Some(replica) = session.replica() {
        let depth = session.limits().size(Limit::JsonDepth);
        for item in serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default() {
            if let Ok(message) = Message::parse(item.get(), depth)
                && replica.note(&message)
            {
                changed = Some(replica);
            }
        }
    }
    let status = |error: Option<i64>| error.map_or(StatusCode::OK, |_| StatusCode::BAD_REQUEST);
    let response = exchange(admitted, |outlet| session.receive(text, outlet), status).await;
    once_saved(changed, response).await
}
/// What an agent has been told is settled must outlast this host.
async fn once_saved(
    changed: Option<&Arc<Replica>>,
    response: Response,
) -> Result<Response, Refusal> {
    if let Some(replica) = changed {
        Box::pin(replica.saved()).await?;
    }
    Ok(response)
}

/// `status` gives the status for a response's error code.
async fn exchange(
    admitted: &Admitted,
    handle: impl FnOnce(&Outlet) -> Handled,
    status: fn(Option<i64>) -> StatusCode,
) -> Response {
    let (outlet, mut receiver) = Outlet::for_response(admitted.account.clone());
    let handled = match &admitted.account {
        Some(account) => account.traffic.meter(|| handle(&outlet)).0,
        None => handle(&outlet),
    };
    let handled = match handled {
        Handled::Reply(reply) if reply.text.len() > Held::FREE => {
            Handled::Reply(outlet.count(reply))
        }
        other => other,
    };
    let whole = |response: Outgoing| json(status(response.error), response.into_bytes());
    match handled {
        Handled::Done => StatusCode::ACCEPTED.into_response(),
        Handled::Reply(reply) => match outlet.finish(receiver) {
            Some(receiver) if !receiver.is_empty() => events(
                admitted,
                messages(receiver).chain(stream::iter([event(reply)])),
            ),
            _ => whole(reply),
        },
        Handled::Later => {
            drop(outlet);
            // An answer that takes long becomes a stream, which has keep-alives.
            let first = tokio::time::timeout(sse::KEEP_ALIVE, receiver.recv()).await;
            match first.unwrap_or_default() {
                Some(response) if response.is_response => whole(response),
                first => events(
                    admitted,
                    stream::iter(first.map(event)).chain(messages(receiver)),
                ),
            }
        }
    }
}

/// Streams what an outlet carries, up to its response.
fn messages(receiver: Receiver<Outgoing>) -> impl Stream<Item = Bytes> {
    stream::unfold(Some(receiver), async |receiver| {
        let mut receiver = receiver?;
        let message = receiver.recv().await?;
        let rest = (!message.is_response).then_some(receiver);
        Some((event(message), rest))
    })
}

/// A stream lasts no longer than the token that opened it.
fn events(admitted: &Admitted, events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let who = admitted.who.clone();
    sse::response(events.take_until(async move { who.ended().await }))
}
