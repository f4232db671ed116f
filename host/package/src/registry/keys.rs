//! The public keys that a policy trusts.

use aws_lc_rs::signature::{self as scheme, ParsedPublicKey, VerificationAlgorithm};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject as _};

use super::Fault;

/// A signature does not name its scheme. With the larger curves, cosign's hash depends on its
/// version and format.
const SCHEMES: [&dyn VerificationAlgorithm; 7] = [
    &scheme::ECDSA_P256_SHA256_ASN1,
    &scheme::ECDSA_P384_SHA256_ASN1,
    &scheme::ECDSA_P384_SHA384_ASN1,
    &scheme::ECDSA_P521_SHA256_ASN1,
    &scheme::ECDSA_P521_SHA512_ASN1,
    &scheme::RSA_PKCS1_2048_8192_SHA256,
    &scheme::ED25519,
];

/// The default trusts no key, and so asks for no signature.
#[derive(Default)]
pub struct TrustedKeys(Vec<ParsedPublicKey>);

impl TrustedKeys {
    /// Each text must hold at least one key, so that a wrong file never turns the check off.
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<Self, Fault> {
        let mut keys = Vec::new();
        for text in texts.iter().map(AsRef::as_ref) {
            if text.contains("PRIVATE KEY-----") {
                return Err(Fault::BadKey("this is a private key"));
            }
            // A key that was pasted into a configuration is often indented.
            let lines: Vec<_> = vivarium_protocol::text::without_bom(text)
                .lines()
                .map(str::trim)
                .collect();
            let found: Result<Vec<_>, _> =
                SubjectPublicKeyInfoDer::pem_slice_iter(lines.join("\n").as_bytes()).collect();
            let found = found
                .ok()
                .filter(|found| !found.is_empty())
                .ok_or(Fault::BadKey("this is not a public key"))?;
            for der in found {
                let before = keys.len();
                keys.extend(
                    SCHEMES
                        .into_iter()
                        .filter_map(|scheme| ParsedPublicKey::new(scheme, &der).ok()),
                );
                if keys.len() == before {
                    return Err(Fault::BadKey("this is not an ECDSA, RSA or Ed25519 key"));
                }
            }
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn made(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0
            .iter()
            .any(|key| key.verify_sig(message, signature).is_ok())
    }
}
