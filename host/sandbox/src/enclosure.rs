use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::Semaphore;
use vivarium_audit::HOST_ACTOR;
use vivarium_policy::{Denial, Limit, LimitReached, Limits};
use vivarium_protocol::Printable;
use vivarium_store::{FolderOwner, SubscriberId};

use crate::{FolderOwners, Journal, Level, Secrets, cpu, imports::filesystem::Ledger};

const MAX_LOG_CHARS: usize = 4096;

/// What all the instances of one deployment share: its secrets, its log and its meters.
pub struct Enclosure {
    journal: Arc<Journal>,
    /// Whose state the deployment keeps apart, if anyone's.
    caller: String,
    pub account: Arc<crate::Account>,
    pub tally: Arc<crate::Tally>,
    pub(crate) limits: Limits,
    secrets: parking_lot::RwLock<Arc<Secrets>>,
    /// One permit for each of its guests that may be on a CPU at once.
    pub(crate) cpu_share: Semaphore,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) net: crate::net::Meters,
    events: DefaultDirectRateLimiter,
    calls: DefaultDirectRateLimiter,
    log_lines: DefaultDirectRateLimiter,
    denials: DefaultDirectRateLimiter,
    dropped_lines: AtomicU64,
}

impl Enclosure {
    pub fn new(journal: Arc<Journal>, caller: String, limits: Limits, secrets: Secrets) -> Self {
        Self {
            journal,
            caller,
            account: crate::Account::alone(),
            tally: Arc::default(),
            secrets: Arc::new(secrets).into(),
            cpu_share: Semaphore::new(cpu::cores()),
            ledger: Ledger::new(&limits, None),
            net: crate::net::Meters::new(&limits),
            events: meter(&limits, Limit::EventRate, Quota::per_minute),
            calls: meter(&limits, Limit::CallRate, Quota::per_second),
            log_lines: meter(&limits, Limit::LogRate, Quota::per_second),
            denials: meter(&limits, Limit::LogRate, Quota::per_second),
            dropped_lines: AtomicU64::new(0),
            limits,
        }
    }

    /// Has it draw on a tenant's account, under a deployment's name.
    pub fn charged_to(self, account: Arc<crate::Account>, deployment: &str) -> Self {
        Self {
            tally: account.tally(deployment),
            account,
            ..self
        }
    }

    /// Counts what it adds to folders against an owner. Without this it can change none.
    pub fn writing_as(self, owner: FolderOwner, owners: &FolderOwners) -> Self {
        Self {
            ledger: Ledger::new(&self.limits, Some(owners.get(owner))),
            ..self
        }
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        self.secrets.read().clone()
    }

    /// The earlier values are no longer sent, but are still redacted.
    pub fn set_secrets(&self, secrets: Secrets) {
        let mut current = self.secrets.write();
        *current = Arc::new(secrets.after(&current));
    }

    pub fn charge_call(&self) -> Result<(), LimitReached> {
        self.account.require_cpu()?;
        self.calls
            .check()
            .map_err(|_| self.limits.reached(Limit::CallRate))
    }

    pub fn charge_event(&self) -> Result<(), LimitReached> {
        self.events
            .check()
            .map_err(|_| self.limits.reached(Limit::EventRate))
    }

    /// Logs text that a guest or an agent may have shaped. Returns false if `log-rate` dropped it.
    pub fn log(&self, level: Level, text: &str) -> bool {
        if self.log_lines.check().is_err() {
            // Said at 1, 10, 100… lines, so that the notice cannot become a flood itself.
            let dropped = self.dropped_lines.fetch_add(1, Ordering::Relaxed) + 1;
            if dropped == 10u64.pow(dropped.ilog10()) {
                let notice = format!(
                    "{}. Lines dropped so far: {dropped}",
                    self.limits.reached(Limit::LogRate)
                );
                self.journal.log(Level::Warning, &self.caller, notice);
            }
            return false;
        }
        self.journal
            .log(level, &self.caller, self.fit_to_show(text));
        true
    }

    fn fit_to_show(&self, text: &str) -> String {
        let text = self.secrets().redact(text);
        Printable::line(&text[..text.floor_char_boundary(MAX_LOG_CHARS)]).to_string()
    }

    pub fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    /// Whom the audit log names for what an agent asked, or for background work.
    pub fn actor<'a>(&'a self, agent: Option<&'a SubscriberId>) -> &'a str {
        agent.map_or(
            if self.caller.is_empty() {
                HOST_ACTOR
            } else {
                &self.caller
            },
            |agent| &agent.identity,
        )
    }

    /// Audits a denial, and keeps it for the operator. Those beyond `log-rate` are only counted.
    pub fn deny(&self, agent: Option<&SubscriberId>, denial: &Denial) {
        if self.denials.check().is_err() {
            return self.journal.count_denial();
        }
        let [refused, action, reason] =
            [&denial.refused, &denial.action, &denial.reason].map(|text| self.fit_to_show(text));
        let remedy = denial
            .remedy
            .as_ref()
            .map(|remedy| self.fit_to_show(remedy));
        self.journal.deny(
            self.actor(agent),
            Denial {
                refused,
                action,
                reason,
                remedy,
            },
        );
    }
}

/// A token bucket that holds one period's worth.
pub(crate) fn meter(
    limits: &Limits,
    limit: Limit,
    per: fn(NonZeroU32) -> Quota,
) -> DefaultDirectRateLimiter {
    RateLimiter::direct(per(u32::try_from(limits.get(limit))
        .ok()
        .and_then(NonZeroU32::new)
        .unwrap_or(NonZeroU32::MIN)))
}
