//! Taking a tenant's plugins from uploads and registries, and deleting those that nothing uses.

pub mod files;

use std::{collections::HashSet, sync::Arc};

use vivarium_package::{
    Fetcher, MAX_PLUGIN_BYTES, Plugin, Reference, RemoteAddress, Source, TrustedKeys,
};
use vivarium_protocol::Digest;
use vivarium_runtime::Runtime;
use vivarium_store::Millis;

use self::files::{PluginFiles, PluginRecord, Provenance};
use super::{Change, RecordKind as _, Records, Writer, deployments::record::DeploymentRecord};
use crate::{Accounts, Error, Principal, Result, Right, format::read_digest, show_digest};

/// How long an upload waits to be deployed.
const GRACE: Millis = 3_600_000;

pub struct Plugins {
    runtime: Arc<Runtime>,
    records: Arc<Records>,
    writer: Arc<Writer>,
    accounts: Arc<Accounts>,
    files: Arc<PluginFiles>,
}

impl Plugins {
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        accounts: &Arc<Accounts>,
        files: &Arc<PluginFiles>,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            records: records.clone(),
            writer: writer.clone(),
            accounts: accounts.clone(),
            files: files.clone(),
        })
    }

    /// Keeps a plugin file for the tenant to deploy, once it has compiled. `label` names one that
    /// has no manifest.
    pub async fn upload(
        &self,
        who: &Principal,
        tenant: &str,
        bytes: Vec<u8>,
        label: &str,
    ) -> Result<Arc<Plugin>> {
        who.require_some(Right::Manage, tenant)?;
        self.records.rules()?.require_source(None)?;
        let plugin = files::parse(bytes, label.into()).await?;
        require_code(&plugin)?;
        self.keep(who, tenant, &plugin, None).await?;
        Ok(plugin)
    }

    /// A plugin that the tenant has, by digest, or one from a registry or at a URL, which it then has.
    pub async fn fetch(&self, who: &Principal, tenant: &str, source: &str) -> Result<Arc<Plugin>> {
        who.require_some(Right::Manage, tenant)?;
        self.records.ceiling(tenant)?;
        if let Some(digest) = read_digest(source) {
            return self.files.read(tenant, &digest).await;
        }
        if RemoteAddress::is_one(source) {
            let plugin = Arc::new(Plugin::at(&source.parse().map_err(Error::invalid)?));
            self.keep(who, tenant, &plugin, None).await?;
            return Ok(plugin);
        }
        if !Reference::is_one(source) {
            return Err(Error::invalid(
                "a plugin is an oci:// reference, a server's URL, or the digest of an upload",
            ));
        }
        self.pull(who, tenant, source.parse().map_err(Error::invalid)?)
            .await
    }

    async fn pull(
        &self,
        who: &Principal,
        tenant: &str,
        reference: Reference,
    ) -> Result<Arc<Plugin>> {
        let rules = self.records.rules()?;
        rules.require_source(Some(reference.registry()))?;
        let fetcher = if who.is_operator() {
            Fetcher::for_operator(None)
        } else {
            Fetcher {
                public_only: !rules.lists(reference.registry()),
                ..Fetcher::for_tenant()
            }
        };
        let trusted = TrustedKeys::parse(&rules.signers).map_err(Error::invalid)?;
        let account = self.accounts.get(tenant)?;
        let turn = account.turn_to_upload(MAX_PLUGIN_BYTES).await;
        let loaded = turn
            .receive(fetcher.load(&Source::Registry(reference), &trusted))
            .await?
            .map_err(Error::invalid)?;
        require_code(&loaded.plugin)?;
        let origin = loaded.origin.map(|origin| Provenance::new(origin, &rules));
        let plugin = Arc::new(loaded.plugin);
        self.keep(who, tenant, &plugin, origin).await?;
        Ok(plugin)
    }

    async fn keep(
        &self,
        who: &Principal,
        tenant: &str,
        plugin: &Plugin,
        origin: Option<Provenance>,
    ) -> Result<()> {
        let mut record = PluginRecord {
            blob: String::new(),
            label: plugin.manifest.name.to_string(),
            added: self.records.store().now(),
            origin,
        };
        record.require_allowed(&plugin.digest, &self.records.rules()?)?;
        self.prune(tenant).await?;
        // This spares the compiling of a file that the store would then refuse.
        self.accounts.require_storage(tenant, plugin.size()).await?;
        let journal = self.runtime.new_journal(tenant, &plugin.manifest.name);
        let limits = self.records.ceiling(tenant)?.limits()?;
        self.runtime
            .try_out(&journal, plugin, &limits)
            .await
            .map_err(Error::invalid)?;

        let account = self.accounts.get(tenant)?;
        let bytes = plugin.bytes().map_err(Error::invalid)?;
        record.blob = self.files.write(tenant, &account, &bytes).await?;
        let adding = self
            .writer
            .change(who, |change| add(change, tenant, &plugin.digest, &record));
        let uses_blob = adding.await;
        let may_use_blob = match &uses_blob {
            Ok(uses_blob) => *uses_blob,
            // The store may have failed after its commit, unless it had no room for that.
            Err(Error::Store(error)) => !matches!(error, vivarium_store::Error::Full),
            Err(_) => false,
        };
        if !may_use_blob {
            self.files.delete(tenant, &record.blob).await?;
        }
        uses_blob?;
        Ok(())
    }

    /// Deletes the files that no deployment has in its history.
    pub(super) async fn prune(&self, tenant: &str) -> Result<()> {
        let host = Principal::host();
        let unused = self
            .writer
            .change(&host, |change| delete_unused(change, tenant))
            .await?;
        for record in unused {
            self.files.delete(tenant, &record.blob).await?;
        }
        Ok(())
    }
}

/// A remote server's address is allowed for it, so a file from somebody else must not choose one.
fn require_code(plugin: &Plugin) -> Result<()> {
    match &plugin.remote {
        Some(address) => Err(Error::Invalid(format!(
            "this file only points to the remote server at {address}. Deploy that URL instead"
        ))),
        None => Ok(()),
    }
}

/// Writes a plugin's record. Returns whether that names the new blob, and not an earlier copy.
fn add(change: &mut Change, tenant: &str, digest: &Digest, new: &PluginRecord) -> Result<bool> {
    change.ceiling(tenant)?;
    let name = digest.to_hex();
    let mut record = new.clone();
    // Other hosts may be reading the earlier copy, and an upload does not undo a signature.
    if let Some(earlier) = change.get::<PluginRecord>(tenant, &name)? {
        record.blob = earlier.blob;
        record.origin = record.origin.or(earlier.origin);
    }
    let source = new
        .origin
        .as_ref()
        .map_or("upload", |origin| &origin.reference);
    change.audit(tenant, "", "plugin.add", &show_digest(digest), source);
    change.set(tenant, &name, &record)?;
    Ok(record.blob == new.blob)
}

fn delete_unused(change: &mut Change, tenant: &str) -> Result<Vec<PluginRecord>> {
    let mut old = change.list::<PluginRecord>(tenant, "")?;
    old.retain(|(_, record)| change.now - record.added > GRACE);
    if old.is_empty() {
        return Ok(Vec::new());
    }
    let mut used = HashSet::new();
    for (_, deployment) in change.list::<DeploymentRecord>(tenant, "")? {
        used.extend(deployment.plugins().map(Digest::to_hex));
    }
    let mut unused = Vec::new();
    for (name, record) in old {
        if !used.contains(&name) {
            change.delete(PluginRecord::key(tenant, &name));
            unused.push(record);
        }
    }
    Ok(unused)
}
