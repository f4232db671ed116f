//! Change notifications: for a whole session before 2026-07-28, and for one `subscriptions/listen`
//! since.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use vivarium_policy::Permit;
use vivarium_protocol::{Id, RpcError, envelope, json::Object, jsonrpc::Params, object};
use vivarium_quota::Held;
use vivarium_sandbox::Topic;

use super::{
    Session, events,
    flow::overloaded,
    lists::List,
    proxy::{Editions, Subscription},
    request::{Answer, Request, raw, store_failure},
    resources::{check_uri, uri_of},
};
use crate::{
    background::{IDLE_POLL, SLOW_POLL},
    catalog::Catalog,
};

const MAX_RESOURCES: usize = 1024;
/// What one copy of an address takes besides its text.
pub(super) const URI_OVERHEAD: usize = 256;
/// Changes closer together than this go out as one.
const PACE: Duration = Duration::from_millis(50);

type Edition = Option<Vec<u8>>;

/// What an agent follows, and how it last saw each.
pub(super) struct Following {
    lists: BTreeSet<List>,
    seen: (Arc<Catalog>, Arc<Permit>),
    resource_list: Edition,
    resources: BTreeMap<String, (Edition, Held)>,
    at_server: BTreeMap<String, Subscription>,
    server_lists: Editions,
}

impl Following {
    fn new(session: &Session) -> Self {
        let seen = (
            session.deployment.release().catalog(),
            session.authority.permit(),
        );
        let (at_server, server_lists) = (BTreeMap::new(), session.server_editions());
        Self {
            lists: BTreeSet::new(),
            seen,
            resource_list: None,
            resources: BTreeMap::new(),
            at_server,
            server_lists,
        }
    }

    async fn add_list(&mut self, session: &Session, list: List) -> Result<(), RpcError> {
        let list = list.min(List::Resources);
        if self.lists.insert(list) && list == List::Resources {
            self.resource_list = Topic::ResourceList
                .edition(&mut session.deployment.scope.begin())
                .await
                .map_err(store_failure)?;
        }
        Ok(())
    }

    async fn add_resource(&mut self, session: &Arc<Session>, uri: String) -> Result<(), RpcError> {
        if self.resources.contains_key(&uri) {
            return Ok(());
        }
        if self.resources.len() >= MAX_RESOURCES {
            return Err(RpcError::invalid_params(format!(
                "At most {MAX_RESOURCES} resources can be followed at once"
            )));
        }
        // An address is kept here and in its notification, and for a server also in what that has
        // been told.
        let copies = if session.deployment.release().kind.is_server() {
            6
        } else {
            2
        };
        let held = session
            .deployment
            .account()
            .reserve(copies * (uri.len() + URI_OVERHEAD))
            .map_err(overloaded)?;
        self.at_server.extend(
            session
                .subscribe_at_server(&uri)
                .await?
                .map(|held| (uri.clone(), held)),
        );
        let edition = edition(session, &uri, &None).await.map_err(store_failure)?;
        self.resources.insert(uri, (edition, held));
        Ok(())
    }

    /// The notifications for whatever has changed since the last look.
    async fn news(
        &mut self,
        session: &Session,
    ) -> vivarium_store::Result<Vec<(&'static str, Object)>> {
        let (catalog, permit) = (
            session.deployment.release().catalog(),
            session.authority.permit(),
        );
        let (old, before) = std::mem::replace(&mut self.seen, (catalog.clone(), permit.clone()));
        let may_differ = !(Arc::ptr_eq(&old, &catalog) && Arc::ptr_eq(&before, &permit));
        let told = std::mem::replace(&mut self.server_lists, session.server_editions());
        let mut news = Vec::new();
        for list in &self.lists {
            let (method, differs) = match list {
                List::Tools => (
                    "notifications/tools/list_changed",
                    may_differ
                        && old
                            .tools
                            .listings(&before)
                            .ne(catalog.tools.listings(&permit)),
                ),
                List::Prompts => (
                    "notifications/prompts/list_changed",
                    may_differ
                        && old
                            .prompts
                            .listings(&before)
                            .ne(catalog.prompts.listings(&permit)),
                ),
                List::Resources | List::Templates => {
                    let edition = Topic::ResourceList
                        .edition(&mut session.deployment.scope.begin())
                        .await?;
                    let all = |catalog: &Catalog, permit| {
                        (
                            events::are_readable(permit),
                            catalog
                                .resources
                                .listings(permit)
                                .chain(catalog.templates.listings(permit))
                                .cloned()
                                .collect::<Vec<_>>(),
                        )
                    };
                    let is_touched =
                        std::mem::replace(&mut self.resource_list, edition.clone()) != edition;
                    (
                        "notifications/resources/list_changed",
                        is_touched || may_differ && all(&old, &before) != all(&catalog, &permit),
                    )
                }
            };
            let differs = differs || told.of(*list) != self.server_lists.of(*list);
            news.extend(differs.then(|| (method, Object::new())));
        }
        for (uri, (known, _)) in &mut self.resources {
            let edition = edition(session, uri, known).await?;
            if std::mem::replace(known, edition.clone()) != edition {
                news.push(("notifications/resources/updated", object! { "uri": uri }));
            }
        }
        Ok(news)
    }
}

async fn edition(session: &Session, uri: &str, known: &Edition) -> vivarium_store::Result<Edition> {
    if uri.starts_with(events::URI) {
        let known = known
            .as_deref()
            .and_then(|bytes| bytes.try_into().ok())
            .map(u64::from_le_bytes);
        return Ok(session
            .newest_event(known)
            .await?
            .map(|seq| seq.to_le_bytes().into()));
    }
    if let Some(edition) = session.server_edition(uri) {
        return Ok(Some(edition.to_le_bytes().into()));
    }
    // Whether a resource changes is itself something that a disabled feature set must not show.
    match session.find_resource(uri) {
        Some(_) => {
            Topic::Resource(uri)
                .edition(&mut session.deployment.scope.begin())
                .await
        }
        None => Ok(known.clone()),
    }
}

/// Wakes when something that can be followed may have changed.
struct Stirrings {
    session: watch::Receiver<usize>,
    store: Option<watch::Receiver<()>>,
}

impl Stirrings {
    fn new(session: &Session) -> Self {
        Self {
            session: session.receipts.owed.subscribe(),
            store: None,
        }
    }

    async fn next(&mut self, session: &Session, poll: Option<Duration>) {
        let needs_store = poll.is_some();
        // Listening to the store starts a thread that polls it, which most sessions can do without.
        if needs_store && self.store.is_none() {
            self.store = Some(session.deployment.scope.changes());
            return;
        }
        let store = async {
            tokio::time::timeout(poll?, self.store.as_mut()?.changed())
                .await
                .ok()
        };
        tokio::select! {
            _ = self.session.changed() => {}
            _ = store, if needs_store => tokio::time::sleep(PACE).await,
        }
    }
}

impl Session {
    /// Has whatever follows this session's lists compare them again.
    pub(crate) fn look_again(&self) {
        self.receipts.owed.send_modify(|_| {});
    }

    /// Also says how long to wait for the store before the next look, if that depends on it.
    async fn look(
        &self,
        following: &mut Following,
    ) -> (Vec<(&'static str, Object)>, Option<Duration>) {
        // Boxed, so that a session which waits does not hold the room for it.
        let news = Box::pin(following.news(self)).await.inspect_err(|error| {
            self.deployment
                .warn(format_args!("Cannot look for changes: {error}"))
        });
        let needs_store =
            !following.resources.is_empty() || following.lists.contains(&List::Resources);
        let poll = needs_store.then_some(if news.is_ok() { IDLE_POLL } else { SLOW_POLL });
        (news.unwrap_or_default(), poll)
    }

    /// An agent hears of changes to the lists that it has asked for.
    pub(super) async fn follow_list(self: &Arc<Self>, list: List) -> Result<(), RpcError> {
        self.follow(async |following| following.add_list(self, list).await)
            .await
    }

    async fn follow(
        self: &Arc<Self>,
        change: impl AsyncFnOnce(&mut Following) -> Result<(), RpcError>,
    ) -> Result<(), RpcError> {
        let mut following = self.following.lock().await;
        let following = following.get_or_insert_with(|| {
            self.spawn_until_closed(self.clone().notify_changes());
            Following::new(self)
        });
        change(following).await.inspect(|()| self.look_again())
    }

    async fn notify_changes(self: Arc<Self>) {
        let mut stirrings = Stirrings::new(&self);
        loop {
            let (news, poll) = match &mut *self.following.lock().await {
                Some(following) => self.look(following).await,
                None => return,
            };
            for (method, params) in news {
                self.peer.room().await.notify(method, params);
            }
            stirrings.next(&self, poll).await;
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Filter {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tools_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prompts_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources_list_changed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_subscriptions: Vec<String>,
    /// Never acknowledged: tasks are polled.
    #[serde(skip_serializing)]
    pub task_ids: Vec<String>,
}

impl Request {
    pub fn subscribe(self, params: Params<'_>, is_wanted: bool) -> Result<Answer, RpcError> {
        let uri = uri_of(params)?;
        Answer::soon(async move {
            let (session, _waiting) = (&self.session, self._waiting);
            match is_wanted {
                true => {
                    session
                        .follow(async |following| following.add_resource(session, uri).await)
                        .await?
                }
                false => session
                    .following
                    .lock()
                    .await
                    .iter_mut()
                    .for_each(|following| {
                        following.resources.remove(&uri);
                        following.at_server.remove(&uri);
                    }),
            }
            raw(json!({}))
        })
    }

    pub fn listen(self, id: &Id, params: Params<'_>) -> Result<Answer, RpcError> {
        #[derive(Deserialize)]
        struct Listen {
            notifications: Filter,
        }
        let filter = params.parse::<Listen>()?.notifications;
        if !filter.task_ids.is_empty() {
            self.require_tasks()?;
        }
        let meta = json!({envelope::SUBSCRIPTION_ID: id});
        let (outlet, cancel, is_over) = (
            self.outlet.clone(),
            self.cancel.clone(),
            CancellationToken::new(),
        );
        let (farewell, was_listening) = (json!({"requestId": id, "_meta": meta}), is_over.clone());
        // After the result, so that the client sees a graceful end. On HTTP the result has closed
        // the stream.
        let afterwards = move || {
            if was_listening.is_cancelled() && !cancel.is_cancelled() {
                outlet.hint("notifications/cancelled", farewell);
            }
        };
        let listened = async move {
            // The block takes only the fields that it names, and the request must count for as long
            // as it listens.
            let (session, _waiting) = (&self.session, self._waiting);
            session.deployment.refresh_offering().await;
            let (mut following, mut stirrings) = (Following::new(session), Stirrings::new(session));
            let lists = [
                (filter.tools_list_changed, List::Tools),
                (filter.prompts_list_changed, List::Prompts),
                (filter.resources_list_changed, List::Resources),
            ];
            for (_, list) in lists.into_iter().filter(|(is_wanted, _)| *is_wanted) {
                following.add_list(session, list).await?;
            }
            for uri in &filter.resource_subscriptions {
                following
                    .add_resource(session, check_uri(uri.clone())?)
                    .await?;
            }
            let send = async |method, mut params: Object| {
                params.insert("_meta".into(), meta.clone());
                self.outlet
                    .room()
                    .await
                    .map(|room| room.notify(method, params))
            };
            send(
                "notifications/subscriptions/acknowledged",
                object! { "notifications": filter },
            )
            .await;
            let listening = async {
                loop {
                    let (news, poll) = session.look(&mut following).await;
                    for (method, params) in news {
                        send(method, params).await;
                    }
                    stirrings.next(session, poll).await;
                }
            };
            tokio::select! {
                () = listening => {}
                () = self.cancel.cancelled() => {}
                () = session.input_ended.cancelled() => {}
                () = session.deployment.draining.cancelled() => {}
            }
            is_over.cancel();
            raw(json!({"_meta": meta}))
        };
        Ok(Answer::InOrder(Box::pin(listened), Box::new(afterwards)))
    }
}
