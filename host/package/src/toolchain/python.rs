//! Python, through componentize-py. The scripts that this runs are in `sdk/python/toolchain`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde::Deserialize;

use super::Toolchain;
use crate::{
    Build, Prerequisite, Problem, file,
    sdk::{self, Language},
};

pub(super) const TOOLCHAIN: Toolchain = Toolchain {
    markers: &[PROJECT_FILE],
    compile,
};

const PROJECT_FILE: &str = "pyproject.toml";
const MAX_PROJECT_FILE_BYTES: u64 = 1 << 20;
const MAIN: &str = "src/main.py";
const TOOLS: [&str; 2] = ["componentize-py==0.25.1", "packaging==26.4"];

const PYTHON: Prerequisite = Prerequisite {
    what: "Python 3.10 or later, with its venv module",
    install: if cfg!(target_os = "macos") {
        "brew install python"
    } else {
        "sudo apt install python3 python3-venv"
    },
};

#[derive(Deserialize)]
struct ProjectFile {
    #[serde(default)]
    project: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(default)]
    dependencies: Vec<String>,
    #[serde(default)]
    dynamic: Vec<String>,
}

fn compile(build: &Build) -> Result<PathBuf, Problem> {
    let dependencies = dependencies(build.dir)?;
    if !build.dir.join(MAIN).is_file() {
        return Err(Problem::Build(format!(
            "there is no {MAIN}\n  A Python plugin's code goes in src/, and starts from main.py."
        )));
    }
    sdk::place(Language::Python, build.dir)?;
    let python = tools(build)?;
    install(build, &python, &dependencies)?;
    build.step("Compiling Python");
    let component = build.folder("build")?.join("component.wasm");
    build.run(script(&python, "componentize.py").arg(&component), PYTHON)?;
    Ok(component)
}

fn dependencies(dir: &Path) -> Result<Vec<String>, Problem> {
    let text = match file::read_text(&dir.join(PROJECT_FILE), MAX_PROJECT_FILE_BYTES) {
        Err(Problem::NotUtf8) => {
            let message = format!("{PROJECT_FILE} is not UTF-8 text\n  Save it as UTF-8.");
            return Err(Problem::Build(message));
        }
        read => read?,
    };
    let ProjectFile { project } = toml::from_str(&text)
        .map_err(|error| Problem::Build(format!("{PROJECT_FILE} is invalid: {error}")))?;
    if project.dynamic.iter().any(|key| key == "dependencies") {
        return Err(Problem::Build(format!(
            "{PROJECT_FILE} has dynamic dependencies\n  List them as `dependencies` under [project]."
        )));
    }
    Ok(project.dependencies)
}

/// The Python of an environment that has [`TOOLS`].
fn tools(build: &Build) -> Result<PathBuf, Problem> {
    const PROBE: &str = "import sys, importlib.util as u\n\
        if sys.version_info >= (3, 10) and u.find_spec('ensurepip'): print('%d.%d' % sys.version_info[:2], end='')";
    let version = build.output(Command::new("python3").args(["-I", "-c", PROBE]), PYTHON)?;
    if version.is_empty() {
        return Err(PYTHON.missing());
    }
    let name = format!(
        "{}-python{}",
        TOOLS[0].replace("==", "-"),
        String::from_utf8_lossy(&version)
    );
    let python = |dir: &Path| dir.join("bin/python");
    let fill = |dir: &Path| {
        build.step("Installing componentize-py");
        build.run(
            Command::new("python3").args(["-I", "-m", "venv"]).arg(dir),
            PYTHON,
        )?;
        let pip = [
            "-I",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "--no-input",
            "--no-user",
        ];
        build.run(
            Command::new(python(dir))
                .args(pip)
                .arg("--only-binary=:all:")
                .args(TOOLS),
            PYTHON,
        )
    };
    let dir = crate::installed(&name, fill)?;
    // An environment links to the Python that made it, which may since have been removed.
    if !python(&dir).exists() {
        fs::remove_dir_all(&dir).map_err(|error| Problem::unwritable(&dir, error))?;
        crate::installed(&name, fill)?;
    }
    Ok(python(&dir))
}

/// Installs the project's dependencies, unless just these are there already.
fn install(build: &Build, python: &Path, dependencies: &[String]) -> Result<(), Problem> {
    let root = build.folder("packages")?;
    let (record, wanted) = (root.join("requirements.txt"), dependencies.join("\n"));
    // A package on this machine changes while its name stays the same.
    if !wanted.contains("file:") && fs::read_to_string(&record).is_ok_and(|found| found == wanted) {
        return Ok(());
    }
    fs::remove_dir_all(&root).map_err(|error| Problem::unwritable(&root, error))?;
    let folder = build.folder("packages/lib/site-packages")?;
    if !dependencies.is_empty() {
        build.step("Installing dependencies");
        build.run(
            script(python, "dependencies.py")
                .arg(folder)
                .args(dependencies),
            PYTHON,
        )?;
    }
    file::write(&record, wanted.as_bytes())
}

fn script(python: &Path, name: &str) -> Command {
    let mut command = Command::new(python);
    command
        .args(["-I", "-X", "utf8"])
        .arg(Path::new(sdk::FOLDER).join("sdk/toolchain").join(name));
    command
}
