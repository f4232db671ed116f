//! The tool `read_events`, for one deployment or for all of a tenant's.

use std::time::Duration;

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use vivarium_protocol::object;

use super::{
    HostCall, Source, ToolError, ToolResult,
    batch::{Batch, UNTRUSTED},
    cursor::{Cursor, Rest},
    feed::Feed,
    verdict_on, write,
};
use crate::session::{
    Agent,
    request::{Outcome, Request},
};

/// Most clients give up on a call after a minute.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(50);
/// A cursor names up to this many outboxes that had nothing new. The store remembers the others.
const MOST_QUIET_PLACES: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// A model may write the cursor `0` as a number.
    cursor: Option<Value>,
    wait_seconds: Option<f64>,
    rest: Option<String>,
}

/// `sources` gives the deployments that the caller sees, and `changes` fires when it may give
/// others.
pub(crate) async fn read_events(
    call: &HostCall,
    request: &Request,
    agent: &Agent,
    sources: impl Fn() -> Vec<Source>,
    changes: watch::Receiver<()>,
) -> Outcome {
    let asked = sources();
    let reading = Box::pin(answer(call, request, agent, sources, changes));
    let result = request.cancel.run_until_cancelled(reading).await;
    let result = result.unwrap_or(Err(ToolError::Cancelled));
    // The span begins only now, so that a wait does not show as a slow call.
    for source in asked {
        if let Some(span) = source.binding.guard.audit(request, call.tool.name()) {
            span.end(verdict_on(&result));
        }
    }
    write(result)
}

async fn answer(
    call: &HostCall,
    request: &Request,
    agent: &Agent,
    sources: impl Fn() -> Vec<Source>,
    mut changes: watch::Receiver<()>,
) -> ToolResult {
    let arguments: Arguments = call.arguments()?;
    let not_ours = |name| call.invalid(format_args!("`{name}` is not from an earlier answer"));
    // Some models fill every argument, with an empty string for those that they do not mean.
    if let Some(rest) = arguments.rest.filter(|rest| !rest.is_empty()) {
        let rest = Rest::parse(&rest).ok_or_else(|| not_ours("rest"))?;
        return read_rest(request, &rest, sources()).await;
    }
    let cursor = arguments.cursor.map(|cursor| match cursor {
        Value::String(text) => text,
        other => other.to_string(),
    });
    let cursor = cursor.filter(|text| !text.is_empty());
    let cursor = cursor.map(|text| Cursor::parse(&text).ok_or_else(|| not_ours("cursor")));
    let cursor = cursor.transpose()?;
    let wait = arguments.wait_seconds.unwrap_or(0.0);
    let wait = Duration::try_from_secs_f64(wait.min(LONGEST_WAIT.as_secs_f64()))
        .map_err(|_| call.invalid("`wait_seconds` must not be negative"))?;
    let deadline = Instant::now() + wait;

    loop {
        changes.mark_unchanged();
        let mut feeds = Vec::new();
        for source in sources() {
            feeds.push(Feed::open(source, cursor.as_ref()).await?);
        }
        loop {
            let mut batch = Batch::default();
            for (index, feed) in feeds.iter_mut().enumerate() {
                feed.look(index, &request.edge, &mut batch).await?;
            }
            let looks_again = batch.is_empty() && Instant::now() < deadline && {
                let mut news: FuturesUnordered<_> = feeds.iter_mut().map(Feed::changed).collect();
                tokio::select! {
                    () = sleep_until(deadline) => false,
                    () = agent.input_ended.cancelled() => false,
                    Some(is_running) = news.next() => is_running,
                    Ok(()) = changes.changed() => break,
                }
            };
            if !looks_again {
                return finish(feeds, batch, cursor.is_some()).await;
            }
        }
    }
}

async fn finish(feeds: Vec<Feed>, batch: Batch, had_cursor: bool) -> ToolResult {
    let (mut cursor, mut quiet) = (Cursor::default(), 0);
    for (index, feed) in feeds.into_iter().enumerate() {
        let given = batch.last_of(index);
        let (tag, seq) = feed.close(given, had_cursor).await?;
        quiet += usize::from(given.is_none());
        if given.is_some() || quiet <= MOST_QUIET_PLACES {
            cursor.0.insert(tag, seq);
        }
    }
    Ok(batch.into_answer(&cursor))
}

async fn read_rest(request: &Request, rest: &Rest, sources: Vec<Source>) -> ToolResult {
    if let Some(source) = sources.iter().find(|source| source.tag() == rest.tag)
        && let Some(event) = source.rest(&request.edge, rest).await
    {
        return Ok(object! {"note": UNTRUSTED, "events": [event?]});
    }
    Err(ToolError::Invalid("That event is no longer kept".into()))
}
