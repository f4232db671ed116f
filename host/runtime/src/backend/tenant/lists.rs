//! The four lists. A page holds one page of every child that has more, and its cursor holds theirs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use serde_json::Value;
use tokio::{sync::oneshot, time::timeout};
use vivarium_protocol::{RpcError, code, json, json::Object, object};
use vivarium_sandbox::{Held, Weigh as _};

use super::{Aggregate, Asked, PATIENCE, members::Child, names::is_altered, relabel::rename};
use crate::session::{
    Handled,
    flow::overloaded,
    lists::bad_cursor,
    proxy::{Members, read_listings, read_member, set_member},
    request::{Outcome, raw},
};

pub(super) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
pub(super) const PROMPTS_CHANGED: &str = "notifications/prompts/list_changed";
pub(super) const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";

#[derive(Clone, Copy)]
struct List {
    method: &'static str,
    key: &'static str,
    /// The member of an entry that takes the prefix.
    identifier: &'static str,
    changed: &'static str,
}

/// Past this size, the names that a server has ever listed are forgotten, and learnt again when
/// they are called.
const MAX_ALTERED_BYTES: usize = 256 << 10;

const LISTS: [List; 4] = [
    List {
        method: "tools/list",
        key: "tools",
        identifier: "name",
        changed: TOOLS_CHANGED,
    },
    List {
        method: "prompts/list",
        key: "prompts",
        identifier: "name",
        changed: PROMPTS_CHANGED,
    },
    List {
        method: "resources/list",
        key: "resources",
        identifier: "uri",
        changed: RESOURCES_CHANGED,
    },
    List {
        method: "resources/templates/list",
        key: "resourceTemplates",
        identifier: "uriTemplate",
        changed: RESOURCES_CHANGED,
    },
];

impl List {
    fn of(method: &str) -> Result<Self, RpcError> {
        LISTS
            .into_iter()
            .find(|list| list.method == method)
            .ok_or_else(|| RpcError::method_not_found(method))
    }
}

#[derive(Clone, Default)]
pub(super) struct Page {
    entries: Vec<Object>,
    next: Option<String>,
    /// Counts the entries towards the tenant's `memory`, once for the shelf and once for the
    /// answer.
    _held: Option<Arc<Held>>,
}

/// The first page of each list, by its method and whether it is stateless, for when the child is
/// slow.
pub(super) type Shelf = HashMap<(&'static str, bool), Kept>;

#[derive(Default)]
pub(super) struct Kept {
    page: Page,
    /// A request has outlasted our patience and is still out, so the next need not wait.
    is_overdue: bool,
}

impl Child {
    /// `params` are those of the agent's request, of which only `_meta` counts.
    async fn page(
        &self,
        list: List,
        cursor: Option<&str>,
        params: &Members,
    ) -> Result<Page, RpcError> {
        let mut own = Members::from_iter(
            params
                .get("_meta")
                .map(|meta| ("_meta".into(), meta.clone())),
        );
        cursor
            .into_iter()
            .for_each(|cursor| set_member(&mut own, "cursor", cursor));
        let result = self.ask(list.method, own).await?;
        let mut entries: Vec<Object> = read_listings(&result, list.key)?;
        if cursor.is_none() {
            let mut altered = self.altered.lock();
            if altered
                .iter()
                .map(|(name, real)| name.len() + real.len())
                .sum::<usize>()
                > MAX_ALTERED_BYTES
            {
                altered.clear();
            }
        }
        for identifier in entries
            .iter_mut()
            .filter_map(|entry| entry.get_mut(list.identifier))
        {
            match list.identifier {
                "name" => rename(identifier, |real| self.name(real)),
                _ => self.label.resource(identifier),
            }
        }
        let held = self
            .session
            .deployment
            .account()
            .hold_message(2 * entries.weight())
            .map_err(overloaded)?;
        let next = read_member::<String>(&result, "nextCursor")?.filter(|next| !next.is_empty());
        Ok(Page {
            entries,
            next,
            _held: held.map(Arc::new),
        })
    }

    fn name(&self, real: &str) -> String {
        let name = self.label.prefix.name(real);
        if is_altered(&name[self.label.prefix.as_str().len()..]) {
            self.altered.lock().insert(name.clone(), real.into());
        }
        name
    }

    /// Reads a whole list, for the sake of its altered names.
    pub async fn learn_names(&self, method: &str, params: &Members) -> Result<(), RpcError> {
        let (list, mut cursor) = (List::of(method)?, None);
        while let Some(next) = self.page(list, cursor.as_deref(), params).await?.next {
            cursor = Some(next);
        }
        Ok(())
    }
}

impl Aggregate {
    pub(super) fn list(self: &Arc<Self>, asked: Asked) -> Result<Handled, RpcError> {
        let list = List::of(&asked.method)?;
        let decode = |cursor: Value| {
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(cursor.as_str()?).ok()?).ok()
        };
        let cursor = read_member::<Value>(&asked.params, "cursor").map_err(|_| bad_cursor())?;
        let cursors = cursor
            .map(|cursor| decode(cursor).ok_or_else(bad_cursor))
            .transpose()?;
        self.later(asked, async move |this, asked| {
            Some(this.write(&asked, this.merge(list, cursors, &asked).await))
        })
    }

    async fn merge(
        self: &Arc<Self>,
        list: List,
        cursors: Option<BTreeMap<String, String>>,
        asked: &Asked,
    ) -> Outcome {
        self.gather().await;
        let children: Vec<_> = {
            let state = &mut *self.state.lock();
            if !asked.reply.is_stateless && cursors.is_none() {
                state.followed.insert(list.changed, state.edition);
            }
            state
                .children
                .values()
                .filter(|child| !child.session.is_closed())
                .cloned()
                .collect()
        };
        let pages = children.iter().map(async |child| match &cursors {
            None => Ok(self.first_page(child, list, asked).await),
            Some(cursors) => match cursors.get(child.label.prefix.as_str()) {
                Some(cursor) => child.later_page(list, cursor, asked).await,
                None => Ok(Page::default()),
            },
        });
        let (mut entries, mut next) = (Vec::new(), BTreeMap::new());
        for (child, page) in children.iter().zip(join_all(pages).await) {
            let page = page?;
            entries.extend(page.entries);
            next.extend(
                page.next
                    .map(|cursor| (child.label.prefix.as_str(), cursor)),
            );
        }
        let mut result = object! { list.key: entries };
        if !next.is_empty() {
            result.insert(
                "nextCursor".into(),
                URL_SAFE_NO_PAD.encode(json::to_string(&next)).into(),
            );
        }
        raw(result)
    }

    /// A child that fails has nothing to list. One that is slow is shown as it last was, and
    /// announced if that was wrong.
    async fn first_page(self: &Arc<Self>, child: &Arc<Child>, list: List, asked: &Asked) -> Page {
        let key = (list.method, asked.reply.is_stateless);
        if let Some(kept) = child.shelf.lock().get(&key).filter(|kept| kept.is_overdue) {
            return kept.page.clone();
        }
        let (this, asking, params) = (self.clone(), child.clone(), asked.params.clone());
        let (sender, mut answer) = oneshot::channel();
        tokio::spawn(async move {
            let page = asking
                .page(list, None, &params)
                .await
                .unwrap_or_else(|error| asking.left_out(list, &error));
            let is_news = {
                let mut shelf = asking.shelf.lock();
                let earlier = shelf
                    .insert(
                        key,
                        Kept {
                            page: page.clone(),
                            is_overdue: false,
                        },
                    )
                    .unwrap_or_default();
                sender.send(page).is_err_and(|page| {
                    page.entries != earlier.page.entries || page.next != earlier.page.next
                })
            };
            if is_news {
                this.state.lock().edition += 1;
                this.stirred.send_replace(());
            }
        });
        if let Ok(page) = timeout(PATIENCE, &mut answer).await {
            return page.unwrap_or_default();
        }
        let mut shelf = child.shelf.lock();
        answer.close();
        answer.try_recv().unwrap_or_else(|_| {
            let kept = shelf.entry(key).or_default();
            kept.is_overdue = true;
            kept.page.clone()
        })
    }
}

impl Child {
    /// Only a cursor that it refuses fails the list.
    async fn later_page(&self, list: List, cursor: &str, asked: &Asked) -> Result<Page, RpcError> {
        let page = timeout(PATIENCE, self.page(list, Some(cursor), &asked.params)).await;
        match page.unwrap_or_else(|_| Err(RpcError::internal("It took too long"))) {
            Err(error) if error.code != code::INVALID_PARAMS => Ok(self.left_out(list, &error)),
            page => page,
        }
    }

    fn left_out(&self, list: List, error: &RpcError) -> Page {
        if error.code != code::METHOD_NOT_FOUND && !self.session.is_closed() {
            let (method, why) = (list.method, &error.message);
            self.session.deployment.warn(format_args!(
                "Left out of {method} on the tenant's endpoint: {why}"
            ));
        }
        Page::default()
    }
}
