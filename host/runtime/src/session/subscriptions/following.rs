//! What an agent follows, and how it last saw each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;
use vivarium_protocol::{List, Method, RpcError, json::Object, object};
use vivarium_quota::Held;
use vivarium_sandbox::Topic;
use vivarium_store::{ChangeTopic, Result, Scope};

use super::{
    URI_OVERHEAD,
    changes::{Changes, ListEditions, ResourceWatch},
    too_many_resources,
};
use crate::{
    backend::Backend,
    backoff::{IDLE_POLL, SLOW_POLL},
    delivery::events,
    deployment::Context,
    session::{
        flow::overloaded,
        guard::{Guard, View},
        request::store_failure,
    },
};

const MAX_RESOURCES: usize = 1024;
/// Changes closer together than this go out as one.
const PACE: Duration = Duration::from_millis(50);

/// A value that changes whenever the thing that it stands for does.
type Edition = Option<Vec<u8>>;
pub(super) type News = Vec<(Method, Object)>;

pub(super) struct Following {
    context: Arc<Context>,
    guard: Arc<Guard>,
    changes: Arc<Changes>,
    lists: BTreeSet<List>,
    view: View,
    reported: ListEditions,
    resource_list: Edition,
    resources: BTreeMap<String, Resource>,
}

struct Resource {
    edition: Edition,
    /// The backend's own count of the resource's changes, if it keeps one.
    watch: Option<ResourceWatch>,
    _held: Held,
}

impl Following {
    pub fn new(context: &Arc<Context>, guard: &Arc<Guard>, changes: &Arc<Changes>) -> Self {
        Self {
            context: context.clone(),
            guard: guard.clone(),
            changes: changes.clone(),
            lists: BTreeSet::new(),
            view: guard.view(),
            reported: changes.lists(),
            resource_list: None,
            resources: BTreeMap::new(),
        }
    }

    pub async fn add_list(&mut self, list: List) -> Result<(), RpcError> {
        let list = list.announced_as();
        if self.lists.insert(list) && list == List::Resources {
            let edition = resource_list_edition(&self.context.scope).await;
            self.resource_list = edition.map_err(store_failure)?;
        }
        Ok(())
    }

    pub async fn add_resource(&mut self, backend: &Backend, uri: String) -> Result<(), RpcError> {
        if self.resources.contains_key(&uri) {
            return Ok(());
        }
        if self.resources.len() >= MAX_RESOURCES {
            return Err(too_many_resources(MAX_RESOURCES));
        }
        // An address is kept here and in its notification.
        let weight = 2 * (uri.len() + URI_OVERHEAD);
        let mut resource = Resource {
            edition: None,
            _held: self.context.account().reserve(weight).map_err(overloaded)?,
            watch: backend.watch_resource(&uri).await?,
        };
        let edition = resource.current(&self.context, &self.guard, &uri).await;
        resource.edition = edition.map_err(store_failure)?;
        self.resources.insert(uri, resource);
        Ok(())
    }

    pub fn remove_resource(&mut self, uri: &str) {
        self.resources.remove(uri);
    }

    /// Gives the notifications for whatever has changed since the last look, and how long to wait
    /// for the store before the next, if anything that is followed depends on it.
    pub async fn look(&mut self) -> (News, Option<Duration>) {
        // The future is boxed, so that a session which waits does not hold the memory for it.
        let (news, poll) = match Box::pin(self.news()).await {
            Ok(news) => (news, IDLE_POLL),
            Err(error) => {
                self.context
                    .warn(format_args!("Cannot look for changes: {error}"));
                (News::new(), SLOW_POLL)
            }
        };
        let needs_store = !self.resources.is_empty() || self.lists.contains(&List::Resources);
        (news, needs_store.then_some(poll))
    }

    async fn news(&mut self) -> Result<News> {
        let seen = std::mem::replace(&mut self.view, self.guard.view());
        let reported = std::mem::replace(&mut self.reported, self.changes.lists());
        let mut news = News::new();
        for &list in &self.lists {
            let mut has_changed =
                reported.of(list) != self.reported.of(list) || differs(&seen, &self.view, list);
            if list == List::Resources {
                let edition = resource_list_edition(&self.context.scope).await?;
                has_changed |= edition != self.resource_list;
                self.resource_list = edition;
            }
            if has_changed {
                news.push((list.changed(), Object::new()));
            }
        }
        for (uri, resource) in &mut self.resources {
            let edition = resource.current(&self.context, &self.guard, uri).await?;
            if edition != resource.edition {
                resource.edition = edition;
                news.push((Method::ResourceUpdated, object! { "uri": uri }));
            }
        }
        Ok(news)
    }
}

fn differs(old: &View, new: &View, list: List) -> bool {
    let differs = |list| old.listings(list) != new.listings(list);
    match list {
        _ if old.is_same(new) => false,
        List::Tools => differs(list) || old.host_tools() != new.host_tools(),
        List::Prompts => differs(list),
        List::Resources | List::Templates => {
            old.shows_events() != new.shows_events()
                || differs(List::Resources)
                || differs(List::Templates)
        }
    }
}

async fn resource_list_edition(scope: &Scope) -> Result<Edition> {
    Topic::ResourceList.edition(&mut scope.begin()).await
}

impl Resource {
    async fn current(&self, context: &Context, guard: &Guard, uri: &str) -> Result<Edition> {
        if uri.starts_with(events::URI) {
            let known = self.edition.as_deref().and_then(|it| it.try_into().ok());
            let newest = events::newest(context, guard, known.map(u64::from_le_bytes)).await?;
            return Ok(newest.map(|seq| seq.to_le_bytes().into()));
        }
        if let Some(watch) = &self.watch {
            return Ok(Some(watch.edition().to_le_bytes().into()));
        }
        // Whether a resource changes is itself something that a disabled feature set must not show.
        if guard.view().find_resource(uri).is_none() {
            return Ok(self.edition.clone());
        }
        let mut transaction = context.scope.begin();
        Topic::Resource(uri).edition(&mut transaction).await
    }
}

/// Waits until something that can be followed may have changed.
pub(super) struct Wakes {
    session: watch::Receiver<()>,
    store: Option<watch::Receiver<()>>,
}

impl Wakes {
    pub fn new(changes: &Changes) -> Self {
        Self {
            session: changes.wakes(),
            store: None,
        }
    }

    /// Takes the wait that [`Following::look`] gave.
    pub async fn next(&mut self, scope: &Scope, poll: Option<Duration>) {
        let Some(poll) = poll else {
            let _ = self.session.changed().await;
            return;
        };
        let Some(store) = &mut self.store else {
            // The store may have changed since the last look, so there must be another at once.
            self.store = Some(scope.changes(&[ChangeTopic::Events, ChangeTopic::Offering]));
            return;
        };
        tokio::select! {
            _ = self.session.changed() => {}
            _ = tokio::time::timeout(poll, store.changed()) => tokio::time::sleep(PACE).await,
        }
    }
}
