use rusqlite::{Batch, fallible_iterator::FallibleIterator as _};
use vivarium_sdk::{Error, Result, serde_json::json, tool, tools::Reply};

use crate::{
    connection::{explain, refuse_write},
    database::Database,
    parameters::Parameters,
    read,
    rows::Rows,
};

/// Run one SQLite statement that only reads. A result over 32 KiB comes as a CSV file, with its first rows inline.
/// `SELECT sql FROM sqlite_schema` shows the tables.
#[tool(
    title = "Query a database",
    class = "files",
    read_only,
    open_world = false
)]
fn execute_sql(
    /// One statement. Put values in `params`, with `?` or `:name` in their place.
    sql: String,
    /// A list for `?`, or an object for `:name`. Bytes are {"hex": "00ff"}.
    params: Option<Parameters>,
    /// The file's path within the folder. May be left out if there is only one database.
    database: Option<String>,
    /// Give a CSV file however small the result.
    #[default]
    csv: bool,
) -> Result<Reply> {
    let params = params.unwrap_or_default();
    let rows = read::consistently(&Database::find(database)?, |connection| {
        let mut statements = Batch::new(connection, sql_text(&sql)?);
        let mut statement = statements
            .next()
            .map_err(explain)?
            .ok_or_else(no_statement)?;
        if !statement.readonly() {
            return Err(refuse_write());
        }
        if !matches!(statements.next(), Ok(None)) {
            return Err(Error::invalid(
                "`sql` holds more than one statement. Send them one at a time",
            ));
        }
        let mut used = 0;
        params.bind(&mut statement, &mut used)?;
        params.require_all_used(used)?;
        Rows::of(&mut statement, csv)
    })?;
    rows.finish(json!({}))?.into_reply()
}

/// SQLite stops at a NUL, which could cut off a WHERE.
pub fn sql_text(sql: &str) -> Result<&str> {
    if sql.contains('\0') {
        return Err(Error::invalid(
            "`sql` holds a NUL character. Put such text in `params`",
        ));
    }
    Ok(sql)
}

pub fn no_statement() -> Error {
    Error::invalid("`sql` holds no statement")
}
