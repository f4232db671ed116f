//! Writing: in place, in one transaction.

use std::fs::File;

use vivarium_sdk::{
    Context as _, ErrorKind, Result, changes, serde_json::json, tool, tools::Reply,
};

use crate::{
    connection,
    database::Database,
    parameters::Parameters,
    query::sql_text,
    schema,
    script::{Controls, Script},
};

/// Run SQLite statements that change a database. All take effect or none does. Gives the number of rows changed, and
/// the rows of the last statement that has any columns.
#[tool(
    feature = "sqlite.write",
    title = "Change a database",
    class = "files",
    destructive,
    open_world = false
)]
fn modify_database(
    /// Statements, with semicolons between. Put values in `params`, with `?` or `:name` in their place.
    sql: String,
    /// A list for `?`, in order through all the statements, or an object for `:name`. Bytes are {"hex": "00ff"}.
    params: Option<Parameters>,
    /// The file's path within the folder. May be left out if there is only one database.
    database: Option<String>,
    /// Make the database if it does not exist.
    #[default]
    create: bool,
) -> Result<Reply> {
    let database = match database {
        Some(name) if create => Database::named(name)?,
        name => Database::find(name)?,
    };
    let (sql, params) = (sql_text(&sql)?, params.unwrap_or_default());
    if !database.path.exists() {
        try_out(sql, &params)?;
        File::options()
            .append(true)
            .create(true)
            .open(&database.path)
            .context(format_args!("Cannot make {database}"))?;
        changes::resource_list_changed()?;
    }
    let mut connection = connection::for_writing(&database.path).context("Nothing was changed")?;
    let controls = Controls::of(&mut connection)?;
    let mut script = Script::new(&connection);
    let rows = script.run(&controls, sql, &params)?;
    // Whatever can fail comes before the commit, so that an error means that nothing was changed.
    let mut result = rows.finish(json!({"changes": connection.total_changes()}))?;
    if script.has_new_schema()? {
        changes::resource_updated(&schema::uri(&database.name))?;
    }
    if let Some(error) = script.commit().context("Nothing was changed")? {
        result.summary["warning"] =
            json!(format!("The changes were made, but VACUUM failed: {error}"));
    }
    result.into_reply()
}

/// Finds mistakes before there is a file, since another program may have that open by the time it could be removed.
fn try_out(sql: &str, params: &Parameters) -> Result<()> {
    let mut connection = connection::for_trying()?;
    let controls = Controls::of(&mut connection)?;
    let tried = Script::new(&connection).run(&controls, sql, params);
    match tried {
        Err(error) if error.kind() != ErrorKind::Limit => Err(error),
        _ => Ok(()),
    }
}
