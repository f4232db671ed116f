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

/// A deployment's recent log. It outlives restarts of the deployment, and is shared by the callers
/// that it keeps apart.
pub struct Journal {
    pub tenant: String,
    pub deployment: String,
    trail: Arc<Trail>,
    recent: Mutex<Recent>,
    has_grown: Notify,
}

#[derive(Default)]
struct Recent {
    lines: VecDeque<Arc<Line>>,
    text_bytes: usize,
    /// The time of the newest line that has made way.
    forgotten: Micros,
    denials: VecDeque<Denied>,
    ever_denied: u64,
}

pub struct Line {
    /// Each line's time is later than the one before it, so it serves as a cursor that a restart of
    /// the host does not spoil.
    pub at: Micros,
    pub level: Level,
    /// The caller whose guest wrote the line. It is empty unless the deployment keeps its callers
    /// apart.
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

/// Returns the present time, or just after `previous` if the clock has not passed that.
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
            recent: Mutex::default(),
            has_grown: Notify::new(),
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
        let mut recent = self.recent.lock();
        let at = after(recent.lines.back().map(|line| line.at));
        recent.text_bytes += text.len();
        recent.lines.push_back(Arc::new(Line {
            at,
            level,
            caller: caller.into(),
            text,
        }));
        while (recent.lines.len() > MAX_LINES || recent.text_bytes > MAX_TEXT_BYTES)
            && let Some(oldest) = recent.lines.pop_front()
        {
            recent.text_bytes -= oldest.text.len();
            recent.forgotten = oldest.at;
        }
        drop(recent);
        self.has_grown.notify_waiters();
    }

    /// Returns the lines after a time, oldest first, and whether some of those are no longer kept.
    pub fn lines_after(&self, time: Micros) -> (Vec<Arc<Line>>, bool) {
        let recent = self.recent.lock();
        let first = recent.lines.partition_point(|line| line.at <= time);
        (
            recent.lines.range(first..).cloned().collect(),
            recent.forgotten > time,
        )
    }

    /// Resolves once there is a line after this time.
    pub async fn line_after(&self, time: Micros) {
        loop {
            let has_grown = self.has_grown.notified();
            if self
                .recent
                .lock()
                .lines
                .back()
                .is_some_and(|line| line.at > time)
            {
                return;
            }
            has_grown.await;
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
        let mut recent = self.recent.lock();
        let at = after(recent.denials.back().map(|denied| denied.at));
        let known = recent
            .denials
            .iter()
            .rposition(|denied| denied.denial == denial);
        let count = 1 + known
            .and_then(|index| recent.denials.remove(index))
            .map_or(0, |denied| denied.count);
        if recent.denials.len() == MAX_DENIALS {
            recent.denials.pop_front();
        }
        recent.denials.push_back(Denied { denial, at, count });
        recent.ever_denied += 1;
    }

    /// Counts a denial that came too fast to be kept.
    pub(crate) fn count_denial(&self) {
        self.trail.note_dropped(&self.tenant, &self.deployment);
        self.recent.lock().ever_denied += 1;
    }

    /// Returns the recent denials, newest first.
    pub fn denials(&self) -> Vec<Denied> {
        self.recent.lock().denials.iter().rev().cloned().collect()
    }

    pub fn ever_denied(&self) -> u64 {
        self.recent.lock().ever_denied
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
        for number in 0..MAX_LINES {
            journal.log(Level::Info, "", number.to_string());
        }
        let (lines, missed) = journal.lines_after(seen);
        assert_eq!(
            (lines.len(), &*lines[0].text, missed),
            (MAX_LINES, "0", false)
        );

        for _ in 0..100 {
            journal.log(Level::Info, "", "x".repeat(4096));
        }
        let (lines, missed) = journal.lines_after(seen);
        assert_eq!((lines.len(), missed), (MAX_TEXT_BYTES / 4096, true));
    }
}
