//! The four lists, a page at a time.

use serde::Deserialize;
use serde_json::json;
use vivarium_policy::HandlerKind;
use vivarium_protocol::{List, RpcError, json::Object, jsonrpc::Params, object};
use vivarium_sandbox::exports::ListResources;

use super::NativeRequest;
use crate::{
    delivery::{events, plain},
    session::request::{Answer, Outcome, bad_cursor, raw},
};

/// A page is large, because some clients never ask for a second.
const PAGE: usize = 500;

pub(super) fn list(
    request: NativeRequest,
    list: List,
    params: Params<'_>,
) -> Result<Answer, RpcError> {
    #[derive(Deserialize)]
    struct Paged {
        cursor: Option<String>,
    }
    let cursor = params.parse::<Paged>()?.cursor;
    Answer::soon(async move {
        request.release().await;
        let subscriptions = &request.binding.subscriptions;
        subscriptions.note_listed(&request, list).await?;
        let cursor = cursor.as_deref();
        match cursor.and_then(|cursor| cursor.strip_prefix("from:")) {
            Some(cursor) if list == List::Resources => {
                from_handler(&request, Vec::new(), cursor).await
            }
            _ => from_catalog(&request, list, cursor).await,
        }
    })
}

/// Gives a page of what the plugin describes. Its cursor is `at:` and an offset.
async fn from_catalog(request: &NativeRequest, list: List, cursor: Option<&str>) -> Outcome {
    let view = request.guard().view();
    let mut own = plain::listings(
        &request.binding,
        &request.context().release().catalog(),
        list,
    );
    own.extend(events::listing(&view, list));
    let mut all = if list == List::Tools {
        let tools = view.tools().filter(|tool| tool.detail.can_be_listed());
        tools.map(|tool| &tool.listing).collect()
    } else {
        view.listings(list)
    };
    all.extend(&own);
    let offset = cursor.map_or(Some(0), |cursor| cursor.strip_prefix("at:")?.parse().ok());
    let offset: usize = offset.ok_or_else(bad_cursor)?;
    let rest = all.get(offset..).ok_or_else(bad_cursor)?;
    let page = rest.iter().take(PAGE);
    let page: Vec<_> = page.map(|it| request.edge.listing((*it).clone())).collect();
    if rest.len() > PAGE {
        raw(json!({list.key(): page, "nextCursor": format!("at:{}", offset + PAGE)}))
    } else if list == List::Resources {
        from_handler(request, page, "0:").await
    } else {
        raw(json!({list.key(): page}))
    }
}

/// Adds a page from a `resource-list` handler. Its cursor is `from:`, the handler's number, and the
/// handler's own.
async fn from_handler(request: &NativeRequest, mut page: Vec<Object>, cursor: &str) -> Outcome {
    let (index, cursor) = cursor.split_once(':').ok_or_else(bad_cursor)?;
    let index: usize = index.parse().map_err(|_| bad_cursor())?;
    let handlers = request.handlers(HandlerKind::ResourceList);
    if index >= handlers.len() && (index, cursor) != (0, "") {
        return Err(bad_cursor());
    }
    let mut next = None;
    if let Some(handler) = handlers.get(index) {
        let entry = ListResources {
            handler: handler.name.clone(),
            cursor: (!cursor.is_empty()).then(|| cursor.into()),
        };
        let (entries, more) = request.call(handler, entry).await?;
        page.extend(entries.into_iter().map(|it| request.edge.listing(it)));
        next = match more.filter(|more| !more.is_empty()) {
            Some(more) => Some(format!("from:{index}:{more}")),
            None => (index + 1 < handlers.len()).then(|| format!("from:{}:", index + 1)),
        };
    }
    let mut result = object! { "resources": page };
    if let Some(next) = next {
        result.insert("nextCursor".into(), next.into());
    }
    raw(result)
}
