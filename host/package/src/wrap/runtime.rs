//! The JavaScript runtime of wrapped servers, which is built from published crates once for each
//! user.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use include_dir::{Dir, include_dir};
use serde::Deserialize;
use vivarium_protocol::Digest;
use wasm_encoder::{ComponentSection as _, CustomSection};

use crate::{
    Build, MAX_PLUGIN_BYTES, Problem, file, installed,
    toolchain::rust::{CARGO, TARGET, WASM_TARGET, target_is_missing},
    wasi_cc::WasiCc,
};

static SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/runtime");
const COMPONENT: &str = "vivarium-node.wasm";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Crate>,
}

#[derive(Deserialize)]
struct Crate {
    name: String,
    manifest_path: PathBuf,
}

/// The component, with nothing attached.
pub(super) fn component(build: &Build) -> Result<Vec<u8>, Problem> {
    let source: Vec<u8> = SOURCE
        .files()
        .flat_map(|file| file.contents())
        .copied()
        .collect();
    let dir = installed(
        &format!("node-runtime-{:.16}", Digest::of(&source).to_hex()),
        |dir| {
            let scratch = dir.join("build");
            file::write(
                &dir.join(COMPONENT),
                compile(&Build {
                    dir: &scratch,
                    ..*build
                })?,
            )?;
            fs::remove_dir_all(&scratch).map_err(|error| Problem::unwritable(dir, error))
        },
    )?;
    file::read(&dir.join(COMPONENT), MAX_PLUGIN_BYTES)
}

fn compile(build: &Build) -> Result<Vec<u8>, Problem> {
    for source in SOURCE.files() {
        let name = source.path().to_string_lossy();
        file::write(
            &build.dir.join(name.trim_end_matches(".tmpl")),
            source.contents(),
        )?;
    }
    if target_is_missing(build.dir) {
        return Err(WASM_TARGET.missing());
    }
    let compiler = WasiCc::find()?;
    build.step("Building the JavaScript runtime. This takes a few minutes, and happens once");
    let (upstream, link) = (upstream(build)?, build.dir.join("skeleton"));
    let notices = notices(build.dir, &upstream)?;
    symlink(upstream.join("skeleton/src"), &link)
        .map_err(|error| Problem::unwritable(&link, error))?;
    let mut cargo = Command::new("cargo");
    cargo.args([
        "rustc",
        "--release",
        "--locked",
        "--target",
        TARGET,
        "--target-dir",
        "target",
        "--",
    ]);
    cargo.args([
        "-Clink-arg=--component-type=attachment.wit",
        "-Clink-arg=-zstack-size=2097152",
    ]);
    cargo
        .envs(compiler.cc_variables(TARGET))
        .env("RQUICKJS_SYS_NO_WASI_SDK", "1")
        .env("TARGET_CFLAGS", "-O2 -DNDEBUG");
    build.run(&mut cargo, CARGO)?;
    let built = build
        .dir
        .join("target")
        .join(TARGET)
        .join("release")
        .join(COMPONENT);
    let mut component = file::read(&built, MAX_PLUGIN_BYTES)?;
    CustomSection {
        name: "vivarium:notices".into(),
        data: notices.into(),
    }
    .append_to_component(&mut component);
    Ok(component)
}

/// The licences that have to travel with every copy of the runtime.
fn notices(source: &Path, upstream: &Path) -> Result<Vec<u8>, Problem> {
    let files = [
        source.join("notices.txt"),
        upstream.join("licenses/THIRD_PARTY_COMPONENT_LICENSES_P2.txt"),
    ];
    Ok(files
        .iter()
        .map(|path| file::read(path, MAX_PLUGIN_BYTES))
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

/// Has cargo download wasm-rquickjs, and finds its folder.
fn upstream(build: &Build) -> Result<PathBuf, Problem> {
    let printed = build.output(
        Command::new("cargo").args(["metadata", "--locked", "--format-version=1"]),
        CARGO,
    )?;
    let crates = serde_json::from_slice::<Metadata>(&printed)
        .map_or(Vec::new(), |metadata| metadata.packages);
    let found = crates
        .into_iter()
        .find(|found| found.name == "wasm-rquickjs");
    let found =
        found.ok_or_else(|| Problem::Build("cargo did not say where wasm-rquickjs is".into()))?;
    Ok(found.manifest_path.with_file_name(""))
}
