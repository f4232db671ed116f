//! Reading the body of a delivery whose sender is not known yet.

use axum::{
    body::{Body, HttpBody as _},
    http::StatusCode,
};
use futures_util::StreamExt as _;
use vivarium_policy::{Limit, Limits, Preamble};
use vivarium_runtime::{Unverified, Verifier, Webhook};

use crate::{refusal::Refusal, unverified::UnverifiedBody};

/// How much of a body is hashed, past `message-size`, to learn whether its sender may be told of
/// that limit.
const MAX_HASHED_BYTES: usize = 64 << 20;

/// This answer is the same whether or not the deployment or the webhook exists.
fn unauthorized() -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "The signature or token is missing or wrong. A webhook with no signature takes its own token, as \
         `Authorization: Bearer TOKEN` or `?token=TOKEN`",
    )
}

/// Reads the body as if it might be signed, so that an early answer does not show that it cannot
/// be.
pub(super) async fn refuse_after_reading(body: Body) -> Refusal {
    follow(body, &Limits::default(), |_| {}).await;
    unauthorized()
}

/// Returns the body, if it has the signature that its sender claims. One that cannot be kept is
/// still hashed, so that only its true sender learns why. Only the log learns why it was not let in.
pub(super) async fn read(
    webhook: &Webhook,
    body: Body,
    mut verifier: Result<Verifier, Unverified>,
    room: UnverifiedBody<'_>,
    limits: &Limits,
) -> Result<(Vec<u8>, Preamble), Refusal> {
    let limit = limits.size(Limit::MessageSize);
    let (mut kept, mut size) = (verifier.is_ok().then_some(room), 0);
    let take = |chunk: &[u8]| {
        size += chunk.len();
        if let Ok(verifier) = &mut verifier {
            verifier.update(chunk);
        }
        if size > limit {
            kept = None;
        }
        if let Some(kept) = &mut kept {
            kept.append(chunk);
        }
    };
    let is_whole = follow(body, limits, take).await;
    let verified = match verifier {
        Ok(verifier) if is_whole => verifier.verify(),
        Ok(_) => Err(Unverified::Unread),
        Err(why) => Err(why),
    };
    match (verified, kept.and_then(UnverifiedBody::finish)) {
        (Ok(preamble), Some(body)) => Ok((body, preamble)),
        (Ok(_), None) if size > limit => Err(limits.reached(Limit::MessageSize).into()),
        (Ok(_), None) => Err(Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "Too many large deliveries are arriving at once",
        )),
        (Err(why), _) => {
            webhook.log_refusal(&why);
            Err(unauthorized())
        }
    }
}

/// Hands over each chunk of a body. Returns false if it is too large or too slow, or breaks off.
async fn follow(body: Body, limits: &Limits, mut take: impl FnMut(&[u8])) -> bool {
    let mut room = limits.size(Limit::MessageSize).max(MAX_HASHED_BYTES);
    if body.size_hint().lower() > room as u64 {
        return false;
    }
    let mut chunks = body.into_data_stream();
    let reading = async {
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.ok()?;
            room = room.checked_sub(chunk.len())?;
            take(&chunk);
        }
        Some(())
    };
    let read = tokio::time::timeout(limits.time(Limit::HandshakeTime), reading).await;
    matches!(read, Ok(Some(())))
}
