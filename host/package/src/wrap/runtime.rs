//! The JavaScript runtime of wrapped servers, which is built from published crates and packages
//! once for each user.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use include_dir::{Dir, File, include_dir};
use serde::Deserialize;
use vivarium_protocol::Digest;
use wasm_encoder::{ComponentSection as _, CustomSection};

use crate::{
    Build, MAX_PLUGIN_BYTES, Problem, file, installed, plugin,
    toolchain::{
        js::NODE,
        rust::{CARGO, TARGET, WASM_TARGET, target_is_missing},
    },
    wasi_cc::WasiCc,
};

static SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/runtime");
const COMPONENT: &str = "vivarium-node.wasm";
/// The script that makes a server's bytecode, and what it imports. They are kept beside the
/// component.
const COMPILER: [&str; 2] = ["compile.mjs", "core.mjs"];
/// Each of these crates has a file with licences that must travel with every copy of the runtime.
const LICENCES: [(&str, &str); 6] = [
    ("icu_collator", "LICENSE"),
    ("jiff", "LICENSE-MIT"),
    ("libsqlite3-sys", "LICENSE"),
    ("ruzstd", "LICENSE"),
    ("twox-hash", "LICENSE.txt"),
    (
        "wasm-rquickjs",
        "licenses/THIRD_PARTY_COMPONENT_LICENSES_P2.txt",
    ),
];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Crate>,
}

#[derive(Deserialize)]
struct Crate {
    name: String,
    manifest_path: PathBuf,
}

/// The runtime, with the server that the bundler left in this file.
pub(super) fn with_server(build: &Build, attachment: &Path) -> Result<Vec<u8>, Problem> {
    let dir = installed_runtime(build)?;
    build.step("Compiling the server to bytecode");
    let mut node = Command::new("node");
    node.args([&dir.join(COMPILER[0]), &dir.join(COMPONENT), attachment]);
    build.run(&mut node, NODE)?;
    let mut component = file::read(&dir.join(COMPONENT), MAX_PLUGIN_BYTES)?;
    plugin::attach(&mut component, &file::read(attachment, MAX_PLUGIN_BYTES)?);
    Ok(component)
}

fn sources(dir: &'static Dir) -> Vec<&'static File<'static>> {
    let mut all: Vec<_> = dir.files().chain(dir.dirs().flat_map(sources)).collect();
    all.sort_by_key(|file| file.path().as_os_str());
    all
}

fn installed_runtime(build: &Build) -> Result<PathBuf, Problem> {
    let all: Vec<_> = sources(&SOURCE).into_iter().map(File::contents).collect();
    let name = format!("node-runtime-{:.16}", Digest::of(&all.concat()).to_hex());
    installed(&name, |dir| {
        let scratch = dir.join("build");
        let component = make(&Build {
            dir: &scratch,
            ..*build
        })?;
        file::write(&dir.join(COMPONENT), component)?;
        let unwritable = |error| Problem::unwritable(dir, error);
        for name in COMPILER {
            fs::rename(scratch.join("tools").join(name), dir.join(name)).map_err(unwritable)?;
        }
        fs::remove_dir_all(&scratch).map_err(unwritable)
    })
}

fn make(build: &Build) -> Result<Vec<u8>, Problem> {
    for source in sources(&SOURCE) {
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
    let mut npm = Command::new("npm");
    npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]);
    build.run(npm.arg("--loglevel=error"), NODE)?;
    let crates = Metadata::download(build)?;
    let link = build.dir.join("skeleton/src");
    symlink(
        crates.folder_of("wasm-rquickjs")?.join("skeleton/src"),
        &link,
    )
    .map_err(|error| Problem::unwritable(&link, error))?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--config", "config.toml"]);
    cargo.args(["--target", TARGET, "--target-dir", "target"]);
    build.run(cargo.envs(compiler.cc_variables(TARGET)), CARGO)?;
    let built = format!("target/{TARGET}/release/{COMPONENT}");
    let mut node = Command::new("node");
    build.run(node.args(["tools/snapshot.mjs", &built, COMPONENT]), NODE)?;
    let mut component = file::read(&build.dir.join(COMPONENT), MAX_PLUGIN_BYTES)?;
    CustomSection {
        name: "vivarium:notices".into(),
        data: notices(build.dir, &crates)?.into(),
    }
    .append_to_component(&mut component);
    Ok(component)
}

fn notices(source: &Path, crates: &Metadata) -> Result<Vec<u8>, Problem> {
    let mut paths = vec![
        source.join("notices.txt"),
        source.join("node_modules/@formatjs/intl-datetimeformat/LICENSE.md"),
    ];
    for (name, licence) in LICENCES {
        paths.push(crates.folder_of(name)?.join(licence));
    }
    let texts = paths.iter().map(|path| file::read(path, MAX_PLUGIN_BYTES));
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join(&b'\n'))
}

impl Metadata {
    fn download(build: &Build) -> Result<Self, Problem> {
        let printed = build.output(
            Command::new("cargo").args(["metadata", "--locked", "--format-version=1"]),
            CARGO,
        )?;
        serde_json::from_slice(&printed).map_err(|error| {
            Problem::Build(format!("cargo's list of crates cannot be read: {error}"))
        })
    }

    fn folder_of(&self, name: &str) -> Result<PathBuf, Problem> {
        let found = self.packages.iter().find(|found| found.name == name);
        let found =
            found.ok_or_else(|| Problem::Build(format!("cargo did not say where {name} is")))?;
        Ok(found.manifest_path.with_file_name(""))
    }
}
