//! Opening, finding and ending an HTTP session. With a shared database, another host may have
//! opened it.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;
use vivarium_protocol::jsonrpc::Params;
use vivarium_runtime::{Session, Unsaved};
use vivarium_store::{SessionKey, random_id};

use crate::{
    auth::{Admitted, Endpoint, subscriber_name},
    refusal::Refusal,
};

/// A balancer that hashes on the part of a session's id before the dot sends the key that it used
/// for `initialize`.
const AFFINITY: &str = "vivarium-affinity";
const MAX_AFFINITY_BYTES: usize = 64;
const MAX_ID_BYTES: usize = 128;
/// An adoption fails if another host takes a grant at that very moment.
const ATTEMPTS: usize = 3;

fn gone() -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        "That session has ended; send `initialize` again",
    )
}

impl From<Unsaved> for Refusal {
    fn from(unsaved: Unsaved) -> Self {
        match unsaved {
            Unsaved::TooLarge => Self::new(StatusCode::PAYLOAD_TOO_LARGE, unsaved),
            Unsaved::Superseded | Unsaved::Late => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, unsaved)
            }
        }
    }
}

fn new_id(headers: &HeaderMap) -> String {
    let is_plain = |key: &&str| {
        (1..=MAX_AFFINITY_BYTES).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    match headers
        .get(AFFINITY)
        .and_then(|key| key.to_str().ok())
        .filter(is_plain)
    {
        Some(key) => format!("{key}.{}", random_id()),
        None => random_id(),
    }
}

impl Admitted {
    /// Opens a session for an `initialize` with these parameters, and gives its id.
    pub async fn begin_session(
        &self,
        uri: &Uri,
        headers: &HeaderMap,
        params: Params<'_>,
    ) -> Result<(String, Arc<Session>), Refusal> {
        let id = new_id(headers);
        let session = self.open_session(uri, headers)?;
        if let Some(key) = self.stored_as(&id) {
            session.replicate(
                key,
                subscriber_name(uri),
                params.parse().unwrap_or(Value::Null),
            );
        }
        // The session is registered first, so that it is not lost if the client leaves while we
        // answer.
        self.shared
            .sessions
            .insert(self.holder(), id.clone(), session.clone());
        self.shared.control.replicas.keep(&session);
        if let Some(replica) = session.replica() {
            replica.ready().await.inspect_err(|_| session.close())?;
        }
        Ok((id, session))
    }

    pub async fn find_session(
        &self,
        id: &str,
        headers: &HeaderMap,
    ) -> Result<Arc<Session>, Refusal> {
        for _ in 0..ATTEMPTS {
            let session = match self.shared.sessions.get(self.holder(), id) {
                Some(session) => session,
                None => Box::pin(self.adopt(id, headers)).await?,
            };
            let Some(replica) = session.replica() else {
                return Ok(session);
            };
            match replica.ready().await {
                Ok(()) => return Ok(session),
                Err(Unsaved::Superseded) => session.close(),
                Err(unsaved) => return Err(unsaved.into()),
            }
        }
        Err(Unsaved::Superseded.into())
    }

    /// Once this returns, no host serves the session.
    pub async fn end_session(&self, id: &str) -> Result<(), Refusal> {
        let was_stored = match self.stored_as(id) {
            Some(key) => self
                .shared
                .control
                .replicas
                .end(&key)
                .await
                .map_err(vivarium_control::Error::from)?,
            None => false,
        };
        let was_here = self.shared.sessions.close(self.holder(), id);
        if !was_here && !was_stored {
            return Err(gone());
        }
        Ok(())
    }

    async fn adopt(&self, id: &str, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let replicas = &self.shared.control.replicas;
        let found = replicas.find(self.stored_as(id).ok_or_else(gone)?).await;
        let found = found
            .map_err(vivarium_control::Error::from)?
            .ok_or_else(gone)?;
        if let Some(adopted_meanwhile) = self.shared.sessions.get(self.holder(), id) {
            return Ok(adopted_meanwhile);
        }
        let session = self.open_session_as(found.subscriber().into(), headers)?;
        found.resume(&session);
        let kept = self
            .shared
            .sessions
            .insert(self.holder(), id.into(), session.clone());
        if Arc::ptr_eq(&kept, &session) {
            replicas.keep(&session);
        }
        Ok(kept)
    }

    /// Returns the key under which the store has a session, or `None` where sessions are not
    /// stored.
    fn stored_as(&self, id: &str) -> Option<SessionKey> {
        if !self.shared.control.store().is_shared() || id.len() > MAX_ID_BYTES {
            return None;
        }
        let (tenant, endpoint) = match &self.endpoint {
            Endpoint::Deployment(deployment) => {
                (&deployment.tenant, deployment.state_id().to_string())
            }
            Endpoint::Tenant(tenant) => (
                tenant,
                format!("*{}", self.scope().map_or("", |scope| scope)),
            ),
        };
        Some(SessionKey {
            id: id.into(),
            tenant: tenant.to_string(),
            owner: format!("{endpoint} {}", self.who.identity),
        })
    }
}
