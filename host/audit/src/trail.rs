//! Entries that wait in memory, so that whoever makes one never waits on a write.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use vivarium_store::{AuditRow, Result, Store};

use crate::{
    HOST_ACTOR, Micros, now,
    pack::{Pack, pack_staged},
};

const ALL_BYTES: usize = 64 << 20;
/// One tenant's waiting entries may take this many bytes, so that one tenant cannot crowd out the
/// entries of the others.
const TENANT_BYTES: usize = 8 << 20;
/// What a pack takes before it has entries.
const PACK_BYTES: usize = 512;
/// Calls' commits share the writer, and should not queue behind much.
const PACKS_PER_WRITE: usize = 128;

/// Something that has just happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noted<'a> {
    pub tenant: &'a str,
    pub deployment: &'a str,
    pub actor: &'a str,
    pub action: &'a str,
    pub subject: &'a str,
    pub detail: &'a str,
    /// How long the action took, in microseconds.
    pub took: Option<u64>,
}

#[derive(Default)]
pub struct Trail {
    waiting: Mutex<Waiting>,
    /// What has left `waiting` and is not yet known to be written. Held while writing.
    unwritten: tokio::sync::Mutex<Unwritten>,
    /// Whether a commit has staged an entry since the last write.
    has_staged: AtomicBool,
    news: Notify,
}

#[derive(Default)]
struct Unwritten {
    /// The rows of each write, the oldest last.
    writes: Vec<Arc<Vec<AuditRow>>>,
    /// Once these entries are written, so are all those from before this time.
    taken: Micros,
}

#[derive(Default)]
struct Waiting {
    tenants: BTreeMap<String, Tenant>,
    bytes: usize,
    ever_dropped: u64,
}

#[derive(Default)]
struct Tenant {
    deployments: BTreeMap<String, Deployment>,
    bytes: usize,
}

#[derive(Default)]
struct Deployment {
    /// The waiting packs, by actor.
    packs: BTreeMap<String, Vec<Pack>>,
    dropped: u64,
}

/// Allocates only for a key that is new.
fn slot<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    if !map.contains_key(key) {
        map.insert(key.into(), T::default());
    }
    map.get_mut(key).expect("it has just been put there")
}

impl Trail {
    /// Keeps the entry, or counts it if there is no room.
    pub fn note(&self, noted: &Noted) {
        self.keep(noted, true);
    }

    /// Counts an entry that a limit on their rate has turned away.
    pub fn note_dropped(&self, tenant: &str, deployment: &str) {
        self.keep(
            &Noted {
                tenant,
                deployment,
                ..Noted::default()
            },
            false,
        );
    }

    /// Has an entry that a commit has staged packed with the next write.
    pub fn note_staged(&self) {
        if !self.has_staged.load(SeqCst) && !self.has_staged.swap(true, SeqCst) {
            self.news.notify_one();
        }
    }

    fn keep(&self, noted: &Noted, is_wanted: bool) {
        let waiting = &mut *self.waiting.lock();
        if waiting.tenants.is_empty() {
            self.news.notify_one();
        }
        let tenant = slot(&mut waiting.tenants, noted.tenant);
        let deployment = slot(&mut tenant.deployments, noted.deployment);
        if !is_wanted || waiting.bytes >= ALL_BYTES || tenant.bytes >= TENANT_BYTES {
            deployment.dropped += 1;
            waiting.ever_dropped += 1;
            return;
        }
        // Read under the lock, so that a pack's times only rise.
        let (at, packs) = (now(), slot(&mut deployment.packs, noted.actor));
        let bytes = match packs
            .iter_mut()
            .rfind(|pack| pack.shared.action == noted.action)
        {
            Some(pack) if pack.takes(at) => pack.push(noted, at),
            _ => PACK_BYTES + packs.push_mut(Pack::new(noted, at)).push(noted, at),
        };
        tenant.bytes += bytes;
        waiting.bytes += bytes;
    }

    /// How many entries this host has ever dropped.
    pub fn dropped(&self) -> u64 {
        self.waiting.lock().ever_dropped
    }

    /// Resolves once an entry has been noted since the last write.
    pub(crate) async fn news(&self) {
        self.news.notified().await;
    }

    fn take(&self) -> Vec<Pack> {
        let tenants = {
            let mut waiting = self.waiting.lock();
            waiting.bytes = 0;
            std::mem::take(&mut waiting.tenants)
        };
        let mut all = Vec::new();
        for (tenant, Tenant { deployments, .. }) in tenants {
            for (deployment, Deployment { packs, dropped }) in deployments {
                all.extend(packs.into_values().flatten());
                if dropped > 0 {
                    let (tenant, deployment, detail, at) =
                        (&*tenant, &*deployment, &*dropped.to_string(), now());
                    let (actor, action) = (HOST_ACTOR, "audit.dropped");
                    let noted = Noted {
                        tenant,
                        deployment,
                        actor,
                        action,
                        detail,
                        ..Noted::default()
                    };
                    all.push_mut(Pack::new(&noted, at)).push(&noted, at);
                }
            }
        }
        // The rows that are written first are the first to make way.
        all.sort_by_key(|pack| pack.last);
        all
    }

    /// Writes all that has been noted so far. What it cannot write stays for the next time.
    /// Do not drop the future: a write that is under way would be made again.
    pub(crate) async fn write(&self, store: &Store) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        unwritten.append(store).await?;
        unwritten.taken = now();
        let mut rows = self.take().into_iter().map(AuditRow::from).peekable();
        while rows.peek().is_some() {
            unwritten
                .writes
                .push(Arc::new(rows.by_ref().take(PACKS_PER_WRITE).collect()));
        }
        unwritten.writes.reverse();
        unwritten.append(store).await?;
        if self.has_staged.swap(false, SeqCst) {
            store
                .pack_staged_audit(pack_staged)
                .await
                .inspect_err(|_| self.note_staged())?;
        }
        Ok(())
    }
}

impl Unwritten {
    /// A write whose outcome is not known is made again: an entry that stands twice is better than
    /// none.
    async fn append(&mut self, store: &Store) -> Result<()> {
        while let Some(rows) = self.writes.last().cloned() {
            if self.writes.len() == 1 {
                store.append_last_audit(rows, self.taken).await?;
            } else {
                store.append_audit(rows).await?;
            }
            self.writes.pop();
        }
        Ok(())
    }
}
