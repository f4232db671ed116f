//! Any other language: the project's own command, from `[build]` in its manifest.

use std::{path::PathBuf, process::Command};

use vivarium_policy::Recipe;

use super::reactor;
use crate::{Build, Prerequisite, Problem, file, sdk};

const SHELL: Prerequisite = Prerequisite {
    what: "sh",
    install: "put a POSIX shell on PATH",
};

pub(crate) fn compile(build: &Build, recipe: &Recipe) -> Result<PathBuf, Problem> {
    let wit = build.folder("build")?.join("plugin.wit");
    file::write(&wit, sdk::wit())?;
    build.step("Running the project's build command");
    let mut command = Command::new("sh");
    command
        .arg("-ec")
        .arg(&recipe.command)
        .env("VIVARIUM_WIT", wit);
    build.run(
        command.env("VIVARIUM_DEBUG", if build.debug { "1" } else { "" }),
        SHELL,
    )?;
    let output = build.dir.join(&recipe.output);
    if !output.is_file() {
        return Err(Problem::Build(format!(
            "the build command did not make {}\n  Set `output`, under [build] in plugin.toml, to the file that it makes.",
            recipe.output.display()
        )));
    }
    reactor::into_component(build, output)
}
