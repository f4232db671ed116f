//! A server's process.

use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

const DEADLINE: Duration = Duration::from_secs(60);

/// Killed when dropped.
pub struct Server {
    child: Mutex<Child>,
    id: Pid,
}

impl Server {
    pub fn spawn(command: &mut Command) -> Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        let (stdin, stdout) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .context("the server has no pipes")?;
        Ok((
            Self {
                id: Pid::from_u32(child.id()),
                child: Mutex::new(child),
            },
            stdin,
            stdout,
        ))
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.look(
            ProcessRefreshKind::nothing().with_cpu(),
            Process::accumulated_cpu_time,
        )
        .map(Duration::from_millis)
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        self.look(ProcessRefreshKind::nothing().with_memory(), Process::memory)
    }

    fn look(&self, at: ProcessRefreshKind, figure: fn(&Process) -> u64) -> Result<u64> {
        let mut system = System::new()?;
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[self.id]),
            false,
            at.without_tasks(),
        );
        system
            .process(self.id)
            .map(figure)
            .context("the server has ended")
    }

    /// Resident memory that no file backs. Only Linux says.
    pub fn private_bytes(&self) -> Option<u64> {
        self.memory("status", "RssAnon:")
    }

    /// The most that has been resident at once, mapped files included. Only Linux says.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.memory("status", "VmHWM:")
    }

    /// Resident memory, with each shared page divided among its users. Only Linux says.
    pub fn proportional_bytes(&self) -> Option<u64> {
        self.memory("smaps_rollup", "Pss:")
    }

    fn memory(&self, file: &str, label: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/{file}", self.id)).ok()?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
        Some(kibibytes.trim().parse::<u64>().ok()? << 10)
    }

    /// Kills the server if the work overruns, which ends any read or write that is blocked on it.
    pub fn in_time<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                if ended.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                    eprintln!("The server took more than {DEADLINE:?}");
                    self.kill();
                }
            });
            work()
        })
    }

    /// For a server whose input has been closed.
    pub fn wait(self) -> Result<()> {
        self.in_time(|| {
            while self
                .child
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .try_wait()?
                .is_none()
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        })
    }

    fn kill(&self) {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = child.kill().and_then(|()| child.wait());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
