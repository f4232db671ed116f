//! `vivarium:sqlite`: SQLite's C interface, for `js/sqlite.js`.
//!
//! Connections and statements cross as addresses. That script alone holds them, and passes none
//! that it has closed, which is what makes each call here sound.

mod lock;
mod values;
mod vfs;

use std::ffi::{CStr, CString, c_char, c_int};

use libsqlite3_sys::{self as ffi, sqlite3, sqlite3_stmt};
use rquickjs::{Ctx, Exception, Result};

fn connection(address: usize) -> *mut sqlite3 {
    address as *mut sqlite3
}

fn statement(address: usize) -> *mut sqlite3_stmt {
    address as *mut sqlite3_stmt
}

/// SQLite reads no further than a NUL.
fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

unsafe fn copy(text: *const c_char) -> Option<String> {
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// Throws the connection's last error, in Node's shape, unless the code is a success.
fn check(ctx: &Ctx<'_>, db: *mut sqlite3, code: c_int) -> Result<c_int> {
    if matches!(code, ffi::SQLITE_OK | ffi::SQLITE_ROW | ffi::SQLITE_DONE) {
        return Ok(code);
    }
    let (message, code) = unsafe {
        let message = copy(ffi::sqlite3_errmsg(db)).unwrap_or_default();
        (message, ffi::sqlite3_extended_errcode(db))
    };
    let error = Exception::from_message(ctx.clone(), &message)?;
    error.set("code", "ERR_SQLITE_ERROR")?;
    error.set("errcode", code)?;
    error.set("errstr", unsafe { copy(ffi::sqlite3_errstr(code)) })?;
    Err(error.throw())
}

#[rquickjs::module]
pub mod native {
    use std::ptr;

    use libsqlite3_sys as ffi;
    use rquickjs::{Array, BigInt, Ctx, Function, Result, convert::List};

    use super::{
        c_string, check, connection, copy, statement,
        values::{self, Datum, Held},
        vfs,
    };

    #[rquickjs::function]
    pub fn open(ctx: Ctx<'_>, path: String, is_read_only: bool) -> Result<usize> {
        vfs::register();
        let access = if is_read_only {
            ffi::SQLITE_OPEN_READONLY
        } else {
            ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_CREATE
        };
        let (mut db, flags) = (ptr::null_mut(), access | ffi::SQLITE_OPEN_URI);
        let code =
            unsafe { ffi::sqlite3_open_v2(c_string(&path).as_ptr(), &mut db, flags, ptr::null()) };
        check(&ctx, db, code).inspect_err(|_| close(db as usize))?;
        Ok(db as usize)
    }

    /// Its statements must have been finalized.
    #[rquickjs::function]
    pub fn close(db: usize) {
        unsafe { ffi::sqlite3_close(connection(db)) };
    }

    #[rquickjs::function]
    pub fn configure(db: usize, timeout: i32, takes_double_quotes: bool) {
        let (db, unread) = (connection(db), ptr::null_mut::<i32>());
        unsafe { ffi::sqlite3_busy_timeout(db, timeout) };
        for option in [ffi::SQLITE_DBCONFIG_DQS_DML, ffi::SQLITE_DBCONFIG_DQS_DDL] {
            unsafe { ffi::sqlite3_db_config(db, option, i32::from(takes_double_quotes), unread) };
        }
    }

    #[rquickjs::function]
    pub fn execute(ctx: Ctx<'_>, db: usize, sql: String) -> Result<i32> {
        let (db, sql) = (connection(db), c_string(&sql));
        let code =
            unsafe { ffi::sqlite3_exec(db, sql.as_ptr(), None, ptr::null_mut(), ptr::null_mut()) };
        check(&ctx, db, code)
    }

    #[rquickjs::function]
    pub fn is_in_transaction(db: usize) -> bool {
        unsafe { ffi::sqlite3_get_autocommit(connection(db)) == 0 }
    }

    #[rquickjs::function]
    pub fn file_name(db: usize, schema: String) -> Option<String> {
        let (db, schema) = (connection(db), c_string(&schema));
        unsafe { copy(ffi::sqlite3_db_filename(db, schema.as_ptr())) }
    }

    /// How many rows the last statement changed, and the id of the last row that was inserted.
    #[rquickjs::function]
    pub fn changes<'js>(ctx: Ctx<'js>, db: usize) -> Result<Vec<BigInt<'js>>> {
        let numbers = [ffi::sqlite3_changes64, ffi::sqlite3_last_insert_rowid];
        let numbers = numbers.map(|read| unsafe { read(connection(db)) });
        let big = |number| BigInt::from_i64(ctx.clone(), number);
        numbers.into_iter().map(big).collect()
    }

    #[rquickjs::function]
    pub fn define<'js>(
        db: usize,
        name: String,
        arity: i32,
        flags: i32,
        is_aggregate: bool,
        function: Function<'js>,
    ) -> Result<i32> {
        let (db, ctx) = (connection(db), function.ctx().clone());
        let code = unsafe {
            ffi::sqlite3_create_function_v2(
                db,
                c_string(&name).as_ptr(),
                arity,
                ffi::SQLITE_UTF8 | flags,
                Box::into_raw(Box::new(function)).cast(),
                (!is_aggregate).then_some(values::scalar as _),
                is_aggregate.then_some(values::add_to_group as _),
                is_aggregate.then_some(values::finish_group as _),
                Some(values::release),
            )
        };
        check(&ctx, db, code)
    }

    /// Copies one database over another, and gives the number of its pages.
    #[rquickjs::function]
    pub fn back_up(ctx: Ctx<'_>, db: usize, from: String, other: usize, to: String) -> Result<i32> {
        let (db, other) = (connection(db), connection(other));
        let (from, to) = (c_string(&from), c_string(&to));
        unsafe {
            let backup = ffi::sqlite3_backup_init(other, to.as_ptr(), db, from.as_ptr());
            if backup.is_null() {
                return check(&ctx, other, ffi::SQLITE_ERROR);
            }
            let code = ffi::sqlite3_backup_step(backup, -1);
            let pages = ffi::sqlite3_backup_pagecount(backup);
            ffi::sqlite3_backup_finish(backup);
            check(&ctx, other, code).and(Ok(pages))
        }
    }

    /// Gives 0 for SQL that has no statement.
    #[rquickjs::function]
    pub fn prepare(ctx: Ctx<'_>, db: usize, sql: String) -> Result<usize> {
        let (db, sql, mut made) = (connection(db), c_string(&sql), ptr::null_mut());
        let code =
            unsafe { ffi::sqlite3_prepare_v2(db, sql.as_ptr(), -1, &mut made, ptr::null_mut()) };
        check(&ctx, db, code).and(Ok(made as usize))
    }

    #[rquickjs::function]
    pub fn finalize(address: usize) {
        unsafe { ffi::sqlite3_finalize(statement(address)) };
    }

    #[rquickjs::function]
    pub fn reset(address: usize) {
        unsafe { ffi::sqlite3_reset(statement(address)) };
    }

    #[rquickjs::function]
    pub fn clear_bindings(address: usize) {
        unsafe { ffi::sqlite3_clear_bindings(statement(address)) };
    }

    #[rquickjs::function]
    pub fn parameters(address: usize) -> Vec<Option<String>> {
        let of = statement(address);
        let name = |index| unsafe { copy(ffi::sqlite3_bind_parameter_name(of, index)) };
        let count = unsafe { ffi::sqlite3_bind_parameter_count(of) };
        (1..=count).map(name).collect()
    }

    #[rquickjs::function]
    pub fn bind(ctx: Ctx<'_>, address: usize, index: i32, value: Datum) -> Result<i32> {
        let to = statement(address);
        unsafe { check(&ctx, ffi::sqlite3_db_handle(to), value.bind(to, index)) }
    }

    /// The next row, if there is one.
    #[rquickjs::function]
    pub fn step<'js>(ctx: Ctx<'js>, address: usize) -> Result<Option<Array<'js>>> {
        let of = statement(address);
        let code = unsafe { check(&ctx, ffi::sqlite3_db_handle(of), ffi::sqlite3_step(of)) }?;
        if code != ffi::SQLITE_ROW {
            return Ok(None);
        }
        let row = Array::new(ctx)?;
        for index in 0..unsafe { ffi::sqlite3_column_count(of) } {
            let value = unsafe { ffi::sqlite3_column_value(of, index) };
            row.set(index as usize, Held(value))?;
        }
        Ok(Some(row))
    }

    /// Each column's name, and then the column, database, table and type that it comes from.
    #[rquickjs::function]
    pub fn columns(address: usize) -> Vec<Vec<Option<String>>> {
        let of = statement(address);
        let facts = [
            ffi::sqlite3_column_name,
            ffi::sqlite3_column_origin_name,
            ffi::sqlite3_column_database_name,
            ffi::sqlite3_column_table_name,
            ffi::sqlite3_column_decltype,
        ];
        let describe = |index| facts.map(|fact| unsafe { copy(fact(of, index)) }).into();
        let count = unsafe { ffi::sqlite3_column_count(of) };
        (0..count).map(describe).collect()
    }

    /// The statement's SQL, and the same with its parameters filled in.
    #[rquickjs::function]
    pub fn texts(address: usize) -> List<(Option<String>, Option<String>)> {
        unsafe {
            let expanded = ffi::sqlite3_expanded_sql(statement(address));
            let both = (copy(ffi::sqlite3_sql(statement(address))), copy(expanded));
            ffi::sqlite3_free(expanded.cast());
            List(both)
        }
    }
}
