//! A tenant's plugin files. They are blobs, so they are stored, backed up and deleted like its
//! other data.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use vivarium_package::{Origin, Plugin};
use vivarium_protocol::Digest;
use vivarium_quota::Account;
use vivarium_runtime::{StoredFile, WeakMap};
use vivarium_store::{BlobOptions, Meter, Millis, Quotas, Scope};

use crate::{
    Error, Result, Rules,
    records::{RecordKind, RecordSet, Records},
    show_digest,
};

/// The scope that holds a tenant's plugin files. No deployment's name has a slash.
pub(crate) const SCOPE: &str = "vivarium/plugins";
/// That scope holds blobs alone, and only the tenant's quota bounds them.
const SCOPE_QUOTAS: Quotas = Quotas {
    store_bytes: 0,
    outbox_events: 0,
    outbox_bytes: 0,
    blob_bytes: 1 << 50,
    jobs: 0,
};
const FOR_EVER: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// The record of a plugin file, which is named by the file's digest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PluginRecord {
    pub(super) blob: String,
    /// The plugin's name, for a component with no manifest.
    pub(super) label: String,
    pub(super) added: Millis,
    pub origin: Option<Provenance>,
}

/// The artifact in a registry that a plugin was pulled from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Provenance {
    registry: String,
    pub reference: String,
    pub artifact: String,
    /// The digests of the keys that were trusted at the time, one of which signed it.
    signers: Vec<Digest>,
}

impl RecordKind for PluginRecord {
    const KIND: &str = "plugin";
}

impl Provenance {
    pub(super) fn new(origin: Origin, rules: &Rules) -> Self {
        Self {
            registry: origin.reference.registry().into(),
            reference: origin.pinned(),
            signers: signers(rules),
            artifact: origin.digest,
        }
    }

    /// Where one of a tenant's plugins came from, or None if it was uploaded.
    pub fn of(records: &RecordSet, tenant: &str, plugin: &Digest) -> Result<Option<Self>> {
        let record = records.get::<PluginRecord>(tenant, &plugin.to_hex())?;
        Ok(record.and_then(|record| record.origin))
    }
}

fn signers(rules: &Rules) -> Vec<Digest> {
    rules
        .signers
        .iter()
        .map(|key| Digest::of(key.as_bytes()))
        .collect()
}

impl PluginRecord {
    pub fn require(records: &RecordSet, tenant: &str, plugin: &Digest) -> Result<Self> {
        records
            .get(tenant, &plugin.to_hex())?
            .ok_or_else(|| Error::NotFound(format!("plugin {}", show_digest(plugin))))
    }

    pub fn require_allowed(&self, digest: &Digest, rules: &Rules) -> Result<()> {
        let origin = self.origin.as_ref();
        rules.require_unblocked(digest, origin.map(|origin| &*origin.artifact))?;
        rules.require_source(origin.map(|origin| &*origin.registry))?;
        let trusted = signers(rules);
        let is_trusted =
            |keys: &[Digest]| !keys.is_empty() && keys.iter().all(|key| trusted.contains(key));
        if trusted.is_empty() || origin.is_some_and(|origin| is_trusted(&origin.signers)) {
            return Ok(());
        }
        Err(Error::Refused(
            "the signers have changed since it was pulled: deploy its reference".into(),
        ))
    }
}

/// A plugin in memory.
pub(crate) struct LoadedPlugin {
    pub plugin: Arc<Plugin>,
    /// Where it can be read again. One that the host's file declares has no stored copy.
    pub file: Option<StoredFile>,
}

pub(crate) struct PluginFiles {
    records: Arc<Records>,
    /// The plugins that are in memory, by blob, so that many deployments of one read it once.
    loaded: WeakMap<String, Plugin>,
}

impl PluginFiles {
    pub fn new(records: &Arc<Records>) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            loaded: WeakMap::default(),
        })
    }

    pub async fn read(&self, tenant: &str, digest: &Digest) -> Result<Arc<Plugin>> {
        Ok(self.load(tenant, digest).await?.plugin)
    }

    pub async fn load(&self, tenant: &str, digest: &Digest) -> Result<LoadedPlugin> {
        let PluginRecord { blob, label, .. } =
            PluginRecord::require(&self.records.read(), tenant, digest)?;
        let file = StoredFile {
            scope: self.scope(tenant).await?,
            blob,
        };
        let damaged = || {
            Error::Host(format!(
                "the file of plugin {} is missing or damaged",
                show_digest(digest)
            ))
        };
        let reading = async {
            let bytes = file.read().await?.ok_or_else(damaged)?;
            match parse(bytes, label).await {
                Ok(plugin) if plugin.digest == *digest => Ok(plugin),
                _ => Err(damaged()),
            }
        };
        let plugin = self.loaded.get_or_make(file.blob.clone(), reading).await?;
        Ok(LoadedPlugin {
            plugin,
            file: Some(file),
        })
    }

    /// Stores a file against its tenant's quota, and returns the id of its blob.
    pub(super) async fn write(
        &self,
        tenant: &str,
        account: &Account,
        bytes: &[u8],
    ) -> Result<String> {
        let meter = Meter {
            allowance: account.storage.clone(),
            events: Arc::default(),
        };
        let mut transaction = self.scope(tenant).await?.metered(meter).begin();
        let options = BlobOptions {
            name: None,
            mime_type: "application/wasm".into(),
            keep: FOR_EVER,
        };
        let mut writer = transaction.create_blob(options).await?;
        writer.write(bytes).await?;
        let blob = transaction.finish_blob(writer).await?.id;
        transaction.commit().await?;
        Ok(blob)
    }

    pub(super) async fn delete(&self, tenant: &str, blob: &str) -> Result<()> {
        self.scope(tenant).await?.purge_blob(blob).await?;
        Ok(())
    }

    async fn scope(&self, tenant: &str) -> Result<Scope> {
        Ok(self
            .records
            .store()
            .scope(tenant, SCOPE, SCOPE_QUOTAS)
            .await?)
    }
}

/// Parses a plugin on another thread, since hashing a large file would hold up connections.
pub(super) async fn parse(bytes: Vec<u8>, label: String) -> Result<Arc<Plugin>> {
    let parsing = tokio::task::spawn_blocking(move || Plugin::labelled(bytes, &label));
    let parsed = parsing
        .await
        .map_err(|cause| Error::Host(cause.to_string()))?;
    Ok(Arc::new(parsed.map_err(Error::invalid)?))
}
