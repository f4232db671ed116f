//! A server's home folder. The scope holds it, so it is counted, backed up, moved and deleted with
//! the rest of the state, and every host can have a working copy.
//!
//! Each file and folder has a [`Record`] in one bucket. A small file's bytes are in a second
//! bucket, and a large one's are blobs, one for each piece.

mod disk;
mod restore;
mod save;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use vivarium_protocol::Digest;

pub use self::disk::{ENTRY_BYTES, MAX_HOME_PATH_BYTES};
use self::disk::{Stamp, Version};
use crate::{Error, Result, Scope, ScratchFolder, Transaction, blocking};

const RECORDS: &str = "vivarium/home/records";
const CONTENTS: &str = "vivarium/home/contents";
/// The bucket and the key of a random value, which every change of the home replaces.
const EDITION: (&str, &str) = ("vivarium/home", "edition");
/// How often an exchange with the store starts again because another host changed the home.
const ATTEMPTS: usize = 16;

/// This is a stored format, in postcard's encoding.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    /// The path from the home.
    name: String,
    version: Version,
    modified: SystemTime,
    /// The blob of each piece. A small file has none.
    blobs: Vec<String>,
}

/// What the store had under a name when the working copy last agreed with it.
struct Known {
    record: Record,
    stamp: Option<Stamp>,
}

/// One host's working copy of a scope's home. No guest may write to it during a method that takes
/// `&mut self`, and no such method's future may be dropped halfway.
pub struct HomeCopy {
    scope: Scope,
    folder: ScratchFolder,
    known: BTreeMap<String, Known>,
    /// The edition of the home that `known` describes.
    edition: Option<Vec<u8>>,
    /// The files whose changes here gave way to another host's, until they are reported.
    overruled: Vec<String>,
    /// The digests of the paths that the last save left out for their length.
    overlong: HashSet<Digest>,
    /// One of those that has yet to be reported.
    new_overlong: Option<String>,
    /// The time that threads have spent on its files, until it is reported.
    disk_time: Mutex<Duration>,
}

impl HomeCopy {
    /// The folder must be empty.
    pub fn new(scope: &Scope, folder: ScratchFolder) -> Self {
        Self {
            scope: scope.clone(),
            folder,
            known: BTreeMap::new(),
            edition: None,
            overruled: Vec::new(),
            overlong: HashSet::new(),
            new_overlong: None,
            disk_time: Mutex::default(),
        }
    }

    /// Whether another host has changed the home since this copy last looked.
    pub async fn is_behind(&self) -> Result<bool> {
        Ok(read_edition(&mut self.scope.begin()).await? != self.edition)
    }

    /// Takes in what other hosts have saved and, if `is_changed`, saves what guests have done here.
    /// Where both have changed a file, what was saved first stays, unless this copy only added to
    /// its end.
    pub async fn synchronize(&mut self, is_changed: bool) -> Result<()> {
        let space = self.folder.space().clone();
        // What is being saved claims its room in the store, and must not count twice.
        space.set_stored(i64::MAX);
        let mut outcome = Err(Error::Conflict);
        for _ in 0..ATTEMPTS {
            outcome = self.restore().await;
            if outcome.is_ok() && is_changed {
                outcome = self.save().await;
            }
            if !matches!(outcome, Err(Error::Conflict)) {
                break;
            }
        }
        let stored = self.known.values().map(|it| it.record.version.cost());
        space.set_stored(stored.sum());
        outcome
    }

    /// The files whose changes were not kept, since this was last asked.
    pub fn take_overruled(&mut self) -> Vec<String> {
        std::mem::take(&mut self.overruled)
    }

    /// A path that is too long to be kept, if there is a new one since this was last asked.
    pub fn take_overlong(&mut self) -> Option<String> {
        self.new_overlong.take()
    }

    /// The time that it has kept a thread busy, since this was last asked.
    pub fn take_disk_time(&mut self) -> Duration {
        std::mem::take(self.disk_time.get_mut())
    }

    /// About how many bytes of memory its list of files takes.
    pub fn weight(&self) -> usize {
        let weigh = |known: &Known| {
            2 * (size_of::<Known>() + known.record.name.len()) + 96 * known.record.blobs.len()
        };
        self.known.values().map(weigh).sum::<usize>() + 64 * self.overlong.len()
    }

    /// Does something to the file or folder of this name. An error has only that name, since the
    /// server's client may see it.
    async fn on_disk<T: Send + 'static>(
        &self,
        name: &str,
        act: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, shown) = (self.folder.path().join(name), format!("~/{name:.200}"));
        let timed = blocking(move || {
            let began = Instant::now();
            Ok((act(path), began.elapsed()))
        });
        let (outcome, time) = timed.await?;
        *self.disk_time.lock() += time;
        outcome.map_err(|cause| Error::io(shown.as_ref(), cause))
    }
}

async fn read_edition(transaction: &mut Transaction) -> Result<Option<Vec<u8>>> {
    transaction.get(EDITION.0, EDITION.1).await
}

/// A path may be longer than a key.
fn key_of(name: &str) -> String {
    Digest::of(name.as_bytes()).to_hex()
}
