//! Refusing a policy that cannot be meant for a plugin.

use std::{collections::BTreeSet, path::PathBuf};

use crate::{Manifest, Name, Policy, manifest::UNNAMED};

/// A policy that cannot be meant for this plugin.
#[derive(Debug, thiserror::Error)]
pub enum OfferError {
    #[error("the plugin asks for no {kind} named `{name}`. {}", choices(.known))]
    NotAsked {
        kind: &'static str,
        name: String,
        known: Vec<String>,
    },
    #[error("the plugin takes no folder without a name: write --dir NAME={}. {}", .path.display(), choices(.known))]
    Unnamed { path: PathBuf, known: Vec<String> },
    #[error("--tool names `{name}`, but the plugin has no such tool. It has: {}", .known.join(", "))]
    NoSuchTool { name: String, known: Vec<String> },
    #[error(
        "--secret-in is for a plugin with an open manifest, and this one's manifest says where its secrets go"
    )]
    PlacesAreFixed,
    #[error("{0}")]
    Remote(String),
    #[error("two folders would appear at {0}")]
    SameMount(String),
    #[error("the plugin needs the setting `{0}`. To give it: --set {0}=VALUE")]
    MissingSetting(Name),
    #[error("the settings turn `{template}` into {expanded:?}, which is not an address: {cause}")]
    BadAddress {
        template: String,
        expanded: String,
        cause: String,
    },
}

fn choices(known: &[String]) -> String {
    if known.is_empty() {
        "It asks for none".into()
    } else {
        format!("It asks for: {}", known.join(", "))
    }
}

/// Refuses what is most likely a typo: something given that the plugin never asks for.
pub(super) fn check_names(manifest: &Manifest, policy: &Policy) -> Result<(), OfferError> {
    fn known<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
        names
            .map(String::from)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
    fn check<'a>(
        kind: &'static str,
        mut given: impl Iterator<Item = &'a Name>,
        known: Vec<String>,
    ) -> Result<(), OfferError> {
        match given.find(|name| !known.iter().any(|known| **known == ***name)) {
            Some(name) => Err(OfferError::NotAsked {
                kind,
                name: name.to_string(),
                known,
            }),
            None => Ok(()),
        }
    }
    if !manifest.open && !policy.secret_places.is_empty() {
        return Err(OfferError::PlacesAreFixed);
    }
    let folders = known(
        manifest
            .all_needs()
            .flat_map(|needs| needs.dirs.keys())
            .map(String::as_str),
    );
    let mut mounted = BTreeSet::new();
    for folder in &policy.folders {
        if folder.name.is_none() && !folders.iter().any(|name| name == UNNAMED) {
            return Err(OfferError::Unnamed {
                path: folder.place().into(),
                known: folders,
            });
        }
        if !mounted.insert(folder.guest_path()) {
            return Err(OfferError::SameMount(folder.guest_path()));
        }
    }
    check(
        "folder",
        policy
            .folders
            .iter()
            .filter_map(|folder| folder.name.as_ref()),
        folders,
    )?;
    check(
        "setting",
        policy.settings.keys(),
        known(manifest.settings.keys().map(|name| &**name)),
    )?;
    check(
        "variable",
        policy.env.keys(),
        known(
            manifest
                .all_needs()
                .flat_map(|needs| &needs.env)
                .map(|name| &**name),
        ),
    )?;
    check(
        "secret",
        policy.secrets.iter(),
        known(manifest.secrets().map(|name| &**name)),
    )?;
    let unset = manifest.settings.iter().find(|(name, setting)| {
        setting.required && setting.default.is_none() && !policy.settings.contains_key(*name)
    });
    match unset {
        Some((name, _)) => Err(OfferError::MissingSetting(name.clone())),
        None => Ok(()),
    }
}
