//! Compiling in a limited child process, and the cache of what it produced.

mod retention;

use std::{
    fs,
    hash::{DefaultHasher, Hash as _, Hasher as _},
    io::{self, Read as _, Write as _},
    os::unix::{fs::DirBuilderExt as _, process::ExitStatusExt as _},
    path::{Path, PathBuf},
    process::{Output, Stdio},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tempfile::NamedTempFile;
use tokio::{io::AsyncWriteExt as _, process::Command};
use vivarium_policy::{Limit, LimitReached, Limits, Quota};
use vivarium_protocol::Digest;
use wasmtime::{Engine, component::Component};

use self::retention::{Retention, Room};
use crate::{Journal, Level};
use crate::{Traces, cpu, engine::Layout};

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

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("The plugin cannot be loaded: {0}")]
    Invalid(String),
    #[error(
        "The plugin cannot be loaded, since it imports what this host does not supply: {0:#}\n  \
         The host has WASI 0.2, wasi:config and vivarium:plugin. Compose the plugin with a component that exports the rest, as `wac plug` does."
    )]
    Imports(wasmtime::Error),
    #[error(transparent)]
    Limit(#[from] LimitReached),
    /// The code does not fit in the tenant's part of the cache.
    #[error(transparent)]
    NoRoom(LimitReached),
    /// Tenants and agents see this, so only the host's log names the folder.
    #[error("Cannot compile into the host's cache: {0}. VIVARIUM_CACHE names another folder")]
    Cache(io::ErrorKind),
    #[error("The compiler was stopped ({0}), perhaps because the machine was short of memory")]
    Killed(std::process::ExitStatus),
    /// The plugin's own file could not be read again from the store.
    #[error("The plugin cannot be loaded: {0}")]
    File(&'static str),
}

impl CompileError {
    /// Whether the fault is not the plugin's, so that the same plugin under the same limits may
    /// load later.
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::NoRoom(_) | Self::Cache(_) | Self::Killed(_) | Self::File(_)
        )
    }

    /// Whether only a person can mend it: it is not passing, or the cache is in a place that cannot
    /// hold one.
    pub fn is_lasting(&self) -> bool {
        use io::ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
        !self.is_passing()
            || matches!(
                self,
                Self::Cache(AlreadyExists | NotADirectory | PermissionDenied | ReadOnlyFilesystem)
            )
    }

    /// How long to wait after an attempt that took this long, and that followed `earlier` failures.
    /// None if no other attempt could succeed. The pause doubles from one second, up to a bound
    /// that keeps the compiler mostly idle.
    pub fn pause(&self, earlier: u32, took: Duration) -> Option<Duration> {
        const HOUR: Duration = Duration::from_secs(3600);
        let longest = match self {
            // It may be this very plugin that runs the machine out of memory.
            Self::Killed(_) => 24 * HOUR,
            _ => (10 * took).clamp(Duration::from_secs(30), HOUR),
        };
        self.is_passing()
            .then(|| longest.min(Duration::from_secs(1 << earlier.min(20))))
    }
}

impl From<wasmtime::Error> for CompileError {
    fn from(error: wasmtime::Error) -> Self {
        Self::Invalid(format!("{error:#}"))
    }
}

/// A component to compile.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub wasm: &'a [u8],
    /// Of `wasm`. It names the compiled code.
    pub digest: Digest,
}

pub(crate) struct Cache {
    dir: PathBuf,
    /// Once this is set, `dir` is only read, and what is compiled goes into a folder for each
    /// tenant here.
    pub of_tenants: OnceLock<PathBuf>,
    engine: Engine,
    layout: Layout,
    traces: Traces,
    retention: Retention,
}

impl Cache {
    pub fn new(dir: PathBuf, engine: Engine, layout: Layout, traces: Traces) -> Self {
        Self {
            dir,
            of_tenants: OnceLock::new(),
            engine,
            layout,
            traces,
            retention: Retention::default(),
        }
    }

    pub fn keep(&self, tenant: &str, code: Digest) -> Arc<()> {
        self.retention.keep(tenant, self.file_name(code))
    }

    fn file_name(&self, code: Digest) -> String {
        let mut engine = DefaultHasher::new();
        self.engine
            .precompile_compatibility_hash()
            .hash(&mut engine);
        format!("{}-{:016x}.cwasm", code.to_hex(), engine.finish())
    }

    pub async fn load(
        &self,
        journal: &Journal,
        Code { wasm, digest }: Code<'_>,
        limits: &Limits,
        account: &crate::Account,
    ) -> Result<Component, CompileError> {
        let name = self.file_name(digest);
        let (dir, room) = match self.of_tenants.get() {
            Some(tenants) => (tenants.join(&journal.tenant), Room::of_tenant(account)),
            None => (self.dir.clone(), Room::OF_USER),
        };
        let path = dir.join(&name);
        let read_own = || self.read(&path).inspect(|_| retention::mark_used(&path));
        if let Ok(component) = read_own().or_else(|_| self.read(&self.dir.join(&name))) {
            return Ok(component);
        }
        let _turn = account.turn_to_compile().await;
        // Plugins may share their code, as all wrapped servers do, and another of them may have had
        // the turn before.
        if let Ok(component) = read_own() {
            return Ok(component);
        }
        let note = |text| journal.log(Level::Info, "", text);
        note(format!(
            "Compiling {} KiB, once for this version of the plugin",
            wasm.len() / 1024
        ));
        let started = Instant::now();
        let unusable = |cause: io::Error| {
            tracing::error!("Cannot compile into {}: {cause}", dir.display());
            CompileError::Cache(cause.kind())
        };
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .map_err(unusable)?;
        let file = NamedTempFile::with_suffix_in(".compiling", &dir).map_err(unusable)?;
        let worker = tokio::time::timeout(
            limits.time(Limit::CompileTime),
            self.run_worker(wasm, &file, limits),
        );
        let output = worker
            .await
            .map_err(|_| limits.reached(Limit::CompileTime))?
            .map_err(unusable)?;
        if let Some(cause) = write_error(&output) {
            return Err(unusable(cause));
        }
        if !output.status.success() {
            return Err(failure(&output, limits));
        }
        if !self.retention.fits(
            &journal.tenant,
            &dir,
            file.as_file().metadata().map_err(unusable)?.len(),
            room,
        ) {
            return Err(CompileError::NoRoom(account.refuse(Quota::Storage)));
        }
        file.as_file().sync_all().map_err(unusable)?;
        file.persist(&path).map_err(|error| unusable(error.error))?;
        self.retention.prune(&journal.tenant, &dir, &name, room);
        note(format!(
            "Compiled in {:.1} s",
            started.elapsed().as_secs_f32()
        ));
        self.read(&path)
            .map_err(|error| system_error(&error).map_or_else(|| error.into(), unusable))
    }

    fn read(&self, path: &Path) -> wasmtime::Result<Component> {
        // SAFETY: only our own worker writes here. Files appear whole, by rename, and never change.
        // The folder is the user's alone, and no guest may be given write access to it.
        let component = unsafe { Component::deserialize_file(&self.engine, path) }?;
        // Most tenants' plugins are idle, and reading the headers can map in much of the file.
        #[cfg(target_os = "linux")]
        if self.of_tenants.get().is_some() {
            let std::ops::Range { start, end } = component.image_range();
            let advice = rustix::mm::Advice::LinuxDontNeed;
            // SAFETY: this maps the file and has never been written to, so each page comes back as
            // it was.
            unsafe {
                rustix::mm::madvise(start.cast_mut().cast(), end.addr() - start.addr(), advice)
            }
            .ok();
        }
        Ok(component)
    }

    async fn run_worker(
        &self,
        wasm: &[u8],
        output: &NamedTempFile,
        limits: &Limits,
    ) -> io::Result<Output> {
        // This names the running binary even after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let cpu_seconds = (limits.time(Limit::CompileTime).as_secs() + 2) * cpu::cores() as u64;
        let mut command = Command::new(program);
        command.args([
            WORKER_COMMAND,
            &limits.get(Limit::CompileMemory).to_string(),
            &cpu_seconds.to_string(),
        ]);
        command
            .args((self.layout == Layout::Compact).then_some("--compact"))
            .env_clear()
            .kill_on_drop(true);
        command.args((self.traces == Traces::Lines).then_some("--lines"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(output.reopen()?)
            .stderr(Stdio::piped())
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // If the worker has died, its status says more than the broken pipe would.
            stdin.write_all(wasm).await.ok();
        }
        child.wait_with_output().await
    }
}

/// The system's refusal behind an error, such as a lack of descriptors or of address space.
fn system_error(error: &wasmtime::Error) -> Option<io::Error> {
    let from_rustix = || {
        error
            .downcast_ref::<rustix::io::Errno>()
            .map(|errno| io::Error::from(*errno))
    };
    error
        .downcast_ref::<io::Error>()
        .map(|cause| io::Error::from(cause.kind()))
        .or_else(from_rustix)
}

fn was_stopped_by(worker: &Output, signal: Signal) -> bool {
    worker.status.signal() == Some(signal.as_raw())
}

/// Why a worker could not write what it had compiled, if that is how it failed.
fn write_error(worker: &Output) -> Option<io::Error> {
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

fn failure(worker: &Output, limits: &Limits) -> CompileError {
    let said = String::from_utf8_lossy(&worker.stderr);
    // A thread that finds no room for its stack reports `EAGAIN`.
    let signs = [
        "memory allocation of",
        "out of memory",
        "Cannot allocate memory",
        "Resource temporarily unavailable",
    ];
    if signs.iter().any(|sign| said.contains(sign)) {
        return limits.reached(Limit::CompileMemory).into();
    }
    if FROM_OUTSIDE
        .into_iter()
        .any(|signal| was_stopped_by(worker, signal))
    {
        return CompileError::Killed(worker.status);
    }
    CompileError::Invalid(match worker.status.code() {
        Some(_) => format!("{:.2000}", said.trim()),
        None => format!(
            "the compiler was stopped ({}) {:.2000}",
            worker.status,
            said.trim()
        ),
    })
}

/// The arguments that follow [`WORKER_COMMAND`].
pub struct WorkerOptions {
    pub memory: u64,
    /// Ends a worker whose host has died.
    pub cpu_seconds: u64,
    pub compact: bool,
    pub lines: bool,
}

/// The child process: limits itself, then compiles standard input to standard output.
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
        // macOS refuses some values for memory, and does not enforce the rest.
        setrlimit(
            resource,
            Rlimit {
                current: most,
                maximum: most,
            },
        )
        .or_else(|error| {
            if cfg!(target_os = "linux") {
                Err(error)
            } else {
                Ok(())
            }
        })?;
    }
    rustix::process::nice(5).ok();
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    let layout = if options.compact {
        Layout::Compact
    } else {
        Layout::Roomy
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
