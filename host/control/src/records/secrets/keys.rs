//! What is done with the installation's keys besides sealing secrets: rotating, and sealing
//! tickets and the secrets of clients' webhook subscriptions.

use std::sync::Arc;

use vivarium_runtime::Caller;

use super::vault::Vault;
use crate::{
    Error, Principal, Result, Right,
    records::{INSTALLATION, Records, Writer},
};

pub struct Keys {
    records: Arc<Records>,
    writer: Arc<Writer>,
    vault: Arc<Vault>,
}

impl Keys {
    pub(crate) fn new(records: &Arc<Records>, writer: &Arc<Writer>, vault: &Arc<Vault>) -> Self {
        Self {
            records: records.clone(),
            writer: writer.clone(),
            vault: vault.clone(),
        }
    }

    /// Checks that the operator's key fits the store, and moves whatever an older key sealed to the
    /// current one.
    pub(crate) async fn unlock(&self) -> Result<()> {
        self.reseal(&Principal::host()).await
    }

    /// Adds a new key to the key file, and seals everything under it.
    pub async fn rotate(&self, who: &Principal) -> Result<()> {
        who.require(Right::Manage, None, None)?;
        if self.records.store().is_shared() {
            return Err(Error::Refused(
                "the other hosts would lack the new key. Restart them all with the keys OLD,NEW in \
                 the key file or VIVARIUM_KEY, and then all with NEW,OLD"
                    .into(),
            ));
        }
        self.vault.keyring()?.rotate()?;
        self.reseal(who).await
    }

    async fn reseal(&self, who: &Principal) -> Result<()> {
        self.writer
            .change(who, |change| self.vault.reseal(change))
            .await
    }

    /// Seals the secret of a client's subscription under its tenant's key, which this may make.
    pub(crate) async fn seal_for(
        &self,
        caller: &Caller<'_>,
        id: &str,
        secret: &str,
    ) -> Result<String> {
        let (host, context) = (Principal::host(), subscription_context(id));
        let sealing = self.writer.change(&host, |change| {
            change.require_deployment(caller.tenant, caller.deployment)?;
            self.vault.seal(change, caller.tenant, &context, secret)
        });
        sealing.await
    }

    pub(crate) fn open_for(&self, caller: &Caller<'_>, id: &str, sealed: &str) -> Option<String> {
        let (records, context) = (self.records.read(), subscription_context(id));
        self.vault
            .unseal(&records, caller.tenant, &context, sealed)
            .ok()
    }

    /// Seals text for a browser to keep, which any host of this installation can open for the same
    /// purpose.
    pub fn seal_ticket(&self, purpose: &str, text: &str) -> Result<String> {
        let key = self.vault.tenant_key(&self.records.read(), INSTALLATION)?;
        let key = key.ok_or_else(|| Error::Host("the installation has no key yet".into()))?;
        Ok(key.seal(&ticket_context(purpose), text.as_bytes()))
    }

    pub fn open_ticket(&self, purpose: &str, sealed: &str) -> Option<String> {
        let context = ticket_context(purpose);
        self.vault
            .unseal(&self.records.read(), INSTALLATION, &context, sealed)
            .ok()
    }
}

fn ticket_context(purpose: &str) -> String {
    format!("ticket for {purpose}")
}

fn subscription_context(id: &str) -> String {
    format!("subscription {id}")
}
