//! Runs the program in `wrap/python`, which makes the component of a wrapped Python server or of a
//! plugin of the Python SDK.

use std::{
    env,
    ffi::OsStr,
    fs, iter,
    path::{Path, PathBuf},
    process::Command,
};

use include_dir::{Dir, DirEntry, include_dir};
use serde::{Deserialize, de::DeserializeOwned};
use vivarium_protocol::Digest;

use crate::{Build, Prerequisite, Problem, cache_dir, file, installed, wasi_cc::WasiCc};

static BUILDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/python");
static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/wit");
/// The packages that the builder uses.
const REQUIREMENTS: &str = include_str!("../wrap/python/requirements.txt");

const PYTHON: Prerequisite = Prerequisite {
    what: "Python 3.10 or later, with its venv module",
    install: if cfg!(target_os = "macos") {
        "brew install python"
    } else {
        "sudo apt install python3 python3-venv"
    },
};

/// What the builder prints.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report<T> {
    Made(T),
    Refused(String),
}

/// Writes the component to `output`. `build.py` describes `kind`, `source` and the options.
pub(crate) fn run<T: DeserializeOwned>(
    build: &Build,
    kind: &str,
    source: &OsStr,
    options: &[String],
    output: &Path,
) -> Result<T, Problem> {
    let mut python = Command::new(environment(build)?);
    let scratch =
        tempfile::tempdir().map_err(|error| Problem::unwritable(&env::temp_dir(), error))?;
    let scratch = scratch.path();
    unpack(&BUILDER, &scratch.join("python"))?;
    unpack(&WIT, &scratch.join("wit"))?;
    python.args(["-I", "-B", "-X", "utf8"]);
    python.arg(scratch.join("python/build.py"));
    python.arg("--cache").arg(cache_dir()?);
    python.arg("--work").arg(scratch.join("work"));
    python.arg("--output").arg(output);
    // Few packages need a compiler, and the builder names each one that lacked it.
    if let Ok(compiler) = WasiCc::find() {
        let compiler = compiler.command();
        let words = iter::once(compiler.get_program()).chain(compiler.get_args());
        python.args(words.map(|word| format!("--cc={}", word.display())));
    }
    python.args(options).args(["--", kind]).arg(source);
    match serde_json::from_slice(&build.output(&mut python, PYTHON)?) {
        Ok(Report::Made(made)) => Ok(made),
        Ok(Report::Refused(why)) => Err(Problem::Build(why)),
        Err(error) => Err(Problem::Build(format!(
            "the Python builder's report cannot be read: {error}"
        ))),
    }
}

fn unpack(dir: &Dir, root: &Path) -> Result<(), Problem> {
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(inner) if inner.path().ends_with("__pycache__") => {}
            DirEntry::Dir(inner) => unpack(inner, root)?,
            DirEntry::File(source) => file::write(&root.join(source.path()), source.contents())?,
        }
    }
    Ok(())
}

/// Returns the Python of an environment that has [`REQUIREMENTS`].
fn environment(build: &Build) -> Result<PathBuf, Problem> {
    const PROBE: &str = "import sys, importlib.util as u\n\
        if sys.version_info >= (3, 10) and u.find_spec('ensurepip'): \
        print('%d.%d' % sys.version_info[:2], end='')";
    let version = build.output(Command::new("python3").args(["-I", "-c", PROBE]), PYTHON)?;
    if version.is_empty() {
        return Err(PYTHON.missing());
    }
    let version = String::from_utf8_lossy(&version);
    let digest = Digest::of(REQUIREMENTS.as_bytes()).to_hex();
    let name = format!("python{version}-builder-{digest:.16}");
    let python = |dir: &Path| dir.join("bin/python");
    let fill = |dir: &Path| {
        build.step("Installing componentize-py and uv");
        let mut venv = Command::new("python3");
        build.run(venv.args(["-I", "-m", "venv"]).arg(dir), PYTHON)?;
        let mut pip = Command::new(python(dir));
        pip.args(["-I", "-m", "pip", "install", "--quiet", "--no-input"]);
        pip.args(["--disable-pip-version-check", "--no-user"]);
        pip.arg("--only-binary=:all:").args(REQUIREMENTS.lines());
        build.run(&mut pip, PYTHON)
    };
    let dir = installed(&name, fill)?;
    // An environment links to the Python that made it, which may since have been removed.
    if !python(&dir).exists() {
        fs::remove_dir_all(&dir).map_err(|error| Problem::unwritable(&dir, error))?;
        installed(&name, fill)?;
    }
    Ok(python(&dir))
}
