//! Values between JavaScript and SQLite, and SQL functions that are written in JavaScript.

use std::{
    ffi::{c_int, c_void},
    slice,
};

use libsqlite3_sys::{self as ffi, sqlite3_context, sqlite3_stmt, sqlite3_value};
use rquickjs::{BigInt, Ctx, FromJs, Function, IntoJs, Result, TypedArray, Value};

use crate::text;

/// What `js/sqlite.js` has checked to be null, a number, a 64-bit BigInt, a string or bytes.
pub enum Datum {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(Vec<u8>),
}

impl<'js> FromJs<'js> for Datum {
    fn from_js(ctx: &Ctx<'js>, value: Value<'js>) -> Result<Self> {
        Ok(if value.is_null() {
            Self::Null
        } else if let Some(number) = value.as_number() {
            Self::Real(number)
        } else if let Some(integer) = value.as_big_int() {
            Self::Integer(integer.clone().to_i64()?)
        } else if value.is_string() {
            Self::Text(value.get()?)
        } else {
            let bytes = TypedArray::from_js(ctx, value)?;
            // SAFETY: copying runs no JavaScript.
            Self::Blob(unsafe { text::contents(&bytes) }.to_vec())
        })
    }
}

impl Datum {
    /// # Safety
    ///
    /// The statement must not have been finalized.
    pub unsafe fn bind(&self, to: *mut sqlite3_stmt, index: c_int) -> c_int {
        let copy = ffi::SQLITE_TRANSIENT();
        // SAFETY: the caller promises the statement, and SQLite copies the bytes.
        unsafe {
            match self {
                Self::Null => ffi::sqlite3_bind_null(to, index),
                Self::Integer(integer) => ffi::sqlite3_bind_int64(to, index, *integer),
                Self::Real(number) => ffi::sqlite3_bind_double(to, index, *number),
                Self::Text(text) => {
                    ffi::sqlite3_bind_text(to, index, text.as_ptr().cast(), text.len() as _, copy)
                }
                Self::Blob(blob) => {
                    ffi::sqlite3_bind_blob(to, index, blob.as_ptr().cast(), blob.len() as _, copy)
                }
            }
        }
    }

    unsafe fn answer(&self, to: *mut sqlite3_context) {
        let copy = ffi::SQLITE_TRANSIENT();
        // SAFETY: SQLite is calling a function with this context, and copies the bytes.
        unsafe {
            match self {
                Self::Null => ffi::sqlite3_result_null(to),
                Self::Integer(integer) => ffi::sqlite3_result_int64(to, *integer),
                Self::Real(number) => ffi::sqlite3_result_double(to, *number),
                Self::Text(text) => {
                    ffi::sqlite3_result_text(to, text.as_ptr().cast(), text.len() as _, copy);
                }
                Self::Blob(blob) => {
                    ffi::sqlite3_result_blob(to, blob.as_ptr().cast(), blob.len() as _, copy);
                }
            }
        }
    }
}

/// A value that SQLite holds until its next step. An integer becomes a BigInt.
pub struct Held(pub *mut sqlite3_value);

impl<'js> IntoJs<'js> for Held {
    fn into_js(self, ctx: &Ctx<'js>) -> Result<Value<'js>> {
        // SAFETY: one is made only to be converted at once, and its bytes are copied.
        unsafe {
            let bytes = |start: *const u8| match ffi::sqlite3_value_bytes(self.0) {
                length if length > 0 && !start.is_null() => {
                    slice::from_raw_parts(start, length as usize)
                }
                _ => &[],
            };
            match ffi::sqlite3_value_type(self.0) {
                ffi::SQLITE_INTEGER => {
                    BigInt::from_i64(ctx.clone(), ffi::sqlite3_value_int64(self.0))?.into_js(ctx)
                }
                ffi::SQLITE_FLOAT => ffi::sqlite3_value_double(self.0).into_js(ctx),
                ffi::SQLITE_TEXT => text::string(ctx, bytes(ffi::sqlite3_value_text(self.0))),
                ffi::SQLITE_BLOB => {
                    let blob = bytes(ffi::sqlite3_value_blob(self.0).cast());
                    TypedArray::new_copy(ctx.clone(), blob)?.into_js(ctx)
                }
                _ => Ok(Value::new_null(ctx.clone())),
            }
        }
    }
}

/// Calls the JavaScript that is a function's user data. It gets the arguments, or none at the end
/// of an aggregate, and then a number for the aggregate's group.
unsafe fn call(context: *mut sqlite3_context, given: Option<&[*mut sqlite3_value]>, group: usize) {
    // SAFETY: SQLite is calling a function whose user data `define` boxed.
    unsafe {
        let function = &*ffi::sqlite3_user_data(context).cast::<Function<'_>>();
        let held = given.map(|given| given.iter().map(|value| Held(*value)).collect::<Vec<_>>());
        match function.call::<_, Datum>((held, group)) {
            Ok(result) => result.answer(context),
            Err(_) => {
                // The JavaScript keeps what it threw, and throws it again when the statement fails.
                function.ctx().catch();
                ffi::sqlite3_result_error(context, c"a function has failed".as_ptr(), -1);
            }
        }
    }
}

unsafe fn arguments<'a>(count: c_int, all: *mut *mut sqlite3_value) -> &'a [*mut sqlite3_value] {
    match count {
        0 => &[],
        // SAFETY: SQLite passes this many.
        _ => unsafe { slice::from_raw_parts(all, count as usize) },
    }
}

pub unsafe extern "C" fn scalar(
    context: *mut sqlite3_context,
    count: c_int,
    all: *mut *mut sqlite3_value,
) {
    // SAFETY: the arguments are SQLite's own.
    unsafe { call(context, Some(arguments(count, all)), 0) }
}

pub unsafe extern "C" fn add_to_group(
    context: *mut sqlite3_context,
    count: c_int,
    all: *mut *mut sqlite3_value,
) {
    // SAFETY: the arguments are SQLite's own.
    unsafe {
        let group = ffi::sqlite3_aggregate_context(context, 1).addr();
        call(context, Some(arguments(count, all)), group);
    }
}

pub unsafe extern "C" fn finish_group(context: *mut sqlite3_context) {
    // SAFETY: the argument is SQLite's own.
    unsafe {
        let group = ffi::sqlite3_aggregate_context(context, 1).addr();
        call(context, None, group);
    }
}

pub unsafe extern "C" fn release(function: *mut c_void) {
    // SAFETY: SQLite calls this once, with what `define` boxed.
    drop(unsafe { Box::from_raw(function.cast::<Function<'_>>()) });
}
