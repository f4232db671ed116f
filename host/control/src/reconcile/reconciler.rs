//! Applying changed records: to accounts and tokens at once, and to sites in the background.

use std::sync::Arc;

use tokio::sync::Mutex;
use vivarium_policy::Name;
use vivarium_store::RecordKey;

use super::{
    cleaner::Deletions,
    plan::Plan,
    site::runner::{Converged, Runner},
};
use crate::{
    Accounts, Credentials, Declared, Error, Result, Site, Sites,
    identity::tokens::Token,
    records::{
        RecordKind as _, Records, deployments::record::DeploymentRecord, machines::Machines,
        tenants::Tenant,
    },
};

/// How many deployments start at once, each with its plugin's file in memory.
const STARTING: usize = 128;

pub(crate) struct Reconciler {
    records: Arc<Records>,
    accounts: Arc<Accounts>,
    credentials: Arc<Credentials>,
    sites: Arc<Sites>,
    machines: Arc<Machines>,
    deletions: Arc<Deletions>,
    /// This is held from reading changes to applying them, so that they are applied in order.
    catching_up: Mutex<()>,
}

impl Reconciler {
    pub fn new(
        records: &Arc<Records>,
        accounts: &Arc<Accounts>,
        credentials: &Arc<Credentials>,
        sites: &Arc<Sites>,
        machines: &Arc<Machines>,
        deletions: &Arc<Deletions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            accounts: accounts.clone(),
            credentials: credentials.clone(),
            sites: sites.clone(),
            machines: machines.clone(),
            deletions: deletions.clone(),
            catching_up: Mutex::default(),
        })
    }

    /// Applies the records that a host starts with, and waits until every site has settled.
    pub async fn start(self: &Arc<Self>, keys: Vec<RecordKey>) -> Result<()> {
        let (mut deployments, others): (Vec<_>, Vec<_>) = keys
            .into_iter()
            .partition(|key| key.kind == DeploymentRecord::KIND);
        self.apply(&others)?;
        deployments.sort();
        for keys in deployments.chunks(STARTING) {
            self.apply(keys)?;
            for site in self.sites.touched_by(keys) {
                site.settled().await;
            }
        }
        for site in self.sites.list(None) {
            site.settled().await;
        }
        Ok(())
    }

    /// Reads what has changed in the store, and applies it.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let _alone = self.catching_up.lock().await;
        let keys = self.records.pull().await?;
        self.apply(&keys)
    }

    /// Applies what the operator's file now declares, and waits until every site has settled.
    pub async fn declare(self: &Arc<Self>, declared: Declared) -> Result<()> {
        self.credentials.declare_oauth(declared.oauth.as_ref())?;
        self.credentials.declare_tokens(&declared.tokens);
        let mut names: Vec<_> = declared.deployment_names().collect();
        self.records.set_declared(declared);
        self.accounts.follow_declared();
        for site in self.sites.list(None) {
            names.push((site.tenant.clone(), site.name.clone()));
        }
        let mut sites = Vec::new();
        for (tenant, name) in &names {
            sites.push(self.revisit(tenant, name));
        }
        for site in sites {
            site.settled().await;
        }
        Ok(())
    }

    fn apply(self: &Arc<Self>, keys: &[RecordKey]) -> Result<()> {
        let of_kind = |kind: &'static str| keys.iter().filter(move |key| key.kind == kind);
        for key in of_kind(Tenant::KIND) {
            self.accounts.follow(&key.tenant);
            if self.records.ceiling(&key.tenant).is_err() {
                self.deletions.note(&key.tenant);
            }
        }
        for key in of_kind(Token::KIND) {
            self.credentials.follow(key);
        }
        let parse = |name: &str| {
            name.parse::<Name>()
                .map_err(|cause| Error::Host(cause.to_string()))
        };
        for key in of_kind(DeploymentRecord::KIND) {
            self.revisit(&parse(&key.tenant)?, &parse(&key.name)?);
        }
        let others = keys.iter().filter(|key| key.kind != DeploymentRecord::KIND);
        for site in self.sites.touched_by(others) {
            self.revisit(&site.tenant, &site.name);
        }
        Ok(())
    }

    /// Has a site look at its plan again, in the background. It makes the site if there is none.
    fn revisit(self: &Arc<Self>, tenant: &Name, name: &Name) -> Arc<Site> {
        let site = self.sites.request_revisit(tenant, name);
        tokio::spawn(self.clone().reconcile(site.clone()));
        site
    }

    async fn reconcile(self: Arc<Self>, site: Arc<Site>) {
        let mut runner = site.runner().await;
        let request = site.revisits().latest();
        if site.revisits().is_done(request) {
            return;
        }
        let exists = self.converge(&site, &mut runner).await;
        let pause = runner.note_attempt(exists.as_ref().err());
        if matches!(exists, Ok(false)) {
            self.deletions.note(&site.tenant);
            self.sites.forget(&site, request);
        }
        site.revisits().note_done(request);
        self.sites.note_change();
        drop(runner);

        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
            // If a later attempt has been made meanwhile, the next one is for that to plan.
            if site.revisits().latest() == request {
                self.revisit(&site.tenant, &site.name);
            }
        }
    }

    /// Brings a site in line with its plan. Returns whether its deployment exists.
    async fn converge(self: &Arc<Self>, site: &Site, runner: &mut Runner) -> Result<bool> {
        loop {
            match runner.converge().await? {
                Converged::Running => return Ok(true),
                Converged::Deleted => return Ok(false),
                Converged::NeedsMachine(plan) => {
                    if let Err(error) = self.claim_machine(site, &plan).await {
                        runner.stop().await;
                        return Err(error);
                    }
                }
            }
        }
    }

    async fn claim_machine(self: &Arc<Self>, site: &Site, plan: &Plan) -> Result<()> {
        let _turn = self.records.lock_writes().await;
        let folders = &plan.policy.folders;
        self.machines
            .claim(&site.tenant, &site.name, plan.is_declared(), folders)
            .await?;
        self.catch_up().await
    }
}
