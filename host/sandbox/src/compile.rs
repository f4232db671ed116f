//! Compiling in a limited child process, and the cache of what it produced.

use std::{
    fs,
    hash::{DefaultHasher, Hash as _, Hasher as _},
    io::{self, Read as _, Write as _},
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    sync::OnceLock,
    time::Instant,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::NamedTempFile;
use tokio::{io::AsyncWriteExt as _, process::Command};
use vivarium_policy::{Limit, LimitReached, Limits};
use vivarium_protocol::Digest;
use wasmtime::{Engine, component::Component};

use crate::{Journal, Level};
use crate::{Traces, cpu, engine::Layout};

/// The hidden subcommand under which the host's binary must call [`compile_worker`].
pub const WORKER_COMMAND: &str = "compile-worker";
const MAX_CACHED_FILES: usize = 256;
const MAX_FILES_OF_A_TENANT: usize = 64;
const ABANDONED: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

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
    /// Tenants and agents see this, so only the host's log names the folder.
    #[error("Cannot compile into the host's cache: {0}. VIVARIUM_CACHE names another folder")]
    Cache(io::ErrorKind),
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
    /// Once this is set, `dir` is only read, and what is compiled goes into a folder for each tenant here.
    pub of_tenants: OnceLock<PathBuf>,
    engine: Engine,
    layout: Layout,
    traces: Traces,
}

impl Cache {
    pub fn new(dir: PathBuf, engine: Engine, layout: Layout, traces: Traces) -> Self {
        Self { dir, of_tenants: OnceLock::new(), engine, layout, traces }
    }

    pub async fn load(
        &self,
        journal: &Journal,
        Code { wasm, digest }: Code<'_>,
        limits: &Limits,
        account: &crate::Account,
    ) -> Result<Component, CompileError> {
        let mut engine = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut engine);
        let name = format!("{}-{:016x}.cwasm", digest.to_hex(), engine.finish());
        let (dir, most) = match self.of_tenants.get() {
            Some(tenants) => (tenants.join(&journal.tenant), MAX_FILES_OF_A_TENANT),
            None => (self.dir.clone(), MAX_CACHED_FILES),
        };
        let path = dir.join(&name);
        if let Ok(component) = self.read(&path).or_else(|_| self.read(&self.dir.join(name))) {
            return Ok(component);
        }
        let _turn = account.turn_to_compile().await;
        let note = |text| journal.log(Level::Info, "", text);
        note(format!("Compiling {} KiB, once for this version of the plugin", wasm.len() / 1024));
        let started = Instant::now();
        let unusable = |cause: io::Error| {
            tracing::error!("Cannot compile into {}: {cause}", dir.display());
            CompileError::Cache(cause.kind())
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(unusable)?;
        let file = NamedTempFile::with_suffix_in(".compiling", &dir).map_err(unusable)?;
        let worker = tokio::time::timeout(limits.time(Limit::CompileTime), self.run_worker(wasm, &file, limits));
        let output = worker.await.map_err(|_| limits.reached(Limit::CompileTime))?.map_err(unusable)?;
        if !output.status.success() {
            return Err(failure(&output, limits));
        }
        file.as_file().sync_all().map_err(unusable)?;
        file.persist(&path).map_err(|error| unusable(error.error))?;
        Self::prune(&dir, most);
        note(format!("Compiled in {:.1} s", started.elapsed().as_secs_f32()));
        Ok(self.read(&path)?)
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
            // SAFETY: this maps the file and has never been written to, so each page comes back as it was.
            unsafe { rustix::mm::madvise(start.cast_mut().cast(), end.addr() - start.addr(), advice) }.ok();
        }
        Ok(component)
    }

    async fn run_worker(&self, wasm: &[u8], output: &NamedTempFile, limits: &Limits) -> io::Result<Output> {
        // This names the running binary even after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let cpu_seconds = (limits.time(Limit::CompileTime).as_secs() + 2) * cpu::cores() as u64;
        let mut command = Command::new(program);
        command.args([WORKER_COMMAND, &limits.get(Limit::CompileMemory).to_string(), &cpu_seconds.to_string()]);
        command.args((self.layout == Layout::Compact).then_some("--compact")).env_clear().kill_on_drop(true);
        command.args((self.traces == Traces::Lines).then_some("--lines"));
        let mut child = command.stdin(Stdio::piped()).stdout(output.reopen()?).stderr(Stdio::piped()).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // If the worker has died, its status says more than the broken pipe would.
            stdin.write_all(wasm).await.ok();
        }
        child.wait_with_output().await
    }

    /// Removes the oldest files. One that is in use stays mapped, and one that is missed is compiled again.
    fn prune(dir: &Path, most: usize) {
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let (mut compiled, others): (Vec<_>, Vec<_>) =
            entries.partition(|path| path.extension().is_some_and(|extension| extension == "cwasm"));
        compiled.sort_by_cached_key(|path| age(path));
        // A host that was killed while compiling leaves one.
        let is_unfinished = |path: &&PathBuf| {
            path.extension().is_some_and(|extension| extension == "compiling") && age(path) > Some(ABANDONED)
        };
        for path in compiled.iter().skip(most).chain(others.iter().filter(is_unfinished)) {
            fs::remove_file(path).ok();
        }
    }
}

fn failure(worker: &Output, limits: &Limits) -> CompileError {
    let said = String::from_utf8_lossy(&worker.stderr);
    // A thread that finds no room for its stack reports `EAGAIN`.
    let signs = ["memory allocation of", "out of memory", "Cannot allocate memory", "Resource temporarily unavailable"];
    if signs.iter().any(|sign| said.contains(sign)) {
        return limits.reached(Limit::CompileMemory).into();
    }
    CompileError::Invalid(match worker.status.code() {
        Some(_) => format!("{:.2000}", said.trim()),
        None => format!("the compiler was stopped ({}) {:.2000}", worker.status, said.trim()),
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
    for (resource, most) in
        [(Resource::Data, options.memory), (Resource::Cpu, options.cpu_seconds), (Resource::Core, 0)]
    {
        let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
        // macOS refuses some values for memory, and does not enforce the rest.
        setrlimit(resource, Rlimit { current: most, maximum: most })
            .or_else(|error| if cfg!(target_os = "linux") { Err(error) } else { Ok(()) })?;
    }
    rustix::process::nice(5).ok();
    let mut wasm = Vec::new();
    io::stdin().read_to_end(&mut wasm)?;
    let layout = if options.compact { Layout::Compact } else { Layout::Roomy };
    let traces = if options.lines { Traces::Lines } else { Traces::Names };
    let compiled = Engine::new(&layout.config(traces))?.precompile_component(&wasm)?;
    let mut stdout = io::stdout().lock();
    stdout.write_all(&compiled)?;
    Ok(stdout.flush()?)
}
