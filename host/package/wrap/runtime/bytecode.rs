//! Scripts that are parsed once, when a server is wrapped, and not at every start.

use std::ffi::c_char;

use rquickjs::{Context, Ctx, Error, Result, Runtime, Value, qjs};

/// Bytecode starts with this byte, which no UTF-8 text has.
const MARK: u8 = 0xff;
/// Each function keeps its source for `toString`, and so does every function around it. A longer
/// script does without, since those copies would fill the instance's memory.
const MAX_KEPT_SOURCE_BYTES: qjs::size_t = 8 << 20;

/// Parses a script and runs none of it. Gives the address and length of its bytecode, which lacks
/// the mark, or a length of zero for a script that QuickJS refuses.
///
/// # Safety
///
/// `name` must be a C string, and `source` must have `length` bytes and then a NUL.
#[unsafe(no_mangle)]
unsafe extern "C" fn compile(
    name: *const c_char,
    source: *const c_char,
    length: qjs::size_t,
    answer: &mut [usize; 2],
) {
    let runtime = Runtime::new().expect("there is memory for an engine");
    let context = Context::full(&runtime).expect("there is memory for a context");
    context.with(|ctx| {
        let (ctx, mut size) = (ctx.as_raw().as_ptr(), 0);
        let flags = qjs::JS_EVAL_FLAG_COMPILE_ONLY | qjs::JS_EVAL_FLAG_STRICT;
        // SAFETY: the context is alive, and the caller promises the rest.
        *answer = unsafe {
            let script = qjs::JS_Eval(ctx, source, length, name, flags as i32);
            if qjs::JS_IsException(script) {
                [0, 0]
            } else {
                let mut flags = qjs::JS_WRITE_OBJ_BYTECODE as i32;
                if length > MAX_KEPT_SOURCE_BYTES {
                    flags |= qjs::JS_WRITE_OBJ_STRIP_SOURCE as i32;
                }
                let bytes = qjs::JS_WriteObject(ctx, &mut size, script, flags);
                [bytes as usize, size as usize]
            }
        };
    });
    // The bytecode belongs to the engine, and the tool uses this instance for nothing else.
    std::mem::forget((context, runtime));
}

/// Runs a script if it is bytecode.
pub fn run<'js>(ctx: &Ctx<'js>, script: &[u8]) -> Option<Result<Value<'js>>> {
    let bytes = script.strip_prefix(&[MARK])?;
    let (raw, flags) = (ctx.as_raw().as_ptr(), qjs::JS_READ_OBJ_BYTECODE as i32);
    // SAFETY: the context is alive, and the bytes are read before any JavaScript runs. Bytecode
    // that `compile` did not make can harm only this instance, whose code it is.
    let value = unsafe {
        let mut value = qjs::JS_ReadObject(raw, bytes.as_ptr(), bytes.len() as qjs::size_t, flags);
        if !qjs::JS_IsException(value) {
            value = qjs::JS_EvalFunction(raw, value);
        }
        Value::from_raw(ctx.clone(), value)
    };
    Some(if value.is_exception() {
        Err(Error::Exception)
    } else {
        Ok(value)
    })
}
