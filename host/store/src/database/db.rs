//! The seam between the queries and the two drivers. Statements are written as SQLite takes them.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Backend, Host, Params, Row, Value};
use crate::entries::PAGE_BYTES;
use crate::postgres::{self, Session};
use crate::{Error, Millis, Result, sqlite};

/// A connection, with its statements cached. Its methods block.
pub(crate) struct Db {
    pub link: Link,
    pub host: Arc<Host>,
}

pub(crate) enum Link {
    Sqlite(Box<sqlite::Connection>),
    Postgres(Box<RefCell<Session>>),
}

impl Db {
    pub fn connect(host: &Arc<Host>) -> Result<Self> {
        let link = match &host.backend {
            Backend::Sqlite(dir) => Link::Sqlite(Box::new(sqlite::Connection::open(dir)?)),
            Backend::Postgres(server) => Link::Postgres(Box::new(server.connect(host)?.into())),
        };
        Ok(Self {
            link,
            host: host.clone(),
        })
    }

    /// Returns false if the connection has failed, was closed by the server or was left in a
    /// transaction.
    pub fn is_reusable(&self) -> bool {
        match &self.link {
            Link::Sqlite(connection) => !connection.in_transaction(),
            Link::Postgres(session) => session.borrow().is_sound(),
        }
    }

    /// The database's time, as this host last learned it.
    pub fn now(&self) -> Millis {
        self.host.clock.now()
    }

    /// The database's time, asked for afresh. Heartbeats go by this.
    pub fn exact_now(&self) -> Result<Millis> {
        match &self.link {
            Link::Sqlite(_) => Ok(self.now()),
            Link::Postgres(_) => self
                .row(postgres::NOW, ())
                .map(|(now,)| self.host.clock.shifted(now)),
        }
    }

    /// Runs several statements that must see one state.
    pub fn snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.link {
            Link::Sqlite(_) => self.send("BEGIN", ())?,
            Link::Postgres(_) => {
                self.send("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())?
            }
        }
        let result = read();
        let ended = self.run("ROLLBACK", ());
        result.and_then(|value| ended.map(|_| value))
    }

    /// Returns the number of rows changed.
    pub fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        match &self.link {
            Link::Sqlite(connection) => connection.run(sql, params.values().as_ref()),
            Link::Postgres(session) => Ok(session
                .borrow_mut()
                .ask(sql, params.values().as_ref())?
                .changed),
        }
    }

    /// As `run`, but costs no round trip: the statement may travel with a later one, which then
    /// reports its error.
    pub fn send(&self, sql: &str, params: impl Params) -> Result<()> {
        match &self.link {
            Link::Sqlite(connection) => {
                connection.run(sql, params.values().as_ref())?;
                Ok(())
            }
            Link::Postgres(session) => session.borrow_mut().send(sql, params.values().as_ref()),
        }
    }

    pub fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.first(sql, params, |_| Ok(()))?.is_some())
    }

    pub fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        parse: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        match &self.link {
            Link::Sqlite(connection) => connection.first(sql, params.values().as_ref(), parse),
            Link::Postgres(session) => {
                let reply = session
                    .borrow_mut()
                    .ask(&postgres::first_of(sql), params.values().as_ref())?;
                reply
                    .rows
                    .first()
                    .map(|row| parse(&Row::Postgres(row)))
                    .transpose()
            }
        }
    }

    /// As `first` for each set of parameters, in one round trip, of a query that gives at most one
    /// row.
    pub fn first_of_each<T, P: Params>(
        &self,
        sql: &str,
        each: impl IntoIterator<Item = P>,
        parse: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<Option<T>>> {
        let Link::Postgres(session) = &self.link else {
            return each
                .into_iter()
                .map(|params| self.first(sql, params, &parse))
                .collect();
        };
        let replies = session.borrow_mut().ask_each(sql, each)?;
        replies
            .iter()
            .map(|reply| {
                reply
                    .rows
                    .first()
                    .map(|row| parse(&Row::Postgres(row)))
                    .transpose()
            })
            .collect()
    }

    /// The first row, as a tuple, of a query that always has one.
    pub fn row<T>(&self, sql: &str, params: impl Params) -> Result<T>
    where
        T: for<'a, 'b> TryFrom<&'a Row<'b>, Error = Error>,
    {
        self.first(sql, params, |row| row.try_into())?
            .ok_or_else(|| Error::Database("a row is missing".into()))
    }

    pub fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        parse: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        match &self.link {
            Link::Sqlite(_) => self.take(sql, params, usize::MAX, parse),
            Link::Postgres(session) => {
                let reply = session.borrow_mut().ask(sql, params.values().as_ref())?;
                reply.parse(parse)
            }
        }
    }

    /// The first `limit` rows of a query that has no LIMIT. SQLite would plan anew for each value
    /// of one.
    pub fn take<T>(
        &self,
        sql: &str,
        params: impl Params,
        limit: usize,
        parse: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.limited(sql, params, limit, None, parse)
    }

    /// As `take`, ending early with the row that takes the column named `large` to [`PAGE_BYTES`]
    /// in all.
    pub fn page<T>(
        &self,
        sql: &str,
        params: impl Params,
        limit: usize,
        large: &str,
        parse: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.limited(sql, params, limit, Some(large), parse)
    }

    fn limited<T>(
        &self,
        sql: &str,
        params: impl Params,
        limit: usize,
        large: Option<&str>,
        mut parse: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let values = params.values();
        match &self.link {
            Link::Sqlite(_) if limit == 0 => Ok(Vec::new()),
            Link::Sqlite(connection) => {
                let (mut page, mut bytes, mut column) = (Vec::new(), 0, None);
                connection.visit(sql, values.as_ref(), |row| {
                    page.push(parse(&Row::Sqlite(row))?);
                    if let Some(large) = large {
                        let column = *column
                            .insert(column.map_or_else(|| row.as_ref().column_index(large), Ok)?);
                        bytes += row.get_ref(column)?.as_bytes().map_or(0, <[u8]>::len);
                    }
                    Ok(page.len() < limit && bytes < PAGE_BYTES)
                })?;
                Ok(page)
            }
            Link::Postgres(session) => {
                let values = [
                    values.as_ref(),
                    &[Value::Integer(Some(limit.try_into().unwrap_or(i64::MAX)))],
                ]
                .concat();
                let reply = session
                    .borrow_mut()
                    .ask(&postgres::page_of(sql, large), &values)?;
                reply.parse(parse)
            }
        }
    }

    /// Shows `visit` every row, without holding them all. It must not use this connection.
    pub fn stream(&self, sql: &str, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        match &self.link {
            Link::Sqlite(connection) => {
                connection.visit(sql, &[], |row| visit(&Row::Sqlite(row)).map(|()| true))
            }
            Link::Postgres(session) => session
                .borrow_mut()
                .stream(sql, |row| visit(&Row::Postgres(row))),
        }
    }
}
