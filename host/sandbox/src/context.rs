//! What all the instances of one deployment share.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::Semaphore;
use vivarium_audit::HOST_ACTOR;
use vivarium_egress::{Client, CurrentSecrets, Secrets};
use vivarium_policy::{Denial, Invocation, Limit, LimitReached, Limits};
use vivarium_protocol::Printable;
use vivarium_quota::{Account, Counters, RateLimit, cores};
use vivarium_store::{FolderOwner, Scope, SubscriberId};

use crate::{FolderOwners, Journal, Level, imports::filesystem::Ledger};
const MAX_LOG_CHARS: usize = 4096;

/// The secrets, the log and the meters of one deployment.
pub struct DeploymentContext {
    journal: Arc<Journal>,
    /// The caller whose state the deployment keeps apart. It is empty if all callers share one.
    caller: String,
    /// The account of the tenant that owns the deployment.
    pub account: Arc<Account>,
    pub counters: Arc<Counters>,
    pub(crate) limits: Limits,
    secrets: CurrentSecrets,
    /// This has one permit for each of the deployment's guests that may be on a CPU at once.
    pub(crate) cpu_share: Semaphore,
    pub(crate) ledger: Arc<Ledger>,
    pub egress: Client,
    /// How the operator gave the policy, if anyone did.
    invocation: Option<Invocation>,
    events: RateLimit,
    calls: RateLimit,
    log_lines: RateLimit,
    denials: RateLimit,
    dropped_lines: AtomicU64,
}

impl DeploymentContext {
    pub fn new(journal: Arc<Journal>, caller: String, limits: Limits, secrets: Secrets) -> Self {
        let account = Account::alone();
        let secrets = CurrentSecrets::new(secrets);
        Self {
            journal,
            caller,
            egress: Client::new(&limits, account.clone(), secrets.clone()),
            account,
            counters: Arc::default(),
            secrets,
            cpu_share: Semaphore::new(cores()),
            ledger: Ledger::new(&limits, None),
            invocation: None,
            events: RateLimit::per_minute(&limits, Limit::EventRate),
            calls: RateLimit::per_second(&limits, Limit::CallRate),
            log_lines: RateLimit::per_second(&limits, Limit::LogRate),
            denials: RateLimit::per_second(&limits, Limit::LogRate),
            dropped_lines: AtomicU64::new(0),
            limits,
        }
    }

    /// Makes the deployment draw on a tenant's account, under its name there.
    pub fn charged_to(self, account: Arc<Account>, deployment: &str) -> Self {
        Self {
            counters: account.counters(deployment),
            egress: Client::new(&self.limits, account.clone(), self.secrets.clone()),
            account,
            ..self
        }
    }
    /// Counts what the deployment adds to folders against an owner. Without this it can change
    /// none.
    pub fn writing_as(self, owner: FolderOwner, owners: &FolderOwners) -> Self {
        Self {
            ledger: Ledger::new(&self.limits, Some(owners.get(owner))),
            ..self
        }
    }

    /// Keeps the refresh tokens of its grants in a scope that all who have those grants share.
    pub fn keeping_tokens_in(self, scope: Scope) -> Self {
        self.secrets.keep_tokens_in(scope);
        self
    }

    pub fn started_by(self, invocation: Option<Invocation>) -> Self {
        Self { invocation, ..self }
    }

    /// A sentence with the whole command that also gives the deployment these flags, each a name
    /// such as `net` and a value. An agent may be shown it.
    pub fn whole_command(&self, flags: &[(&str, &str)]) -> Option<String> {
        Some(self.fit_to_show(&self.invocation.as_ref()?.with_flags(flags)))
    }

    /// The command that approves its changes. An agent may be shown it.
    pub fn approval_command(&self) -> String {
        let command = self.invocation.as_ref().map(Invocation::approval);
        command.map_or("`vivarium approve`".into(), |it| self.fit_to_show(&it))
    }

    /// Adds a line to the text of a denial, if one command would cure it.
    pub fn with_cure(&self, text: String, denial: &Denial) -> String {
        match denial.flags().and_then(|flags| self.whole_command(&flags)) {
            Some(command) => format!("{text}\n{command}"),
            None => text,
        }
    }

    /// Logs a refusal, with its cure on a line of its own.
    pub(crate) fn log_refusal(&self, text: &str) {
        for line in text.splitn(2, '\n') {
            self.log(Level::Warning, line);
        }
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        self.secrets.get()
    }

    /// The earlier values are no longer sent, but are still redacted.
    pub fn set_secrets(&self, secrets: Secrets) {
        self.secrets.replace(secrets);
    }

    pub fn charge_call(&self) -> Result<(), LimitReached> {
        self.account.cpu.admit_call()?;
        self.calls.charge()
    }

    pub fn charge_event(&self) -> Result<(), LimitReached> {
        self.events.charge()
    }
    /// Logs text that a guest or an agent may have shaped. Returns false if `log-rate` dropped it.
    pub fn log(&self, level: Level, text: &str) -> bool {
        if let Err(reached) = self.log_lines.charge() {
            // The notice comes at 1, 10, 100… lines, so that it cannot become a flood itself.
            let dropped = self.dropped_lines.fetch_add(1, Ordering::Relaxed) + 1;
            if dropped == 10u64.pow(dropped.ilog10()) {
                let notice = format!("{reached}. Lines dropped so far: {dropped}");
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

    /// Returns whom the audit log names for what an agent asked, or for background work.
    pub fn actor<'a>(&'a self, agent: Option<&'a SubscriberId>) -> &'a str {
        match agent {
            Some(agent) => &agent.identity,
            None if self.caller.is_empty() => HOST_ACTOR,
            None => &self.caller,
        }
    }
    /// Audits a denial, and keeps it for the operator. Those beyond `log-rate` are only counted.
    pub fn deny(&self, agent: Option<&SubscriberId>, denial: &Denial) {
        if self.denials.charge().is_err() {
            self.journal.count_denial();
            return;
        }
        let shown = Denial {
            refused: self.fit_to_show(&denial.refused),
            action: self.fit_to_show(&denial.action),
            reason: self.fit_to_show(&denial.reason),
            remedy: denial.remedy.as_deref().map(|text| self.fit_to_show(text)),
        };
        self.journal.deny(self.actor(agent), shown);
    }
}
