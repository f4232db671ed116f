//! How the store's types sit in columns.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};

use crate::database::{Param, Row, Value};
use crate::{EventKind, JobKind, Presence, Result, StandIn, SubscriberId};

macro_rules! stored_as_text {
    ($type:ident { $($case:ident => $text:literal),+ }) => {
        impl Param for $type {
            const NULL: Value<'static> = Value::Text(None);

            fn value(&self) -> Value<'_> {
                Value::Text(Some(match self { $(Self::$case => $text),+ }))
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                match value.as_str()? {
                    $($text => Ok(Self::$case),)+
                    _ => Err(FromSqlError::InvalidType),
                }
            }
        }
    };
}

stored_as_text!(EventKind { Push => "push", ChannelMessage => "channel-message" });
stored_as_text!(JobKind { Timer => "timer", Request => "request", Socket => "socket", Inference => "inference" });
stored_as_text!(Presence { Durable => "durable", Transient => "transient", Passive => "passive" });
stored_as_text!(StandIn { Active => "active", Deferred => "deferred", Ended => "ended" });

/// The databases' integers are signed.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn unsigned(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

pub(super) fn split(id: &Option<SubscriberId>) -> (Option<&str>, Option<&str>) {
    id.as_ref()
        .map(|id| (id.identity.as_str(), id.name.as_str()))
        .unzip()
}

/// Reads an identity, and a name from the next column.
pub(super) fn subscriber(row: &Row, column: usize) -> Result<Option<SubscriberId>> {
    let (identity, name): (Option<String>, Option<String>) =
        (row.get(column)?, row.get(column + 1)?);
    Ok(identity
        .zip(name)
        .map(|(identity, name)| SubscriberId { identity, name }))
}
