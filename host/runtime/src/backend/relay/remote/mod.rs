//! The link to a server that runs elsewhere: Streamable HTTP, the older HTTP+SSE, or a WebSocket.
//!
//! Each transport takes the host's [`Line`]s and gives the server's messages, as a guest's pipes
//! do. All of it leaves through the deployment's egress, under the session's permit.

mod credentials;
mod era;
mod events;
mod http;
mod http_sse;
mod output;
mod socket;
mod streamable;
mod upstream;

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;
use vivarium_package::RemoteAddress;
use vivarium_protocol::RpcError;
use vivarium_sandbox::server::Line;

use self::{era::Era, http::HttpClient, upstream::Upstream};
use super::{inbound::Inbound, server::Server};

/// The code of the error for a request that is known not to have run, and that a new link may
/// carry. It lies outside the range that JSON-RPC reserves, and no server's error keeps it.
pub(super) const UNDELIVERED: i64 = -31_999;
const QUEUED_OUTPUT: usize = 16;
/// How long a server gets to hear that its session is over.
const GOODBYE_TIME: Duration = Duration::from_millis(500);

/// Why a transport carries no more.
enum End {
    Lost(RpcError),
    /// The server does not speak this transport. It did not take the first line, for this reason.
    Unspoken(Line, String),
}

/// Carries a server's messages until it is stopped or its connection is lost. `converse` begins
/// with the handshake.
pub(super) async fn run(
    server: &Arc<Server>,
    address: &RemoteAddress,
    lines: mpsc::Receiver<Line>,
    closing: &CancellationToken,
    converse: impl Future<Output = ()> + Send + 'static,
) -> Result<(), RpcError> {
    let (stop, scope) = (server.link.stop(), &server.attachment.context().scope);
    let preparing = async {
        let slot = server.attachment.deployment().servers.slots.take(server);
        Ok::<_, RpcError>((slot.await?, Era::recall(scope, &server.release).await))
    };
    let prepared = closing.run_until_cancelled(stop.run_until_cancelled(preparing));
    let Some((_slot, era)) = prepared.await.flatten().transpose()? else {
        return Ok(());
    };
    let (output, said) = mpsc::channel(QUEUED_OUTPUT);
    let upstream = Upstream::new(server, address, output)?;
    if era == Some(Era::Stateless) {
        server.requests.become_stateless();
    }
    tokio::spawn(converse);

    let carrying = async move {
        let http = HttpClient::new(&upstream);
        let remembering = async {
            server.introduced().await;
            let found = Era::of(server, address);
            if era != Some(found) {
                Era::remember(scope, &server.release, Some(found)).await;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            () = closing.cancelled() => Ok(()),
            lost = carry(&http, era, lines) => Err(lost),
            never = remembering => never,
        };
        if era.is_some() && !server.is_introduced() && !closing.is_cancelled() {
            Era::remember(scope, &server.release, None).await;
        }
        // Nothing more may leave under a permit or a secret that is out of date.
        if outcome.is_ok() && server.fits() {
            let _ = timeout(GOODBYE_TIME, http.end_session()).await;
        }
        outcome
    };
    let inbound = Inbound::new(server);
    let reading = stop.run_until_cancelled(inbound.read(said));
    tokio::join!(Box::pin(carrying), reading).0
}

/// Tries the transport that the server is remembered to speak, and then the other.
async fn carry(
    http: &HttpClient<'_>,
    era: Option<Era>,
    mut lines: mpsc::Receiver<Line>,
) -> RpcError {
    if http.upstream.address.is_socket() {
        return socket::carry(http.upstream, lines).await;
    }
    let mut first = next_line(&mut lines).await;
    if era == Some(Era::HttpSse) {
        match http_sse::carry(http, first, &mut lines).await {
            End::Lost(error) => return error,
            End::Unspoken(line, _) => first = line,
        }
    }
    let (first, refusal) = match streamable::carry(http, first, &mut lines).await {
        End::Lost(error) => return error,
        End::Unspoken(line, refusal) => (line, refusal),
    };
    match http_sse::carry(http, first, &mut lines).await {
        End::Lost(error) => error,
        End::Unspoken(..) => RpcError::internal(format!(
            "{refusal}. It has no stream of HTTP+SSE either, so check the address"
        )),
    }
}

/// The link keeps the sender for as long as it lives, so the queue never ends.
async fn next_line(lines: &mut mpsc::Receiver<Line>) -> Line {
    match lines.recv().await {
        Some(line) => line,
        None => std::future::pending().await,
    }
}
