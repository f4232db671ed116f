use std::{
    collections::{BTreeMap, HashSet},
    fs, io,
    path::Path,
};

use vivarium_sdk::{Event, Result, serde_json::json};

use super::snapshot::{Snapshot, Stamp};
use crate::{place::one_line, walk};

/// How many paths an event names, and how many top folders it counts the rest by.
const NAMED_PATHS: usize = 50;
const NAMED_FOLDERS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Created,
    Modified,
    Deleted,
}

/// Paths and their new stamps.
pub type Files = BTreeMap<String, Option<Stamp>>;

/// How the folder differs from a snapshot.
#[derive(Default)]
pub struct Changes {
    files: BTreeMap<Kind, Files>,
    /// Still there, but no longer watched.
    pub now_ignored: Vec<String>,
}

impl Changes {
    /// None if the folder holds more than `most` files.
    pub fn find(root: &Path, snapshot: &Snapshot, most: usize) -> Option<Self> {
        let mut changes = Self::default();
        let mut seen = HashSet::new();
        let mut saw_everything = true;
        for entry in walk::walk(root, false) {
            if entry.as_ref().is_ok_and(walk::is_folder) {
                continue;
            }
            let Ok((metadata, entry)) = entry.and_then(|entry| Ok((entry.metadata()?, entry)))
            else {
                saw_everything = false;
                continue;
            };
            if seen.len() == most {
                return None;
            }
            let (path, stamp) = (walk::relative(&entry, root), Stamp::of(&metadata));
            match snapshot.get(&path) {
                None => changes.add(Kind::Created, &path, Some(stamp)),
                Some(old) if old != stamp => changes.add(Kind::Modified, &path, Some(stamp)),
                Some(_) => {}
            }
            seen.insert(path);
        }
        // The walk also misses a file that is newly ignored, or in a folder that cannot be read just now.
        for path in snapshot.paths().filter(|path| !seen.contains(*path)) {
            match fs::symlink_metadata(root.join(path))
                .map(|metadata| metadata.is_dir())
                .map_err(|error| error.kind())
            {
                Ok(true) | Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    changes.add(Kind::Deleted, path, None);
                }
                _ if saw_everything => changes.now_ignored.push(path.clone()),
                _ => {}
            }
        }
        Some(changes)
    }

    fn add(&mut self, kind: Kind, path: &str, stamp: Option<Stamp>) {
        self.files
            .entry(kind)
            .or_default()
            .insert(path.into(), stamp);
    }

    pub fn take(&mut self, kind: Kind) -> Files {
        self.files.remove(&kind).unwrap_or_default()
    }
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Created, Self::Modified, Self::Deleted];

    pub fn event(self, files: &Files) -> Result<Event> {
        let (verb, tag) = match self {
            Self::Created => ("Created", "files:created"),
            Self::Modified => ("Modified", "files:modified"),
            Self::Deleted => ("Deleted", "files:deleted"),
        };
        let named: Vec<_> = files.keys().take(NAMED_PATHS).collect();
        let mut lines: Vec<_> = named
            .iter()
            .map(|path| one_line(path).into_owned())
            .collect();
        lines.extend(count_by_folder(files.keys().skip(NAMED_PATHS)));
        let text = match files.len() {
            1 => format!("{verb} {}", lines.concat()),
            count => format!("{verb} {count} files:\n{}", lines.join("\n")),
        };
        Event::text(text)
            .tag(tag)
            .origin(&json!({ "paths": named, "count": files.len() }))
    }
}

fn count_by_folder<'a>(paths: impl Iterator<Item = &'a String>) -> Vec<String> {
    let (mut folders, mut elsewhere) = (BTreeMap::<_, usize>::new(), 0);
    for path in paths {
        match path.split_once('/') {
            Some((top, _)) if folders.len() < NAMED_FOLDERS || folders.contains_key(top) => {
                *folders.entry(top).or_default() += 1;
            }
            _ => elsewhere += 1,
        }
    }
    let counted = folders
        .iter()
        .map(|(top, count)| format!("[and {count} more in {}/]", one_line(top)));
    counted
        .chain((elsewhere > 0).then(|| format!("[and {elsewhere} more]")))
        .collect()
}
