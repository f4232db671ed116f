//! Copies rows by the schema, so that a new table needs no code here.

use sha2::{Digest, Sha256};

use crate::database::{Batch, Db, Link, Row, Value};
use crate::sql::MIGRATIONS;
use crate::{Error, Result};

/// The first two say where a store's own blobs and hosts are. The last would bring back grants that
/// have been narrowed since.
const NOT_COPIED: [&str; 3] = ["blob_store", "listeners", "sessions"];

pub(super) struct Table {
    pub name: String,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    kind: String,
    /// The database numbers new rows in this column.
    is_numbered: bool,
}

/// The number of rows, and a sum of their digests, which their order does not change.
#[derive(Default, PartialEq)]
struct Checksum(u64, u128);

impl Table {
    /// The tables that both databases have, each after those that it refers to.
    pub fn all() -> Result<Vec<Self>> {
        let model = rusqlite::Connection::open_in_memory()?;
        for migration in MIGRATIONS {
            model.execute_batch(migration.both)?;
        }
        let sql =
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%' AND name NOT IN (?, ?, ?)
                   ORDER BY rowid";
        let names: Vec<String> = model
            .prepare(sql)?
            .query_map(NOT_COPIED, |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let mut columns = model.prepare(
            "SELECT name, type, pk = 1 AND type = 'INTEGER' AND (SELECT max(pk) FROM pragma_table_info(?1)) = 1
             FROM pragma_table_info(?1) ORDER BY cid",
        )?;
        let column = |row: &rusqlite::Row| {
            Ok(Column {
                name: row.get(0)?,
                kind: row.get(1)?,
                is_numbered: row.get(2)?,
            })
        };
        let table = |name: String| {
            Ok(Self {
                columns: columns
                    .query_map([&name], column)?
                    .collect::<Result<_, _>>()?,
                name,
            })
        };
        names.into_iter().map(table).collect()
    }

    fn column_list(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|column| &*column.name)).join(", ")
    }

    fn read(&self, db: &Db, mut visit: impl FnMut(&[Value]) -> Result<()>) -> Result<Checksum> {
        let mut checksum = Checksum::default();
        db.stream(
            &format!("SELECT {} FROM {}", self.column_list(), self.name),
            |row| {
                let cells = self
                    .columns
                    .iter()
                    .enumerate()
                    .map(|(index, column)| Cell::read(row, index, &column.kind));
                let cells = cells.collect::<Result<Vec<_>>>()?;
                let bytes = postcard::to_stdvec(&cells)
                    .map_err(|cause| Error::Database(cause.to_string()))?;
                let digest = Sha256::digest(bytes)
                    .iter()
                    .fold(0, |sum: u128, byte| sum << 8 | u128::from(*byte));
                checksum = Checksum(checksum.0 + 1, checksum.1.wrapping_add(digest));
                visit(&Vec::from_iter(cells.iter().map(Cell::value)))
            },
        )?;
        Ok(checksum)
    }

    /// Has the target number new rows past every number that the source has used, deleted rows'
    /// too.
    fn carry_numbering(&self, from: &Db, to: &Db) -> Result<()> {
        let Some(Column { name: column, .. }) =
            self.columns.iter().find(|column| column.is_numbered)
        else {
            return Ok(());
        };
        let (table, names) = (&self.name, [&self.name, column]);
        let used: Option<Option<i64>> = match from.link {
            Link::Sqlite(_) => from.first(
                "SELECT seq FROM sqlite_sequence WHERE name = ?",
                [table],
                |row| row.get(0),
            )?,
            Link::Postgres(_) => {
                let sql = "SELECT pg_sequence_last_value(pg_get_serial_sequence(?, ?)::regclass)";
                from.first(sql, names, |row| row.get(0))?
            }
        };
        let (present,): (Option<i64>,) =
            from.row(&format!("SELECT max({column}) FROM {table}"), ())?;
        let Some(highest) = used.flatten().max(present) else {
            return Ok(());
        };
        match to.link {
            Link::Sqlite(_) => {
                to.send("DELETE FROM sqlite_sequence WHERE name = ?", [table])?;
                to.send(
                    "INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)",
                    (table, highest),
                )
            }
            Link::Postgres(_) => to.send(
                "SELECT setval(pg_get_serial_sequence(?, ?), ?)",
                (table, column, highest),
            ),
        }
    }
}

/// Returns the number of rows.
pub(super) fn copy(tables: &[Table], from: &Db, to: &Batch) -> Result<u64> {
    let mut rows = 0;
    for table in tables {
        let marks = vec!["?"; table.columns.len()].join(", ");
        let insert = format!(
            "INSERT INTO {} ({}) VALUES ({marks})",
            table.name,
            table.column_list()
        );
        let written = table.read(from, |values| to.send(&insert, values))?;
        if table.read(to, |_| Ok(()))? != written {
            return Err(Error::Database(format!(
                "the copy of {} does not read back as it was written",
                table.name
            )));
        }
        table.carry_numbering(from, to)?;
        rows += written.0;
    }
    match to.link {
        Link::Sqlite(_) => to.send(
            "UPDATE changes SET stamp = (SELECT coalesce(max(changed), 0) FROM scopes)",
            (),
        )?,
        // Otherwise the first queries would be planned for empty tables.
        Link::Postgres(_) => {
            for table in tables.iter() {
                to.send(&format!("ANALYZE {}", table.name), ())?;
            }
        }
    }
    Ok(rows)
}

#[derive(serde::Serialize)]
enum Cell {
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl Cell {
    fn read(row: &Row, index: usize, kind: &str) -> Result<Self> {
        match kind {
            "INTEGER" => row.get(index).map(Self::Integer),
            "REAL" => row.get(index).map(Self::Real),
            "TEXT" => row.get(index).map(Self::Text),
            _ => row.get(index).map(Self::Bytes),
        }
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Integer(number) => Value::Integer(*number),
            Self::Real(number) => Value::Real(*number),
            Self::Text(text) => Value::Text(text.as_deref()),
            Self::Bytes(bytes) => Value::Bytes(bytes.as_deref()),
        }
    }
}
