//! The child process that compiles, and what the host makes of its end.

use std::{
    fs::File,
    io::{self, Read as _, Write as _},
    os::unix::process::ExitStatusExt as _,
    process::{Output, Stdio},
};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{io::AsyncWriteExt as _, process::Command};
use vivarium_policy::{Limit, Limits};
use vivarium_quota::cores;
use wasmtime::Engine;

use crate::{CompileError, Traces, engine::Layout};

/// The hidden subcommand under which the host's binary must call [`compile_worker`].
pub const WORKER_COMMAND: &str = "compile-worker";
/// The status of a worker that could not write its output. It then prints only the system's number
/// for the error.
const CANNOT_WRITE: i32 = 74;
/// The signals that come from outside the compiler. Any other is a crash, which the same plugin
/// would cause again.
const FROM_OUTSIDE: [Signal; 5] = [
    Signal::KILL,
    Signal::TERM,
    Signal::INT,
    Signal::HUP,
    Signal::QUIT,
];

/// Runs a worker that compiles `wasm` into `output`. Dropping the future kills it.
pub(super) async fn run(
    wasm: &[u8],
    output: File,
    limits: &Limits,
    layout: Layout,
    traces: Traces,
) -> io::Result<Output> {
    // On Linux this path names the running binary even after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    };
    let cpu_seconds = (limits.time(Limit::CompileTime).as_secs() + 2) * cores() as u64;
    let mut command = Command::new(program);
    command
        .arg(WORKER_COMMAND)
        .arg(limits.get(Limit::CompileMemory).to_string())
        .arg(cpu_seconds.to_string());
    if layout == Layout::Compact {
        command.arg("--compact");
    }
    if traces == Traces::Lines {
        command.arg("--lines");
    }
    let mut child = command
        .env_clear()
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(output)
        .stderr(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // If the worker has died, its status says more than the broken pipe would.
        let _ = stdin.write_all(wasm).await;
    }
    child.wait_with_output().await
}

fn was_stopped_by(worker: &Output, signal: Signal) -> bool {
    worker.status.signal() == Some(signal.as_raw())
}

/// Returns why a worker could not write what it had compiled, if that is how it failed.
pub(super) fn write_error(worker: &Output) -> Option<io::Error> {
    if was_stopped_by(worker, Signal::XFSZ) {
        return Some(io::ErrorKind::FileTooLarge.into());
    }
    if worker.status.code() != Some(CANNOT_WRITE) {
        return None;
    }
    let number = String::from_utf8_lossy(&worker.stderr).trim().parse();
    Some(number.map_or_else(
        |_| io::ErrorKind::WriteZero.into(),
        io::Error::from_raw_os_error,
    ))
}

/// Explains a worker that did not succeed.
pub(super) fn failure(worker: &Output, limits: &Limits) -> CompileError {
    let stderr = String::from_utf8_lossy(&worker.stderr);
    // The worker aborts when it runs out of memory, so only its message tells that from a crash. A
    // thread that finds no room for its stack reports `EAGAIN`.
    let signs = [
        "memory allocation of",
        "out of memory",
        "Cannot allocate memory",
        "Resource temporarily unavailable",
    ];
    if signs.iter().any(|sign| stderr.contains(sign)) {
        return limits.reached(Limit::CompileMemory).into();
    }
    if FROM_OUTSIDE
        .into_iter()
        .any(|signal| was_stopped_by(worker, signal))
    {
        return CompileError::Killed(worker.status);
    }
    CompileError::Invalid(match worker.status.code() {
        Some(_) => format!("{:.2000}", stderr.trim()),
        None => format!(
            "the compiler was stopped ({}) {:.2000}",
            worker.status,
            stderr.trim()
        ),
    })
}

/// The arguments that follow [`WORKER_COMMAND`].
pub struct WorkerOptions {
    pub memory: u64,
    /// The limit on CPU time, which ends a worker whose host has died.
    pub cpu_seconds: u64,
    pub compact: bool,
    pub lines: bool,
}

/// Runs in the child process. It limits itself, and then compiles standard input to standard
/// output.
pub fn compile_worker(options: &WorkerOptions) -> wasmtime::Result<()> {
    for (resource, most) in [
        (Resource::Data, options.memory),
        (Resource::Cpu, options.cpu_seconds),
        (Resource::Core, 0),
    ] {
        let most = Some(
            getrlimit(resource)
                .current
                .map_or(most, |current| current.min(most)),
        );
        let limited = setrlimit(
            resource,
            Rlimit {
                current: most,
                maximum: most,
            },
        );
        // macOS refuses some values for memory, and does not enforce the rest.
        if cfg!(target_os = "linux") {
            limited?;
        }
    }
    let _ = rustix::process::nice(5);
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    let layout = if options.compact {
        Layout::Compact
    } else {
        Layout::Guarded
    };
    let traces = if options.lines {
        Traces::Lines
    } else {
        Traces::Names
    };
    let compiled = Engine::new(&layout.config(traces))?.precompile_component(&wasm)?;
    let mut stdout = io::stdout().lock();
    if let Err(cause) = stdout.write_all(&compiled).and_then(|()| stdout.flush()) {
        if let Some(number) = cause.raw_os_error() {
            eprintln!("{number}");
        }
        std::process::exit(CANNOT_WRITE);
    }
    Ok(())
}
