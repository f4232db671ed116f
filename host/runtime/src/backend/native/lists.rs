//! The four lists, a page at a time.

use serde::Deserialize;
use serde_json::json;
use vivarium_policy::HandlerKind;
use vivarium_protocol::{RpcError, json::Object, jsonrpc::Params, object};
use vivarium_sandbox::exports::ListResources;

use super::{
    events,
    request::{Answer, Outcome, Request, raw},
};

/// Large, because some clients never ask for a second page.
const PAGE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Request {
    pub fn list(self, list: List, params: Params<'_>) -> Result<Answer, RpcError> {
        #[derive(Deserialize)]
        struct Paged {
            cursor: Option<String>,
        }
        let cursor = params.parse::<Paged>()?.cursor;
        Answer::soon(async move {
            self.session.deployment.refresh_offering().await;
            if !self.edge.revision.is_stateless() {
                self.session.follow_list(list).await?;
            }
            match cursor
                .as_deref()
                .and_then(|cursor| cursor.strip_prefix("from:"))
            {
                Some(cursor) if list == List::Resources => {
                    self.changing_resources(Vec::new(), cursor).await
                }
                _ => self.described(list, cursor.as_deref()).await,
            }
        })
    }

    /// A page of what the plugin describes. Its cursor is `at:` and an offset.
    async fn described(&self, list: List, cursor: Option<&str>) -> Outcome {
        let release = self.session.deployment.release();
        let (catalog, permit) = (release.catalog(), self.session.authority.permit());
        let own = events::listing(list).filter(|_| events::are_readable(&permit));
        let (key, mut all): (_, Vec<_>) = match list {
            List::Tools => (
                "tools",
                catalog
                    .tools
                    .permitted(&permit)
                    .filter(|tool| tool.detail.can_be_listed())
                    .map(|tool| &tool.listing)
                    .collect(),
            ),
            List::Prompts => ("prompts", catalog.prompts.listings(&permit).collect()),
            List::Resources => ("resources", catalog.resources.listings(&permit).collect()),
            List::Templates => (
                "resourceTemplates",
                catalog.templates.listings(&permit).collect(),
            ),
        };
        all.extend(&own);
        let offset = cursor.map_or(Some(0), |cursor| cursor.strip_prefix("at:")?.parse().ok());
        let (offset, rest) = offset
            .and_then(|offset| Some((offset, all.get(offset..)?)))
            .ok_or_else(bad_cursor)?;
        let page: Vec<_> = rest
            .iter()
            .take(PAGE)
            .map(|listing| self.edge.listing((*listing).clone()))
            .collect();
        match rest.len() > PAGE {
            true => raw(json!({key: page, "nextCursor": format!("at:{}", offset + PAGE)})),
            false if list == List::Resources => self.changing_resources(page, "0:").await,
            false => raw(json!({key: page})),
        }
    }

    /// Adds a page from a `resource-list` handler. Its cursor is `from:`, the handler's number, and
    /// the handler's own.
    async fn changing_resources(&self, mut page: Vec<Object>, cursor: &str) -> Outcome {
        let (index, cursor) = cursor
            .split_once(':')
            .and_then(|(index, cursor)| Some((index.parse::<usize>().ok()?, cursor)))
            .ok_or_else(bad_cursor)?;
        let handlers = self.handlers(HandlerKind::ResourceList);
        if index >= handlers.len() && (index, cursor) != (0, "") {
            return Err(bad_cursor());
        }
        let mut next = None;
        if let Some(handler) = handlers.get(index) {
            let entry = ListResources {
                handler: handler.name.clone(),
                cursor: Some(cursor.to_owned()).filter(|cursor| !cursor.is_empty()),
            };
            let (entries, more) = self
                .session
                .deployment
                .call(self.order(None, handler.feature_set.as_ref()), entry)
                .await?;
            page.extend(
                entries
                    .into_iter()
                    .map(|listing| self.edge.listing(listing)),
            );
            let following = (index + 1 < handlers.len()).then(|| format!("from:{}:", index + 1));
            next = more
                .filter(|more| !more.is_empty())
                .map(|more| format!("from:{index}:{more}"))
                .or(following);
        }
        let mut result = object! { "resources": page };
        result.extend(next.map(|next| ("nextCursor".into(), next.into())));
        raw(result)
    }
}

pub(super) fn bad_cursor() -> RpcError {
    RpcError::invalid_params(
        "Invalid params: that cursor is not from this list, or the list has changed",
    )
}
