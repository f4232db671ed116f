//! Checking a delivery's HMAC, and making one for a test.

use base64::{
    Engine as _, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use hmac::{Hmac, Mac as _};
use sha2::Sha256;
use vivarium_egress::Secrets;
use vivarium_policy::{Encoding, Name, Preamble, SecretEncoding, Signature};
use vivarium_store::Millis;

use super::Unverified;

/// Some senders show their secrets without padding.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
const SECRET_PREFIX: &str = "whsec_";

/// Follows a body, to tell whether it has a signature that its sender claims.
pub struct Verifier {
    mac: Hmac<Sha256>,
    secret: Name,
    /// A sender that is rotating its secret signs with each of them.
    claimed: Vec<Vec<u8>>,
    preamble: Preamble,
}

impl Verifier {
    pub(super) fn new<'h>(
        signature: &Signature,
        secrets: &Secrets,
        header: impl Fn(&str) -> Option<&'h str>,
    ) -> Result<Self, Unverified> {
        let form = &signature.form;
        let mac = keyed(signature, secrets)?;
        let claim = form.read(header)?;
        let decode = |text: &&str| match form.encoding {
            Encoding::Hex => hex::decode(text).ok(),
            Encoding::Base64 => BASE64.decode(text).ok(),
        };
        let mut claimed: Vec<_> = claim.signatures.iter().filter_map(decode).collect();
        claimed.retain(|bytes| bytes.len() == <Sha256 as sha2::Digest>::output_size());
        if claimed.is_empty() {
            return Err(Unverified::NoSignature {
                header: form.header.clone(),
                prefix: form.prefix.clone(),
                encoding: form.encoding,
            });
        }
        Ok(Self {
            mac: mac.chain_update(&claim.preamble.bytes),
            secret: signature.secret.clone(),
            claimed,
            preamble: claim.preamble,
        })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.mac.update(bytes);
    }

    /// What the signature covers besides the body, if it is right. Compares in constant time.
    pub fn verify(self) -> Result<Preamble, Unverified> {
        let is_right = |claimed: &Vec<u8>| self.mac.clone().verify_slice(claimed).is_ok();
        if self.claimed.iter().any(is_right) {
            Ok(self.preamble)
        } else {
            Err(Unverified::Mismatch(self.secret))
        }
    }
}

/// The headers with which the true sender would deliver this body.
pub(super) fn sign(
    signature: &Signature,
    secrets: &Secrets,
    at: Millis,
    id: &str,
    body: &[u8],
) -> Result<Vec<(String, String)>, Unverified> {
    let mac = keyed(signature, secrets)?;
    Ok(signature.form.write(at, id, |ahead| {
        let bytes = mac.chain_update(ahead).chain_update(body).finalize();
        match signature.form.encoding {
            Encoding::Hex => hex::encode(bytes.into_bytes()),
            Encoding::Base64 => BASE64.encode(bytes.into_bytes()),
        }
    }))
}

fn keyed(signature: &Signature, secrets: &Secrets) -> Result<Hmac<Sha256>, Unverified> {
    let name = &signature.secret;
    let text = secrets.expose(name).filter(|text| !text.is_empty());
    let text = text.ok_or_else(|| Unverified::NoSecret(name.clone()))?;
    let key = match signature.form.secret_encoding {
        SecretEncoding::Text => Some(text.into()),
        SecretEncoding::Base64 => BASE64
            .decode(text.strip_prefix(SECRET_PREFIX).unwrap_or(text))
            .ok(),
    };
    // Anybody could sign with an empty key.
    key.filter(|key| !key.is_empty())
        .and_then(|key| Hmac::new_from_slice(&key).ok())
        .ok_or_else(|| Unverified::MalformedSecret(name.clone()))
}
