//! HTTP sessions that any host may adopt. What one holds is opaque here.

use std::time::Duration;

use crate::changes::Stamp;
use crate::{Result, Store};

/// A session as the store last had it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredSession {
    /// Rises with each write.
    pub version: i64,
    /// Whether a second host has ever held it. Only then are its changes
    /// [listed](Store::sessions_since).
    pub is_adopted: bool,
    pub state: String,
}

/// Finds a session only for whoever opened it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionKey {
    pub id: String,
    pub tenant: String,
    pub owner: String,
}

impl StoredSession {
    /// A session expires once no host has written it for this long.
    pub const LIFE: Duration = Duration::from_secs(25 * 3600);
    /// The end of a session is listed for this long.
    pub const END_LISTED: Duration = Duration::from_secs(600);
}

impl Store {
    /// Returns `None` if the session has ended or expired.
    pub async fn session(&self, key: &SessionKey) -> Result<Option<StoredSession>> {
        let key = key.clone();
        self.0.database.read(move |db| db.session(&key)).await
    }

    /// Does nothing if it exists, so it may be tried again.
    pub async fn create_session(&self, key: &SessionKey, state: String) -> Result<()> {
        let key = key.clone();
        self.0
            .database
            .write(move |batch| batch.create_session(&key, &state))
            .await
    }

    /// Replaces a session's state, with no other write between the read and that. Returns `None` if
    /// it has ended, or `change` declines.
    pub async fn change_session(
        &self,
        key: &SessionKey,
        is_adopting: bool,
        change: impl FnOnce(&str) -> Option<String> + Send + 'static,
    ) -> Result<Option<StoredSession>> {
        let key = key.clone();
        self.0
            .database
            .write(move |batch| batch.change_session(&key, is_adopting, change))
            .await
    }

    /// Returns it as it was, unless it had ended already.
    pub async fn end_session(&self, key: &SessionKey) -> Result<Option<StoredSession>> {
        let key = key.clone();
        self.0
            .database
            .write(move |batch| batch.end_session(&key))
            .await
    }

    /// The adopted sessions that have changed or ended since `stamp`, oldest change first.
    pub async fn sessions_since(&self, stamp: Stamp) -> Result<Vec<(String, Stamp)>> {
        self.0
            .database
            .read(move |db| db.sessions_since(stamp))
            .await
    }

    /// Removes those that have expired.
    pub async fn sweep_sessions(&self) -> Result<()> {
        while self
            .0
            .database
            .write(|batch| batch.sweep_sessions())
            .await?
        {}
        Ok(())
    }
}
