//! A crash's stack, in terms of the plugin's source.

use wasmtime::{FrameInfo, FrameSymbol, WasmBacktrace};

/// Where Rust's standard library says that its source is. Each panic passes through a dozen of its
/// functions.
const RUST_LIBRARY: [&str; 3] = ["/rustc/", "/rust/deps/", "/lib/rustlib/"];

/// Returns a line for each frame whose source is known, innermost first. There are none without
/// [`Traces::Lines`](crate::Traces).
pub(crate) fn source_lines(backtrace: &WasmBacktrace) -> impl Iterator<Item = String> {
    backtrace
        .frames()
        .iter()
        .flat_map(FrameInfo::symbols)
        .filter_map(line)
}

fn line(symbol: &FrameSymbol) -> Option<String> {
    let file = symbol
        .file()
        .filter(|file| !RUST_LIBRARY.iter().any(|part| file.contains(part)))?;
    let name = rustc_demangle::demangle(symbol.name().unwrap_or("?"));
    Some(format!("  at {name:#} ({file}:{})", symbol.line()?))
}
