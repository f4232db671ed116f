//! Python, through the builder that also wraps Python servers.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Toolchain;
use crate::{
    Build, Problem, file, python_builder,
    sdk::{self, Language},
};

pub(super) const TOOLCHAIN: Toolchain = Toolchain {
    markers: &[PROJECT_FILE],
    compile,
};

const PROJECT_FILE: &str = "pyproject.toml";
const MAX_PROJECT_FILE_BYTES: u64 = 1 << 20;
const MAIN: &str = "src/main.py";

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
    let component = build.folder("build")?.join("component.wasm");
    let with = dependencies.iter().map(|line| format!("--with={line}"));
    let options: Vec<_> = with.collect();
    python_builder::run::<()>(build, "plugin", build.dir.as_os_str(), &options, &component)?;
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
