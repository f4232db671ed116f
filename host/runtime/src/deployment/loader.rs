//! One deployment's way to its program: loaded when it is deployed, again if it has been unloaded
//! since, and again after a fault that may pass.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use vivarium_package::Plugin;
use vivarium_policy::{Limit, Limits};
use vivarium_protocol::Digest;
use vivarium_sandbox::{CompileError, Journal, Level, Program};
use vivarium_store::Scope;

use super::programs::{Programs, SharedPlugin};

/// A plugin's file in the store.
#[derive(Clone)]
pub struct StoredFile {
    pub scope: Scope,
    pub blob: String,
}

impl StoredFile {
    /// Gives None if the file is missing.
    pub async fn read(&self) -> vivarium_store::Result<Option<Vec<u8>>> {
        match self.scope.blob(&self.blob).await? {
            Some(reader) => reader.read_to_end().await.map(Some),
            None => Ok(None),
        }
    }
}

type Loaded = Result<Arc<Program>, Arc<CompileError>>;

/// Everything but the plugin that loading depends on. A deployment's callers and its successive
/// policies agree on it, so they share one loader, and a failure is met once and not by each.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LoaderKey {
    /// The address of the deployment's journal, which the loader keeps alive.
    journal: usize,
    compile_limits: [u64; 2],
    is_stored: bool,
}

pub(super) struct Loader {
    pub shared: Arc<SharedPlugin>,
    programs: Arc<Programs>,
    journal: Arc<Journal>,
    limits: Limits,
    file: Option<StoredFile>,
    /// The program, if there is no file to load it from again.
    kept: OnceLock<Arc<Program>>,
    /// The outcome of the latest attempt, once the first has ended.
    outcome: watch::Sender<Option<Result<(), Arc<CompileError>>>>,
    /// The one task that is loading the plugin holds this lock.
    attempts: Arc<Mutex<Attempts>>,
    _compiled_code: [Arc<()>; 2],
}

struct Attempts {
    /// The plugin's bytes, for as long as they are needed and no store has them.
    plugin: Option<Arc<Plugin>>,
    /// The number of failures in a row.
    failures: u32,
    is_retry_planned: bool,
}

impl Loader {
    /// Loads the plugin in the background: handshakes and lists do not need it.
    pub async fn start(
        programs: &Arc<Programs>,
        journal: &Arc<Journal>,
        plugin: Arc<Plugin>,
        file: Option<StoredFile>,
        limits: &Limits,
    ) -> Arc<Self> {
        let shared = programs.shared(&plugin).await;
        let key = LoaderKey {
            journal: Arc::as_ptr(journal).addr(),
            compile_limits: [Limit::CompileTime, Limit::CompileMemory]
                .map(|limit| limits.get(limit)),
            is_stored: file.is_some(),
        };
        let fresh = async {
            let loader = Arc::new(Self {
                shared: shared.clone(),
                programs: programs.clone(),
                journal: journal.clone(),
                limits: limits.clone(),
                file,
                kept: OnceLock::new(),
                outcome: watch::Sender::new(None),
                _compiled_code: programs.sandbox.keep_compiled(
                    &journal.tenant,
                    plugin.code_digest,
                    plugin.digest,
                ),
                attempts: Arc::new(Mutex::new(Attempts {
                    plugin: Some(plugin),
                    failures: 0,
                    is_retry_planned: false,
                })),
            });
            if shared.remote.is_some() {
                loader.outcome.send_replace(Some(Ok(())));
            } else {
                let attempts = loader.attempts.clone().lock_owned().await;
                tokio::spawn(loader.clone().attempt(attempts));
            }
            Ok(loader)
        };
        let Ok(loader) = shared.loaders.get_or_make::<Infallible>(key, fresh).await;
        loader
    }

    /// Resolves once the first attempt has ended, to how the latest one did.
    pub async fn loaded(&self) -> Result<(), Arc<CompileError>> {
        let _ = self.outcome.subscribe().wait_for(Option::is_some).await;
        self.failure().map_or(Ok(()), Err)
    }

    /// Says why the latest attempt failed, unless another deployment has loaded the plugin since.
    pub fn failure(&self) -> Option<Arc<CompileError>> {
        let failure = self.outcome.borrow().clone()?.err()?;
        self.shared.program().is_none().then_some(failure)
    }

    /// Resolves when an attempt has failed in a way that only a person can mend.
    pub async fn lasting_failure(&self) -> Arc<CompileError> {
        let mut outcomes = self.outcome.subscribe();
        loop {
            if let Some(failure) = self.failure().filter(|failure| failure.is_permanent()) {
                return failure;
            }
            let _ = outcomes.changed().await;
        }
    }

    pub async fn program(self: &Arc<Self>) -> Loaded {
        match self.at_hand() {
            Some(program) => Ok(program),
            None => Box::pin(self.load_for_call()).await,
        }
    }

    fn at_hand(&self) -> Option<Arc<Program>> {
        self.kept.get().cloned().or_else(|| self.shared.program())
    }

    async fn load_for_call(self: &Arc<Self>) -> Loaded {
        // A call may have been queued for the plugin that this one replaced.
        if self.shared.remote.is_some() {
            return Err(CompileError::File("it has become a remote server").into());
        }
        let attempts = self.attempts.clone().lock_owned().await;
        if let Some(program) = self.at_hand() {
            return Ok(program);
        }
        // A call may read the file again, but calls do not set how often the compiler runs.
        if let Some(failure) = self
            .failure()
            .filter(|failure| !matches!(**failure, CompileError::File(_)))
        {
            return Err(failure);
        }
        // The attempt has a task, so that a compile outlasts the call that gives up on it.
        let loading = tokio::spawn(self.clone().attempt(attempts));
        loading
            .await
            .map_err(|cause| CompileError::Invalid(cause.to_string()))?
    }

    /// Loads the plugin once, and plans another attempt if this one meets a passing fault.
    async fn attempt(self: Arc<Self>, mut attempts: OwnedMutexGuard<Attempts>) -> Loaded {
        let began = Instant::now();
        let Self {
            programs,
            shared,
            journal,
            limits,
            ..
        } = &*self;
        let loaded = match &attempts.plugin {
            Some(plugin) => programs.load_plugin(shared, plugin, journal, limits).await,
            None => programs.load(shared, self.read(), journal, limits).await,
        };
        let pause = loaded
            .as_ref()
            .err()
            .and_then(|failure| failure.pause(attempts.failures, began.elapsed()));
        if self.file.is_some() || pause.is_none() {
            attempts.plugin = None;
        }
        match (&loaded, pause) {
            (Ok(program), _) => {
                attempts.failures = 0;
                if self.file.is_none() {
                    self.kept.get_or_init(|| program.clone());
                }
            }
            (Err(failure), Some(pause)) if !attempts.is_retry_planned => {
                attempts.failures += 1;
                attempts.is_retry_planned = true;
                self.journal.log(
                    Level::Warning,
                    "",
                    format!("{failure}. Trying again in {} s", pause.as_secs()),
                );
                self.retry_after(pause);
            }
            (Err(_), _) => {}
        }
        self.outcome.send_replace(Some(loaded.clone().map(drop)));
        loaded
    }

    fn retry_after(self: &Arc<Self>, pause: Duration) {
        let loader = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            let Some(loader) = loader.upgrade() else {
                return;
            };
            let mut attempts = loader.attempts.clone().lock_owned().await;
            attempts.is_retry_planned = false;
            let is_needed =
                matches!(&*loader.outcome.borrow(), Some(Err(failure)) if failure.is_transient());
            if is_needed {
                let _ = loader.attempt(attempts).await;
            }
        });
    }

    async fn read(&self) -> Result<Vec<u8>, CompileError> {
        let damaged = || CompileError::File("its file is missing or damaged");
        let read = self.file.as_ref().ok_or_else(damaged)?.read().await;
        // Agents see the error, so only the host's log has a cause that may name a path.
        let read =
            read.inspect_err(|cause| tracing::error!("Cannot read a plugin's file: {cause}"));
        let bytes = read.map_err(|_| CompileError::File("its file cannot be read just now"))?;
        let digest = self.shared.digest;
        let checked =
            tokio::task::spawn_blocking(move || bytes.filter(|bytes| Digest::of(bytes) == digest))
                .await;
        checked.ok().flatten().ok_or_else(damaged)
    }
}
