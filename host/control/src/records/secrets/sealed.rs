//! What the store keeps of a secret, and finding those of a deployment or a caller.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vivarium_policy::Name;
use vivarium_store::Millis;

use super::vault::Vault;
use crate::{
    Result,
    records::{Change, RecordKind, RecordSet, written_policy::parse_entry},
};

/// Secrets' values by their names, sealed or open.
pub(crate) type SecretValues = BTreeMap<Name, String>;

/// A secret's record, whose name is `DEPLOYMENT/NAME/CALLER`. The deployment's own has no caller.
#[derive(Serialize, Deserialize)]
pub(crate) struct SealedSecret {
    pub(super) sealed: String,
    pub(super) updated: Millis,
}

impl RecordKind for SealedSecret {
    const KIND: &str = "secret";
}

pub(super) fn record_name(deployment: &str, name: &str, caller: &str) -> String {
    format!("{deployment}/{name}/{caller}")
}

/// The secret's name and its caller, from the name of its record.
pub(super) fn split(record: &str) -> (&str, &str) {
    record
        .split_once('/')
        .and_then(|(_, rest)| rest.split_once('/'))
        .unwrap_or_default()
}

/// The names of a deployment's stored secrets, its callers' included.
pub(crate) fn names(records: &RecordSet, tenant: &str, deployment: &str) -> BTreeSet<String> {
    let stored = records.names::<SealedSecret>(tenant, &format!("{deployment}/"));
    stored.iter().map(|record| split(record).0.into()).collect()
}

/// A deployment's stored secrets, still sealed, by caller. Its own are under the empty name.
pub(crate) fn by_caller(
    records: &RecordSet,
    tenant: &str,
    deployment: &str,
) -> Result<BTreeMap<String, SecretValues>> {
    let mut secrets = BTreeMap::<_, SecretValues>::new();
    for (record, secret) in records.list::<SealedSecret>(tenant, &format!("{deployment}/"))? {
        let (name, caller) = split(&record);
        let of_caller = secrets.entry(caller.to_owned()).or_default();
        of_caller.insert(parse_entry("secret", name)?, secret.sealed);
    }
    Ok(secrets)
}

/// Opens the secrets of one caller, or with the empty name the deployment's own.
pub(crate) fn open(
    vault: &Vault,
    records: &RecordSet,
    tenant: &str,
    deployment: &str,
    caller: &str,
    mut values: SecretValues,
) -> Result<SecretValues> {
    for (name, value) in &mut values {
        *value = vault.unseal(
            records,
            tenant,
            &record_name(deployment, name, caller),
            value,
        )?;
    }
    Ok(values)
}

/// Deletes the secrets of one deployment or of all, and of one caller or of all.
pub(crate) fn delete_all(
    change: &mut Change,
    tenant: &str,
    deployment: Option<&str>,
    caller: Option<&str>,
) {
    let prefix = deployment
        .map(|name| format!("{name}/"))
        .unwrap_or_default();
    for record in change.names::<SealedSecret>(tenant, &prefix) {
        if caller.is_none_or(|caller| split(&record).1 == caller) {
            change.delete(SealedSecret::key(tenant, &record));
        }
    }
}
