//! One connection, driven by the thread that uses it. Statements whose answers nobody needs travel
//! with the next.
//!
//! Any failure ends the session, and the server then rolls back. So a statement that fails late
//! cannot be blamed on the wrong savepoint, and the only doubt left is over a COMMIT that got no
//! answer.

use std::collections::HashMap;
use std::error::Error as _;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::maybe_done;
use futures_util::{FutureExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Statement};

use super::dialect::{self, Bound};
use super::{Server, hints};
use crate::changes::{Stamp, Stamped};
use crate::database::{Host, Lane, Params, Row, Value};
use crate::scope::ScopeId;
use crate::sql::{MIGRATIONS, known_version};
use crate::{Error, Result};

/// The server ends a session that stalls inside a transaction, sooner than others give up on its
/// locks. A commit must reach the disk, and JIT costs more than any of these queries.
const SETTINGS: &str = "
    SET search_path = vivarium; SET jit = off;
    SET idle_in_transaction_session_timeout = '4s'; SET lock_timeout = '10s'; SET statement_timeout = '12s';
    SET tcp_user_timeout = '10s'; SET tcp_keepalives_idle = '30s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// The longest wait for a server that does not keep to its own timeouts.
const DEADLINE: Duration = Duration::from_secs(15);
/// The longest wait for a migration or a copy.
const LONG_DEADLINE: Duration = Duration::from_secs(3600);
/// What may wait to be sent.
const MAX_UNSENT: usize = 1024;
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// Raised by `enter`, with the schema's version as its message.
const NEWER_SCHEMA: &str = "VV001";

pub(crate) struct Session {
    client: Client,
    runtime: Runtime,
    place: String,
    deadline: Duration,
    statements: HashMap<String, Statement>,
    unsent: Vec<(Statement, Vec<Bound>)>,
    unsent_bytes: usize,
    failed: Option<Error>,
    #[cfg(test)]
    pub round_trips: usize,
}

#[derive(Default)]
pub(crate) struct Reply {
    pub rows: Vec<tokio_postgres::Row>,
    pub changed: usize,
}

impl Reply {
    pub fn parse<T>(&self, mut parse: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.rows
            .iter()
            .map(|row| parse(&Row::Postgres(row)))
            .collect()
    }
}

/// The driver's error, or `None` if the deadline passed.
type Failure = Option<tokio_postgres::Error>;

impl Session {
    pub(super) fn open(server: &Server, host: &Host) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime =
            runtime.map_err(|cause| Error::Database(format!("cannot start a runtime: {cause}")))?;
        let (mut config, scopes, place) = (
            server.url.config.clone(),
            host.scopes.clone(),
            server.url.to_string(),
        );
        config.application_name(format!("vivarium {}", host.id));
        let connect = async {
            let (client, mut connection) = config.connect(server.tls.clone()).await?;
            tokio::spawn(async move {
                while let Some(Ok(message)) =
                    poll_fn(|context| connection.poll_message(context)).await
                {
                    if let AsyncMessage::Notification(notice) = message {
                        hints::hear(&scopes, notice.payload());
                    }
                }
            });
            client.batch_execute(SETTINGS).await.map(|()| client)
        };
        let client =
            wait(&runtime, DEADLINE, connect).map_err(|failure| unreachable(&place, &failure))?;
        let (statements, unsent) = Default::default();
        Ok(Self {
            client,
            runtime,
            place,
            deadline: DEADLINE,
            statements,
            unsent,
            unsent_bytes: 0,
            failed: None,
            #[cfg(test)]
            round_trips: 0,
        })
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    /// Looks at the socket, to learn whether the server went away while this was idle.
    pub fn is_sound(&self) -> bool {
        self.idle(async {
            // The first lets the runtime poll the socket, and the second lets the connection read
            // it.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        self.failed.is_none() && !self.client.is_closed()
    }

    /// Hears notifications until `until` ends.
    pub(super) fn idle(&self, until: impl Future<Output = ()>) {
        self.runtime.block_on(until);
    }

    /// Lifts the timeouts, for work that takes as long as the data is large.
    pub fn be_patient(&mut self) -> Result<()> {
        self.deadline = LONG_DEADLINE;
        self.script(
            "SET idle_in_transaction_session_timeout = '1h'; SET lock_timeout = '1h'; SET statement_timeout = 0;
             SET tcp_user_timeout = 0",
        )
    }

    /// Waits long for each of the server's answers, during `work` alone.
    pub(super) fn at_length<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let usual = mem::replace(&mut self.deadline, LONG_DEADLINE);
        let result = work(self);
        self.deadline = usual;
        result
    }

    /// Runs several statements, as they are.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        self.flush()?;
        wait(&self.runtime, self.deadline, self.client.batch_execute(sql))
            .map_err(|failure| self.fail(&failure))
    }

    pub fn send(&mut self, sql: &str, values: &[Value]) -> Result<()> {
        if self.unsent.len() >= MAX_UNSENT || self.unsent_bytes >= MAX_UNSENT_BYTES {
            self.flush()?;
        }
        self.queue(sql, values)
    }

    pub fn ask(&mut self, sql: &str, values: &[Value]) -> Result<Reply> {
        self.queue(sql, values)?;
        Ok(self.flush()?.pop().unwrap_or_default())
    }

    pub fn ask_each(
        &mut self,
        sql: &str,
        each: impl IntoIterator<Item = impl Params>,
    ) -> Result<Vec<Reply>> {
        let (mut each, mut replies) = (each.into_iter().peekable(), Vec::new());
        while each.peek().is_some() {
            let earlier = self.unsent.len();
            for params in each.by_ref().take(MAX_UNSENT) {
                self.queue(sql, params.values().as_ref())?;
            }
            replies.extend(self.flush()?.into_iter().skip(earlier));
        }
        Ok(replies)
    }

    pub fn stream(
        &mut self,
        sql: &str,
        mut visit: impl FnMut(&tokio_postgres::Row) -> Result<()>,
    ) -> Result<()> {
        self.flush()?;
        let rows = wait(
            &self.runtime,
            self.deadline,
            self.client.query_raw(sql, Vec::<Bound>::new()),
        );
        let mut rows = pin!(rows.map_err(|failure| self.fail(&failure))?);
        while let Some(row) =
            wait(&self.runtime, self.deadline, rows.try_next()).map_err(|why| self.fail(&why))?
        {
            visit(&row)?;
        }
        Ok(())
    }

    /// Costs no round trip. Each later statement sees every commit that held the lane before.
    pub fn begin(&mut self, lane: Lane) -> Result<()> {
        self.queue("BEGIN ISOLATION LEVEL READ COMMITTED", &[])?;
        let scope = match lane {
            Lane::Scope(scope) => Some(scope),
            Lane::Installation => None,
            Lane::Heartbeat => return Ok(()),
        };
        self.queue(
            "SELECT enter(?, ?)",
            (scope, MIGRATIONS.len() as i64).values().as_ref(),
        )
    }

    /// Stamps each changed scope from its own counter, and with the transaction's id for other
    /// hosts to poll by.
    pub fn commit(&mut self, changed: &[ScopeId]) -> Result<Vec<Stamped>> {
        let earlier = self.unsent.len();
        let sql = "UPDATE scopes SET changed = changed + 1, changed_by = pg_current_xact_id() WHERE id = ?
                   RETURNING id, changed";
        for scope in changed.iter() {
            self.queue(sql, [*scope].values().as_ref())?;
        }
        self.queue("COMMIT", &[])?;
        let last = self.unsent.len() - 1;
        let replies = self.exchange().map_err(|(index, failure)| {
            let error = self.fail(&failure);
            // Only the server's refusal of an earlier statement shows that it never came to the
            // COMMIT.
            if index < last && failure.is_some_and(|failure| failure.as_db_error().is_some()) {
                return error;
            }
            tracing::warn!("A commit got no answer: {error}");
            Error::Uncertain
        })?;
        let rows = replies[earlier..].iter().flat_map(|reply| &reply.rows);
        rows.map(|row| {
            let (scope, after): (ScopeId, Stamp) = (&Row::Postgres(row)).try_into()?;
            Ok(Stamped {
                scope,
                before: after - 1,
                after,
            })
        })
        .collect()
    }

    fn queue(&mut self, sql: &str, values: &[Value]) -> Result<()> {
        if let Some(error) = &self.failed {
            return Err(error.clone());
        }
        let statement = match self.statements.get(sql) {
            Some(statement) => statement.clone(),
            None => {
                let (text, types) = (
                    dialect::statement(sql),
                    Vec::from_iter(values.iter().map(dialect::type_of)),
                );
                let prepared = wait(
                    &self.runtime,
                    self.deadline,
                    self.client.prepare_typed(&text, &types),
                );
                let statement = prepared.map_err(|failure| self.fail(&failure))?;
                self.statements.insert(sql.to_owned(), statement.clone());
                statement
            }
        };
        for value in values {
            self.unsent_bytes += match value {
                Value::Text(Some(text)) => text.len(),
                Value::Bytes(Some(bytes)) => bytes.len(),
                _ => 0,
            };
        }
        self.unsent
            .push((statement, values.iter().map(dialect::bind).collect()));
        Ok(())
    }

    fn flush(&mut self) -> Result<Vec<Reply>> {
        if let Some(error) = &self.failed {
            return Err(error.clone());
        }
        self.exchange().map_err(|(_, failure)| self.fail(&failure))
    }

    /// Makes one round trip. A failure comes with the number of statements that were answered
    /// before it.
    fn exchange(&mut self) -> Result<Vec<Reply>, (usize, Failure)> {
        #[cfg(test)]
        {
            self.round_trips += 1;
        }
        self.unsent_bytes = 0;
        let (unsent, client, mut replies) = (mem::take(&mut self.unsent), &self.client, Vec::new());
        let mut sent = Vec::new();
        for (statement, values) in unsent {
            let mut request = Box::pin(maybe_done(async move {
                let mut stream = pin!(client.query_raw(&statement, values).await?);
                let rows = stream.as_mut().try_collect().await?;
                Ok(Reply {
                    rows,
                    changed: stream.rows_affected().unwrap_or_default() as usize,
                })
            }));
            // The first poll is what queues a request, so this fixes their order.
            let is_unsendable = request.as_mut().now_or_never().is_some();
            sent.push(request);
            // A COMMIT must not follow a statement that never left.
            if is_unsendable {
                break;
            }
        }
        let answered = wait(&self.runtime, self.deadline, async {
            for mut request in sent {
                request.as_mut().await;
                replies.extend(request.as_mut().take_output().transpose()?);
            }
            Ok(())
        });
        match answered {
            Ok(()) => Ok(replies),
            Err(failure) => Err((replies.len(), failure)),
        }
    }

    fn fail(&mut self, failure: &Failure) -> Error {
        let error = match failure
            .as_ref()
            .and_then(tokio_postgres::Error::as_db_error)
        {
            Some(refusal) if refusal.code().code() == NEWER_SCHEMA => {
                known_version(refusal.message().parse().unwrap_or(-1), &self.place)
                    .err()
                    .unwrap_or(Error::Busy)
            }
            Some(refusal)
                if [SqlState::LOCK_NOT_AVAILABLE, SqlState::QUERY_CANCELED]
                    .contains(refusal.code()) =>
            {
                Error::Busy
            }
            Some(refusal) if *refusal.code() == SqlState::DISK_FULL => Error::Full,
            // The detail is left out, since it may quote a tenant's data.
            Some(refusal)
                if refusal.parsed_severity() == Some(tokio_postgres::error::Severity::Error) =>
            {
                Error::Database(format!("{}: {}", self.place, refusal.message()))
            }
            _ => unreachable(&self.place, failure),
        };
        self.failed.insert(error).clone()
    }
}

fn wait<T>(
    runtime: &Runtime,
    deadline: Duration,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Failure> {
    runtime.block_on(async {
        tokio::time::timeout(deadline, work)
            .await
            .map_err(|_| None)?
            .map_err(Some)
    })
}

fn unreachable(place: &str, failure: &Failure) -> Error {
    Error::Unreachable(format!(
        "{place}: {}",
        failure
            .as_ref()
            .map_or_else(|| "it did not answer".into(), describe)
    ))
}

pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
