//! A deployment's recent and live log lines, denials and events.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use vivarium_audit::Micros;
use vivarium_runtime::{Denied, Level};
use vivarium_store::{Event, EventKind};

use crate::{Control, Principal, Result, Right, Site, time};

/// Short enough for any proxy to let the answer through.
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
    /// Only this caller's, where the deployment keeps them apart.
    pub caller: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogPage {
    /// Oldest first.
    pub lines: Vec<LogLine>,
    pub next: u64,
    /// Some lines that followed `after` are no longer kept.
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
    /// Oldest first.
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
    /// Its text blocks, one after another.
    pub text: String,
    pub body: Value,
}

impl From<Event> for EventView {
    fn from(
        Event {
            seq,
            id,
            at,
            kind,
            feature_set,
            to,
            body,
            ..
        }: Event,
    ) -> Self {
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
            at: time(at),
            kind,
            feature_set,
            to,
            text: texts.join("\n"),
            body,
        }
    }
}

/// RFC 3339, always to the microsecond, so that times sort and line up as text.
pub(crate) fn exact_time(at: Micros) -> String {
    format!("{:.6}", Timestamp::from_microsecond(at).unwrap_or_default())
}

/// Hides the host's paths, which a declared deployment knows, from all but the operator.
fn screen(who: &Principal, site: &Site) -> impl Fn(&str) -> String + use<> {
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

impl Control {
    pub(crate) fn viewed_site(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
    ) -> Result<std::sync::Arc<Site>> {
        who.require(Right::View, Some(tenant), Some(name))?;
        self.require_site(tenant, name)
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
        let ((lines, missed), screen) = (site.journal.lines_after(after), screen(who, &site));
        let next = lines.last().map_or(after, |line| line.at).cast_unsigned();
        let lines = lines.iter().filter(|line| {
            tail.caller
                .as_ref()
                .is_none_or(|caller| *caller == line.caller)
        });
        let lines = lines.map(|line| LogLine {
            seq: line.at.cast_unsigned(),
            at: exact_time(line.at),
            level: match line.level {
                Level::Debug => "debug",
                Level::Info => "info",
                Level::Warning => "warning",
                Level::Error => "error",
            }
            .into(),
            caller: Some(line.caller.clone()).filter(|caller| !caller.is_empty()),
            text: screen(&line.text),
        });
        Ok(LogPage {
            lines: lines.collect(),
            next,
            missed: missed && tail.after.is_some(),
        })
    }

    /// What the deployment has been denied on this host, newest first.
    pub fn denials(&self, who: &Principal, tenant: &str, name: &str) -> Result<Vec<DenialView>> {
        let site = self.viewed_site(who, tenant, name)?;
        let screen = screen(who, &site);
        let view = |Denied { denial, at, count }| {
            let (flag, value) = denial
                .flag()
                .map(|(flag, value)| (flag.into(), screen(&value)))
                .unzip();
            let (refused, reason) = (screen(&denial.refused), screen(&denial.reason));
            let remedy = denial.remedy.as_deref().map(&screen);
            DenialView {
                seq: Micros::cast_unsigned(at),
                at: exact_time(at),
                count,
                refused,
                reason,
                remedy,
                flag,
                value,
            }
        };
        Ok(site.journal.denials().into_iter().map(view).collect())
    }

    /// The events that the outbox still keeps. Reading them settles none.
    pub async fn events(
        &self,
        who: &Principal,
        tenant: &str,
        name: &str,
        tail: &Tail,
    ) -> Result<EventPage> {
        let (site, after) = (
            self.viewed_site(who, tenant, name)?,
            tail.after.unwrap_or(0),
        );
        let first = site.holding_events_of(self, tail.caller.as_deref()).await?;
        let news = async {
            match &first {
                Some(deployment) => drop(deployment.events_after(after).await),
                None => drop(self.site_changes().changed().await),
            }
        };
        wait(who, &site, tail, news).await?;
        let events = match site.holding_events_of(self, tail.caller.as_deref()).await? {
            Some(deployment) => deployment.events(tail.after).await?,
            None => Vec::new(),
        };
        let next = events.last().map_or(after, |event| event.seq);
        Ok(EventPage {
            events: events.into_iter().map(EventView::from).collect(),
            next,
        })
    }
}
