//! The reserve in PostgreSQL: tables of filler. Dropping one gives its file back at once, which
//! deleting rows does not.

use std::sync::Arc;

use crate::database::{Batch, Db, Host, Lane};
use crate::{Error, Result};

const TABLES: [&str; 4] = ["reserve_1", "reserve_2", "reserve_3", "reserve_4"];
/// A mebibyte, in rows that are too short to be compressed.
const FILLER: &str = "SELECT repeat('x', 1900) AS filler FROM generate_series(1, 512)";
const IS_PRESENT: &str = "SELECT 1 FROM pg_tables WHERE schemaname = 'vivarium' AND tablename = ?";

/// Makes the tables, unless they are all there.
pub(super) fn establish(host: &Arc<Host>) -> Result<()> {
    let found =
        Db::connect(host)?.first_of_each(IS_PRESENT, TABLES.map(|table| [table]), |_| Ok(()))?;
    if found.contains(&None) {
        replenish(host)
    } else {
        Ok(())
    }
}

/// Makes the tables that are missing. Fails with `Full`, and makes none, unless there is room for
/// one more as well.
pub(super) fn replenish(host: &Arc<Host>) -> Result<()> {
    let batch = Batch::begin(Db::connect(host)?, Lane::Installation)?;
    for table in TABLES.into_iter().chain(["reserve_probe"]) {
        batch.run(
            &format!("CREATE TABLE IF NOT EXISTS {table} AS {FILLER}"),
            (),
        )?;
    }
    batch.run("DROP TABLE reserve_probe", ())?;
    batch.commit_all()
}

/// Runs `work`, again with one table fewer each time that it finds no room. It blocks.
pub(super) fn spend<T>(host: &Arc<Host>, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    for table in TABLES {
        let db = Db::connect(host)?;
        if !db.exists(IS_PRESENT, [table])? {
            continue;
        }
        db.run(&format!("DROP TABLE IF EXISTS {table}"), ())?;
        match work() {
            Err(Error::Full) => {}
            outcome => return outcome,
        }
    }
    work()
}
