//! What a deployment has lately logged and been denied, kept in memory for whoever asks.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::field::display;
use vivarium_audit::{Micros, Noted, Trail};
use vivarium_policy::Denial;
use vivarium_protocol::Printable;

use crate::Level;

const MAX_LINES: usize = 1000;
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_DENIALS: usize = 100;

/// Outlives restarts of its deployment, and is shared by the callers that it keeps apart.
pub struct Journal {
    pub tenant: String,
    pub deployment: String,
    trail: Arc<Trail>,
    kept: Mutex<Kept>,
    news: Notify,
}

#[derive(Default)]
struct Kept {
    lines: VecDeque<Arc<Line>>,
    text_bytes: usize,
    /// The time of the newest line that has made way.
    forgotten: Micros,
    denials: VecDeque<Denied>,
    ever_denied: u64,
}

pub struct Line {
    /// Later than the line before it, so it serves as a cursor that a restart of the host does not
    /// spoil.
    pub at: Micros,
    pub level: Level,
    /// Empty unless the deployment keeps its callers apart.
    pub caller: String,
    pub text: String,
}

#[derive(Clone)]
pub struct Denied {
    pub denial: Denial,
    /// When it last happened.
    pub at: Micros,
    pub count: u64,
}

/// Now, or just after `previous` if the clock has not passed that.
fn after(previous: Option<Micros>) -> Micros {
    vivarium_audit::now().max(previous.unwrap_or(0) + 1)
}

impl Journal {
    pub fn new(tenant: &str, deployment: &str, trail: Arc<Trail>) -> Arc<Self> {
        let (tenant, deployment) = (tenant.into(), deployment.into());
        Arc::new(Self {
            tenant,
            deployment,
            trail,
            kept: Mutex::default(),
            news: Notify::new(),
        })
    }

    /// Writes to the host's log as well. The text must be safe for a terminal, and hold no secret.
    pub fn log(&self, level: Level, caller: &str, text: String) {
        let (tenant, deployment) = (display(&self.tenant), display(&self.deployment));
        let whose = Some(caller)
            .filter(|caller| !caller.is_empty())
            .map(|caller| display(Printable::line(caller)));
        match level {
            Level::Debug => tracing::debug!(tenant, deployment, caller = whose, "{text}"),
            Level::Info => tracing::info!(tenant, deployment, caller = whose, "{text}"),
            Level::Warning => tracing::warn!(tenant, deployment, caller = whose, "{text}"),
            Level::Error => tracing::error!(tenant, deployment, caller = whose, "{text}"),
        }
        let mut kept = self.kept.lock();
        let at = after(kept.lines.back().map(|line| line.at));
        kept.text_bytes += text.len();
        kept.lines.push_back(Arc::new(Line {
            at,
            level,
            caller: caller.into(),
            text,
        }));
        while (kept.lines.len() > MAX_LINES || kept.text_bytes > MAX_TEXT_BYTES)
            && let Some(oldest) = kept.lines.pop_front()
        {
            kept.text_bytes -= oldest.text.len();
            kept.forgotten = oldest.at;
        }
        drop(kept);
        self.news.notify_waiters();
    }

    /// The lines after a time, oldest first, and whether some of those are no longer kept.
    pub fn lines_after(&self, time: Micros) -> (Vec<Arc<Line>>, bool) {
        let kept = self.kept.lock();
        let first = kept.lines.partition_point(|line| line.at <= time);
        (
            kept.lines.range(first..).cloned().collect(),
            kept.forgotten > time,
        )
    }

    /// Resolves once there is a line after this time.
    pub async fn line_after(&self, time: Micros) {
        loop {
            let news = self.news.notified();
            if self
                .kept
                .lock()
                .lines
                .back()
                .is_some_and(|line| line.at > time)
            {
                return;
            }
            news.await;
        }
    }

    pub fn audit(&self, actor: &str, action: &str, subject: &str, detail: &str, took: Option<u64>) {
        let (tenant, deployment) = (&*self.tenant, &*self.deployment);
        self.trail.note(&Noted {
            tenant,
            deployment,
            actor,
            action,
            subject,
            detail,
            took,
        });
    }

    /// Has the entry that a call wrote in its own commit moved into the audit log.
    pub fn note_staged(&self) {
        self.trail.note_staged();
    }

    pub(crate) fn deny(&self, actor: &str, denial: Denial) {
        self.audit(actor, "denial", &denial.action, &denial.reason, None);
        let mut kept = self.kept.lock();
        let at = after(kept.denials.back().map(|denied| denied.at));
        let known = kept
            .denials
            .iter()
            .rposition(|denied| denied.denial == denial);
        let count = 1 + known
            .and_then(|index| kept.denials.remove(index))
            .map_or(0, |denied| denied.count);
        if kept.denials.len() == MAX_DENIALS {
            kept.denials.pop_front();
        }
        kept.denials.push_back(Denied { denial, at, count });
        kept.ever_denied += 1;
    }

    /// For a denial that came too fast to be kept.
    pub(crate) fn count_denial(&self) {
        self.trail.note_dropped(&self.tenant, &self.deployment);
        self.kept.lock().ever_denied += 1;
    }

    /// Newest first.
    pub fn denials(&self) -> Vec<Denied> {
        self.kept.lock().denials.iter().rev().cloned().collect()
    }

    pub fn ever_denied(&self) -> u64 {
        self.kept.lock().ever_denied
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_lines_make_way_and_a_reader_who_missed_some_is_told() {
        let journal = Journal::new("acme", "notes", Arc::default());
        journal.log(Level::Info, "", "first".into());
        let seen = journal.lines_after(0).0[0].at;
        (0..MAX_LINES).for_each(|number| journal.log(Level::Info, "", number.to_string()));
        let (lines, missed) = journal.lines_after(seen);
        assert_eq!(
            (lines.len(), &*lines[0].text, missed),
            (MAX_LINES, "0", false)
        );

        (0..100).for_each(|_| journal.log(Level::Info, "", "x".repeat(4096)));
        let (lines, missed) = journal.lines_after(seen);
        assert_eq!((lines.len(), missed), (MAX_TEXT_BYTES / 4096, true));
    }
}
