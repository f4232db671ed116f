//! One deployment's way to its program: loaded when it is deployed, and again if it has been unloaded since.

use std::sync::Arc;

use tokio::sync::SetOnce;
use vivarium_package::Plugin;
use vivarium_policy::Limits;
use vivarium_protocol::Digest;
use vivarium_sandbox::{CompileError, Journal, Program};
use vivarium_store::Scope;

use crate::programs::{Programs, Stock};

/// A plugin's file in the store.
#[derive(Clone)]
pub struct StoredFile {
    pub scope: Scope,
    pub blob: String,
}

impl StoredFile {
    /// None if it is missing.
    pub async fn read(&self) -> vivarium_store::Result<Option<Vec<u8>>> {
        let Some(mut reader) = self.scope.blob(&self.blob).await? else { return Ok(None) };
        let mut bytes = Vec::new();
        while let more @ [_, ..] = &*reader.read(usize::MAX).await? {
            bytes.extend_from_slice(more);
        }
        Ok(Some(bytes))
    }
}

enum Hold {
    /// There is nowhere to load it from again.
    Kept(Arc<Program>),
    Stored(StoredFile),
}

pub(crate) struct Loader {
    pub stock: Arc<Stock>,
    digest: Digest,
    code_digest: Digest,
    programs: Arc<Programs>,
    journal: Arc<Journal>,
    limits: Limits,
    first: SetOnce<Result<Hold, Arc<CompileError>>>,
    /// Held by the one task that loads it again.
    reloading: Arc<tokio::sync::Mutex<()>>,
}

impl Loader {
    /// Loads the plugin in the background: handshakes and lists do not need it.
    pub async fn start(
        programs: &Arc<Programs>,
        journal: &Arc<Journal>,
        (plugin, file): (Arc<Plugin>, Option<StoredFile>),
        limits: &Limits,
    ) -> Arc<Self> {
        let loader = Arc::new(Self {
            stock: programs.stock(&plugin).await,
            digest: plugin.digest,
            code_digest: plugin.code_digest,
            programs: programs.clone(),
            journal: journal.clone(),
            limits: limits.clone(),
            first: SetOnce::new(),
            reloading: Arc::default(),
        });
        let loading = loader.clone();
        tokio::spawn(async move {
            let loaded = loading.load(async { Ok(&plugin.bytes) }).await;
            loading.first.set(loaded.map(|program| file.map_or(Hold::Kept(program), Hold::Stored))).ok();
        });
        loader
    }

    /// Resolves once it has been loaded for the first time, or cannot be.
    pub async fn loaded(&self) -> Result<(), Arc<CompileError>> {
        self.first.wait().await.as_ref().map(drop).map_err(Arc::clone)
    }

    pub async fn program(self: &Arc<Self>) -> Result<Arc<Program>, Arc<CompileError>> {
        let file = match self.first.wait().await.as_ref().map_err(Arc::clone)? {
            Hold::Kept(program) => return Ok(program.clone()),
            Hold::Stored(file) => file,
        };
        if let Some(program) = self.stock.program() {
            return Ok(program);
        }
        // In a task, so that a compile outlasts the call that gives up on it.
        let (loader, file, alone) = (self.clone(), file.clone(), Box::pin(self.reloading.clone().lock_owned()).await);
        let loading = tokio::spawn(async move {
            let _alone = alone;
            loader.load(loader.read(file)).await
        });
        loading.await.map_err(|cause| CompileError::Invalid(cause.to_string()))?
    }

    async fn load(
        &self,
        file: impl Future<Output = Result<impl AsRef<[u8]>, CompileError>>,
    ) -> Result<Arc<Program>, Arc<CompileError>> {
        self.programs.load((&self.stock, self.digest, self.code_digest), file, &self.journal, &self.limits).await
    }

    async fn read(&self, file: StoredFile) -> Result<Vec<u8>, CompileError> {
        // Agents see the error, so only the host's log has a cause that may name a path.
        let read = file.read().await.inspect_err(|cause| tracing::error!("Cannot read a plugin's file: {cause}"));
        let bytes = read.map_err(|_| CompileError::Invalid("its file cannot be read just now; try again".into()))?;
        let digest = self.digest;
        let checked = tokio::task::spawn_blocking(move || bytes.filter(|bytes| Digest::of(bytes) == digest)).await;
        checked.ok().flatten().ok_or_else(|| CompileError::Invalid("its file is missing or damaged".into()))
    }
}
