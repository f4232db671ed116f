//! Names for tools that every client takes: at most 64 characters from `[A-Za-z0-9_-]`.

use std::collections::HashMap;

use vivarium_policy::Name;
use vivarium_protocol::Digest;

use super::Export;

const LONGEST: usize = 64;

/// `INTERFACE_FUNCTION`, which neither a new version nor another function changes. No name in WIT
/// has a `_`. One that is too long or is shared ends in a digest of the export's name, with its
/// version only if it must.
pub(super) fn of(exports: &[Export<'_>]) -> Vec<Name> {
    let plain: Vec<_> = exports.iter().map(plain).collect();
    let unversioned: Vec<_> = exports.iter().map(Export::unversioned_name).collect();
    let (sharing, versions) = (count(&plain), count(&unversioned));
    let name = |((export, plain), unversioned): ((&Export<'_>, &String), &String)| {
        let telling = if versions[unversioned] > 1 {
            &export.full_name()
        } else {
            unversioned
        };
        let name = if plain.len() > LONGEST || sharing[plain] > 1 {
            format!("{plain:.55}_{:.8}", Digest::of(telling.as_bytes()).to_hex())
        } else {
            plain.clone()
        };
        name.try_into()
            .expect("it is short, and has only the characters of a name")
    };
    exports
        .iter()
        .zip(&plain)
        .zip(&unversioned)
        .map(name)
        .collect()
}

fn plain(export: &Export<'_>) -> String {
    let words = export.short.into_iter().chain([&*export.function.name]);
    words
        .map(|word| word.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
        .collect::<Vec<_>>()
        .join("_")
}

fn count(names: &[String]) -> HashMap<&String, usize> {
    let mut counts = HashMap::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    counts
}
