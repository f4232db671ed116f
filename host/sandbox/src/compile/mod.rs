//! Compiling in a limited child process, and the cache of what it produced.

mod attachment;
mod error;
mod folder;
mod retention;
mod worker;

use std::{
    hash::{DefaultHasher, Hash as _, Hasher as _},
    io::{self, Write as _},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Instant,
};

use vivarium_policy::{Limit, Limits};
use vivarium_protocol::Digest;
use vivarium_quota::Account;
use wasmtime::{Engine, component::Component};

pub(crate) use self::attachment::Attachment;
pub use self::{
    error::CompileError,
    worker::{WORKER_COMMAND, WorkerOptions, compile_worker},
};
use self::{
    folder::Folder,
    retention::{Budget, Retention},
};
use crate::{Journal, Level, Traces, engine::Layout};

/// A component to compile.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub wasm: &'a [u8],
    /// The digest of `wasm`, which names the compiled code.
    pub digest: Digest,
    /// What its guests can read through `vivarium:attachment`.
    pub attachment: &'a [u8],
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

    pub fn keep(&self, tenant: &str, code: Digest, plugin: Digest) -> [Arc<()>; 2] {
        [self.file_name(code), attachment_name(plugin)]
            .map(|name| self.retention.keep(tenant, name))
    }

    fn folder<'a>(&'a self, journal: &'a Journal, account: &'a Account) -> Folder<'a> {
        let (dir, budget) = match self.of_tenants.get() {
            Some(tenants) => (tenants.join(&journal.tenant), Budget::of_tenant(account)),
            None => (self.dir.clone(), Budget::OF_USER),
        };
        Folder {
            dir,
            budget,
            tenant: &journal.tenant,
            account,
            retention: &self.retention,
        }
    }

    pub fn find_attachment(
        &self,
        journal: &Journal,
        plugin: Digest,
        size: usize,
        account: &Account,
    ) -> Option<Attachment> {
        if size == 0 {
            return Some(Attachment::default());
        }
        let path = self
            .folder(journal, account)
            .dir
            .join(attachment_name(plugin));
        let attachment = Attachment::open(&path, size).ok()?;
        retention::mark_used(&path);
        Some(attachment)
    }

    /// Opens the attachment of the plugin with this digest, after writing it if it is not there.
    pub fn attachment(
        &self,
        journal: &Journal,
        plugin: Digest,
        bytes: &[u8],
        account: &Account,
    ) -> Result<Attachment, CompileError> {
        if let Some(attachment) = self.find_attachment(journal, plugin, bytes.len(), account) {
            return Ok(attachment);
        }
        let (folder, name) = (self.folder(journal, account), attachment_name(plugin));
        let unusable = |cause| folder.unusable(cause);
        let mut file = folder.begin_file()?;
        file.write_all(bytes).map_err(unusable)?;
        folder.add(file, &name)?;
        Attachment::open(&folder.dir.join(name), bytes.len()).map_err(unusable)
    }

    pub fn find_code(
        &self,
        journal: &Journal,
        code: Digest,
        account: &Account,
    ) -> Option<Component> {
        let name = self.file_name(code);
        let path = self.folder(journal, account).dir.join(&name);
        let own = self.read(&path).inspect(|_| retention::mark_used(&path));
        own.or_else(|_| self.read(&self.dir.join(&name))).ok()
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
        Code { wasm, digest, .. }: Code<'_>,
        limits: &Limits,
        account: &Account,
    ) -> Result<Component, CompileError> {
        if let Some(component) = self.find_code(journal, digest, account) {
            return Ok(component);
        }
        let _turn = account.turn_to_compile().await;
        // Plugins may share their code, as all wrapped servers do, and another of them may have had
        // the turn before.
        if let Some(component) = self.find_code(journal, digest, account) {
            return Ok(component);
        }
        let (folder, name) = (self.folder(journal, account), self.file_name(digest));
        let note = |text| journal.log(Level::Info, "", text);
        note(format!(
            "Compiling {} KiB, once for this version of the plugin",
            wasm.len() / 1024
        ));
        let started = Instant::now();
        let unusable = |cause| folder.unusable(cause);
        let file = folder.begin_file()?;
        let target = file.reopen().map_err(unusable)?;
        let compiling = worker::run(wasm, target, limits, self.layout, self.traces);
        let output = tokio::time::timeout(limits.time(Limit::CompileTime), compiling)
            .await
            .map_err(|_| limits.reached(Limit::CompileTime))?
            .map_err(unusable)?;
        if let Some(cause) = worker::write_error(&output) {
            return Err(unusable(cause));
        }
        if !output.status.success() {
            return Err(worker::failure(&output, limits));
        }
        folder.add(file, &name)?;
        note(format!(
            "Compiled in {:.1} s",
            started.elapsed().as_secs_f32()
        ));
        self.read(&folder.dir.join(name))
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
            let _ = unsafe {
                rustix::mm::madvise(start.cast_mut().cast(), end.addr() - start.addr(), advice)
            };
        }
        Ok(component)
    }
}

fn attachment_name(plugin: Digest) -> String {
    format!("{}.attached", plugin.to_hex())
}

/// Returns the system's refusal behind an error, such as a lack of descriptors or of address space.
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
