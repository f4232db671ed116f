//! Signing the JWT that a client trades for a token.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject as _};
use serde_json::{Value, json};

pub(super) enum SigningKey {
    Rsa(RsaKeyPair),
    P256(EcdsaKeyPair),
}

impl SigningKey {
    pub fn from_pem(pem: &str) -> Result<Self, &'static str> {
        let curve = &ECDSA_P256_SHA256_FIXED_SIGNING;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
        let key = key.and_then(|key| {
            let der = key.secret_der();
            let rsa = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der));
            let p256 = |_| EcdsaKeyPair::from_private_key_der(curve, der).map(Self::P256);
            rsa.map(Self::Rsa).or_else(p256).ok()
        });
        key.ok_or("`private_key` must be an RSA or P-256 key in PEM, with no password")
    }

    /// Makes a JWT with these claims, less those that are null.
    pub fn sign(&self, key_id: Option<&str>, claims: Value) -> Result<String, &'static str> {
        let algorithm = match self {
            Self::Rsa(_) => "RS256",
            Self::P256(_) => "ES256",
        };
        let parts = [
            json!({"alg": algorithm, "typ": "JWT", "kid": key_id}),
            claims,
        ];
        let text = parts.map(encode).join(".");
        let (random, failed) = (SystemRandom::new(), |_| "the key could not sign");
        let signature = match self {
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature)
                    .map_err(failed)?;
                signature
            }
            Self::P256(key) => key
                .sign(&random, text.as_bytes())
                .map_err(failed)?
                .as_ref()
                .into(),
        };
        Ok(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn encode(mut part: Value) -> String {
    if let Some(members) = part.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    URL_SAFE_NO_PAD.encode(part.to_string())
}
