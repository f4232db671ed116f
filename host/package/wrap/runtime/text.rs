//! JavaScript's strings and arrays as bytes. A string may hold half of a surrogate pair, which
//! Rust's cannot.

use std::{io, slice};

use rquickjs::{CString, Ctx, Error, Result, TypedArray, Value, qjs};

pub fn bytes_of<'a>(text: &'a CString<'_>) -> &'a [u8] {
    // SAFETY: the string owns these bytes, and they do not change.
    unsafe { slice::from_raw_parts(text.as_ptr().cast(), text.len()) }
}

pub fn string<'js>(ctx: &Ctx<'js>, bytes: &[u8]) -> Result<Value<'js>> {
    let (start, length) = (bytes.as_ptr().cast(), bytes.len() as qjs::size_t);
    // SAFETY: the context is alive, and QuickJS copies the bytes into a value that is ours.
    let value = unsafe {
        let raw = qjs::JS_NewStringLen(ctx.as_raw().as_ptr(), start, length);
        Value::from_raw(ctx.clone(), raw)
    };
    if value.is_exception() {
        return Err(Error::Exception);
    }
    Ok(value)
}

/// # Safety
///
/// No JavaScript may run while the bytes are borrowed.
pub unsafe fn contents<'a>(array: &'a TypedArray<'_, u8>) -> &'a [u8] {
    // SAFETY: the caller promises this.
    unsafe { array.as_bytes() }.unwrap_or_default()
}

/// Gives the UTF-8 of a string, or the contents of an array of bytes, to a writer that has no way
/// to run JavaScript.
pub fn with_bytes(data: Value<'_>, write: fn(&[u8]) -> io::Result<()>) -> Result<()> {
    if let Some(text) = data.as_string() {
        return Ok(write(bytes_of(&text.clone().to_cstring()?))?);
    }
    let array = TypedArray::from_value(data)?;
    // SAFETY: the writer runs no JavaScript.
    Ok(write(unsafe { contents(&array) })?)
}
