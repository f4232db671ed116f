//! The crates keep to docs/internals/architecture.md.

use std::fs;

use crate::harness::{checkout, files_under};

/// Libraries that only some crates may use.
const CONFINED: &[(&str, &[&str])] = &[
    ("wasmtime", &["sandbox"]),
    ("rusqlite", &["store"]),
    ("tokio-postgres", &["store"]),
    ("object_store", &["store"]),
    ("axum", &["gateway", "console"]),
    ("tokio-tungstenite", &["agent", "egress", "gateway"]),
    ("clap", &["cli"]),
];
const PURE: [&str; 2] = ["protocol", "policy"];
const WAYS_OUT: [&str; 7] = [
    "tokio",
    "fs::",
    "env::",
    "process::",
    "Tcp",
    "Udp",
    "println!",
];

struct Crate {
    name: String,
    manifest: String,
    source: String,
}

impl Crate {
    /// In the order of the table in docs/internals/architecture.md.
    fn all() -> Vec<Self> {
        let page = fs::read_to_string(checkout().join("docs/internals/architecture.md")).unwrap();
        let rows = page.split_once("| `host/` |").unwrap().1.lines().skip(2);
        let all: Vec<_> = rows
            .map_while(|row| row.split('`').nth(1))
            .map(Self::read)
            .collect();
        assert_eq!(
            all.len(),
            fs::read_dir(checkout().join("host")).unwrap().count(),
            "the table lacks a crate"
        );
        all
    }

    fn read(name: &str) -> Self {
        let folder = checkout().join("host").join(name);
        let files = files_under(&folder.join("src")).into_iter();
        let source = files
            .map(|file| fs::read_to_string(file).unwrap())
            .collect();
        Self {
            name: name.into(),
            manifest: fs::read_to_string(folder.join("Cargo.toml")).unwrap(),
            source,
        }
    }

    fn dependencies(&self) -> impl Iterator<Item = &str> {
        let lines = self
            .manifest
            .split_once("\n[dependencies]\n")
            .unwrap()
            .1
            .lines();
        lines
            .take_while(|line| !line.starts_with('['))
            .filter_map(|line| line.split(['.', ' ', '#']).next())
            .filter(|name| !name.is_empty())
    }
}

#[test]
fn each_crate_uses_only_those_above_it_and_the_libraries_of_its_job() {
    let crates = Crate::all();
    for (index, this @ Crate { name, .. }) in crates.iter().enumerate() {
        for dependency in this.dependencies() {
            if let Some(ours) = dependency.strip_prefix("vivarium-") {
                assert!(
                    crates[..index].iter().any(|above| above.name == ours),
                    "{name} uses {ours}"
                );
            }
            for (_, users) in CONFINED
                .iter()
                .filter(|(library, _)| dependency.starts_with(library))
            {
                assert!(users.contains(&&**name), "{name} uses {dependency}");
            }
        }
        for way in WAYS_OUT.iter().filter(|_| PURE.contains(&&**name)) {
            assert!(
                !this.source.contains(way),
                "{name} does no I/O, but has {way}"
            );
        }
    }
}

#[test]
fn each_dependency_is_used() {
    let mut unused = Vec::new();
    for this in Crate::all() {
        let is_used = |name: &&str| {
            ["::", "\""]
                .iter()
                .any(|next| this.source.contains(&(name.replace('-', "_") + next)))
        };
        unused.extend(
            this.dependencies()
                .filter(|name| !is_used(name))
                .map(|name| format!("{}: {name}", this.name)),
        );
    }
    assert_eq!(unused, [""; 0]);
}

#[test]
fn each_library_says_that_it_is_internal() {
    for Crate { name, manifest, .. } in Crate::all().iter().filter(|this| this.name != "cli") {
        assert!(
            manifest.contains("description = \"Internal to Vivarium, with no stable API: "),
            "{name}"
        );
    }
}
