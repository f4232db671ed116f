//! Bringing pins that are stored in several scopes under one, so that they follow a plugin's
//! source.
//!
//! The pins that release 0.1.0 stored are with each set-up's state, under a key that tells only the
//! file's name. Those pins are read and left as they are.

use std::collections::BTreeSet;

use vivarium_package::Plugin;
use vivarium_policy::{ApprovalFilter, Approved, Pinned, Term};
use vivarium_protocol::json;
use vivarium_store::{Result, Store};

use super::pins::{PINS, Pins, Source};
use crate::Spec;

/// Pins, with the key of the scope that they were found in.
type Found = (String, Pins);

/// Does the work of [`Runtime::inherit_pins`](crate::Runtime::inherit_pins).
pub(crate) async fn inherit(
    store: &Store,
    spec: &Spec,
    key: &str,
    own: &[String],
    namesakes: &[String],
) -> Result<()> {
    if own.is_empty() && namesakes.is_empty() {
        return Ok(());
    }
    let scope = store.scope(&spec.tenant, key, spec.quotas()).await?;
    loop {
        let stored = scope.kept(PINS).await?;
        let current = stored.as_deref().map(Pins::parse).transpose()?;
        let mut earlier = pins_in(store, spec, own).await?;
        if let Some(current) = &current {
            earlier.retain(|(key, _)| !current.inherited.contains(key));
        } else {
            let namesakes = pins_in(store, spec, namesakes).await?;
            earlier.extend(related(namesakes, &earlier, &spec.plugin));
        }
        if earlier.is_empty() {
            return Ok(());
        }
        let others = earlier.iter().map(|(_, pins)| pins);
        let all: Vec<_> = current.iter().chain(others).collect();
        let mut pins = agreed(&all, spec.plugin.has_offering);
        pins.inherited
            .extend(earlier.iter().map(|(key, _)| key.clone()));
        let text = json::to_string(&pins);
        if scope.swap_kept(PINS, stored, text.into()).await? {
            return Ok(());
        }
    }
}

async fn pins_in(store: &Store, spec: &Spec, keys: &[String]) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for key in keys {
        let scope = store.scope(&spec.tenant, key, spec.quotas()).await?;
        if let Some(stored) = scope.kept(PINS).await? {
            found.push((key.clone(), Pins::parse(&stored)?));
        }
    }
    Ok(found)
}

/// The namesakes that began with the same file, or share a tool's name or a description. If nothing
/// else speaks for the plugin they all count, since one that has changed everything must not get a
/// first run for that.
fn related(mut namesakes: Vec<Found>, own: &[Found], plugin: &Plugin) -> Vec<Found> {
    let mut terms = ApprovalFilter::all_terms(|filter| {
        filter.manifest(&plugin.manifest);
        filter.offering(&plugin.surface.offering);
    });
    terms.extend(own.iter().flat_map(|(_, pins)| pins.approved.terms()));
    let files: BTreeSet<_> = own
        .iter()
        .map(|(_, pins)| pins.first.clone())
        .chain([plugin.digest.to_string()])
        .collect();
    let is_related = |(_, pins): &Found| {
        let is_shared = |term: &Term| match term.kind {
            Pinned::Tool => pins.approved.knows(term),
            Pinned::Instructions => pins.approved.has(term),
            _ => false,
        };
        files.contains(&pins.first) || terms.iter().any(is_shared)
    };
    if !own.is_empty() || namesakes.iter().any(is_related) {
        namesakes.retain(is_related);
    }
    namesakes
}

/// Pins that approve what one of these does and none of them disputes.
fn agreed(all: &[&Pins], file_has_offering: bool) -> Pins {
    let mut agreed = all[0].clone();
    agreed.approved = Approved::default();
    for pins in all {
        let is_disputed = |term: &Term| {
            all.iter()
                .any(|other| disputes(other, term, &pins.first, file_has_offering))
        };
        agreed.approved.add(
            pins.approved
                .terms()
                .iter()
                .filter(|term| !is_disputed(term)),
        );
        agreed.seen.extend(&pins.seen);
        agreed.inherited.extend(pins.inherited.iter().cloned());
        agreed.covers_resources |= pins.covers_resources;
        if pins.first != agreed.first {
            agreed.first.clear();
        }
    }
    if all.len() > 1 {
        agreed.by_set_up.clear();
    }
    agreed
}

/// Whether `other` would withhold a term of pins that began with the file `first`. One file may
/// offer more under other flags, so between pins that began with the same one, lacking a term is no
/// dispute.
fn disputes(other: &Pins, term: &Term, first: &str, file_has_offering: bool) -> bool {
    if other.approved.knows(term) {
        return !other.approved.has(term);
    }
    let has_seen = |source| file_has_offering || other.seen.contains(&source);
    let has_looked = match term.kind {
        Pinned::Need => true,
        Pinned::Instructions => has_seen(Source::Handshake),
        Pinned::FeatureSet => has_seen(Source::FeatureSets),
        Pinned::Tool | Pinned::Prompt => has_seen(Source::Lists),
        Pinned::Resource => other.covers_resources && has_seen(Source::Resources),
        Pinned::Template => other.covers_resources && has_seen(Source::Templates),
    };
    has_looked && other.first != first
}
