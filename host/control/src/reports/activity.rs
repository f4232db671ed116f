//! A deployment's recent and live log lines, denials and events.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use utoipa::{IntoParams, ToSchema};
use vivarium_audit::Micros;
use vivarium_runtime::{Denied, Level};
use vivarium_store::{Event, EventKind};

use crate::{
    Audience, Principal, Result, Right, Site, Sites,
    format::{show_exact_time, show_time},
};

/// How long a reader waits for news, which is short enough for any proxy to let the answer through.
const WAIT: Duration = Duration::from_secs(25);

/// Which part to read. To follow, ask again with `after` set to the page's `next`, and `wait`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Tail {
    /// The `next` of an earlier page. Without it, the most recent.
    pub after: Option<u64>,
    /// Waits up to 25 seconds for something to show.
    pub wait: bool,
    /// Shows only what is this caller's, where the deployment keeps them apart.
    pub caller: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogPage {
    /// The lines, oldest first.
    pub lines: Vec<LogLine>,
    pub next: u64,
    /// Whether some lines that followed `after` are no longer kept.
    pub missed: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub seq: u64,
    pub at: String,
    /// `debug`, `info`, `warning` or `error`.
    pub level: String,
    pub caller: Option<String>,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DenialView {
    pub seq: u64,
    /// When it last happened.
    pub at: String,
    pub count: u64,
    pub refused: String,
    pub reason: String,
    /// What would allow it, in words.
    pub remedy: Option<String>,
    /// The member of the policy that would allow it (`net`, `dir`, `allow`, `set` or `env`), or
    /// `secret`.
    pub flag: Option<String>,
    /// What to add there. For `set`, `env` and `secret` it is the name that lacks a value.
    pub value: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventPage {
    /// The events, oldest first.
    pub events: Vec<EventView>,
    pub next: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventView {
    pub seq: u64,
    pub id: String,
    pub at: String,
    /// `push`, or `message` for a channel's.
    pub kind: String,
    pub feature_set: String,
    /// The only subscriber that gets it, as `IDENTITY/NAME`.
    pub to: Option<String>,
    /// The event's text blocks, one after another.
    pub text: String,
    pub body: Value,
}

impl From<Event> for EventView {
    fn from(event: Event) -> Self {
        let Event {
            seq,
            id,
            at,
            kind,
            feature_set,
            to,
            body,
            ..
        } = event;
        // What cannot be read is shown as its text.
        let body: Value =
            vivarium_protocol::json::read(&body).unwrap_or_else(|_| body.as_str().into());
        let blocks = body.get("payload").unwrap_or(&body)["content"].as_array();
        let texts: Vec<_> = blocks
            .into_iter()
            .flatten()
            .filter_map(|block| block["text"].as_str())
            .collect();
        let kind = if kind == EventKind::Push {
            "push"
        } else {
            "message"
        }
        .into();
        let to = to.map(|to| format!("{}/{}", to.identity, to.name));
        Self {
            seq,
            id,
            at: show_time(at),
            kind,
            feature_set,
            to,
            text: texts.join("\n"),
            body,
        }
    }
}

/// A function that hides the host's paths, which a declared deployment knows, from all but the
/// operator.
fn path_hider(who: &Principal, site: &Site) -> impl Fn(&str) -> String + use<> {
    let offer = site
        .running()
        .filter(|_| !who.is_operator())
        .map(|running| running.offer());
    let folders = offer.iter().flat_map(|offer| &offer.policy().folders);
    let mut paths: Vec<_> = folders
        .map(|folder| folder.path.display().to_string())
        .collect();
    paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
    move |text| {
        paths
            .iter()
            .fold(text.into(), |text, path| text.replace(path, "…"))
    }
}

/// Waits for news if asked to. The right is checked again, since the token may have ended
/// meanwhile.
async fn wait(who: &Principal, site: &Site, tail: &Tail, news: impl Future) -> Result<()> {
    if tail.wait {
        tokio::select! {
            _ = tokio::time::timeout(WAIT, news) => {}
            () = who.ended() => {}
        }
    }
    who.require(Right::View, Some(&site.tenant), Some(&site.name))
}

/// Reads what a deployment is doing on this host.
pub struct Activity {
    sites: Arc<Sites>,
}

impl Activity {
    pub(crate) fn new(sites: &Arc<Sites>) -> Self {
        Self {
            sites: sites.clone(),
        }
    }

    fn viewed_site(&self, who: &Principal, tenant: &str, name: &str) -> Result<Arc<Site>> {
        who.require(Right::View, Some(tenant), Some(name))?;
        self.sites.require(tenant, name)
    }

    /// What the deployment has logged on this host.
    pub async fn logs(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        tail: &Tail,
    ) -> Result<LogPage> {
        let site = self.viewed_site(who, tenant, name)?;
        let after = tail.after.unwrap_or(0).try_into().unwrap_or(Micros::MAX);
        wait(who, &site, tail, site.journal.line_after(after)).await?;
        let (lines, missed) = site.journal.lines_after(after);
        let hide_paths = path_hider(who, &site);
        let shown = lines
            .iter()
            .filter(|line| {
                tail.caller
                    .as_ref()
                    .is_none_or(|caller| *caller == line.caller)
            })
            .map(|line| LogLine {
                seq: line.at.cast_unsigned(),
                at: show_exact_time(line.at),
                level: level_name(line.level).into(),
                caller: Some(line.caller.clone()).filter(|caller| !caller.is_empty()),
                text: hide_paths(&line.text),
            });
        Ok(LogPage {
            lines: shown.collect(),
            next: lines.last().map_or(after, |line| line.at).cast_unsigned(),
            missed: missed && tail.after.is_some(),
        })
    }

    /// What the deployment has been denied on this host, newest first.
    pub fn denials(&self, who: &Principal, tenant: &str, name: &str) -> Result<Vec<DenialView>> {
        let site = self.viewed_site(who, tenant, name)?;
        let hide_paths = path_hider(who, &site);
        let mut views = Vec::new();
        for Denied { denial, at, count } in site.journal.denials() {
            let (flag, value) = denial.flag().unzip();
            views.push(DenialView {
                seq: at.cast_unsigned(),
                at: show_exact_time(at),
                count,
                refused: hide_paths(&denial.refused),
                reason: hide_paths(&denial.reason),
                remedy: denial.remedy.as_deref().map(&hide_paths),
                flag: flag.map(String::from),
                value: value.as_deref().map(&hide_paths),
            });
        }
        Ok(views)
    }

    /// The events that the outbox still keeps. Reading them settles none.
    pub async fn events(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        tail: &Tail,
    ) -> Result<EventPage> {
        let site = self.viewed_site(who, tenant, name)?;
        let after = tail.after.unwrap_or(0);
        let holder = site.holding_events_of(tail.caller.as_deref()).await?;
        let news = async {
            if let Some(deployment) = &holder {
                let _ = deployment.events_after(after).await;
            } else {
                let _ = self.sites.changes().changed().await;
            }
        };
        wait(who, &site, tail, news).await?;
        let events = match site.holding_events_of(tail.caller.as_deref()).await? {
            Some(deployment) => deployment.events(tail.after).await?,
            None => Vec::new(),
        };
        Ok(EventPage {
            next: events.last().map_or(after, |event| event.seq),
            events: events.into_iter().map(EventView::from).collect(),
        })
    }

    /// The deployment's open sessions and its subscribers.
    pub async fn sessions(&self, who: &Principal, tenant: &str, name: &str) -> Result<Audience> {
        let site = self.viewed_site(who, tenant, name)?;
        Audience::of(&site).await
    }
}

fn level_name(level: Level) -> &'static str {
    match level {
        Level::Debug => "debug",
        Level::Info => "info",
        Level::Warning => "warning",
        Level::Error => "error",
    }
}
