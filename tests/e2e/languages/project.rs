//! A project from `vivarium new`, outside the checkout and under a path with a space.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    process::Command,
    sync::{Mutex, MutexGuard},
};

use crate::harness::{Finished, Folder, binary, checkout, command};

/// A first build may install a toolchain and compile an SDK.
pub const BUILD_DEADLINE: Duration = Duration::from_secs(900);

pub struct Project {
    pub dir: PathBuf,
    home: Folder,
    /// Rust projects share a target folder, and must not spend their deadlines waiting for its
    /// lock.
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Project {
    pub async fn new(name: &str, language: &str) -> Self {
        static CARGO: Mutex<()> = Mutex::const_new(());
        let turn = if language == "rust" {
            Some(CARGO.lock().await)
        } else {
            None
        };
        // Someone else's workspace, which the project must not be drawn into.
        let home = Folder::with(&[("Cargo.toml", "[workspace]\nmembers = []\n")]);
        let mut project = Self {
            dir: home.join("my plugins"),
            home,
            _turn: turn,
        };
        fs::create_dir(&project.dir).unwrap();
        project
            .shell(&format!("vivarium new {name} --lang {language}"))
            .await
            .success();
        project.dir.push(name);
        if language == "rust" {
            // The same versions as the guests', whose compiled dependencies then serve.
            fs::copy(
                checkout().join("Cargo.lock"),
                project.dir.join("Cargo.lock"),
            )
            .unwrap();
        }
        project
    }

    /// A program as the author would run it in the project's folder.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let ours = [
            binary().parent().unwrap().into(),
            checkout().join(".tools/bin"),
        ];
        let path = env::join_paths(
            ours.into_iter()
                .chain(env::split_paths(&env::var_os("PATH").unwrap())),
        )
        .unwrap();
        let mut command = command(program.as_ref());
        command
            .current_dir(&self.dir)
            .env("PATH", path)
            .env("VIVARIUM", binary());
        // Package managers need what `command` removes.
        command.envs(
            env::vars_os()
                .filter(|(name, _)| name.to_string_lossy().to_uppercase().ends_with("_PROXY")),
        );
        command.env("CARGO_TARGET_DIR", checkout().join("target/guests"));
        command
    }

    /// A data folder of its own.
    pub fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    pub async fn shell(&self, script: &str) -> Finished {
        let mut shell = self.command("sh");
        shell
            .args(["-ec", script])
            .env("DATA", self.data())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(BUILD_DEADLINE, shell.output())
            .await
            .expect(script)
            .unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Finished {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.dir.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
