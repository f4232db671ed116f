//! A host's part in the counts for `folder-bytes` and `home-bytes`.
//!
//! A host reserves room in the store before a folder grows, so neither a crash nor another host
//! gets a guest past the limit. It reserves a little more than it needs, and soon reports what it
//! used and returns the rest.

use std::{
    collections::HashMap,
    mem,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, task::JoinHandle};
use vivarium_store::{
    Error, FileId, FolderChanges, FolderReport, Reservation, Result, ScratchSpace,
};

use super::{owner::Owner, recount};

/// How long a change may go unreported.
const REPORT_DELAY: Duration = Duration::from_millis(200);
/// This is long enough for every host to have reported what it changed before.
const ALL_REPORTED: Duration = Duration::from_millis(500);
/// A host reserves one part in this many of the limit beyond its need, up to `MAX_SPARE_BYTES`.
const SPARE_SHARE: i64 = 16;
const MAX_SPARE_BYTES: i64 = 4 << 20;
/// Recounting may take one part in this many of the time.
const RECOUNT_SHARE: u32 = 20;

/// Where a growth is counted.
pub(super) enum Count {
    /// The store counts the folders that a policy gives, for all hosts.
    Given(Vec<PathBuf>),
    Scratch(Arc<ScratchSpace>),
}

/// The growth of some folders under one limit.
pub(super) struct Growth {
    owner: Arc<Owner>,
    count: Count,
    limit: i64,
    /// Whether changes must wait, because the host is reading or writing the folder.
    frozen: watch::Sender<bool>,
    /// Whether a change has begun since the host last looked.
    touched: watch::Sender<bool>,
    runtime: Handle,
    state: Mutex<State>,
    /// This is held while a report is on its way.
    reporting: tokio::sync::Mutex<()>,
    /// When the next recount may begin. The lock is held during one.
    recounting: tokio::sync::Mutex<Instant>,
}

#[derive(Default)]
struct State {
    /// What the store counts and the folders do not hold, so guests may use it without asking.
    credit: i64,
    /// The part of the credit that guests are about to use, and which is therefore not returned.
    promised: i64,
    /// How much each file has grown since the last report. This is `None` if nothing has changed.
    files: Option<HashMap<FileId, i64>>,
    is_report_due: bool,
}

/// The room that a change lacks.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub bytes: i64,
    /// This is `None` for a file that has yet to be made.
    pub file: Option<FileId>,
}

impl Need {
    /// What a change needs that has only to wait for a frozen folder.
    pub const THAW: Self = Self {
        bytes: 0,
        file: None,
    };
}

/// Keeps reserved room on this host until its guest has had its turn to use it.
pub(super) struct Promise {
    growth: Arc<Growth>,
    bytes: i64,
}

impl Growth {
    pub fn new(owner: Arc<Owner>, count: Count, limit: i64) -> Arc<Self> {
        Arc::new(Self {
            owner,
            count,
            limit,
            frozen: watch::Sender::new(false),
            touched: watch::Sender::new(false),
            runtime: Handle::current(),
            state: Mutex::default(),
            reporting: tokio::sync::Mutex::default(),
            recounting: Instant::now().into(),
        })
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        self.frozen.send_replace(is_frozen);
    }

    pub fn touched(&self) -> &watch::Sender<bool> {
        &self.touched
    }

    /// Returns false while the folder is frozen. The caller holds the owner's turn.
    pub fn admit_change(&self) -> bool {
        let is_admitted = !*self.frozen.borrow();
        self.touched
            .send_if_modified(|touched| is_admitted && !mem::replace(touched, true));
        is_admitted
    }

    /// Takes room that has already been reserved. Returns false if there is too little.
    pub fn take(&self, bytes: i64) -> bool {
        let mut state = self.state.lock();
        let is_enough = bytes == 0 || bytes <= state.credit;
        if is_enough {
            state.credit -= bytes;
        }
        is_enough
    }

    /// Records a change that added `grown` bytes, or freed some, and for which `taken` were taken.
    pub fn record(self: &Arc<Self>, file: Option<FileId>, grown: i64, taken: i64) {
        let mut state = self.state.lock();
        state.credit = state.credit.saturating_add(taken).saturating_sub(grown);
        state.note(file, grown);
        self.report_soon(&mut state);
    }

    fn report_soon(self: &Arc<Self>, state: &mut State) {
        if mem::replace(&mut state.is_report_due, true) {
            return;
        }
        let growth = self.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(REPORT_DELAY).await;
            growth.state.lock().is_report_due = false;
            growth.report().await;
        });
    }

    /// Brings the store up to date. The future must not be dropped halfway.
    pub async fn report(self: Arc<Self>) {
        let _alone = self.reporting.lock().await;
        // What fails is tried again, and the count is too high meanwhile.
        let _ = self.send(None).await;
    }

    /// Reserves room, or gives `None` at the limit. The work goes on if the caller stops waiting.
    pub fn make_room(self: &Arc<Self>, need: Need) -> JoinHandle<Result<Option<Promise>>> {
        let growth = self.clone();
        self.runtime.spawn(async move {
            let _ = growth.frozen.subscribe().wait_for(|it| !it).await;
            if need.bytes == 0 {
                return Ok(Some(Promise { growth, bytes: 0 }));
            }
            if let Some(room) = growth.reserve(need).await? {
                return Ok(Some(room));
            }
            growth.recount().await?;
            growth.reserve(need).await
        })
    }

    async fn reserve(self: &Arc<Self>, need: Need) -> Result<Option<Promise>> {
        let _alone = self.reporting.lock().await;
        let room = || {
            Some(Promise {
                growth: self.clone(),
                bytes: need.bytes,
            })
        };
        {
            let mut state = self.state.lock();
            if state.credit.saturating_sub(state.promised) >= need.bytes {
                state.promised += need.bytes;
                self.report_soon(&mut state);
                return Ok(room());
            }
        }
        let most = need
            .bytes
            .saturating_add((self.limit / SPARE_SHARE).min(MAX_SPARE_BYTES));
        let reserved = self.send(Some(Reservation {
            least: need.bytes,
            most,
            limit: self.limit,
            file: need.file,
        }));
        let reserved = reserved.await?;
        if reserved == 0 {
            return Ok(None);
        }
        let mut state = self.state.lock();
        state.credit = state.credit.saturating_add(reserved);
        state.promised += need.bytes;
        state.note(need.file, -reserved);
        self.report_soon(&mut state);
        Ok(room())
    }

    /// Returns the bytes reserved. The caller holds `reporting`.
    async fn send(self: &Arc<Self>, wanted: Option<Reservation>) -> Result<i64> {
        let (returned, files) = {
            let mut state = self.state.lock();
            // A guest can put off using its room for ever. Reports go on meanwhile, so that no
            // recount takes that room for a dead host's.
            if state.promised > 0 {
                state.note(None, 0);
                self.report_soon(&mut state);
            }
            let kept = state.credit.clamp(0, state.promised);
            (
                mem::replace(&mut state.credit, kept) - kept,
                state.files.take(),
            )
        };
        let has_changes = returned != 0 || files.is_some();
        if !has_changes && wanted.is_none() {
            return Ok(0);
        }
        let folders = match &self.count {
            Count::Given(folders) => folders.clone(),
            Count::Scratch(space) => {
                space.add(-returned);
                let Some(wanted) = wanted else { return Ok(0) };
                return space.reserve(wanted).await;
            }
        };
        let files = files.unwrap_or_default();
        let changes = has_changes.then(|| FolderChanges {
            returned,
            files: files.clone(),
        });
        let report = FolderReport {
            owner: self.owner.name.clone(),
            folders,
            changes,
            wanted,
        };
        let sent = self.owner.store.report_folders(report).await;
        // One that may have arrived must not return its bytes twice. A recount makes up for it if
        // it did not.
        if has_changes && !matches!(sent, Ok(_) | Err(Error::Uncertain | Error::Closed)) {
            let mut state = self.state.lock();
            state.credit = state.credit.saturating_add(returned);
            state.note(None, 0);
            for (file, grown) in files {
                state.note(Some(file), grown);
            }
            self.report_soon(&mut state);
        }
        sent
    }

    /// Gives back what other programs have removed, and what a host that died had reserved.
    async fn recount(self: &Arc<Self>) -> Result<()> {
        let mut next = self.recounting.lock().await;
        let began = Instant::now();
        let Count::Given(folders) = &self.count else {
            return Ok(());
        };
        let Some(folder) = folders.first().filter(|_| began >= *next) else {
            return Ok(());
        };
        let store = &self.owner.store;
        let Some(count) = store
            .folder_count(self.owner.name.clone(), folder.clone())
            .await?
        else {
            return Ok(());
        };
        let orphans = self.owner.orphans();
        let counted = tokio::task::spawn_blocking(move || {
            let began = Instant::now();
            (recount::left(&count, &orphans), count, began.elapsed())
        });
        let (left, count, took) = counted.await.map_err(|_| Error::Closed)?;
        *next = Instant::now() + took * RECOUNT_SHARE;
        let Some(left) = left else { return Ok(()) };
        // A guest may have moved a file out of the recount's way. Its report then makes the store
        // refuse this.
        tokio::time::sleep(ALL_REPORTED).await;
        self.clone().report().await;
        store.lower_folder_count(count, left).await
    }
}

impl State {
    fn note(&mut self, file: Option<FileId>, grown: i64) {
        let files = self.files.get_or_insert_default();
        let Some(file) = file else { return };
        let sum = files.entry(file).or_default();
        *sum = sum.saturating_add(grown);
        if *sum == 0 {
            files.remove(&file);
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let mut state = self.growth.state.lock();
        state.promised -= self.bytes;
        self.growth.report_soon(&mut state);
    }
}
