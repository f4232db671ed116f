//! Each tenant's secrets are sealed under a key of its own, and that under the operator's. So
//! rotation rewrites one record for each tenant, and deleting that record makes every stray copy of
//! a secret unreadable.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Control, Error, Keyring, Principal, Result, Right,
    change::Change,
    keys::Key,
    registry::{INSTALLATION, Kind, Registry},
};

#[derive(Serialize, Deserialize)]
struct TenantKey {
    sealed: String,
}

impl Kind for TenantKey {
    const KIND: &str = "key";
}

impl TenantKey {
    fn open(&self, keyring: &Keyring, tenant: &str) -> Result<(Key, bool)> {
        let opened = keyring.open(tenant, &self.sealed)?;
        opened.and_then(|(bytes, is_current)| Some((Key(bytes.try_into().ok()?), is_current))).ok_or_else(|| {
            Error::Host(format!(
                "the store's secrets are sealed under a key that is not in {}\n  \
                 Give the key that this installation was using, in VIVARIUM_KEY or with --key-file.",
                keyring.source()
            ))
        })
    }
}

impl Keyring {
    /// Checks that it opens every secret of a store that no host has open.
    pub async fn require_fit(&self, store: &vivarium_store::Store) -> Result<()> {
        let mut registry = Registry::default();
        store
            .records_since(0)
            .await?
            .into_iter()
            .for_each(|record| drop(registry.apply(record)));
        for tenant in registry.owners() {
            registry
                .get::<TenantKey>(tenant, "")?
                .map(|stored| stored.open(self, tenant))
                .transpose()?;
        }
        Ok(())
    }
}

impl Control {
    /// Checks that the operator's key fits the store, and moves whatever an older key sealed to the
    /// current one.
    pub(crate) async fn unlock(self: &Arc<Self>) -> Result<()> {
        self.change(&Principal::host(), |change| self.reseal(change))
            .await
    }

    /// Adds a new key to the key file, and seals everything under it.
    pub async fn rotate_key(self: &Arc<Self>, who: &Principal) -> Result<()> {
        who.require(Right::Manage, None, None)?;
        if self.store().is_shared() {
            let how = "the other hosts would lack the new key. Restart them all with the keys OLD,NEW in the key file \
                       or VIVARIUM_KEY, and then all with NEW,OLD";
            return Err(Error::Refused(how.into()));
        }
        self.keyring()?.rotate()?;
        self.change(who, |change| self.reseal(change)).await
    }

    fn reseal(&self, change: &mut Change) -> Result<()> {
        let mut moved = 0;
        for tenant in change.owners().map(String::from).collect::<Vec<_>>() {
            if let Some((key, false)) = self.tenant_key(change, &tenant)? {
                self.keep_key(change, &tenant, &key)?;
                moved += 1;
            }
        }
        if moved > 0 {
            change.audit(INSTALLATION, "", "key.rotate", "", "");
        }
        Ok(())
    }

    fn keep_key(&self, change: &mut Change, tenant: &str, key: &Key) -> Result<()> {
        change.set(
            tenant,
            "",
            &TenantKey {
                sealed: self.keyring()?.current()?.seal(tenant, &key.0),
            },
        )
    }

    /// Also says whether it is under the current key.
    fn tenant_key(&self, registry: &Registry, tenant: &str) -> Result<Option<(Key, bool)>> {
        let stored = registry.get::<TenantKey>(tenant, "")?;
        stored
            .map(|stored| stored.open(self.keyring()?, tenant))
            .transpose()
    }

    /// Seals text for a browser to keep, which any host of this installation can open for the same
    /// purpose.
    pub fn seal_ticket(&self, purpose: &str, text: &str) -> Result<String> {
        let key = self.tenant_key(&self.registry.read(), INSTALLATION)?;
        let (key, _) = key.ok_or_else(|| Error::Host("the installation has no key yet".into()))?;
        Ok(key.seal(&format!("ticket for {purpose}"), text.as_bytes()))
    }

    pub fn open_ticket(&self, purpose: &str, sealed: &str) -> Option<String> {
        self.unseal(
            &self.registry.read(),
            INSTALLATION,
            &format!("ticket for {purpose}"),
            sealed,
        )
        .ok()
    }

    /// Once in a change, since it may make the tenant's key.
    pub(crate) fn seal(
        &self,
        change: &mut Change,
        tenant: &str,
        context: &str,
        plain: &str,
    ) -> Result<String> {
        let key = match self.tenant_key(change, tenant)? {
            Some((key, _)) => key,
            None => {
                let key = Key::fresh();
                self.keep_key(change, tenant, &key)?;
                key
            }
        };
        Ok(key.seal(context, plain.as_bytes()))
    }

    pub(crate) fn unseal(
        &self,
        registry: &Registry,
        tenant: &str,
        context: &str,
        sealed: &str,
    ) -> Result<String> {
        let opened = self
            .tenant_key(registry, tenant)?
            .and_then(|(key, _)| key.open(context, sealed));
        let text = opened.and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| {
            Error::Host(format!(
                "the sealed value {tenant}/{context} has been altered"
            ))
        })
    }
}
