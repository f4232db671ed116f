//! Each database's schema, as a resource.

use vivarium_sdk::{Result, http::escape, resource, resource_list, resources::Entry};

use crate::{
    connection::explain,
    database::{self, Database},
    read,
};

pub fn uri(database: &str) -> String {
    format!("sqlite://schema/{}", escape(database))
}

/// The statements that would create a database's tables, indexes, views and triggers.
#[resource(uri = "sqlite://schema/{+database}", mime_type = "application/sql")]
fn schema(database: String) -> Result<String> {
    const STATEMENTS: &str = "
        SELECT coalesce(group_concat(sql || ';' || char(10), '' ORDER BY rowid), '') FROM sqlite_schema
        WHERE name NOT GLOB 'sqlite_*' AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')";
    read::consistently(&Database::find(Some(database))?, |connection| {
        connection
            .query_row(STATEMENTS, [], |row| row.get(0))
            .map_err(explain)
    })
}

#[resource_list]
fn schemas() -> Result<Vec<Entry>> {
    let entry = |name: &String| {
        Entry::new(uri(name), format!("Schema of {name}")).mime_type("application/sql")
    };
    Ok(database::list()?.names.iter().map(entry).collect())
}
