use crate::changes::Stamp;
use crate::clock::after;
use crate::database::{Batch, Db};
use crate::{Result, SessionKey, StoredSession};

const SWEEP_STEP: usize = 1000;
/// A session of this size is stored even for a tenant that is over its quota. `connections` bounds
/// their number.
const SMALL_BYTES: usize = 4096;
const NEWEST: &str = "(SELECT coalesce(max(stamp), 0) FROM sessions WHERE stamp > 0)";

impl Db {
    pub fn session(
        &self,
        SessionKey { id, tenant, owner }: &SessionKey,
    ) -> Result<Option<StoredSession>> {
        let sql = "SELECT version, stamp, state FROM sessions WHERE id = ? AND tenant = ? AND owner = ? AND expires > ?";
        self.first(sql, (id, tenant, owner, self.now()), |row| {
            Ok(StoredSession {
                version: row.get(0)?,
                is_adopted: row.get::<i64>(1)? > 0,
                state: row.get(2)?,
            })
        })
    }

    pub fn sessions_since(&self, stamp: Stamp) -> Result<Vec<(String, Stamp)>> {
        let sql = "SELECT id, stamp FROM sessions WHERE stamp > 0 AND stamp > ? ORDER BY stamp";
        self.all(sql, [stamp], |row| row.try_into())
    }
}

impl Batch {
    pub fn create_session(
        &self,
        SessionKey { id, tenant, owner }: &SessionKey,
        state: &str,
    ) -> Result<()> {
        if state.len() > SMALL_BYTES {
            self.charge(tenant, state.len())?;
        }
        let sql = "INSERT INTO sessions (id, tenant, owner, expires, state) VALUES (?, ?, ?, ?, ?)
                   ON CONFLICT (id) DO NOTHING";
        self.send(
            sql,
            (
                id,
                tenant,
                owner,
                after(self.now(), StoredSession::LIFE),
                state,
            ),
        )
    }

    pub fn change_session(
        &self,
        key: &SessionKey,
        is_adopting: bool,
        change: impl FnOnce(&str) -> Option<String>,
    ) -> Result<Option<StoredSession>> {
        let Some(old) = self.session(key)? else {
            return Ok(None);
        };
        let Some(state) = change(&old.state) else {
            return Ok(None);
        };
        if state.len() > SMALL_BYTES {
            self.charge(&key.tenant, state.len().saturating_sub(old.state.len()))?;
        }
        let (version, is_adopted) = (old.version + 1, old.is_adopted || is_adopting);
        let stamp = if is_adopted {
            format!("{NEWEST} + 1")
        } else {
            "0".into()
        };
        let sql = format!(
            "UPDATE sessions SET stamp = {stamp}, version = ?, expires = ?, state = ? WHERE id = ?"
        );
        self.send(
            &sql,
            (
                version,
                after(self.now(), StoredSession::LIFE),
                &state,
                &key.id,
            ),
        )?;
        Ok(Some(StoredSession {
            version,
            is_adopted,
            state,
        }))
    }

    pub fn end_session(&self, key: &SessionKey) -> Result<Option<StoredSession>> {
        let session = self.session(key)?;
        if session.is_some() {
            self.end_sessions("id", &key.id)?;
        }
        Ok(session)
    }

    /// An adopted session leaves a row with no owner, so that the other hosts hear of its end.
    pub fn end_sessions(&self, column: &'static str, value: &str) -> Result<()> {
        self.send(
            &format!("DELETE FROM sessions WHERE {column} = ? AND stamp = 0"),
            [value],
        )?;
        let sql = format!(
            "UPDATE sessions SET stamp = {NEWEST} + 1, tenant = '', owner = '', state = '', expires = ? WHERE {column} = ?"
        );
        self.send(&sql, (after(self.now(), StoredSession::END_LISTED), value))
    }

    /// Returns whether there may be more. The newest stamp must never fall, so its row only loses
    /// what it held.
    pub fn sweep_sessions(&self) -> Result<bool> {
        let sql = format!(
            "DELETE FROM sessions WHERE id IN
             (SELECT id FROM sessions WHERE expires <= ? AND (stamp = 0 OR stamp < {NEWEST}) LIMIT {SWEEP_STEP})"
        );
        let swept = self.run(&sql, [self.now()])?;
        let sql = format!(
            "UPDATE sessions SET tenant = '', owner = '', state = '' WHERE stamp > 0 AND stamp = {NEWEST} AND expires <= ?"
        );
        self.send(&sql, [self.now()])?;
        Ok(swept == SWEEP_STEP)
    }
}
