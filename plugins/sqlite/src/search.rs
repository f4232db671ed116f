use std::time::{Duration, Instant};

use rusqlite::{Connection, Row, types::ValueRef};
use vivarium_sdk::{
    Content, Error, Result,
    serde_json::{Map, Value, json},
    tool,
    tools::Reply,
};

use crate::{INLINE_BYTES, connection::explain, database::Database, parameters::to_json, read};

const TIME: Duration = Duration::from_secs(5);
const CELL_CHARACTERS: usize = 200;

/// Find the rows that hold some text in any column of any table, whatever its letter case.
#[tool(
    title = "Search a database",
    class = "files",
    read_only,
    open_world = false
)]
fn search_database(
    /// Plain text, with no wildcards. Numbers are matched as they are written.
    #[schemars(length(min = 1))]
    query: String,
    /// The file's path within the folder. May be left out if there is only one database.
    database: Option<String>,
    /// Search only this table or view.
    table: Option<String>,
    /// The most rows to show.
    #[default(20)]
    #[schemars(range(min = 1, max = 1000))]
    limit: u32,
) -> Result<Reply> {
    let needle = fold(&query);
    let found = read::consistently(&Database::find(database)?, |connection| {
        let deadline = Instant::now() + TIME;
        let mut search = Search {
            needle: &needle,
            limit: limit as usize,
            deadline,
            matches: Vec::new(),
            bytes: 0,
        };
        let mut notes = Vec::new();
        for name in tables(connection, table.as_deref())? {
            match search.table(connection, &name) {
                Ok(None) => {}
                Ok(Some(reason)) => {
                    notes.push(format!(
                        "Stopped in {name:?} {reason}. Narrow the search, or use `execute_sql`"
                    ));
                    break;
                }
                // Such as a virtual table whose module this SQLite lacks.
                Err(error) => notes.push(format!("Could not search {name:?}: {}", explain(error))),
            }
        }
        Ok(json!({"complete": notes.is_empty(), "matches": search.matches, "notes": notes}))
    })?;
    Reply::new([Content::text(found.to_string())]).structured(&found)
}

fn tables(connection: &Connection, only: Option<&str>) -> Result<Vec<String>> {
    const NAMES: &str = "
        SELECT name FROM pragma_table_list WHERE schema = 'main'
        AND iif(?1 IS NULL, type IN ('table', 'virtual') AND name NOT GLOB 'sqlite_*', name = ?1 COLLATE NOCASE)
        ORDER BY name";
    let names = connection
        .prepare(NAMES)
        .and_then(|mut names| names.query_map([only], |row| row.get(0))?.collect());
    match (names.map_err(explain)?, only) {
        (names, Some(only)) if Vec::is_empty(&names) => {
            Err(Error::not_found(format!("There is no table {only:?}")))
        }
        (names, _) => Ok(names),
    }
}

struct Search<'a> {
    needle: &'a str,
    limit: usize,
    deadline: Instant,
    matches: Vec<Value>,
    bytes: usize,
}

impl Search<'_> {
    /// Gives the reason, if it stopped short.
    fn table(
        &mut self,
        connection: &Connection,
        name: &str,
    ) -> rusqlite::Result<Option<&'static str>> {
        let mut statement = connection.prepare(&format!(
            "SELECT * FROM main.\"{}\"",
            name.replace('"', "\"\"")
        ))?;
        let columns: Vec<String> = statement.column_names().map(Into::into).collect();
        let mut rows = statement.raw_query();
        let mut seen = 0_u64;
        while let Some(row) = rows.next()? {
            seen += 1;
            if seen.is_multiple_of(256) && Instant::now() > self.deadline {
                return Ok(Some("after 5 seconds"));
            }
            let matching: Vec<_> = cells(row, &columns)
                .filter(|(_, value)| self.is_in(*value))
                .map(|cell| cell.0)
                .collect();
            if matching.is_empty() {
                continue;
            }
            if self.matches.len() == self.limit || self.bytes > INLINE_BYTES {
                return Ok(Some("with more matches than can be shown"));
            }
            let row: Map<_, _> = cells(row, &columns)
                .map(|(column, value)| (column.clone(), self.excerpt(value)))
                .collect();
            let found = json!({"table": name, "columns": matching, "row": row});
            self.bytes += found.to_string().len();
            self.matches.push(found);
        }
        Ok(None)
    }

    fn is_in(&self, value: ValueRef<'_>) -> bool {
        match value {
            ValueRef::Text(text) => fold(&String::from_utf8_lossy(text)).contains(self.needle),
            ValueRef::Integer(_) | ValueRef::Real(_) => {
                to_json(value).to_string().contains(self.needle)
            }
            ValueRef::Null | ValueRef::Blob(_) => false,
        }
    }

    /// Long text is cut down to the part around its match.
    fn excerpt(&self, value: ValueRef<'_>) -> Value {
        let text = match value {
            ValueRef::Text(text) => String::from_utf8_lossy(text),
            ValueRef::Blob(bytes) if bytes.len() > CELL_CHARACTERS / 2 => {
                return json!({"bytes": bytes.len()});
            }
            other => return to_json(other),
        };
        let length = text.chars().count();
        let folded = fold(&text);
        let position = folded
            .find(self.needle)
            .map_or(0, |offset| folded[..offset].chars().count());
        let start = position
            .saturating_sub(CELL_CHARACTERS / 4)
            .min(length.saturating_sub(CELL_CHARACTERS));
        let part: String = text.chars().skip(start).take(CELL_CHARACTERS).collect();
        let cut = |is_cut| if is_cut { "…" } else { "" };
        format!(
            "{}{part}{}",
            cut(start > 0),
            cut(start + CELL_CHARACTERS < length)
        )
        .into()
    }
}

fn cells<'a>(
    row: &'a Row<'_>,
    columns: &'a [String],
) -> impl Iterator<Item = (&'a String, ValueRef<'a>)> {
    columns
        .iter()
        .enumerate()
        .map(|(index, column)| (column, row.get_ref(index).unwrap_or(ValueRef::Null)))
}

/// One character for each, so that positions carry over. SQLite's own LIKE folds only ASCII.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars()
        .map(|c| {
            if c == 'ς' {
                'σ'
            } else {
                c.to_lowercase().next().unwrap_or(c)
            }
        })
        .collect()
}
