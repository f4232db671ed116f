use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::Deserialize;

use super::Toolchain;
use crate::{
    Build, Prerequisite, Problem,
    sdk::{self, Language},
    wasi_cc::WasiCc,
};

pub(super) const TOOLCHAIN: Toolchain = Toolchain {
    markers: &[MANIFEST],
    compile,
};

const MANIFEST: &str = "Cargo.toml";
pub(crate) const TARGET: &str = "wasm32-wasip2";
pub(crate) const CARGO: Prerequisite = Prerequisite {
    what: "cargo",
    install: "curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- --target wasm32-wasip2",
};
pub(crate) const WASM_TARGET: Prerequisite = Prerequisite {
    what: "Rust's wasm32-wasip2 target",
    install: "rustup target add wasm32-wasip2",
};

/// The members of cargo's `compiler-artifact` message that matter here. No other message has them
/// all.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: Target,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    crate_types: Vec<String>,
}

fn compile(build: &Build) -> Result<PathBuf, Problem> {
    let manifest = fs::canonicalize(build.dir.join(MANIFEST)).map_err(Problem::Unreadable)?;
    if target_is_missing(build.dir) {
        return Err(WASM_TARGET.missing());
    }
    // A project may have the SDK from elsewhere.
    if fs::read_to_string(&manifest)
        .map_err(Problem::Unreadable)?
        .contains(sdk::FOLDER)
    {
        sdk::place(Language::Rust, build.dir)?;
    }
    build.step("Running cargo");
    let mut cargo = Command::new("cargo");
    cargo
        .arg(if build.debug { "rustc" } else { "build" })
        .envs(absolute_target_dir());
    cargo.args([
        "--release",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    // Most plugins hold no C, so a missing compiler is an error only if the `cc` crate then looks
    // for one.
    let c_compiler = WasiCc::find();
    cargo.envs(
        c_compiler
            .iter()
            .flat_map(|compiler| compiler.cc_variables(TARGET)),
    );
    if build.debug {
        // The flags are for the author's crate alone, so that both kinds of build share its
        // dependencies.
        cargo.args(build.dir.join("src/lib.rs").exists().then_some("--lib"));
        cargo.args(["--", "-Cdebuginfo=line-tables-only", "-Cstrip=none"]);
    }
    let messages = build
        .output(&mut cargo, CARGO)
        .map_err(|failure| match c_compiler {
            Err(missing) if matches!(failure, Problem::Build(_)) && depends_on_cc(build.dir) => {
                Problem::Build(format!("{failure}\n  If they are about C code, {missing}"))
            }
            _ => failure,
        })?;
    component_of(&manifest, &messages).ok_or_else(|| {
        Problem::Build(
            "cargo built no component\n  Add to Cargo.toml:\n    [lib]\n    crate-type = [\"cdylib\"]".into(),
        )
    })
}

fn depends_on_cc(dir: &Path) -> bool {
    let mut tree = Command::new("cargo");
    tree.args(["tree", "--offline", "--target", TARGET, "--invert", "cc"])
        .current_dir(dir);
    tree.output().is_ok_and(|output| !output.stdout.is_empty())
}

/// A relative `CARGO_TARGET_DIR` means one under the user's folder, which is not where cargo runs.
fn absolute_target_dir() -> Option<(&'static str, PathBuf)> {
    const NAME: &str = "CARGO_TARGET_DIR";
    Some((NAME, std::path::absolute(env::var_os(NAME)?).ok()?))
}

/// Returns false when rustc cannot say; cargo then reports what is wrong.
pub(crate) fn target_is_missing(dir: &Path) -> bool {
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--print", "target-libdir", "--target", TARGET])
        .current_dir(dir)
        .output()
        .is_ok_and(|output| {
            output.status.success()
                && !Path::new(String::from_utf8_lossy(&output.stdout).trim_end()).is_dir()
        })
}

fn component_of(manifest: &Path, messages: &[u8]) -> Option<PathBuf> {
    messages
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .filter(|artifact| {
            artifact
                .target
                .crate_types
                .iter()
                .any(|kind| kind == "cdylib" || kind == "bin")
        })
        .filter(|artifact| {
            fs::canonicalize(&artifact.manifest_path).is_ok_and(|path| path == manifest)
        })
        .flat_map(
            |Artifact {
                 target, filenames, ..
             }| {
                let is_binary = target.crate_types == ["bin"];
                filenames.into_iter().map(move |file| (is_binary, file))
            },
        )
        .filter(|(_, file)| {
            file.extension()
                .is_some_and(|extension| extension == "wasm")
        })
        // A binary is a server on stdio, unless it is only a tool beside a plugin.
        .min()
        .map(|(_, file)| file)
}
