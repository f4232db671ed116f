//! What a stateless client carries between the rounds of one request. Any host on the store can
//! open it.

use std::collections::BTreeMap;

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use hmac::{Hmac, Mac as _};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use vivarium_protocol::{Digest, RpcError, json};
use vivarium_sandbox::{Answered, CallId};
use vivarium_store::{Millis, Scope, random_id};

use crate::{backend::rounds::ANSWER_PATIENCE, session::request::store_failure};

/// The state holds nothing that the client has not seen, so it is signed and not encrypted.
#[derive(Serialize, Deserialize)]
pub(super) struct RequestState {
    pub call: CallId,
    pub rounds: u32,
    pub answers: BTreeMap<String, Answered>,
    /// The digest of each question that is waiting, by name.
    pub open: BTreeMap<String, String>,
    expires: Millis,
}

impl RequestState {
    pub fn new(call: CallId) -> Self {
        Self {
            call,
            rounds: 0,
            answers: BTreeMap::new(),
            open: BTreeMap::new(),
            expires: 0,
        }
    }

    pub async fn seal(&mut self, scope: &Scope, subject: Digest) -> Result<String, RpcError> {
        self.expires = scope.now() + ANSWER_PATIENCE.as_millis() as Millis;
        let body = URL_SAFE_NO_PAD.encode(json::to_string(&self));
        let tag = mac(scope, subject, &body).await?.finalize().into_bytes();
        Ok(format!("{body}.{}", URL_SAFE_NO_PAD.encode(tag)))
    }

    pub async fn open(scope: &Scope, sealed: &str, subject: Digest) -> Result<Self, RpcError> {
        let invalid = || {
            RpcError::invalid_params(
                "Invalid params: `requestState` was altered, has expired, or is from another request",
            )
        };
        let decode = |text| URL_SAFE_NO_PAD.decode(text).map_err(|_| invalid());
        let (body, tag) = sealed.split_once('.').ok_or_else(invalid)?;
        mac(scope, subject, body)
            .await?
            .verify_slice(&decode(tag)?)
            .map_err(|_| invalid())?;
        serde_json::from_slice(&decode(body)?)
            .ok()
            .filter(|state: &Self| state.expires > scope.now())
            .ok_or_else(invalid)
    }
}

async fn mac(scope: &Scope, subject: Digest, body: &str) -> Result<Hmac<Sha256>, RpcError> {
    let key = scope
        .keep("request-state-key", (random_id() + &random_id()).as_bytes())
        .await
        .map_err(store_failure)?;
    Ok(Hmac::new_from_slice(&key)
        .map_err(RpcError::internal)?
        .chain_update(subject.as_bytes())
        .chain_update(body))
}
