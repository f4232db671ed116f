//! Streamable HTTP, in every revision: each message is a POST.

use std::{collections::HashMap, future::pending, pin::pin, time::Duration};

use futures_util::{
    FutureExt as _, StreamExt as _,
    future::{AbortHandle, Abortable, Fuse, FusedFuture as _},
    stream::FuturesUnordered,
};
use http::StatusCode;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use vivarium_egress::Error;
use vivarium_policy::Limit;
use vivarium_protocol::{Method, Revision, RpcError, code, jsonrpc};
use vivarium_sandbox::server::{Line, Purpose};

use super::{
    End, UNDELIVERED,
    events::{EventStream, answers},
    http::{HttpClient, HttpRequest, Refusal, Reply},
    next_line,
    upstream::NOT_REPEATED,
};
use crate::backoff::backoff;

/// Further messages wait in the queue.
const MAX_POSTS: usize = 1024;
/// A stream is taken up again this often in a row with nothing new, before that is slowed or ended.
const QUICK_RETRIES: u32 = 3;
/// A stream that has lasted this long has not failed.
const STEADY: Duration = Duration::from_secs(10);
/// A server that has only MCP 2026-07-28 refuses `initialize` with one of these.
const MODERN_ERRORS: [i64; 5] = [
    code::HEADER_MISMATCH,
    code::MISSING_CLIENT_CAPABILITY,
    code::UNSUPPORTED_VERSION,
    code::METHOD_NOT_FOUND,
    code::INVALID_PARAMS,
];

pub(super) async fn carry(
    http: &HttpClient<'_>,
    first: Line,
    lines: &mut mpsc::Receiver<Line>,
) -> End {
    let link = &http.upstream.link;
    link.set_separate(true);
    let mut posts = FuturesUnordered::new();
    let mut requests = HashMap::<u64, AbortHandle>::new();
    let mut listening = pin!(Fuse::terminated());
    let (mut is_first, mut has_listened) = (true, false);
    // What follows a notification or a setting waits for it, as it would on a pipe.
    let mut is_held_up = false;
    let mut next = Some(first);
    let end = loop {
        if let Some(line) = next.take() {
            let (abort, registration) = AbortHandle::new_pair();
            let is_stateless = link.revision() == Some(Revision::NEWEST);
            match line.purpose {
                Purpose::Request(id) => {
                    requests.insert(id, abort);
                }
                Purpose::Cancellation(id) => {
                    if let Some(request) = requests.get(&id) {
                        request.abort();
                    }
                    // With no session, closing the request's stream is what cancels it.
                    if is_stateless {
                        continue;
                    }
                }
                Purpose::Other => {}
            }
            let purpose = line.purpose;
            let holds_up = purpose == Purpose::Other || line.is_setting;
            is_held_up = holds_up;
            let post = Abortable::new(post(http, line, is_first), registration);
            posts.push(post.map(move |end| (purpose, holds_up, end.ok().flatten())));
            is_first = false;
        }
        tokio::select! {
            biased;
            Some((purpose, held_up, end)) = posts.next() => {
                is_held_up &= !held_up;
                match (purpose, end) {
                    (_, Some(end)) => break end,
                    (Purpose::Request(id), None) => {
                        requests.remove(&id);
                    }
                    (Purpose::Cancellation(_), None) => {}
                    // The first notification is the one that ends the handshake.
                    (Purpose::Other, None) => {
                        if !has_listened && link.revision() != Some(Revision::NEWEST) {
                            has_listened = true;
                            listening.set(listen(http).fuse());
                        }
                    }
                }
            }
            line = next_line(lines), if !is_held_up && posts.len() < MAX_POSTS => {
                next = Some(line);
            }
            end = &mut listening, if !listening.is_terminated() => break end,
        }
    };
    // Each request that the server took gets its own outcome. Whatever still waits after that has
    // not run, which is what the link's last error says.
    let finishing = async { while posts.next().await.is_some() {} };
    if timeout(link.time_limit(Limit::WallTime), finishing)
        .await
        .is_err()
    {
        let message = format!("The remote server has ended its session. {NOT_REPEATED}");
        return End::Lost(RpcError::internal(message));
    }
    end
}

/// Sends one message, and passes on what comes back. Gives the link's end, if that has come.
async fn post(http: &HttpClient<'_>, line: Line, is_first: bool) -> Option<End> {
    let upstream = http.upstream;
    upstream.output.note_sent(line.purpose);
    let Purpose::Request(id) = line.purpose else {
        return tell(http, &line).await;
    };
    let is_subscription =
        |(name, value): &(_, String)| *name == "mcp-method" && value == Method::Listen.name();
    if line.headers.iter().any(is_subscription) {
        keep_subscribed(http, &line, id).await;
        return None;
    }
    // A setting holds up the link, so it waits for no other call, and not for long.
    if line.is_setting {
        let patience = upstream.link.time_limit(Limit::HandshakeTime);
        let asking = Box::pin(timeout(patience, ask(http, line, id, is_first)));
        return match asking.await {
            Ok(end) => end,
            Err(_) => {
                let why = "The remote server did not answer".into();
                upstream.output.fail(id, why).await;
                None
            }
        };
    }
    let _open = upstream.open_calls.acquire().await;
    ask(http, line, id, is_first).await
}

/// Sends a request, and passes on its answer or why there is none.
async fn ask(http: &HttpClient<'_>, line: Line, id: u64, is_first: bool) -> Option<End> {
    let upstream = http.upstream;
    let mut events = EventStream::answering(id);
    let reply = http.send(request_for(&line), &mut events).await;
    let why = match reply {
        _ if events.has_opened => resume(http, &mut events, reply).await?,
        Ok(Reply::Refused(refusal)) => return refused(http, line, refusal, is_first).await,
        Ok(Reply::Body(text)) if text.is_empty() => {
            format!("The remote server sent no answer. {NOT_REPEATED}")
        }
        Ok(Reply::Body(text)) if text.contains("\"jsonrpc\"") => {
            let is_answer = answers(&text, id);
            upstream.output.reserve().await.send(text, Some(id));
            if is_answer {
                return None;
            }
            "The remote server's response did not answer the request".into()
        }
        Ok(_) => "The remote server answered with something that is not MCP".into(),
        Err(error) => upstream.explain(&error),
    };
    upstream.output.fail(id, why).await;
    None
}

fn request_for(line: &Line) -> HttpRequest<'_> {
    let mut request = HttpRequest::post(&line.text);
    for (name, value) in &line.headers {
        let header = (name.to_string(), value.as_bytes().into());
        request.headers.push(header);
    }
    request
}

/// Sends a notification or a response.
async fn tell(http: &HttpClient<'_>, line: &Line) -> Option<End> {
    let patience = http.upstream.link.time_limit(Limit::HandshakeTime);
    let mut events = EventStream::default();
    match timeout(patience, http.send(request_for(line), &mut events)).await {
        Ok(Ok(Reply::Refused(refusal))) if refusal.status == StatusCode::NOT_FOUND => {
            lost_session(http, &refusal)
        }
        _ => None,
    }
}

/// Takes up a request's stream until it has given the answer. Returns why it did not.
async fn resume(
    http: &HttpClient<'_>,
    events: &mut EventStream,
    mut reply: Result<Reply, Error>,
) -> Option<String> {
    let mut fruitless = 0;
    while !events.is_answered {
        let may_go_on = matches!(reply, Ok(Reply::Streamed) | Err(Error::Network { .. }));
        if !may_go_on || events.last_id.is_none() || fruitless == QUICK_RETRIES {
            return Some(match reply {
                Err(error @ Error::Limit(_)) => error.to_string(),
                _ => format!("The remote server's response ended with no answer. {NOT_REPEATED}"),
            });
        }
        let before = events.last_id.clone();
        sleep(events.pause()).await;
        reply = http.send(HttpRequest::get(events), events).await;
        fruitless = if events.last_id == before {
            fruitless + 1
        } else {
            0
        };
    }
    None
}

async fn refused(
    http: &HttpClient<'_>,
    line: Line,
    refusal: Refusal,
    is_first: bool,
) -> Option<End> {
    let (upstream, status) = (http.upstream, refusal.status.as_u16());
    let Purpose::Request(id) = line.purpose else {
        return None;
    };
    let is_about_message = matches!(status, 400 | 404 | 405);
    let stated = refusal.stated_error().filter(|stated| {
        if is_first {
            is_about_message && MODERN_ERRORS.contains(&stated.error.code)
        } else {
            stated.id == id
                && !matches!(status, 401 | 403)
                && !(status == 404 && http.has_session())
        }
    });
    if let Some(stated) = stated {
        let text = jsonrpc::error(Some(&id.into()), &stated.error);
        upstream.output.reserve().await.send(text, Some(id));
        return None;
    }
    if is_first && is_about_message {
        return Some(End::Unspoken(line, refusal.explain(upstream)));
    }
    let end = lost_session(http, &refusal);
    if end.is_none() {
        upstream.output.fail(id, refusal.explain(upstream)).await;
    }
    end
}

/// MCP has a server answer 404 for a session that it does not know. Many answer 400, and say why.
fn lost_session(http: &HttpClient<'_>, refusal: &Refusal) -> Option<End> {
    let is_lost = http.has_session()
        && match refusal.status {
            StatusCode::NOT_FOUND => true,
            StatusCode::BAD_REQUEST => refusal.mentions("session") || refusal.mentions("initializ"),
            _ => false,
        };
    is_lost.then(|| {
        let message = format!("The session has ended. {}", refusal.explain(http.upstream));
        End::Lost(RpcError::new(UNDELIVERED, message))
    })
}

/// Holds open the stream on which a server of the handshake's revisions speaks unasked, if it has
/// one.
async fn listen(http: &HttpClient<'_>) -> End {
    let (mut events, mut failures) = (EventStream::default(), 0);
    loop {
        let began = Instant::now();
        match http.send(HttpRequest::get(&events), &mut events).await {
            Ok(Reply::Refused(refusal)) if events.has_opened => {
                if let Some(end) = lost_session(http, &refusal) {
                    return end;
                }
            }
            Ok(Reply::Refused(refusal)) if refusal.status.is_server_error() => {}
            Ok(Reply::Refused(_) | Reply::Body(_)) | Err(Error::Denied(_)) => {
                return pending().await;
            }
            Ok(Reply::Streamed) | Err(_) => {}
        }
        pause_after(began, &mut failures, &events).await;
    }
}

/// Holds a `subscriptions/listen` open. It has no effect of its own, so it can be sent again.
async fn keep_subscribed(http: &HttpClient<'_>, line: &Line, id: u64) {
    let mut failures = 0;
    loop {
        let (began, mut events) = (Instant::now(), EventStream::answering(id));
        match http.send(request_for(line), &mut events).await {
            Ok(Reply::Refused(refusal)) if refusal.status.is_server_error() => {}
            Ok(Reply::Refused(_) | Reply::Body(_)) | Err(Error::Denied(_)) => return,
            Ok(Reply::Streamed) | Err(_) => {}
        }
        pause_after(began, &mut failures, &events).await;
    }
}

async fn pause_after(began: Instant, failures: &mut u32, events: &EventStream) {
    *failures = if began.elapsed() < STEADY {
        *failures + 1
    } else {
        0
    };
    let slowed = failures.checked_sub(QUICK_RETRIES).map(backoff);
    sleep(events.pause().max(slowed.unwrap_or_default())).await;
}
