//! One run of a toolchain: what it is asked for, and how it runs programs and shows progress.

use std::{
    fs,
    io::{self, BufRead as _, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use crate::{Problem, sdk};

/// What a build has to say while it runs.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// The build has begun something, such as "Installing dependencies".
    Step(&'a str),
    /// A program printed this line.
    Line(&'a str),
}

/// Something that the author must have installed.
#[derive(Clone, Copy, Debug)]
pub struct Prerequisite {
    pub what: &'static str,
    /// The command that installs it.
    pub install: &'static str,
}

impl Prerequisite {
    pub fn missing(self) -> Problem {
        Problem::NotInstalled {
            what: self.what,
            install: self.install,
        }
    }
}

pub struct Build<'a> {
    /// The project's folder, as an absolute path. Programs run here unless they are told otherwise.
    pub dir: &'a Path,
    /// Whether stack traces matter more than size, as under `vivarium dev`.
    pub debug: bool,
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

impl Build<'_> {
    pub fn step(&self, what: &str) {
        (self.progress)(Progress::Step(what));
    }

    /// The project's `.vivarium/NAME`, made if need be. `sdk` and `wit` are there; `build` is for
    /// products.
    pub fn folder(&self, name: &str) -> Result<PathBuf, Problem> {
        let dir = self.dir.join(sdk::FOLDER).join(name);
        fs::create_dir_all(&dir).map_err(|error| Problem::unwritable(&dir, error))?;
        Ok(dir)
    }

    /// Waits for any other build of this project, as when test files run at once. The file holds
    /// the turn.
    pub(crate) fn take_turn(&self) -> Result<fs::File, Problem> {
        let path = self.folder("")?.join("lock");
        let locked = fs::File::create(&path).and_then(|file| file.lock().map(|()| file));
        locked.map_err(|error| Problem::unwritable(&path, error))
    }

    /// Runs a program and shows what it prints. `needs` is the error if there is no such program.
    pub fn run(&self, command: &mut Command, needs: Prerequisite) -> Result<(), Problem> {
        self.execute(command, needs, false)?;
        Ok(())
    }

    /// As [`run`](Self::run), but returns standard output in place of showing it.
    pub fn output(&self, command: &mut Command, needs: Prerequisite) -> Result<Vec<u8>, Problem> {
        self.execute(command, needs, true)
    }

    fn execute(
        &self,
        command: &mut Command,
        needs: Prerequisite,
        keep: bool,
    ) -> Result<Vec<u8>, Problem> {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let broken = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => needs.missing(),
            _ => Problem::Build(format!("cannot run {program}: {error}")),
        };
        if command.get_current_dir().is_none() {
            command.current_dir(self.dir);
        }
        let (said, writer) = io::pipe().map_err(broken)?;
        let stdout = if keep {
            Stdio::piped()
        } else {
            writer.try_clone().map_err(broken)?.into()
        };
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(writer)
            .spawn();
        // The command holds the pipe's writing end, which must close for the reading to end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = child.map_err(broken)?;
        let output = thread::scope(|scope| {
            scope.spawn(|| {
                for line in BufReader::new(said).split(b'\n').map_while(Result::ok) {
                    (self.progress)(Progress::Line(String::from_utf8_lossy(&line).trim_end()));
                }
            });
            child.wait_with_output().map_err(broken)
        })?;
        if !output.status.success() {
            return Err(Problem::Build(format!(
                "{program} failed ({}); see its messages above",
                output.status
            )));
        }
        Ok(output.stdout)
    }
}
