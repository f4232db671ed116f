//! The most that the operator lets a tenant's admin give to any deployment.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::{Access, Folder, Limits, Name, NetRule, Risk};

use crate::{Control, Error, Result, pairs::require_distinct};

/// The default allows no folder, no address and no risk, and the default limits and quotas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ceiling {
    /// The folders that the tenant may hand out, under the names that it knows them by.
    #[serde(deserialize_with = "crate::pairs::distinct")]
    pub dir: BTreeMap<String, Share>,
    /// Every address rule of a deployment must lie within one of these.
    pub net: Vec<String>,
    /// The risks that the tenant may accept.
    pub allow: Vec<String>,
    /// The highest value of each limit, where that is not its default.
    #[serde(deserialize_with = "crate::pairs::distinct")]
    pub limit: BTreeMap<String, String>,
    /// What all its deployments together may use, where that is not the default.
    #[serde(deserialize_with = "crate::pairs::distinct")]
    pub quota: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Share {
    /// On the host. Only the operator is shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
    #[serde(default)]
    pub write: bool,
}

impl Ceiling {
    pub(crate) fn without_paths(mut self) -> Self {
        self.dir.values_mut().for_each(|share| share.path = None);
        self
    }

    pub(crate) fn rules(&self) -> Result<Vec<NetRule>> {
        self.net.iter().map(|text| parse("net", text)).collect()
    }

    pub(crate) fn risks(&self) -> Result<Vec<Risk>> {
        self.allow.iter().map(|text| parse("allow", text)).collect()
    }

    pub(crate) fn limits(&self) -> Result<Limits> {
        let mut limits = Limits::default();
        self.limit
            .iter()
            .try_for_each(|(name, value)| limits.set(name, value))
            .map_err(Error::invalid)?;
        Ok(limits)
    }

    /// Each as a deployment would get it, at most.
    pub fn folders(&self) -> Vec<Folder> {
        let folder = |(alias, share): (&String, &Share)| {
            let access = if share.write {
                Access::Write
            } else {
                Access::Read
            };
            Some(Folder {
                name: None,
                alias: Some(alias.parse().ok()?),
                path: share.path.clone()?,
                access,
            })
        };
        self.dir.iter().filter_map(folder).collect()
    }
}

pub(crate) fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(
    key: &str,
    text: &str,
) -> Result<T> {
    text.parse()
        .map_err(|cause| Error::Invalid(format!("{key} {text:.200}: {cause}")))
}

impl Control {
    /// Gives it back with the real paths of its folders.
    pub(crate) fn check_ceiling(
        &self,
        mut ceiling: Ceiling,
        private: &[PathBuf],
    ) -> Result<Ceiling> {
        require_distinct("limit", &ceiling.limit)?;
        require_distinct("quota", &ceiling.quota)?;
        ceiling.rules()?;
        ceiling.risks()?;
        ceiling.limits()?;
        ceiling.allotment()?;
        for (name, share) in &mut ceiling.dir {
            parse::<Name>("dir", name)?;
            let path = share
                .path
                .as_ref()
                .filter(|path| path.is_absolute())
                .and_then(|path| path.canonicalize().ok());
            let lacking = || {
                Error::Invalid(format!(
                    "dir {name}: give the absolute path of a folder on the host"
                ))
            };
            let path = path.filter(|path| path.is_dir()).ok_or_else(lacking)?;
            if let Some(file) = private.iter().find(|file| file.starts_with(&path)) {
                return Err(Error::Invalid(format!(
                    "dir {name}: it holds {}, which is the operator's",
                    file.display()
                )));
            }
            share.path = Some(path);
        }
        self.runtime
            .check_folders(&ceiling.folders())
            .map_err(Error::invalid)?;
        Ok(ceiling)
    }
}
