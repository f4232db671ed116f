//! Child processes whose log can be waited on, and which never outlive their test.

use std::ffi::OsStr;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;

use super::{binary, checkout, in_time};

/// A command with the tests' compile cache, and without the settings of whoever runs them.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("VIVARIUM_") || upper.starts_with("PG") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("VIVARIUM_CACHE", checkout().join("target/test-cache"));
    command
}

pub fn vivarium(args: &[&str]) -> Command {
    let mut command = command(binary());
    command.args(args);
    command
}

pub struct Process {
    child: Child,
    log: watch::Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.as_std()));
        let mut lines = BufReader::new(child.stderr.take().unwrap()).split(b'\n');
        let (writer, log) = watch::channel(String::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_segment().await {
                writer.send_modify(|log| log.extend([&String::from_utf8_lossy(&line), "\n"]));
            }
        });
        Self { child, log }
    }

    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin was already taken")
    }

    pub fn take_stdout(&mut self) -> ChildStdout {
        self.child.stdout.take().expect("stdout was already taken")
    }

    /// What it has written to stderr so far.
    pub fn log(&self) -> String {
        self.log.borrow().clone()
    }

    pub async fn wait_for_log(&self, text: &str) {
        let mut log = self.log.clone();
        let found = in_time(
            &format!("{text:?} in the log"),
            log.wait_for(|log| log.contains(text)),
        )
        .await
        .is_ok();
        assert!(found, "the process ended without logging {text:?}");
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(
            Pid::from_raw(self.id().try_into().unwrap()).unwrap(),
            signal,
        )
        .unwrap();
    }

    /// Closes stdin and waits for the end.
    pub async fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let mut stdout = String::new();
        let status = in_time("the process to end", async {
            if let Some(mut pipe) = self.child.stdout.take() {
                pipe.read_to_string(&mut stdout).await.unwrap();
            }
            while self.log.changed().await.is_ok() {}
            self.child.wait().await.unwrap()
        })
        .await;
        Finished {
            status,
            stdout,
            stderr: self.log(),
        }
    }

    pub fn resident_bytes(&self) -> u64 {
        let id = self.id().to_string();
        let kibibytes = if cfg!(target_os = "linux") {
            let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            status
                .lines()
                .find_map(|line| line.strip_prefix("VmRSS:"))
                .unwrap()
                .replace("kB", "")
        } else {
            let ps = std::process::Command::new("ps")
                .args(["-o", "rss=", "-p", &id])
                .output()
                .unwrap();
            String::from_utf8(ps.stdout).unwrap()
        };
        kibibytes.trim().parse::<u64>().unwrap() * 1024
    }

    /// Does the work, and says by how many bytes resident memory rose at its highest.
    pub async fn memory_growth<T>(&self, work: impl Future<Output = T>) -> (T, u64) {
        let before = self.resident_bytes();
        let mut peak = before;
        let mut samples = tokio::time::interval(Duration::from_millis(10));
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                output = &mut work => return (output, peak.max(self.resident_bytes()) - before),
                _ = samples.tick() => peak = peak.max(self.resident_bytes()),
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id().expect("the process has ended")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- stderr of a child process ----\n{}", self.log());
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs a command to its end.
    pub async fn of(command: &mut Command) -> Self {
        Process::spawn(command).finish().await
    }

    /// Checks that it succeeded, and gives its stdout.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert!(self.status.success(), "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.success()).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Checks that it failed in good order, with a message that has each of these texts.
    #[track_caller]
    pub fn assert_fails_with(&self, texts: &[&str]) {
        assert!(
            matches!(self.status.code(), Some(1 | 2)) && !self.stderr.contains("panicked"),
            "{self:#?}"
        );
        for text in texts {
            assert!(
                self.stderr.contains(text),
                "the message lacks {text:?}:\n{}",
                self.stderr
            );
        }
    }
}
