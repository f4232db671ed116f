//! Reading a request's body within the limits and the tenant's `memory`.

use axum::body::{Body, Bytes, HttpBody as _};
use futures_util::StreamExt as _;
use vivarium_policy::{Limit, LimitReached, Limits};
use vivarium_quota::{Account, Held, parsing_overhead};

/// Reads a whole body, within `message-size` and `handshake-time`. It counts towards the tenant's
/// `memory` until the second result is dropped.
pub(crate) async fn read(
    body: Body,
    limits: &Limits,
    account: Option<&Account>,
) -> Result<(Bytes, Option<Held>), LimitReached> {
    if body.size_hint().lower() > limits.get(Limit::MessageSize) {
        return Err(limits.reached(Limit::MessageSize));
    }
    let reading = collect(body, limits, account);
    match tokio::time::timeout(limits.time(Limit::HandshakeTime), reading).await {
        Ok(read) => read,
        Err(_) => Err(limits.reached(Limit::HandshakeTime)),
    }
}

async fn collect(
    body: Body,
    limits: &Limits,
    account: Option<&Account>,
) -> Result<(Bytes, Option<Held>), LimitReached> {
    let mut chunks = body.into_data_stream();
    let mut whole = Vec::new();
    let mut held = account.map(Account::hold);
    while let Some(chunk) = chunks.next().await {
        let chunk = match chunk {
            Ok(chunk) if whole.len() + chunk.len() <= limits.size(Limit::MessageSize) => chunk,
            _ => return Err(limits.reached(Limit::MessageSize)),
        };
        if let Some(held) = &mut held {
            held.cover(whole.len() + chunk.len())?;
        }
        whole.extend_from_slice(&chunk);
    }
    Ok((whole.into(), held))
}

/// A large message is parsed only if the tenant has room for what that makes of it.
pub(crate) fn require_room_to_parse(account: &Account, text: &str) -> Result<(), LimitReached> {
    if text.len() > Held::FREE {
        account.hold_message(parsing_overhead(text))?;
    }
    Ok(())
}
