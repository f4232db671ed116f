//! TypeScript and JavaScript. This installs what `sdk/js/toolchain/build.js` needs, and that does
//! the rest.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use vivarium_protocol::Digest;

use super::Toolchain;
use crate::{
    Build, Prerequisite, Problem, file,
    sdk::{self, Language},
};

pub(super) const TOOLCHAIN: Toolchain = Toolchain {
    markers: &[PACKAGE],
    compile,
};

const MAX_PACKAGE_BYTES: u64 = 16 << 20;
const PACKAGE: &str = "package.json";
const NPM_LOCK: &str = "package-lock.json";
const OLDEST_NODE: u32 = 20;
pub(crate) const NODE: Prerequisite = Prerequisite {
    what: "Node.js 20 or later, with npm",
    install: if cfg!(target_os = "macos") {
        "brew install node"
    } else {
        "curl -fsSL https://fnm.vercel.app/install | bash && ~/.local/share/fnm/fnm install --lts"
    },
};
const QUIETLY: [&str; 3] = ["--no-audit", "--no-fund", "--loglevel=error"];

/// The package managers other than npm, by their lock files.
const MANAGERS: [(&str, Prerequisite); 3] = [
    (
        "pnpm-lock.yaml",
        Prerequisite {
            what: "pnpm",
            install: "npm install --global pnpm",
        },
    ),
    (
        "yarn.lock",
        Prerequisite {
            what: "yarn",
            install: "npm install --global yarn",
        },
    ),
    (
        "bun.lock",
        Prerequisite {
            what: "bun",
            install: "npm install --global bun",
        },
    ),
];

/// The Bytecode Alliance's package that has WASI's WIT, and where. Nothing else of it is needed, so
/// it is not installed.
const WASI_PACKAGE: &str = "@bytecodealliance/jco@1.42.0";
const WASI_FOLDER: &str = "package/lib/wit/builtin/0.2.12";

fn compile(build: &Build) -> Result<PathBuf, Problem> {
    require_node(build)?;
    sdk::place(Language::Js, build.dir)?;
    let scripts = build.folder("sdk")?.join("toolchain");
    let tools = install_tools(build, &scripts)?;
    install_dependencies(build)?;
    build.step("Bundling and starting the plugin");
    let component = build.folder("build")?.join("component.wasm");
    build.run(
        Command::new("node")
            .arg(scripts.join("build.js"))
            .arg(tools),
        NODE,
    )?;
    Ok(component)
}

pub(crate) fn require_node(build: &Build) -> Result<(), Problem> {
    let version = build.output(Command::new("node").arg("--version"), NODE)?;
    let major = String::from_utf8_lossy(&version)
        .trim_start_matches('v')
        .split('.')
        .next()
        .map(str::parse::<u32>);
    if matches!(major, Some(Ok(OLDEST_NODE..))) {
        Ok(())
    } else {
        Err(NODE.missing())
    }
}

fn install_tools(build: &Build, scripts: &Path) -> Result<PathBuf, Problem> {
    let read = |name| fs::read(scripts.join(name)).map_err(Problem::Unreadable);
    let (package, lock) = (read(PACKAGE)?, read(NPM_LOCK)?);
    let pins = Digest::of(&[&lock, WASI_PACKAGE.as_bytes()].concat()).to_string();
    let pins: String = pins
        .chars()
        .rev()
        .filter(char::is_ascii_alphanumeric)
        .take(12)
        .collect();
    crate::installed(&format!("javascript-{pins}"), |dir| {
        build.step("Installing the JavaScript toolchain");
        file::write(&dir.join(PACKAGE), &package)?;
        file::write(&dir.join(NPM_LOCK), &lock)?;
        let npm = |args: &[&str]| {
            build.output(
                Command::new("npm")
                    .args(args)
                    .args(QUIETLY)
                    .current_dir(dir),
                NODE,
            )
        };
        // The native parts are optional dependencies, which the user's own settings may leave out.
        npm(&["ci", "--ignore-scripts", "--include=optional"])?;
        let archive = npm(&["pack", "--pack-destination=.", WASI_PACKAGE])?;
        unpack_wasi(&dir.join(String::from_utf8_lossy(&archive).trim()), dir)
            .map_err(|error| Problem::Build(format!("cannot unpack {WASI_PACKAGE}: {error}")))
    })
}

fn unpack_wasi(archive: &Path, dir: &Path) -> io::Result<()> {
    tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).unpack(dir)?;
    fs::rename(dir.join(WASI_FOLDER), dir.join("wasi"))?;
    fs::remove_dir_all(dir.join("package"))?;
    fs::remove_file(archive)
}

/// Runs the project's package manager, unless what it reads is as it was the last time.
fn install_dependencies(build: &Build) -> Result<(), Problem> {
    let text = crate::file::read_text(&build.dir.join(PACKAGE), MAX_PACKAGE_BYTES)?;
    let package: Value = serde_json::from_str(&text)
        .map_err(|error| Problem::Build(format!("{PACKAGE} is not JSON: {error}")))?;
    if ["dependencies", "devDependencies", "optionalDependencies"]
        .iter()
        .all(|key| package.get(key).is_none())
    {
        return Ok(());
    }
    let manager = MANAGERS
        .into_iter()
        .find(|(lock, _)| build.dir.join(lock).is_file());
    let lock = build.dir.join(manager.map_or(NPM_LOCK, |(lock, _)| lock));
    let inputs = || {
        Digest::of(&[text.as_bytes(), &fs::read(&lock).unwrap_or_default()].concat()).to_string()
    };
    let stamp = build.dir.join("node_modules/.vivarium-installed");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == inputs()) {
        return Ok(());
    }
    build.step("Installing dependencies");
    match manager {
        Some((_, manager)) => build.run(Command::new(manager.what).arg("install"), manager)?,
        None => build.run(Command::new("npm").arg("install").args(QUIETLY), NODE)?,
    }
    file::write(&stamp, inputs().as_bytes())
}
