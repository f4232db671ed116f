//! The compilers that turn a project into a component, one to a file.

mod c;
pub(crate) mod custom;
pub(crate) mod js;
mod python;
mod reactor;
pub(crate) mod rust;

use std::path::PathBuf;

use crate::{Build, Problem};

struct Toolchain {
    /// The files beside `plugin.toml`, any of which selects this toolchain.
    markers: &'static [&'static str],
    /// Places the SDK, builds the project and returns the component's path.
    compile: fn(&Build) -> Result<PathBuf, Problem>,
}

/// The first that has a marker in the project builds it.
const TOOLCHAINS: &[Toolchain] = &[
    rust::TOOLCHAIN,
    python::TOOLCHAIN,
    js::TOOLCHAIN,
    c::TOOLCHAIN,
];

pub(crate) fn compile(build: &Build) -> Result<PathBuf, Problem> {
    let is_marked = |toolchain: &&Toolchain| {
        toolchain
            .markers
            .iter()
            .any(|marker| build.dir.join(marker).is_file())
    };
    match TOOLCHAINS.iter().find(is_marked) {
        Some(toolchain) => (toolchain.compile)(build),
        None => {
            let markers: Vec<_> = TOOLCHAINS
                .iter()
                .flat_map(|toolchain| toolchain.markers)
                .copied()
                .collect();
            Err(Problem::NoToolchain {
                markers: markers.join(", "),
            })
        }
    }
}
