//! Wraps a Node server: one JavaScript runtime for all, with the server attached.
//!
//! The crate's `wrap/` folder has the three parts that are not Rust for the host. `bundler` runs
//! here, under Node, and makes the attachment. `runtime` is the component. `launcher` is the start
//! of the attachment, and runs in the sandbox.

use std::{ffi::OsStr, process::Command};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::{Order, Package, runtime};
use crate::{
    Build, Error, Problem, file, installed,
    toolchain::js::{NODE, require_node},
};

static BUNDLER: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/bundler");
static LAUNCHER: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/launcher");
/// The packages that the bundler uses, and those of them that it puts beside the launcher.
const TOOLS: [&str; 4] = [
    "esbuild@0.28.2",
    "acorn@8.19.2",
    "polywasm@0.2.0",
    "resolve.exports@2.0.4",
];

/// What the bundler prints.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Wrapped(Package),
    Refused(String),
}

/// `kind` is `npm` or `folder`, and says what `source` is.
pub(super) fn component(
    kind: &str,
    source: &OsStr,
    order: &Order,
    build: &Build,
) -> Result<(Package, Vec<u8>), Error> {
    let at_server = |problem| order.server.blame(problem);
    if !order.with.is_empty() {
        let refusal = "--with is for Python servers";
        return Err(at_server(Problem::Build(refusal.into())));
    }
    let package = bundle(kind, source, order, build).map_err(at_server)?;
    let component = runtime::with_server(build, &build.dir.join("attachment"))?;
    Ok((package, component))
}

fn bundle(kind: &str, source: &OsStr, order: &Order, build: &Build) -> Result<Package, Problem> {
    require_node(build)?;
    let esbuild = installed(&TOOLS.join("-"), |dir| {
        build.step("Installing esbuild");
        let mut npm = Command::new("npm");
        npm.args([
            "install",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            "--prefix",
        ])
        .arg(dir);
        build.run(npm.args(TOOLS), NODE)
    })?;
    let tools = build.dir.join("tools");
    file::write(&tools.join("package.json"), r#"{"type": "module"}"#)?;
    for (name, dir) in [("bundler", &BUNDLER), ("launcher", &LAUNCHER)] {
        for source in dir.files() {
            file::write(&tools.join(name).join(source.path()), source.contents())?;
        }
    }
    build.step(&format!("Installing and bundling {}", order.server));
    let mut node = Command::new("node");
    node.arg(tools.join("bundler/main.mjs")).arg(esbuild);
    node.arg(kind).arg(source);
    match serde_json::from_slice(&build.output(node.args(&order.bin), NODE)?) {
        Ok(Report::Wrapped(package)) => Ok(package),
        Ok(Report::Refused(why)) => Err(Problem::Build(why)),
        Err(error) => Err(Problem::Build(format!(
            "the bundler's report cannot be read: {error}"
        ))),
    }
}
