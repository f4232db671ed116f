//! Keeping the working copy of a server's home in step with the store.
//!
//! All of a deployment's servers in one process share one copy, which exists only while one runs.
//! It is brought up to date before each request, and saved before each result.

use std::{
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use vivarium_protocol::RpcError;
use vivarium_quota::Held;
use vivarium_sandbox::{LockGate, PrivateFolder, PrivateFolders};
use vivarium_store::{HomeCopy, MAX_HOME_PATH_BYTES, Result, Scratch, ScratchFolder};

use super::home_turns::take_turns;
use crate::{deployment::Context, session::request::store_failure};

/// How long a change that no request waits for may go unsaved.
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// Saving such changes may take one part in this many of the time.
const SAVE_SHARE: u32 = 20;

/// A deployment's home, whether or not a server is using it.
pub(crate) struct Home {
    context: Arc<Context>,
    scratch: Arc<Scratch>,
    copy: Mutex<Weak<WorkingCopy>>,
    /// This is held while a copy is made, so that there is only one.
    opening: tokio::sync::Mutex<()>,
    losses: Arc<Mutex<Losses>>,
}

/// The times that a server's changes were not saved.
#[derive(Default)]
struct Losses {
    count: u64,
    latest: String,
}

/// Tells the losses from some moment on from those before it.
pub(super) struct Mark(u64);

pub(super) struct WorkingCopy {
    context: Arc<Context>,
    folder: PrivateFolder,
    /// The files, and their list's part of the tenant's `memory`.
    files: tokio::sync::Mutex<(HomeCopy, Held)>,
    /// Whether the last attempt to save failed.
    is_unsaved: AtomicBool,
    locks: LockGate,
    _taking_turns: AbortOnDropHandle<()>,
    losses: Arc<Mutex<Losses>>,
}

/// One server's use of the home, and its temporary folder.
pub(super) struct Stay {
    pub folders: PrivateFolders,
    copy: Arc<WorkingCopy>,
    temporary: ScratchFolder,
}

impl Home {
    pub fn new(context: &Arc<Context>, scratch: &Arc<Scratch>) -> Self {
        Self {
            context: context.clone(),
            scratch: scratch.clone(),
            copy: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
            losses: Arc::default(),
        }
    }

    /// Prepares the folders for a server that is about to start.
    pub(super) async fn enter(&self) -> Result<Stay, RpcError> {
        let _alone = self.opening.lock().await;
        let copy = match self.current() {
            Some(copy) => copy,
            None => {
                let (scratch, folder) = self.new_folder().await?;
                let files = HomeCopy::new(&self.context.scope, scratch);
                let (scope, locks) = (self.context.scope.clone(), LockGate::default());
                Arc::new_cyclic(|copy| WorkingCopy {
                    _taking_turns: AbortOnDropHandle::new(tokio::spawn(take_turns(
                        copy.clone(),
                        scope,
                        locks.clone(),
                    ))),
                    locks,
                    context: self.context.clone(),
                    folder,
                    files: (files, self.context.account().hold()).into(),
                    is_unsaved: AtomicBool::new(false),
                    losses: self.losses.clone(),
                })
            }
        };
        copy.catch_up().await?;
        *self.copy.lock() = Arc::downgrade(&copy);
        let (temporary, folder) = self.new_folder().await?;
        let folders = PrivateFolders {
            home: copy.folder.clone(),
            home_locks: copy.locks.clone(),
            temporary: folder,
        };
        Ok(Stay {
            folders,
            copy,
            temporary,
        })
    }

    async fn new_folder(&self) -> Result<(ScratchFolder, PrivateFolder), RpcError> {
        let scratch = self.scratch.folder(&self.context.scope).await;
        let scratch = scratch.map_err(store_failure)?;
        let folder = PrivateFolder::new(&self.context.sandbox, &scratch);
        let folder = folder.ok_or_else(|| RpcError::internal("This host gives no folders"))?;
        Ok((scratch, folder))
    }

    fn current(&self) -> Option<Arc<WorkingCopy>> {
        self.copy.lock().upgrade()
    }

    /// Takes in what other hosts have saved, before a request goes to a server.
    pub(super) async fn catch_up(&self) -> Result<(), RpcError> {
        match self.current() {
            Some(copy) => copy.catch_up().await,
            None => Ok(()),
        }
    }

    pub(super) fn mark(&self) -> Mark {
        Mark(self.losses.lock().count)
    }

    /// Saves what servers have changed, before a result leaves. Says why, if a change since the
    /// mark has not been kept.
    pub(super) async fn save(&self, since: &Mark) -> Option<String> {
        if let Some(copy) = self.current() {
            // A save that is under way may have the request's changes.
            drop(copy.files.lock().await);
            if copy.folder.is_changed() {
                let _ = copy.synchronize().await;
            }
        }
        let losses = self.losses.lock();
        (losses.count != since.0).then(|| losses.latest.clone())
    }
}

impl Stay {
    /// Runs the server. Then it saves its last changes, and removes what no other server is using.
    pub async fn during<T>(self, server: impl Future<Output = T>) -> T {
        let ended = tokio::select! {
            ended = server => ended,
            never = self.keep_saving() => match never {},
        };
        self.copy.save_rest().await;
        let _ = tokio::task::spawn_blocking(move || drop((self.copy, self.temporary))).await;
        ended
    }

    /// Saves what the server changes between requests.
    async fn keep_saving(&self) -> Infallible {
        let mut pause = SAVE_DELAY;
        loop {
            if !self.copy.is_unsaved.load(SeqCst) {
                self.copy.folder.changed().await;
            }
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            self.copy.save_rest().await;
            pause = SAVE_DELAY.max(began.elapsed() * SAVE_SHARE);
        }
    }
}

impl WorkingCopy {
    pub async fn catch_up(self: &Arc<Self>) -> Result<(), RpcError> {
        let is_behind = self.files.lock().await.0.is_behind().await;
        if is_behind.map_err(store_failure)? {
            self.synchronize().await.map_err(store_failure)?;
        }
        Ok(())
    }

    pub async fn save_rest(self: &Arc<Self>) {
        drop(self.files.lock().await);
        if self.folder.is_changed() || self.is_unsaved.load(SeqCst) {
            let _ = self.synchronize().await;
        }
    }

    /// Fails only if the copy is left behind the store. The work has a task, since it must not stop
    /// halfway.
    async fn synchronize(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        let working = tokio::spawn(async move {
            let (files, held) = &mut *this.files.lock().await;
            let frozen = this.folder.freeze().await;
            let is_new = frozen.take_changed();
            let is_changed = is_new || this.is_unsaved.load(SeqCst);
            let outcome = files.synchronize(is_changed).await;
            drop(frozen);
            this.context.account().cpu.spend(files.take_disk_time());
            held.shrink_to(0);
            held.owe(files.weight());

            this.is_unsaved
                .store(is_changed && outcome.is_err(), SeqCst);
            if let [first, others @ ..] = &*files.take_overruled() {
                let more = if others.is_empty() { "" } else { " and others" };
                this.note_loss(format!(
                    "Another copy of the server changed ~/{first:.200}{more} at the same time, so \
                     this copy's change there was not kept"
                ));
            }
            if let Some(name) = files.take_overlong() {
                this.note_loss(format!(
                    "~/{name:.200}… is not kept, since its path is longer than \
                     {MAX_HOME_PATH_BYTES} bytes"
                ));
            }
            let Err(error) = outcome else { return Ok(()) };
            if is_new {
                let why = store_failure(error.clone()).message;
                this.note_loss(format!("The server's home could not be saved. {why}"));
            }
            if files.is_behind().await? {
                Err(error)
            } else {
                Ok(())
            }
        });
        working.await.unwrap_or(Err(vivarium_store::Error::Closed))
    }

    fn note_loss(&self, text: String) {
        self.context.warn(&text);
        let mut losses = self.losses.lock();
        losses.count += 1;
        losses.latest = text;
    }
}
