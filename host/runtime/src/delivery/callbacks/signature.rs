//! Signing POSTs as Standard Webhooks specifies.

use base64::{
    Engine as _, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use bytes::Bytes;
use hmac::{Hmac, Mac as _};
use sha2::Sha256;
use vivarium_egress::{Error, PostAnswer, Poster};
use vivarium_policy::Destination;
use vivarium_store::Millis;

/// Receivers' libraries take a secret with or without its padding.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The bytes of a secret. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, PartialEq)]
pub struct SigningKey(Vec<u8>);

#[derive(Debug, thiserror::Error)]
#[error(
    "a signing secret is `whsec_` and 24 to 64 bytes in base64. To make one: echo whsec_$(openssl rand -base64 32)"
)]
pub struct InvalidSigningKey;

impl std::str::FromStr for SigningKey {
    type Err = InvalidSigningKey;

    /// The prefix may be left out, as receivers' libraries allow.
    fn from_str(text: &str) -> Result<Self, InvalidSigningKey> {
        match LENIENT.decode(text.strip_prefix(Self::PREFIX).unwrap_or(text)) {
            Ok(bytes) if (24..=64).contains(&bytes.len()) => Ok(Self(bytes)),
            _ => Err(InvalidSigningKey),
        }
    }
}

impl SigningKey {
    pub(crate) const PREFIX: &str = "whsec_";

    fn mac(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes any key");
        for part in parts {
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }

    /// The token with which a receiver fetches the blobs that its events refer to. It names the
    /// deployment, since several may share a secret. No POST's id has a space, so no POST's
    /// signature is the same.
    pub(super) fn blob_token(&self, tenant: &str, deployment: &str) -> String {
        let message = format!("blobs of {tenant}/{deployment}");
        format!("viv_blob_{}", hex::encode(self.mac(&[message.as_bytes()])))
    }
}

/// Sends signed POSTs to one URL.
pub(super) struct SignedPoster {
    poster: Poster,
    key: SigningKey,
    /// The key that `key` replaced, and until when that signs too.
    earlier_key: Option<(SigningKey, Millis)>,
}

impl SignedPoster {
    pub fn new(poster: Poster, key: SigningKey, earlier_key: Option<(SigningKey, Millis)>) -> Self {
        Self {
            poster,
            key,
            earlier_key,
        }
    }

    pub fn destination(&self) -> &Destination {
        self.poster.url().destination()
    }

    pub async fn post(&mut self, post: Post, now: Millis) -> Result<PostAnswer, Error> {
        let seconds = (now / 1000).to_string();
        let preamble = format!("{}.{seconds}.", post.id);
        let sign = |key: &SigningKey| {
            let mac = key.mac(&[preamble.as_bytes(), &post.body]);
            format!("v1,{}", STANDARD.encode(mac))
        };
        let mut signature = sign(&self.key);
        if let Some((key, until)) = &self.earlier_key
            && now < *until
        {
            signature = format!("{signature} {}", sign(key));
        }
        let mut headers = vec![
            ("webhook-id", post.id),
            ("webhook-timestamp", seconds),
            ("webhook-signature", signature),
        ];
        headers.extend(post.header);
        self.poster.post(&headers, post.body).await
    }
}

/// One message to a receiver.
pub(super) struct Post {
    pub id: String,
    pub body: Bytes,
    /// A header besides those of Standard Webhooks.
    pub header: Option<(&'static str, String)>,
}
