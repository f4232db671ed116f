//! A tenant's plugin files. They are blobs, so they are stored, backed up and deleted like its
//! other data.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use vivarium_package::{Fetcher, Origin, Plugin, Reference, Source, TrustedKeys};
use vivarium_protocol::Digest;
use vivarium_runtime::{StoredFile, WeakMap};
use vivarium_store::{BlobOptions, Millis, Quotas, Scope};

use crate::{
    Control, Error, Principal, Result, Right, Rules,
    deployments::Installed,
    registry::Kind,
    rules::{read_digest, show},
    tenants,
};

/// No deployment's name has a slash.
pub(crate) const SCOPE: &str = "vivarium/plugins";
const ROOM: Quotas = Quotas {
    store_bytes: 0,
    outbox_events: 0,
    outbox_bytes: 0,
    blob_bytes: 1 << 50,
    jobs: 0,
};
const FOR_EVER: Duration = Duration::from_secs(1000 * 365 * 86_400);
/// How long an upload waits to be deployed.
const GRACE: Millis = 3_600_000;

/// Its record is named by its digest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PluginFile {
    blob: String,
    /// Its name, for a component with no manifest.
    label: String,
    added: Millis,
    pub origin: Option<Provenance>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Provenance {
    registry: String,
    pub reference: String,
    pub artifact: String,
    /// One of these signed it.
    signers: Vec<Digest>,
}

impl Kind for PluginFile {
    const KIND: &str = "plugin";
}

/// The plugins that are in memory, by blob, so that many deployments of one read it once.
pub(crate) type Loaded = WeakMap<String, Plugin>;

/// A plugin, and where it can be read again unless the host's file declares it.
pub(crate) type Found = (Arc<Plugin>, Option<StoredFile>);

fn signers(rules: &Rules) -> Vec<Digest> {
    rules
        .signers
        .iter()
        .map(|key| Digest::of(key.as_bytes()))
        .collect()
}

impl PluginFile {
    pub fn require_allowed(&self, digest: &Digest, rules: &Rules) -> Result<()> {
        let origin = self.origin.as_ref();
        rules.require_unblocked(digest, origin.map(|origin| &*origin.artifact))?;
        rules.require_source(origin.map(|origin| &*origin.registry))?;
        let trusted = signers(rules);
        let is_trusted =
            |keys: &[Digest]| !keys.is_empty() && keys.iter().all(|key| trusted.contains(key));
        match trusted.is_empty() || origin.is_some_and(|origin| is_trusted(&origin.signers)) {
            true => Ok(()),
            false => Err(Error::Refused(
                "the signers have changed since it was pulled: deploy its reference".into(),
            )),
        }
    }
}

impl Control {
    /// Keeps a plugin file for the tenant to deploy, once it has compiled. `label` names one that
    /// has no manifest.
    pub async fn upload(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        bytes: Vec<u8>,
        label: &str,
    ) -> Result<Arc<Plugin>> {
        who.require_some(Right::Manage, tenant)?;
        self.rules_in_force()?.require_source(None)?;
        let plugin = parse(bytes, label.into()).await?;
        self.keep_plugin(who, tenant, plugin, None).await
    }

    /// A plugin that the tenant has, by digest, or one from a registry, which it then has.
    pub async fn plugin(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        source: &str,
    ) -> Result<Arc<Plugin>> {
        who.require_some(Right::Manage, tenant)?;
        self.ceiling(tenant)?;
        if let Some(digest) = read_digest(source) {
            return self.load_plugin(tenant, &digest).await;
        }
        if !Reference::is_one(source) {
            return Err(Error::invalid(
                "a plugin is an oci:// reference, or the digest of an upload",
            ));
        }
        let (reference, rules) = (
            source.parse::<Reference>().map_err(Error::invalid)?,
            self.rules_in_force()?,
        );
        rules.require_source(Some(reference.registry()))?;
        let fetcher = match who.is_operator() {
            true => Fetcher::for_operator(None),
            false => Fetcher {
                public_only: !rules.lists(reference.registry()),
                ..Fetcher::for_tenant()
            },
        };
        let trusted = TrustedKeys::parse(&rules.signers).map_err(Error::invalid)?;
        let account = self.account(tenant)?;
        let turn = account.turn_to_upload(crate::MAX_PLUGIN_BYTES).await;
        let loaded = turn
            .receive(fetcher.load(&Source::Registry(reference), &trusted))
            .await?
            .map_err(Error::invalid)?;
        let provenance = |origin: Origin| Provenance {
            registry: origin.reference.registry().into(),
            reference: origin.pinned(),
            signers: signers(&rules),
            artifact: origin.digest,
        };
        self.keep_plugin(
            who,
            tenant,
            Arc::new(loaded.plugin),
            loaded.origin.map(provenance),
        )
        .await
    }

    async fn keep_plugin(
        self: &Arc<Self>,
        who: &Principal,
        tenant: &str,
        plugin: Arc<Plugin>,
        origin: Option<Provenance>,
    ) -> Result<Arc<Plugin>> {
        let (name, label) = (plugin.digest.to_hex(), plugin.manifest.name.to_string());
        let mut file = PluginFile {
            blob: String::new(),
            label,
            added: self.store().now(),
            origin,
        };
        file.require_allowed(&plugin.digest, &self.rules_in_force()?)?;
        self.prune_plugins(tenant).await?;
        self.require_storage(tenant, plugin.bytes.len()).await?;
        let journal = self.runtime.new_journal(tenant, &plugin.manifest.name);
        self.runtime
            .try_out(&journal, &plugin, &self.ceiling(tenant)?.limits()?)
            .await
            .map_err(Error::invalid)?;

        let meter = vivarium_store::Meter {
            allowance: self.account(tenant)?.storage.clone(),
            events: Arc::default(),
        };
        let mut transaction = self.plugin_scope(tenant).await?.metered(meter).begin();
        let options = BlobOptions {
            name: None,
            mime_type: "application/wasm".into(),
            keep: FOR_EVER,
        };
        let mut writer = transaction.create_blob(options).await?;
        writer.write(&plugin.bytes).await?;
        file.blob = transaction.finish_blob(writer).await?.id;
        transaction.commit().await?;
        let replaced = self.change(who, |change| {
            tenants::ceiling(change, change.declared, tenant)?;
            let earlier = change.get::<PluginFile>(tenant, &name)?;
            let mut kept = file.clone();
            // Other hosts may be reading the earlier copy, and an upload does not undo a signature.
            if let Some(earlier) = earlier.clone() {
                (kept.blob, kept.origin) = (earlier.blob, kept.origin.or(earlier.origin));
            }
            let source = file
                .origin
                .as_ref()
                .map_or("upload", |origin| &origin.reference);
            change.audit(tenant, "", "plugin.add", &show(&plugin.digest), source);
            change.set(tenant, &name, &kept).map(|()| earlier.is_some())
        });
        let replaced = replaced.await;
        // The store may have failed after its commit, unless it had no room for that.
        let may_be_named = match &replaced {
            Err(Error::Store(error)) => !matches!(error, vivarium_store::Error::Full),
            replaced => matches!(replaced, Ok(false)),
        };
        if !may_be_named {
            self.plugin_scope(tenant)
                .await?
                .purge_blob(&file.blob)
                .await?;
        }
        replaced.map(|_| plugin)
    }

    /// Deletes the files that no deployment has in its history.
    pub(crate) async fn prune_plugins(self: &Arc<Self>, tenant: &str) -> Result<()> {
        let host = Principal::host();
        let unused = self.change(&host, |change| {
            let mut files = change.list::<PluginFile>(tenant, "")?;
            files.retain(|(_, file)| change.now - file.added > GRACE);
            if !files.is_empty() {
                let deployments = change.list::<Installed>(tenant, "")?;
                let used = deployments
                    .iter()
                    .flat_map(|(_, installed)| installed.plugins());
                let used: HashSet<_> = used.map(Digest::to_hex).collect();
                files.retain(|(name, _)| !used.contains(name));
            }
            files
                .iter()
                .for_each(|(name, _)| change.delete(PluginFile::key(tenant, name)));
            Ok(files)
        });
        for (_, file) in unused.await? {
            self.plugin_scope(tenant)
                .await?
                .purge_blob(&file.blob)
                .await?;
        }
        Ok(())
    }

    async fn plugin_scope(&self, tenant: &str) -> Result<Scope> {
        Ok(self.store().scope(tenant, SCOPE, ROOM).await?)
    }

    pub(crate) async fn load_plugin(&self, tenant: &str, digest: &Digest) -> Result<Arc<Plugin>> {
        Ok(self.find_plugin(tenant, digest).await?.0)
    }

    pub(crate) async fn find_plugin(&self, tenant: &str, digest: &Digest) -> Result<Found> {
        let file = self
            .registry
            .read()
            .get::<PluginFile>(tenant, &digest.to_hex())?;
        let PluginFile { blob, label, .. } =
            file.ok_or_else(|| Error::NotFound(format!("plugin {}", show(digest))))?;
        let file = StoredFile {
            scope: self.plugin_scope(tenant).await?,
            blob,
        };
        let damaged = || {
            Error::Host(format!(
                "the file of plugin {} is missing or damaged",
                show(digest)
            ))
        };
        let reading = async {
            let bytes = file.read().await?.ok_or_else(damaged)?;
            parse(bytes, label)
                .await
                .ok()
                .filter(|plugin| plugin.digest == *digest)
                .ok_or_else(damaged)
        };
        Ok((
            self.loaded.get_or_make(file.blob.clone(), reading).await?,
            Some(file),
        ))
    }
}

/// Hashing a large file takes too long for a thread that serves connections.
async fn parse(bytes: Vec<u8>, label: String) -> Result<Arc<Plugin>> {
    let parsed = tokio::task::spawn_blocking(move || Plugin::labelled(bytes, &label)).await;
    Ok(Arc::new(
        parsed
            .map_err(|cause| Error::Host(cause.to_string()))?
            .map_err(Error::invalid)?,
    ))
}
