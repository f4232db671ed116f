//! The most that the operator lets a tenant's admin give to any deployment.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::{
    Access, Allotment, CallbackNet, Folder, Invocation, Limit, Limits, Name, NetRule, Policy, Risk,
};
use vivarium_runtime::Runtime;

use super::{pairs::require_distinct, written_policy::parse_entry};
use crate::{Error, Result, WrittenPolicy};

/// The default allows no folder, no address and no risk, and the default limits and quotas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ceiling {
    /// The folders that the tenant may hand out, under the names that it knows them by.
    #[serde(deserialize_with = "super::pairs::distinct")]
    pub dir: BTreeMap<String, Share>,
    /// Every address rule of a deployment, and every URL for its events, must lie within one of
    /// these.
    pub net: Vec<String>,
    /// The risks that the tenant may accept.
    pub allow: Vec<String>,
    /// The highest value of each limit, where that is not its default.
    #[serde(deserialize_with = "super::pairs::distinct")]
    pub limit: BTreeMap<String, String>,
    /// What all its deployments together may use, where that is not the default.
    #[serde(deserialize_with = "super::pairs::distinct")]
    pub quota: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Share {
    /// The folder's path on the host, which only the operator is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub path: Option<PathBuf>,
    #[serde(default)]
    pub write: bool,
}

/// What a ceiling leaves of a policy.
#[derive(Default)]
pub(crate) struct Bounded {
    /// The policy that remains, with no secrets yet.
    pub policy: Policy,
    /// A phrase for each thing that the ceiling took away.
    pub excess: Vec<String>,
    /// The flags of `tenant set` that would give it back.
    raising: Vec<String>,
}

impl Bounded {
    fn note_excess(&mut self, phrase: String, flag: &str, value: String) {
        self.excess.push(phrase);
        self.raising.extend([flag.into(), value]);
    }

    /// The command with which the operator allows all that was taken away, if anything was.
    pub fn cure(&self, tenant: &str) -> Option<String> {
        let flags = Invocation::line(&self.raising);
        (!flags.is_empty()).then(|| format!("vivarium tenant set {tenant} {flags}"))
    }
}

impl Ceiling {
    pub(crate) fn without_paths(mut self) -> Self {
        for share in self.dir.values_mut() {
            share.path = None;
        }
        self
    }

    fn rules(&self) -> Result<Vec<NetRule>> {
        self.net
            .iter()
            .map(|text| Ok(parse_entry("net", text)?))
            .collect()
    }

    /// Where the tenant's events may be sent.
    pub(crate) fn callback_net(&self) -> Result<CallbackNet> {
        Ok(CallbackNet::Ceiling(self.rules()?.into()))
    }

    fn risks(&self) -> Result<Vec<Risk>> {
        self.allow
            .iter()
            .map(|text| Ok(parse_entry("allow", text)?))
            .collect()
    }

    pub(crate) fn limits(&self) -> Result<Limits> {
        let mut limits = Limits::default();
        for (name, value) in &self.limit {
            limits.set(name, value).map_err(Error::invalid)?;
        }
        Ok(limits)
    }

    pub(crate) fn allotment(&self) -> Result<Allotment> {
        let mut allotment = Allotment::default();
        for (name, value) in &self.quota {
            allotment.set(name, value).map_err(Error::invalid)?;
        }
        Ok(allotment)
    }

    /// The folder that the tenant knows by this name, with the most access that it may give.
    fn folder(&self, alias: &str) -> Option<Folder> {
        let share = self.dir.get(alias)?;
        Some(Folder {
            name: None,
            alias: Some(alias.parse().ok()?),
            path: share.path.clone()?,
            access: if share.write {
                Access::Write
            } else {
                Access::Read
            },
        })
    }

    /// Refuses a ceiling that cannot be read, or with a folder that holds one of the operator's
    /// `private` files or the host's own. It gives each folder its real path.
    pub(crate) fn check(&mut self, private: &[PathBuf], runtime: &Runtime) -> Result<()> {
        require_distinct("limit", &self.limit)?;
        require_distinct("quota", &self.quota)?;
        self.rules()?;
        self.risks()?;
        self.limits()?;
        self.allotment()?;
        for (name, share) in &mut self.dir {
            parse_entry::<Name>("dir", name)?;
            let absolute = share.path.as_ref().filter(|path| path.is_absolute());
            let real = absolute.and_then(|path| path.canonicalize().ok());
            let Some(path) = real.filter(|path| path.is_dir()) else {
                return Err(Error::Invalid(format!(
                    "dir {name}: give the absolute path of a folder on the host"
                )));
            };
            if let Some(file) = private.iter().find(|file| file.starts_with(&path)) {
                return Err(Error::Invalid(format!(
                    "dir {name}: it holds {}, which is the operator's",
                    file.display()
                )));
            }
            share.path = Some(path);
        }
        let folders: Vec<_> = self
            .dir
            .keys()
            .filter_map(|alias| self.folder(alias))
            .collect();
        runtime.check_folders(&folders).map_err(Error::invalid)
    }

    /// Reads a tenant's policy, and takes from it whatever lies above this ceiling.
    pub(crate) fn bound(&self, written: &WrittenPolicy) -> Result<Bounded> {
        let mut policy = written.to_policy()?;
        let mut bounded = Bounded::default();

        for asked in std::mem::take(&mut policy.folders) {
            policy
                .folders
                .extend(self.bound_folder(asked, &mut bounded));
        }
        let rules = self.rules()?;
        let is_above = |rule: &mut NetRule| !rules.iter().any(|allowed| allowed.covers(rule));
        for rule in policy.net.extract_if(.., is_above) {
            bounded.note_excess(format!("the address {rule}"), "--net", format!("+{rule}"));
        }
        let risks = self.risks()?;
        for risk in policy.risks.extract_if(.., |risk| !risks.contains(risk)) {
            bounded.note_excess(format!("the risk {risk}"), "--allow", format!("+{risk}"));
        }
        let most = self.limits()?;
        for &limit in Limit::ALL {
            if policy.limits.get(limit) <= most.get(limit) {
                continue;
            }
            // A default that lies above the ceiling is lowered without a word.
            if written
                .limit
                .keys()
                .any(|name| name.eq_ignore_ascii_case(limit.name()))
            {
                let phrase = format!("{} above {}", limit.name(), most.show(limit));
                let value = format!("{}={}", limit.name(), policy.limits.show(limit));
                bounded.note_excess(phrase, "--limit", value);
            }
            policy
                .limits
                .set(limit.name(), &most.show(limit))
                .map_err(Error::invalid)?;
        }
        Ok(Bounded { policy, ..bounded })
    }

    fn bound_folder(&self, asked: Folder, bounded: &mut Bounded) -> Option<Folder> {
        let alias = asked.path.to_string_lossy();
        let name = alias
            .parse::<Name>()
            .map_or("NAME".into(), |it| it.to_string());
        let share = match asked.access {
            Access::Read => format!("{name}=PATH"),
            Access::Write => format!("{name}=PATH:rw"),
        };
        let Some(shared) = self.folder(&alias) else {
            let known: Vec<_> = self.dir.keys().map(String::as_str).collect();
            let known = if known.is_empty() {
                "none".into()
            } else {
                known.join(", ")
            };
            let phrase = format!(
                "the folder {alias:.200} (a tenant names no path; its folders are: {known})"
            );
            bounded.note_excess(phrase, "--dir", share);
            return None;
        };
        if asked.access > shared.access {
            bounded.note_excess(format!("writing to the folder {alias}"), "--dir", share);
        }
        Some(Folder {
            name: asked.name,
            access: asked.access.min(shared.access),
            ..shared
        })
    }

    /// The folders of a policy that this ceiling no longer has, with their names for paths.
    pub(crate) fn withdrawn_folders(&self, written: &WrittenPolicy) -> Vec<Folder> {
        let mut withdrawn = Vec::new();
        for entry in &written.dir {
            let (name, alias, access) = Folder::split(entry);
            if !self.dir.contains_key(alias) {
                withdrawn.push(Folder {
                    name,
                    path: alias.into(),
                    alias: alias.parse().ok(),
                    access,
                });
            }
        }
        withdrawn
    }
}
