//! Running a caller's statements in one transaction, whatever transactions they begin and end themselves.

use std::sync::mpsc::{self, Receiver};

use rusqlite::{
    Batch, Connection, Statement,
    config::DbConfig,
    fallible_iterator::FallibleIterator as _,
    ffi,
    hooks::{AuthAction, AuthContext, TransactionOperation as Operation},
};
use vivarium_sdk::{Error, Result};

use crate::{
    connection::{authorize, explain, has_code, refuse_other_file},
    parameters::Parameters,
    query::no_statement,
    rows::Rows,
};

/// The savepoint that stands for a transaction of the caller's.
const OWN: &str = "\"vivarium transaction\"";

/// A statement that would act differently within our transaction than without it.
enum Control {
    Transaction(Operation),
    Savepoint(Operation, String),
    ForeignKeys(bool),
}

/// Hears of each [`Control`] as SQLite prepares it.
pub struct Controls(Receiver<Control>);

impl Controls {
    pub fn of(connection: &mut Connection) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let listen = move |context: AuthContext<'_>| {
            let control = match context.action {
                AuthAction::Transaction { operation } => Control::Transaction(operation),
                AuthAction::Savepoint {
                    operation,
                    savepoint_name,
                } => Control::Savepoint(operation, savepoint_name.to_ascii_lowercase()),
                AuthAction::Pragma {
                    pragma_name,
                    pragma_value: Some(value),
                } if pragma_name.eq_ignore_ascii_case("foreign_keys") => {
                    Control::ForeignKeys(is_true(value))
                }
                _ => return authorize(context),
            };
            let _ = sender.send(control);
            authorize(context)
        };
        connection.authorizer(Some(listen)).map_err(explain)?;
        Ok(Self(receiver))
    }

    /// The latest since this was last asked.
    fn take(&self) -> Option<Control> {
        self.0.try_iter().last()
    }
}

/// As SQLite reads a pragma's value.
fn is_true(value: &str) -> bool {
    ["on", "yes", "true"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
        || value.parse::<u32>().is_ok_and(|n| n > 0)
}

/// Statements that are running, or have run and are yet to be committed.
pub struct Script<'a> {
    connection: &'a Connection,
    /// The schema's version when our transaction began. That waits for the first change, since some pragmas must
    /// come before it.
    began_at: Option<i64>,
    /// The caller's open savepoints, outermost first. None is its BEGIN.
    open: Vec<Option<String>>,
    wants_vacuum: bool,
}

impl<'a> Script<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            began_at: None,
            open: Vec::new(),
            wants_vacuum: false,
        }
    }

    /// Gives the rows of the last statement that has any columns.
    pub fn run(&mut self, controls: &Controls, sql: &str, params: &Parameters) -> Result<Rows> {
        let mut statements = Batch::new(self.connection, sql);
        let (mut shown, mut used) = (None, 0);
        while let Some(mut statement) = statements.next().map_err(explain)? {
            let control = controls.take().filter(|_| statement.is_explain() == 0);
            params.bind(&mut statement, &mut used)?;
            let rows = match control {
                Some(control) => self
                    .control(control, &mut statement)
                    .map(|()| Rows::default())?,
                None => self.step(&mut statement)?,
            };
            if shown.is_none() || statement.column_count() > 0 {
                shown = Some(rows);
            }
            // Those were our own statements.
            controls.take();
        }
        params.require_all_used(used)?;
        if !self.open.is_empty() {
            return Err(Error::invalid(
                "Nothing was changed: a transaction cannot outlast the call. End it with COMMIT",
            ));
        }
        shown.ok_or_else(no_statement)
    }

    pub fn has_new_schema(&self) -> Result<bool> {
        self.began_at
            .map_or(Ok(false), |version| Ok(self.schema_version()? != version))
    }

    /// Also vacuums, if that was asked for. Once changes are committed, a failure to do so is only a value.
    pub fn commit(mut self) -> Result<Option<Error>> {
        let has_changes = self.began_at.is_some();
        if has_changes {
            match self.connection.execute_batch("COMMIT") {
                // The journal has gone, so the change is made. Some file systems cannot sync a folder.
                Err(error) if has_code(&error, ffi::SQLITE_IOERR_DIR_FSYNC) => {}
                committed => committed.map_err(explain)?,
            }
            self.began_at = None;
        }
        let vacuumed = if self.wants_vacuum {
            self.execute("VACUUM")
        } else {
            Ok(())
        };
        match vacuumed {
            Err(error) if !has_changes => Err(error),
            vacuumed => Ok(vacuumed.err()),
        }
    }

    fn step(&mut self, statement: &mut Statement<'_>) -> Result<Rows> {
        if !statement.readonly() {
            if self.is_vacuum(statement)? {
                self.wants_vacuum = true;
                return Ok(Rows::default());
            }
            self.begin()?;
        }
        Rows::of(statement, false)
    }

    fn control(&mut self, control: Control, statement: &mut Statement<'_>) -> Result<()> {
        let was_open = !self.open.is_empty();
        match control {
            // The pragma does nothing within a transaction, and a DROP TABLE after it would cascade.
            Control::ForeignKeys(is_on) if !was_open => {
                self.connection
                    .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, is_on)
                    .map_err(explain)?;
            }
            Control::ForeignKeys(_) => {}
            Control::Transaction(Operation::Begin) if was_open => {
                return Err(Error::invalid(
                    "SQLite: cannot start a transaction within a transaction",
                ));
            }
            Control::Transaction(Operation::Begin) => self.open_savepoint(None)?,
            Control::Transaction(_) if !was_open => {
                return Err(Error::invalid("SQLite: no transaction is active"));
            }
            Control::Transaction(operation) => {
                if matches!(operation, Operation::Rollback) {
                    self.execute(&format!("ROLLBACK TO {OWN}"))?;
                }
                self.open.clear();
            }
            Control::Savepoint(Operation::Begin, name) => {
                self.open_savepoint(Some(name))?;
                statement.raw_execute().map_err(explain)?;
            }
            Control::Savepoint(operation, name) => {
                let Some(index) = self
                    .open
                    .iter()
                    .rposition(|open| open.as_ref() == Some(&name))
                else {
                    return Err(Error::invalid(format!("SQLite: no such savepoint: {name}")));
                };
                statement.raw_execute().map_err(explain)?;
                self.open
                    .truncate(if matches!(operation, Operation::Release) {
                        index
                    } else {
                        index + 1
                    });
            }
        }
        if was_open && self.open.is_empty() {
            self.execute(&format!("RELEASE {OWN}"))?;
        }
        Ok(())
    }

    fn open_savepoint(&mut self, name: Option<String>) -> Result<()> {
        if self.open.is_empty() {
            self.begin()?;
            self.execute(&format!("SAVEPOINT {OWN}"))?;
        }
        self.open.push(name);
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        if self.began_at.is_none() {
            self.execute("BEGIN IMMEDIATE")?;
            self.began_at = Some(self.schema_version()?);
        }
        Ok(())
    }

    /// VACUUM cannot run within a transaction, and the authorizer does not hear of it. Its program shows it.
    fn is_vacuum(&self, statement: &Statement<'_>) -> Result<bool> {
        let Some(sql) = statement
            .expanded_sql()
            .filter(|sql| sql.to_ascii_lowercase().contains("vacuum"))
        else {
            return Ok(false);
        };
        // What cannot be explained is run, and if it is VACUUM after all, SQLite refuses it.
        let Ok(mut program) = self.connection.prepare(&format!("EXPLAIN {sql}")) else {
            return Ok(false);
        };
        let mut steps = program.raw_query();
        while let Some(step) = steps.next().map_err(explain)? {
            if step.get::<_, String>("opcode").map_err(explain)? == "Vacuum" {
                let has_target = step.get::<_, i64>("p2").map_err(explain)? != 0;
                return if has_target {
                    Err(refuse_other_file())
                } else {
                    Ok(true)
                };
            }
        }
        Ok(false)
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(explain)
    }

    fn schema_version(&self) -> Result<i64> {
        self.connection
            .query_row("PRAGMA schema_version", [], |row| row.get(0))
            .map_err(explain)
    }
}

impl Drop for Script<'_> {
    /// After a failed write SQLite leaves the journal for the next read to play back, so this reads.
    fn drop(&mut self) {
        if self.began_at.is_some() {
            let _ = self.execute("ROLLBACK");
            let _ = self.schema_version();
        }
    }
}
