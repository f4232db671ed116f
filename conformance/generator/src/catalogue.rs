//! A specification's requirements, as a folder of TOML files.

use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use serde::{Deserialize, de::DeserializeOwned};

const HEADER: &str = "catalogue.toml";

pub struct Catalogue {
    /// That of its folder, with which every id starts.
    pub name: String,
    pub header: Header,
    pub rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub title: String,
    pub about: String,
    pub revisions: Vec<String>,
    /// Who can be bound, and which part of Vivarium that is.
    pub parties: BTreeMap<String, String>,
    /// The kinds of waiver.
    #[serde(default)]
    pub groups: BTreeMap<String, String>,
    #[serde(rename = "section")]
    pub sections: Vec<Section>,
}

/// How often the specification uses each level's keywords in a section.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    pub name: String,
    /// None means that the counts hold for the catalogue as a whole.
    pub revision: Option<String>,
    pub must: usize,
    pub should: usize,
    /// Why the rows do not number the same.
    pub note: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub id: String,
    pub section: String,
    pub level: Level,
    pub party: String,
    pub text: String,
    /// Empty means all of the catalogue's.
    #[serde(default)]
    pub revisions: Vec<String>,
    #[serde(default)]
    pub tests: Vec<String>,
    pub waived: Option<String>,
    pub group: Option<String>,
    pub open: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    Must,
    Should,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Must {
            "MUST"
        } else {
            "SHOULD"
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Area {
    pub row: Vec<Row>,
}

impl Catalogue {
    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        entries(folder)?
            .iter()
            .filter(|path| path.is_dir())
            .map(|path| Self::read(path))
            .collect()
    }

    fn read(folder: &Path) -> Result<Self> {
        let is_area = |path: &PathBuf| {
            path.extension().is_some_and(|kind| kind == "toml") && !path.ends_with(HEADER)
        };
        let mut rows = Vec::new();
        for path in entries(folder)?.into_iter().filter(is_area) {
            rows.extend(parse::<Area>(&path)?.row);
        }
        let header: Header = parse(&folder.join(HEADER))?;
        rows.sort_by_key(|row| {
            header
                .sections
                .iter()
                .position(|section| section.holds(row))
        });
        Ok(Self {
            name: folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            header,
            rows,
        })
    }

    /// The number of MUST rows and of SHOULD rows.
    pub fn count(&self, section: &Section) -> [usize; 2] {
        let count = |level| {
            self.rows
                .iter()
                .filter(|row| row.level == level && section.holds(row))
                .count()
        };
        [Level::Must, Level::Should].map(count)
    }
}

impl Section {
    /// `5` holds `5.4`, and `basic` holds `basic/lifecycle` and `basic#errors`.
    pub fn holds(&self, row: &Row) -> bool {
        let rest = row.section.strip_prefix(&self.name);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/', '#']))
            && (row.revisions.is_empty()
                || self
                    .revision
                    .as_ref()
                    .is_none_or(|own| row.revisions.contains(own)))
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.with_context(|| format!("cannot list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    toml::from_str(&text).with_context(|| format!("in {}", path.display()))
}
