//! The four lists. A page holds one page of every child that has more, and its cursor holds theirs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::oneshot, time::timeout};
use vivarium_protocol::{List, RpcError, code, json, json::Object, object};
use vivarium_quota::{Held, Weigh as _};

use super::{
    PATIENCE,
    child::Child,
    children::Children,
    names::{Prefix, is_altered},
    relabel::rename,
};
use crate::{
    members::{Members, read_listings, read_member, set_member},
    session::{
        flow::overloaded,
        request::{Outcome, Request, bad_cursor, raw},
    },
};

/// Past this size, the names that a child has ever listed are forgotten, and learnt again when they
/// are called.
const MAX_ALTERED_BYTES: usize = 256 << 10;

/// The cursors of the children that have more, by their prefixes.
type Cursors = BTreeMap<String, String>;
/// A list, and whether it is read by a stateless request.
type PageKey = (List, bool);

#[derive(Clone, Default)]
struct Page {
    entries: Vec<Object>,
    next: Option<String>,
    /// Counts the entries towards the tenant's `memory`, once for the cache and once for the
    /// answer.
    _held: Option<Arc<Held>>,
}

/// What is remembered of one child's lists.
#[derive(Default)]
pub(crate) struct ListCache {
    /// The names that had to be altered, and what each stands for.
    altered: Mutex<HashMap<String, String>>,
    /// The first page of each list, which stands in for a child that is slow.
    first_pages: Mutex<HashMap<PageKey, CachedPage>>,
}

#[derive(Default)]
struct CachedPage {
    page: Page,
    /// Whether a request has outlasted its patience and is still out, so that the next need not
    /// wait.
    is_overdue: bool,
}

impl ListCache {
    pub(super) fn real_name(&self, name: &str) -> Option<String> {
        self.altered.lock().get(name).cloned()
    }

    pub(super) fn forget_pages(&self) {
        self.first_pages.lock().clear();
    }

    fn bound_names(&self) {
        let mut altered = self.altered.lock();
        let bytes = altered.iter().map(|(name, real)| name.len() + real.len());
        if bytes.sum::<usize>() > MAX_ALTERED_BYTES {
            altered.clear();
        }
    }

    fn name(&self, prefix: &Prefix, real: &str) -> String {
        let name = prefix.name(real);
        if is_altered(&name[prefix.as_str().len()..]) {
            self.altered.lock().insert(name.clone(), real.into());
        }
        name
    }

    fn overdue_page(&self, key: PageKey) -> Option<Page> {
        let pages = self.first_pages.lock();
        let cached = pages.get(&key).filter(|cached| cached.is_overdue)?;
        Some(cached.page.clone())
    }

    /// Keeps a page and hands it on. Gives true if it comes too late, and differs from the page
    /// that stood in for it.
    fn arrive(&self, key: PageKey, page: Page, waiting: oneshot::Sender<Page>) -> bool {
        let mut pages = self.first_pages.lock();
        let cached = CachedPage {
            page: page.clone(),
            is_overdue: false,
        };
        let earlier = pages.insert(key, cached).unwrap_or_default().page;
        let late = waiting.send(page).err();
        late.is_some_and(|page| page.entries != earlier.entries || page.next != earlier.next)
    }

    /// Stops waiting for a page, and gives the one that stands in for it.
    fn give_up(&self, key: PageKey, mut waiting: oneshot::Receiver<Page>) -> Page {
        let mut pages = self.first_pages.lock();
        waiting.close();
        waiting.try_recv().unwrap_or_else(|_| {
            let cached = pages.entry(key).or_default();
            cached.is_overdue = true;
            cached.page.clone()
        })
    }
}

/// Gives None for a request for the first page.
pub(super) fn read_cursors(params: &Members) -> Result<Option<Cursors>, RpcError> {
    let decode = |cursor: Value| {
        let bytes = URL_SAFE_NO_PAD.decode(cursor.as_str()?).ok()?;
        serde_json::from_slice(&bytes).ok()
    };
    let cursor = read_member::<Value>(params, "cursor").map_err(|_| bad_cursor())?;
    cursor
        .map(|it| decode(it).ok_or_else(bad_cursor))
        .transpose()
}

pub(super) async fn merge(
    children: &Arc<Children>,
    request: &Request,
    list: List,
    cursors: Option<Cursors>,
    params: &Members,
) -> Outcome {
    let mut open = children.all();
    open.retain(|child| !child.session().is_closed());
    let key = (list, request.is_stateless());
    let pages = open.iter().map(async |child| match &cursors {
        None => Ok(first_page(children, child, key, params).await),
        Some(cursors) => match cursors.get(child.prefix()) {
            Some(cursor) => later_page(child, list, cursor, params).await,
            None => Ok(Page::default()),
        },
    });
    let (mut entries, mut next) = (Vec::new(), BTreeMap::new());
    for (child, page) in open.iter().zip(join_all(pages).await) {
        let page = page?;
        entries.extend(page.entries);
        if let Some(cursor) = page.next {
            next.insert(child.prefix(), cursor);
        }
    }
    if list == List::Tools && cursors.is_none() {
        entries.extend(super::read_events::listing(children, request));
    }
    let mut result = object! { list.key(): entries };
    if !next.is_empty() {
        let cursor = URL_SAFE_NO_PAD.encode(json::to_string(&next));
        result.insert("nextCursor".into(), cursor.into());
    }
    raw(result)
}

/// Reads a child's whole list, for the sake of its altered names.
pub(super) async fn learn_names(
    child: &Child,
    list: List,
    params: &Members,
) -> Result<(), RpcError> {
    let mut cursor = None;
    while let Some(next) = page(child, list, cursor.as_deref(), params).await?.next {
        cursor = Some(next);
    }
    Ok(())
}

/// A child that fails has nothing to list. One that is slow is shown as it last was, and announced
/// if that was wrong.
async fn first_page(
    children: &Arc<Children>,
    child: &Arc<Child>,
    key: PageKey,
    params: &Members,
) -> Page {
    if let Some(page) = child.lists.overdue_page(key) {
        return page;
    }
    let (sender, mut answer) = oneshot::channel();
    let (children, asked, params) = (children.clone(), child.clone(), params.clone());
    tokio::spawn(async move {
        let page = page(&asked, key.0, None, &params).await;
        let page = page.unwrap_or_else(|error| left_out(&asked, key.0, &error));
        if asked.lists.arrive(key, page, sender) {
            children.lists_changed();
        }
    });
    match timeout(PATIENCE, &mut answer).await {
        Ok(page) => page.unwrap_or_default(),
        Err(_) => child.lists.give_up(key, answer),
    }
}

/// Only a cursor that the child refuses fails the list.
async fn later_page(
    child: &Child,
    list: List,
    cursor: &str,
    params: &Members,
) -> Result<Page, RpcError> {
    let page = timeout(PATIENCE, page(child, list, Some(cursor), params)).await;
    match page.unwrap_or_else(|_| Err(RpcError::internal("It took too long"))) {
        Err(error) if error.code != code::INVALID_PARAMS => Ok(left_out(child, list, &error)),
        page => page,
    }
}

/// Reads one page of a child, under the names that the agent sees. Of the `params` of the agent's
/// request, only `_meta` counts.
async fn page(
    child: &Child,
    list: List,
    cursor: Option<&str>,
    params: &Members,
) -> Result<Page, RpcError> {
    let mut own = Members::new();
    if let Some(meta) = params.get("_meta") {
        own.insert("_meta".into(), meta.clone());
    }
    if let Some(cursor) = cursor {
        set_member(&mut own, "cursor", cursor);
    }
    let result = child.ask(list.method(), own).await?;
    let mut entries = read_listings(&result, list.key())?;
    if cursor.is_none() {
        child.lists.bound_names();
    }
    let label = &child.label;
    for identifier in entries
        .iter_mut()
        .filter_map(|it| it.get_mut(list.identifier()))
    {
        match list {
            List::Tools | List::Prompts => {
                rename(identifier, |it| child.lists.name(&label.prefix, it))
            }
            List::Resources | List::Templates => label.resource(identifier),
        }
    }
    let held = child
        .binding()
        .agent
        .account
        .hold_message(2 * entries.weight());
    Ok(Page {
        _held: held.map_err(overloaded)?.map(Arc::new),
        next: read_member::<String>(&result, "nextCursor")?.filter(|next| !next.is_empty()),
        entries,
    })
}

fn left_out(child: &Child, list: List, error: &RpcError) -> Page {
    if error.code != code::METHOD_NOT_FOUND && !child.session().is_closed() {
        let (method, why) = (list.method(), &error.message);
        child.binding().context().warn(format_args!(
            "Left out of {method} on the tenant's endpoint: {why}"
        ));
    }
    Page::default()
}
