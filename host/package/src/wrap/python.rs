//! Wraps a Python server: a component of its own, with its libraries already imported.

use std::{ffi::OsStr, path};

use super::{Order, Package};
use crate::{Build, Error, MAX_PLUGIN_BYTES, Problem, file, python_builder};

/// `kind` is `pypi` or `folder`, and says what `source` is.
pub(super) fn component(
    kind: &str,
    source: &OsStr,
    order: &Order,
    build: &Build,
) -> Result<(Package, Vec<u8>), Error> {
    let make = || {
        let bin = order.bin.iter().map(|name| format!("--bin={name}"));
        let mut options: Vec<_> = bin.collect();
        for spec in &order.with {
            options.push(format!("--with={}", anchored(spec)?));
        }
        let output = build.dir.join("component.wasm");
        let package = python_builder::run(build, kind, source, &options, &output)?;
        Ok((package, file::read(&output, MAX_PLUGIN_BYTES)?))
    };
    make().map_err(|problem| order.server.blame(problem))
}

/// The builder runs in another folder, so it needs the whole path of a dependency's folder.
fn anchored(spec: &str) -> Result<String, Problem> {
    if !spec.starts_with('.') {
        return Ok(spec.into());
    }
    let dir = path::absolute(spec).map_err(Problem::Unreadable)?;
    Ok(dir.display().to_string())
}
