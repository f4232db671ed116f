//! The counts behind `folder-bytes`: what plugins have added to the folders that they may write.
//!
//! A file can be moved between folders that are writable together or that overlap, so those share
//! one count from then on. The store never looks at the folders themselves.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::{Result, Store};

/// How many files one write corrects, so that other tenants' commits get their turns.
const STEP: usize = 1000;

/// Names a file whatever its path.
pub type FileId = i64;

/// The tenant or the plugin whose writes count together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FolderOwner {
    pub tenant: String,
    /// The plugin's name is empty where all of the tenant's plugins count together.
    pub plugin: String,
}

/// What a host has to tell of some folders since it last did.
pub struct FolderReport {
    pub owner: FolderOwner,
    pub folders: Vec<PathBuf>,
    /// This is `None` if the host has changed nothing, and only asks for room.
    pub changes: Option<FolderChanges>,
    pub wanted: Option<Reservation>,
}

pub struct FolderChanges {
    /// The bytes that it freed, or reserved and did not use.
    pub returned: i64,
    /// How much each file has grown.
    pub files: HashMap<FileId, i64>,
}

/// Room that a host asks for before it writes.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub least: i64,
    pub most: i64,
    pub limit: i64,
    /// The file that is about to grow. The room is noted against it, in case the host dies before
    /// its next report.
    pub file: Option<FileId>,
}

/// A count as it stood at one moment.
pub struct FolderCount {
    pub(crate) id: i64,
    pub(crate) version: i64,
    pub bytes: i64,
    /// All the folders that the count covers.
    pub folders: Vec<PathBuf>,
    /// What plugins have added to each file.
    pub files: HashMap<FileId, i64>,
}

impl Store {
    /// Returns the bytes that it has reserved: none, or at least the least that was wanted.
    pub async fn report_folders(&self, report: FolderReport) -> Result<i64> {
        self.0
            .database
            .write(move |batch| batch.report_folders(&report))
            .await
    }

    /// The count that covers a folder, if any does.
    pub async fn folder_count(
        &self,
        owner: FolderOwner,
        folder: PathBuf,
    ) -> Result<Option<FolderCount>> {
        let store = self.0.clone();
        crate::blocking(move || {
            store
                .database
                .read_blocking(move |db| db.snapshot(|| db.folder_count(&owner, &folder)))
        })
        .await
    }

    /// Lowers a count to what is `left` of its files, unless a host has reported a change since it
    /// was read.
    pub async fn lower_folder_count(
        &self,
        count: FolderCount,
        left: HashMap<FileId, i64>,
    ) -> Result<()> {
        let FolderCount {
            id, version, files, ..
        } = count;
        let bytes = left
            .values()
            .fold(0, |sum: i64, bytes| sum.saturating_add(*bytes));
        if !self
            .0
            .database
            .write(move |batch| batch.lower_folder_count(id, version, bytes))
            .await?
        {
            return Ok(());
        }
        let all = files
            .into_iter()
            .map(|(file, old)| (file, old, left.get(&file).copied().unwrap_or(0)));
        let shrunk: Vec<_> = all.filter(|(_, old, new)| new < old).collect();
        for step in shrunk.chunks(STEP).map(<[_]>::to_vec) {
            self.0
                .database
                .write(move |batch| batch.lower_folder_files(id, &step))
                .await?;
        }
        Ok(())
    }
}
