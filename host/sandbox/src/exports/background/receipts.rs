//! The record that a signed delivery has committed, with the answer that it got.
//!
//! A receipt is an entry in one of the host's buckets, read and written by the delivery's own
//! transaction. So it commits with the delivery, makes a rival's commit conflict, and counts
//! towards `store-bytes`.
//!
//! Receipts fall into shards by the first digits of their keys, and a delivery makes room only in
//! its own shard. There is no counter for different deliveries to conflict over.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use vivarium_policy::{Limit, Limits};
use vivarium_protocol::{Digest, json};
use vivarium_store::{Millis, Scope, Transaction};

use crate::{ErrorKind, Failure, HttpResponse};

const BUCKET: &str = "vivarium/receipts";
const KEY_DIGITS: usize = 32;
/// A deployment's receipts take one part in this many of `store-bytes`, up to [`MAX_TOTAL_BYTES`].
const SHARE: usize = 8;
const MAX_TOTAL_BYTES: usize = 8 << 20;
/// A shard of this size fits in one page of a scan.
const MAX_SHARD_BYTES: usize = 64 << 10;
/// A receipt that would be larger keeps only the status.
const MAX_RECEIPT_BYTES: usize = 1024;
/// What the store charges for an entry besides its value: its bucket, its key and its row.
const ENTRY_OVERHEAD: usize = BUCKET.len() + KEY_DIGITS + 32;

/// What a delivery and all its replays have in common.
pub(super) struct DeliveryId {
    key: String,
    /// Until this time the delivery's signature lets a replay in, so its receipt must stay.
    replayable_until: Option<Millis>,
}

#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Millis>,
    status: u16,
    /// The values and the body are in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    body: String,
}

/// The keys of the receipts that must go when one more is kept.
pub(super) struct Evictions(Vec<String>);

impl DeliveryId {
    pub fn new(digest: Digest, replayable_until: Option<Millis>) -> Self {
        Self {
            key: digest.to_hex()[..KEY_DIGITS].into(),
            replayable_until,
        }
    }

    /// Returns the answer that the delivery got, if it has committed.
    pub async fn earlier_answer(
        &self,
        transaction: &mut Transaction,
    ) -> Result<Option<HttpResponse>, Failure> {
        let Some(stored) = transaction.get(BUCKET, &self.key).await? else {
            return Ok(None);
        };
        let Receipt {
            status,
            headers,
            body,
            ..
        } = Receipt::read(&stored)?;
        let decode = |text: String| BASE64_STANDARD.decode(text).map_err(damaged);
        let headers = headers
            .into_iter()
            .map(|(name, value)| Ok((name, decode(value)?)));
        Ok(Some(HttpResponse {
            status,
            headers: headers.collect::<Result<_, Failure>>()?,
            body: decode(body)?,
        }))
    }

    /// Chooses the oldest receipts that can go. It reads outside the delivery's transaction, so as
    /// not to conflict.
    pub async fn make_room(&self, scope: &Scope, limits: &Limits) -> Result<Evictions, Failure> {
        let mut room = (limits.size(Limit::StoreBytes) / SHARE).min(MAX_TOTAL_BYTES);
        let mut digits = 0;
        while room > MAX_SHARD_BYTES {
            room /= 16;
            digits += 1;
        }
        // The time is read first, so that a receipt goes only if its delivery's time had run out
        // before the scan.
        let now = scope.now();
        let shard = scope
            .begin()
            .scan(BUCKET, &self.key[..digits], None, usize::MAX)
            .await?;
        let (mut used, mut evictable) = (0, Vec::new());
        for (key, stored) in shard {
            let Receipt { at, until, .. } = Receipt::read(&stored)?;
            let size = ENTRY_OVERHEAD + stored.len();
            used += size;
            if until.is_none_or(|until| until < now) {
                evictable.push((at, key, size));
            }
        }
        evictable.sort();
        let mut oldest = evictable.into_iter();
        let mut evictions = Vec::new();
        while used > 0 && used + ENTRY_OVERHEAD + MAX_RECEIPT_BYTES > room {
            let Some((_, key, size)) = oldest.next() else {
                let message = format!(
                    "There is no room to remember more deliveries until earlier ones expire. They may take an eighth \
                     of the limit store-bytes, and {} MiB at most",
                    MAX_TOTAL_BYTES >> 20
                );
                return Err(Failure::new(ErrorKind::Limit, message));
            };
            used -= size;
            evictions.push(key);
        }
        Ok(Evictions(evictions))
    }

    /// Adds the delivery's receipt to its transaction.
    pub fn record(
        &self,
        transaction: &mut Transaction,
        now: Millis,
        evictions: Evictions,
        response: &HttpResponse,
    ) -> Result<(), Failure> {
        let bare = || Receipt {
            at: now,
            until: self.replayable_until,
            status: response.status,
            ..Receipt::default()
        };
        let header_bytes: usize = response
            .headers
            .iter()
            .map(|(name, value)| 1 + name.len() + value.len())
            .sum();
        let whole = (header_bytes + response.body.len() <= MAX_RECEIPT_BYTES).then(|| {
            let headers = response
                .headers
                .iter()
                .map(|(name, value)| (name.clone(), BASE64_STANDARD.encode(value)));
            json::to_string(&Receipt {
                headers: headers.collect(),
                body: BASE64_STANDARD.encode(&response.body),
                ..bare()
            })
        });
        let stored = whole
            .filter(|whole| whole.len() <= MAX_RECEIPT_BYTES)
            .unwrap_or_else(|| json::to_string(&bare()));
        for key in evictions.0 {
            transaction.delete(BUCKET, &key)?;
        }
        Ok(transaction.set(BUCKET, &self.key, stored.into())?)
    }
}

impl Receipt {
    fn read(stored: &[u8]) -> Result<Self, Failure> {
        serde_json::from_slice(stored).map_err(damaged)
    }
}

fn damaged(cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        ErrorKind::Other,
        format!("The record of an earlier delivery cannot be read: {cause}"),
    )
}
