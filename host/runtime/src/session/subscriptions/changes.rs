//! The changes that a backend reports itself, because neither the catalog nor the store shows them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use vivarium_protocol::List;
use vivarium_quota::Held;

/// How often each of [`List::ANNOUNCED`] has been reported as changed.
#[derive(Clone, Copy, Default)]
pub(super) struct ListEditions([u64; 3]);

impl ListEditions {
    pub fn of(self, list: List) -> u64 {
        self.0[list.announced_as() as usize]
    }
}

/// Counts the changes, so that many count as one and only those who asked are told.
#[derive(Default)]
pub(crate) struct Changes {
    state: Mutex<State>,
    reported: Notify,
    woken: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    lists: ListEditions,
    resources: BTreeMap<String, Watched>,
}

#[derive(Default)]
struct Watched {
    watchers: usize,
    edition: u64,
}

impl Changes {
    /// Has whatever follows this session's lists and resources compare them again.
    pub fn wake(&self) {
        self.woken.send_replace(());
    }

    pub(super) fn wakes(&self) -> watch::Receiver<()> {
        self.woken.subscribe()
    }

    /// Resolves once something has been reported, or a resource is no longer watched. The backend
    /// then decides how soon to [`wake`](Self::wake) the followers.
    pub async fn reported(&self) {
        self.reported.notified().await;
    }

    pub fn report_list(&self, list: List) {
        self.state.lock().lists.0[list.announced_as() as usize] += 1;
        self.reported.notify_one();
    }

    /// An update may be of something within a resource that is watched.
    pub fn report_resource(&self, uri: &str) {
        for (watched, resource) in &mut self.state.lock().resources {
            if let Some(rest) = uri.strip_prefix(watched.as_str())
                && (rest.is_empty() || watched.ends_with('/') || rest.starts_with(['/', '?', '#']))
            {
                resource.edition += 1;
            }
        }
        self.reported.notify_one();
    }

    pub(super) fn lists(&self) -> ListEditions {
        self.state.lock().lists
    }

    /// The URIs whose changes somebody wants to hear of.
    pub fn watched(&self) -> BTreeSet<String> {
        self.state.lock().resources.keys().cloned().collect()
    }

    /// Counts a resource's changes until the result is dropped. `held` is the memory that the
    /// backend needs for that.
    pub fn watch(self: &Arc<Self>, uri: &str, held: Held) -> ResourceWatch {
        let resources = &mut self.state.lock().resources;
        resources.entry(uri.into()).or_default().watchers += 1;
        ResourceWatch {
            changes: self.clone(),
            uri: uri.into(),
            _held: held,
        }
    }
}

pub(crate) struct ResourceWatch {
    changes: Arc<Changes>,
    uri: String,
    _held: Held,
}

impl ResourceWatch {
    pub(super) fn edition(&self) -> u64 {
        let resources = &self.changes.state.lock().resources;
        resources.get(&self.uri).map_or(0, |it| it.edition)
    }
}

impl Drop for ResourceWatch {
    fn drop(&mut self) {
        let resources = &mut self.changes.state.lock().resources;
        if let Some(resource) = resources.get_mut(&self.uri) {
            resource.watchers -= 1;
            if resource.watchers == 0 {
                resources.remove(&self.uri);
            }
        }
        self.changes.reported.notify_one();
    }
}
