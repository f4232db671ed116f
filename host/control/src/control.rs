//! Putting the features together, and starting them.

use std::{sync::Arc, time::Duration};

use vivarium_policy::Name;
use vivarium_runtime::{Deployment, Replicas, Runtime};
use vivarium_store::Store;

use crate::{
    Accounts, Activity, AuditLog, Credentials, Declared, Deliveries, Deployments,
    InstallationRules, Keyring, Keys, OWNER, Plugins, Principal, QuotaReports, Result, Role, Sites,
    StoredSecrets, Tenants, Tokens, Usage, Webhooks,
    reconcile::{
        cleaner::{Cleaner, Deletions},
        follower::Follower,
        planner::Planner,
        reconciler::Reconciler,
    },
    records::{
        Records, Writer, machines::Machines, plugins::files::PluginFiles, secrets::vault::Vault,
    },
    reports::usage::recorder::UsageRecorder,
};

/// How soon records that could not be read are asked for again.
const READ_RETRY: Duration = Duration::from_secs(1);

/// One host's control plane, which the command line, the console and the admin API all act through.
pub struct Control {
    pub tenants: Tenants,
    pub rules: InstallationRules,
    pub plugins: Arc<Plugins>,
    pub deployments: Deployments,
    pub deliveries: Deliveries,
    pub secrets: StoredSecrets,
    pub keys: Keys,

    pub credentials: Arc<Credentials>,
    pub tokens: Tokens,
    pub webhooks: Webhooks,

    pub sites: Arc<Sites>,
    pub accounts: Arc<Accounts>,
    pub replicas: Arc<Replicas>,

    pub activity: Activity,
    pub audit: AuditLog,
    pub usage: Arc<Usage>,
    pub quotas: QuotaReports,

    runtime: Arc<Runtime>,
    records: Arc<Records>,
    reconciler: Arc<Reconciler>,
    cleaner: Arc<Cleaner>,
}

impl Control {
    /// Serves one deployment to the holder of `token`, or with none to anyone.
    pub fn single(
        runtime: Arc<Runtime>,
        deployment: Arc<Deployment>,
        token: Option<&str>,
    ) -> Arc<Self> {
        let control = Self::new(runtime, None, None);
        let owner = Principal::new(
            OWNER,
            Some(deployment.tenant.clone()),
            Some(deployment.name.clone()),
            Role::Caller,
        );
        control.credentials.admit_only(token, owner);
        control.sites.add_fixed(deployment);
        if control.store().is_shared() {
            control.start_following();
        }
        Arc::new(control)
    }

    /// Starts everything that the store and the file call for, and follows the store from then on.
    pub async fn open(
        runtime: Arc<Runtime>,
        keyring: Keyring,
        declared: Declared,
        machine: Option<Name>,
    ) -> Result<Arc<Self>> {
        runtime.compile_apart();
        let control = Self::new(runtime.clone(), Some(keyring), machine);
        let keys = control.records.pull().await?;
        control.store().keep_reserve().await?;
        control.keys.unlock().await?;
        runtime.auditor().cover("", "").await;
        if let Err(error) = control.declare(declared).await {
            runtime.auditor().close().await;
            return Err(error);
        }
        control.reconciler.start(keys).await?;
        control.cleaner.start().await;
        control.start_following();
        control.usage.start_recording();
        Ok(Arc::new(control))
    }

    /// Without a keyring, the host serves one fixed deployment and keeps no records.
    fn new(runtime: Arc<Runtime>, keyring: Option<Keyring>, machine: Option<Name>) -> Self {
        let records = Records::new(runtime.store().clone(), keyring.is_some());
        let vault = Vault::new(keyring);
        let machines = Machines::new(&records, machine);
        let files = PluginFiles::new(&records);
        let credentials = Credentials::new(&records);
        let accounts = Accounts::new(&runtime, &records);
        let planner = Planner::new(&records, &vault, &machines, &files);
        let sites = Sites::new(&runtime, &planner, &machines);
        let deletions = Arc::new(Deletions::default());
        let reconciler = Reconciler::new(
            &records,
            &accounts,
            &credentials,
            &sites,
            &machines,
            &deletions,
        );
        let writer = Writer::new(&records, &reconciler, &accounts, &sites);
        let cleaner = Cleaner::new(&runtime, &records, &writer, &deletions);
        let usage = Usage::new(
            &records,
            UsageRecorder::new(&records, &reconciler, &accounts),
        );
        let plugins = Plugins::new(&runtime, &records, &writer, &accounts, &files);
        Self {
            tenants: Tenants::new(&runtime, &records, &writer, &sites, &usage, &cleaner),
            rules: InstallationRules::new(&records, &writer),
            deployments: Deployments::new(&records, &writer, &sites, &plugins, &files, &machines),
            deliveries: Deliveries::new(&runtime, &records, &writer, &sites, &vault),
            secrets: StoredSecrets::new(&records, &writer, &sites, &vault, &files),
            keys: Keys::new(&records, &writer, &vault),
            tokens: Tokens::new(&records, &writer, &sites, &vault),
            webhooks: Webhooks::new(&records, &writer, &sites),
            replicas: Replicas::new(runtime.store().clone()),
            activity: Activity::new(&sites),
            audit: AuditLog::new(&runtime),
            quotas: QuotaReports::new(&records, &accounts, &sites),
            plugins,
            credentials,
            sites,
            accounts,
            usage,
            runtime,
            records,
            reconciler,
            cleaner,
        }
    }

    fn start_following(&self) {
        Follower::start(&self.records, &self.reconciler, &self.sites, &self.replicas);
    }

    /// Replaces what was declared. A deployment that is no longer declared stops, and keeps its
    /// state.
    pub async fn declare(&self, mut declared: Declared) -> Result<()> {
        declared.check(&self.runtime)?;
        self.reconciler.declare(declared).await
    }

    /// Whether this host has tenants to manage, as opposed to one fixed deployment.
    pub fn is_managed(&self) -> bool {
        self.records.is_managed()
    }

    pub fn store(&self) -> &Store {
        self.records.store()
    }

    /// Applies what any host has changed up to now, however long the store takes to answer.
    pub(crate) async fn read_latest(&self) {
        while self.is_managed() && self.reconciler.catch_up().await.is_err() {
            tokio::time::sleep(READ_RETRY).await;
        }
    }

    /// Waits for what other machines have changed up to now. Call it when a request names something
    /// unknown.
    pub async fn wait_for_latest(&self) {
        self.records.wait_for_latest().await;
    }
}
