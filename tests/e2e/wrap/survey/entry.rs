//! What the survey knows of a server. Its texts may hold the placeholders of [`super::Stage`].

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{mock::Route, stage::Service};
use crate::harness::{checkout, files_under};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    /// The argument of `vivarium wrap`, with a version.
    pub package: String,
    /// The flags of `vivarium wrap`.
    pub wrap: Vec<String>,
    /// What `vivarium wrap` says as it refuses a server that is known not to work.
    pub fails: Option<String>,
    /// What `vivarium wrap` warns of, for a server that starts but cannot do its work.
    pub warns: Option<String>,
    /// What the first call fails with, for a server whose trouble `vivarium wrap` cannot foresee.
    pub stops: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Variables that the wrapped server gets by `--secret`.
    pub secrets: BTreeMap<String, String>,
    pub args: Vec<String>,
    /// The flags of `vivarium run`, besides those for the variables and the mocked hosts.
    pub flags: Vec<String>,
    /// The files in `$DIR`, by name.
    pub files: BTreeMap<String, String>,
    /// An add-on that the server loads and does not use. No install script runs to build it, so Node
    /// gets an empty module in its place.
    pub unbuilt: Option<String>,
    pub service: Option<Service>,
    /// What the mock answers, by host. The wrapped server may reach each host over HTTPS.
    pub api: BTreeMap<String, Vec<Route>>,
    pub calls: Vec<Call>,
    /// The texts in a result or a request that are followed by a time, a duration or a random id.
    pub varies: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub tool: String,
    pub arguments: Value,
    /// A text in the result's JSON that shows that the call did its work.
    pub expect: String,
}

impl Entry {
    /// The entries of a registry that the words choose, or else all of them.
    pub fn chosen(registry: &str, words: Option<&str>) -> Vec<Self> {
        let mut all = files_under(&checkout().join("tests/wrapped/survey"));
        all.retain(|file| file.extension().is_some_and(|ending| ending == "json"));
        all.sort();
        let named = |word: &str| -> Vec<PathBuf> {
            if word.ends_with(".json") {
                return vec![word.into()];
            }
            let has_word = |file: &&PathBuf| {
                let name = file.file_stem().unwrap();
                name.to_string_lossy().contains(word)
            };
            all.iter().filter(has_word).cloned().collect()
        };
        let read = |file: PathBuf| {
            serde_json::from_slice::<Self>(&fs::read(&file).unwrap())
                .unwrap_or_else(|error| panic!("{}: {error}", file.display()))
        };
        let files = words.unwrap_or_default().split(',').flat_map(named);
        let entries = files.map(read);
        entries
            .filter(|entry| entry.package.starts_with(&format!("{registry}:")))
            .collect()
    }

    /// The package without its registry, as that registry's client takes it.
    pub fn spec(&self) -> &str {
        self.package.split_once(':').unwrap().1
    }

    pub fn name_and_version(&self) -> (&str, &str) {
        let spec = self.spec();
        let parts = spec.split_once("==").or_else(|| spec.rsplit_once('@'));
        parts.expect("a package has a version")
    }

    /// The program that `wrap` is told to take.
    pub fn bin(&self) -> Option<&str> {
        let mut flags = self.wrap.iter();
        flags.find_map(|flag| flag.strip_prefix("--bin="))
    }

    /// Puts 0 in place of each part of a result that varies.
    pub fn mask(&self, result: &str) -> String {
        let varies = |c: char| c.is_ascii_hexdigit() || "-:.+TZ".contains(c);
        self.varies.iter().fold(result.into(), |text, marker| {
            let mut parts = text.split(marker);
            let first = parts.next().unwrap_or_default().to_owned();
            parts.fold(first, |masked, part| {
                format!("{masked}{marker}0{}", part.trim_start_matches(varies))
            })
        })
    }
}
