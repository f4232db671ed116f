//! The transport of MCP 2024-11-05: one stream brings all of the server's messages, and names the
//! address to which the host POSTs its own.

use std::{convert::Infallible, pin::pin};

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use url::Url;
use vivarium_policy::Limit;
use vivarium_protocol::RpcError;
use vivarium_sandbox::server::{Line, Purpose};

use super::{
    End,
    events::EventStream,
    http::{HttpClient, HttpRequest, Reply},
    next_line,
    upstream::NOT_REPEATED,
};

pub(super) async fn carry(
    http: &HttpClient<'_>,
    first: Line,
    lines: &mut mpsc::Receiver<Line>,
) -> End {
    let (upstream, (found, endpoint)) = (http.upstream, oneshot::channel());
    let mut events = EventStream::naming_endpoint(found);
    let mut stream = pin!(http.send(HttpRequest::get(&events), &mut events));
    let patience = upstream.link.time_limit(Limit::HandshakeTime);
    let named = tokio::select! {
        named = timeout(patience, endpoint) => named.ok().and_then(Result::ok),
        reply = &mut stream => match reply {
            Ok(Reply::Refused(refusal)) if matches!(refusal.status.as_u16(), 401 | 403) => {
                return End::Lost(RpcError::internal(refusal.explain(upstream)));
            }
            _ => None,
        },
    };
    let Some(named) = named else {
        return End::Unspoken(first, String::new());
    };
    let own = upstream.address.url();
    let Some(endpoint) = own
        .join(&named)
        .ok()
        .filter(|it| it.origin() == own.origin())
    else {
        let message = "The remote server wants its messages sent to another origin";
        return End::Lost(RpcError::internal(message));
    };
    upstream.link.set_separate(false);
    let reply = tokio::select! {
        reply = stream => reply,
        never = post_all(http, &endpoint, first, lines) => match never {},
    };
    End::Lost(RpcError::internal(match reply {
        Err(error) => upstream.explain(&error),
        Ok(_) => format!("The remote server has ended its stream. {NOT_REPEATED}"),
    }))
}

/// Sends each message once the one before it has been accepted, which keeps their order.
async fn post_all(
    http: &HttpClient<'_>,
    endpoint: &Url,
    mut line: Line,
    lines: &mut mpsc::Receiver<Line>,
) -> Infallible {
    let upstream = http.upstream;
    loop {
        upstream.output.note_sent(line.purpose);
        let request = HttpRequest {
            url: Some(endpoint),
            ..HttpRequest::post(&line.text)
        };
        let (patience, mut events) = (
            upstream.link.time_limit(Limit::WallTime),
            Default::default(),
        );
        let why = match timeout(patience, http.send(request, &mut events)).await {
            Ok(Ok(Reply::Refused(refusal))) => Some(refusal.explain(upstream)),
            Ok(Err(error)) => Some(upstream.explain(&error)),
            Ok(Ok(_)) | Err(_) => None,
        };
        if let (Purpose::Request(id), Some(why)) = (line.purpose, why) {
            upstream.output.fail(id, why).await;
        }
        drop(line);
        line = next_line(lines).await;
    }
}
