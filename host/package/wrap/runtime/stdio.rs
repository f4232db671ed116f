//! Standard input and output, whose handles are taken once and not for each message.

use std::{cell::LazyCell, io};

use wasip2::{
    cli::{stdin::get_stdin, stdout::get_stdout},
    io::streams::{InputStream, OutputStream},
};
use wstd::runtime::AsyncPollable;

const CHUNK_BYTES: u64 = 64 << 10;
/// The most that `blocking-write-and-flush` takes.
const SHORT_BYTES: usize = 4096;

thread_local! {
    /// A stream must outlive its pollable, so it is never dropped.
    static INPUT: LazyCell<(&'static InputStream, AsyncPollable)> = const {
        LazyCell::new(|| {
            let stream = Box::leak(Box::new(get_stdin()));
            (stream, AsyncPollable::new(stream.subscribe()))
        })
    };
    static OUTPUT: OutputStream = get_stdout();
}

/// The next bytes, or none at the end.
pub async fn read() -> Vec<u8> {
    let (stream, readiness) = INPUT.with(|input| (input.0, input.1.clone()));
    loop {
        readiness.wait_for().await;
        match stream.read(CHUNK_BYTES) {
            Ok(bytes) if bytes.is_empty() => {}
            read => return read.unwrap_or_default(),
        }
    }
}

pub fn write(mut bytes: &[u8]) -> io::Result<()> {
    let written = OUTPUT.with(|stream| {
        while bytes.len() > SHORT_BYTES {
            let room = stream.check_write()?.min(bytes.len() as u64);
            let (chunk, rest) = bytes.split_at(room as usize);
            stream.write(chunk)?;
            stream.blocking_flush()?;
            bytes = rest;
        }
        stream.blocking_write_and_flush(bytes)
    });
    written.map_err(|_| io::ErrorKind::BrokenPipe.into())
}
