//! MCP or MCPL on a WebSocket, with one message in each frame.

use tokio::sync::mpsc;
use vivarium_egress::{Error, Metering, NetworkFault, Received, Socket, SocketMessage};
use vivarium_protocol::RpcError;
use vivarium_sandbox::server::Line;

use super::{
    next_line,
    upstream::{NOT_REPEATED, Upstream},
};

/// Returns why the connection ended.
pub(super) async fn carry(upstream: &Upstream, mut lines: mpsc::Receiver<Line>) -> RpcError {
    let mut socket = match connect(upstream).await {
        Ok(socket) => socket,
        Err(error) => return RpcError::internal(upstream.explain(&error)),
    };
    let output = &upstream.output;
    loop {
        // The socket is read only when the host has room, and written to meanwhile.
        let hearing = async { (output.reserve().await, socket.receive().await) };
        tokio::select! {
            line = next_line(&mut lines) => {
                output.note_sent(line.purpose);
                let message = SocketMessage::Text(line.text);
                if let Err(error) = socket.send(upstream.link.permit(), message).await {
                    return RpcError::internal(upstream.explain(&error));
                }
            }
            (slot, heard) = hearing => {
                let text = match heard {
                    Received::Message(SocketMessage::Text(text)) => text,
                    Received::Message(SocketMessage::Binary(bytes)) => {
                        String::from_utf8_lossy(&bytes).into_owned()
                    }
                    Received::Closed { reason, .. } => return closed(&reason),
                };
                output.note_read(text.len());
                slot.send(text, None);
            }
        }
    }
}

fn closed(reason: &str) -> RpcError {
    let colon = if reason.is_empty() { "" } else { ": " };
    RpcError::internal(format!(
        "The connection to the remote server has ended{colon}{reason}. {NOT_REPEATED}"
    ))
}

/// The official SDKs' servers insist on the subprotocol `mcp`, and most others know of none.
async fn connect(upstream: &Upstream) -> Result<Socket, Error> {
    let (egress, permit) = (upstream.egress(), upstream.link.permit());
    let url = upstream.credentials.added_to(upstream.address.url());
    let plain = &upstream.credentials.headers;
    let named = [
        &plain[..],
        &[("sec-websocket-protocol".into(), "mcp".into())],
    ]
    .concat();
    let open = |headers| egress.connect_socket_as(Metering::Relayed, permit, url.as_str(), headers);
    match open(&named[..]).await {
        Err(Error::Network {
            fault: NetworkFault::Upgrade,
            ..
        }) => open(&plain[..]).await,
        opened => opened,
    }
}
