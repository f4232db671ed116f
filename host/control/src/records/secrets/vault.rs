//! Each tenant's secrets are sealed under a key of its own, and that under the operator's. So
//! rotation rewrites one record for each tenant, and deleting that record makes every stray copy of
//! a secret unreadable.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vivarium_store::Store;

use super::keyring::{Key, Keyring};
use crate::{
    Error, Result,
    records::{Change, INSTALLATION, RecordKind, RecordSet},
};

/// The record of a tenant's key, which is sealed under one of the operator's.
#[derive(Serialize, Deserialize)]
struct TenantKey {
    sealed: String,
}

impl RecordKind for TenantKey {
    const KIND: &str = "key";
}

/// A tenant's key, opened.
struct OpenKey {
    key: Key,
    /// Whether the operator's current key had sealed it.
    is_current: bool,
}

fn open_tenant_key(
    keyring: &Keyring,
    records: &RecordSet,
    tenant: &str,
) -> Result<Option<OpenKey>> {
    let Some(stored) = records.get::<TenantKey>(tenant, "")? else {
        return Ok(None);
    };
    if let Some((bytes, is_current)) = keyring.open(tenant, &stored.sealed)?
        && let Ok(bytes) = bytes.try_into()
    {
        return Ok(Some(OpenKey {
            key: Key(bytes),
            is_current,
        }));
    }
    Err(Error::Host(format!(
        "the store's secrets are sealed under a key that is not in {}\n  \
         Give the key that this installation was using, in VIVARIUM_KEY or with --key-file.",
        keyring.source()
    )))
}

impl Keyring {
    /// Checks that these keys open every secret of a store that no host has open.
    pub async fn require_fit(&self, store: &Store) -> Result<()> {
        let mut records = RecordSet::default();
        for record in store.records_since(0).await? {
            records.apply(record);
        }
        for tenant in records.owners() {
            open_tenant_key(self, &records, tenant)?;
        }
        Ok(())
    }
}

pub(crate) struct Vault {
    /// A host that serves one fixed deployment has no keyring, and so can seal nothing.
    keyring: Option<Keyring>,
}

impl Vault {
    pub fn new(keyring: Option<Keyring>) -> Arc<Self> {
        Arc::new(Self { keyring })
    }

    pub(super) fn keyring(&self) -> Result<&Keyring> {
        self.keyring.as_ref().ok_or(Error::Forbidden)
    }

    /// Seals a text under its tenant's key. Call it only once in a change, since it may make that
    /// key.
    pub fn seal(
        &self,
        change: &mut Change,
        tenant: &str,
        context: &str,
        plain: &str,
    ) -> Result<String> {
        let key = match self.tenant_key(change, tenant)? {
            Some(key) => key,
            None => {
                let key = Key::fresh();
                self.write_tenant_key(change, tenant, &key)?;
                key
            }
        };
        Ok(key.seal(context, plain.as_bytes()))
    }

    pub fn unseal(
        &self,
        records: &RecordSet,
        tenant: &str,
        context: &str,
        sealed: &str,
    ) -> Result<String> {
        self.tenant_key(records, tenant)?
            .and_then(|key| key.open(context, sealed))
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or_else(|| {
                Error::Host(format!(
                    "the sealed value {tenant}/{context} has been altered"
                ))
            })
    }

    /// Moves each tenant's key that an older key of the operator's sealed to the current one.
    pub(super) fn reseal(&self, change: &mut Change) -> Result<()> {
        let tenants: Vec<_> = change.owners().map(String::from).collect();
        let mut has_moved = false;
        for tenant in tenants {
            if let Some(opened) = open_tenant_key(self.keyring()?, change, &tenant)?
                && !opened.is_current
            {
                self.write_tenant_key(change, &tenant, &opened.key)?;
                has_moved = true;
            }
        }
        if has_moved {
            change.audit(INSTALLATION, "", "key.rotate", "", "");
        }
        Ok(())
    }

    pub(super) fn tenant_key(&self, records: &RecordSet, tenant: &str) -> Result<Option<Key>> {
        let opened = open_tenant_key(self.keyring()?, records, tenant)?;
        Ok(opened.map(|opened| opened.key))
    }

    fn write_tenant_key(&self, change: &mut Change, tenant: &str, key: &Key) -> Result<()> {
        let sealed = self.keyring()?.current()?.seal(tenant, &key.0);
        change.set(tenant, "", &TenantKey { sealed })
    }
}
