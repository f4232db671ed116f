//! What a path leads to: one of the host's folders, a packaged file, or a folder that exists only
//! because it leads to those.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash as _, Hasher as _},
    sync::LazyLock,
};

use wasip2::filesystem::{
    preopens,
    types::{Descriptor, DescriptorFlags, DescriptorType, ErrorCode, OpenFlags, PathFlags},
};

use super::{
    Fault,
    metadata::{self, Details, FILE, FOLDER, LINK},
};

const PACKAGE: &str = "/wrapped";
const MAX_LINKS: usize = 40;
const WRITE: u32 = 2;
const EXECUTE: u32 = 1;

/// Where a packaged file lies in the attachment.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u32,
    pub length: u32,
}

thread_local! {
    static PACKAGED: RefCell<BTreeMap<String, Span>> = RefCell::default();
}

/// The host's folders, by paths with no slash at the end. The innermost come first.
static GIVEN: LazyLock<Vec<(Descriptor, String)>> = LazyLock::new(|| {
    let mut given = preopens::get_directories();
    for (_, path) in &mut given {
        path.truncate(path.trim_end_matches('/').len());
    }
    given.sort_by_key(|(_, path)| std::cmp::Reverse(path.len()));
    given
});

pub enum Entry<'a> {
    /// A folder of the host's, and the rest of the path.
    Given(&'static Descriptor, &'a str),
    Packaged(Span),
    Way,
}

/// An absolute path with no `.`, `..` or slash at the end, so that the root is empty.
pub struct Path(String);

pub fn package(path: String, span: Span) {
    PACKAGED.with_borrow_mut(|files| files.insert(path, span));
}

impl Path {
    pub fn new(text: &str) -> Self {
        let cleaned = String::from_utf8(crate::paths::clean(text.as_bytes()));
        Self(cleaned.ok().filter(|path| path != "/").unwrap_or_default())
    }

    pub fn as_str(&self) -> &str {
        if self.0.is_empty() { "/" } else { &self.0 }
    }

    fn below(&self, folder: &str) -> Option<&str> {
        match self.0.strip_prefix(folder)? {
            "" => Some("."),
            rest => rest.strip_prefix('/'),
        }
    }

    fn given(&self) -> Option<(&'static Descriptor, &'static str, &str)> {
        if self.below(PACKAGE).is_some() {
            return None;
        }
        let mut folders = GIVEN.iter();
        folders.find_map(|(folder, root)| Some((folder, root.as_str(), self.below(root)?)))
    }

    fn is_way(&self) -> bool {
        let prefix = format!("{}/", self.0);
        GIVEN.iter().any(|(_, path)| path.starts_with(&prefix))
            || PACKAGED.with_borrow(|files| {
                let next = files.range(prefix.clone()..).next();
                next.is_some_and(|(path, _)| path.starts_with(&prefix))
            })
    }

    pub fn entry(&self) -> Result<Entry<'_>, Fault> {
        if let Some((folder, _, rest)) = self.given() {
            Ok(Entry::Given(folder, rest))
        } else if let Some(span) = PACKAGED.with_borrow(|files| files.get(&self.0).copied()) {
            Ok(Entry::Packaged(span))
        } else if self.is_way() {
            Ok(Entry::Way)
        } else {
            Err(ErrorCode::NoEntry.into())
        }
    }

    /// The host's folder in which this path can be made or changed, and the rest of the path.
    pub fn changeable(&self) -> Result<(&'static Descriptor, &str), Fault> {
        match self.given() {
            Some((folder, _, rest)) => Ok((folder, rest)),
            None if self.below(PACKAGE).is_some() => Err(Fault::Packaged),
            None => Err(Fault::Outside),
        }
    }

    /// One of the host's folders may hide the way to another, as `/tmp` hides `/tmp/a` on the way
    /// to `/tmp/a/b`.
    fn or_way<T>(&self, found: Result<T, ErrorCode>, way: impl FnOnce() -> T) -> Result<T, Fault> {
        match found {
            Err(ErrorCode::NoEntry) if self.is_way() => Ok(way()),
            found => Ok(found?),
        }
    }

    fn made_up(&self, mode: u32, size: u32) -> Details {
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        Details {
            inode: hasher.finish() >> 16,
            links: 1,
            size: size.into(),
            blocks: size.div_ceil(512).into(),
            mode,
            is_owned: true,
            ..Details::default()
        }
    }

    pub fn status(&self, follow_link: bool) -> Result<Details, Fault> {
        let way = || self.made_up(FOLDER | 0o755, 0);
        match self.entry()? {
            Entry::Given(folder, rest) => {
                self.or_way(metadata::status_at(folder, rest, follow_link), way)
            }
            Entry::Packaged(span) => Ok(self.made_up(FILE | 0o644, span.length)),
            Entry::Way => Ok(way()),
        }
    }

    pub fn access(&self, wanted: u32) -> Result<(), Fault> {
        match self.entry()? {
            Entry::Given(folder, rest) => {
                self.or_way(metadata::access_at(folder, rest, wanted), || ())
            }
            _ if wanted & WRITE != 0 => self.changeable().map(drop),
            Entry::Packaged(_) if wanted & EXECUTE != 0 => Err(ErrorCode::Access.into()),
            _ => Ok(()),
        }
    }

    pub fn read_link(&self) -> Result<String, Fault> {
        match self.entry()? {
            Entry::Given(folder, rest) => Ok(folder.readlink_at(rest)?),
            _ => Err(ErrorCode::Invalid.into()),
        }
    }

    pub fn real(self) -> Result<Self, Fault> {
        let mut path = self;
        for _ in 0..MAX_LINKS {
            let Some((folder, root, rest)) = path.given() else {
                path.entry()?;
                return Ok(path);
            };
            match metadata::real_path_at(folder, rest) {
                Err(ErrorCode::NotPermitted) => path = path.through_first_link(root, rest)?,
                found => {
                    let real = path.or_way(found, || rest.to_owned())?;
                    return Ok(Self::new(&format!("{root}/{real}")));
                }
            }
        }
        Err(ErrorCode::Loop.into())
    }

    /// A link that leads out of its folder may lead into another of the host's.
    fn through_first_link(&self, root: &str, rest: &str) -> Result<Self, Fault> {
        let mut walked = root.to_owned();
        for name in rest.split('/') {
            let next = Self(format!("{walked}/{name}"));
            if next.status(false)?.kind() == LINK {
                let (target, tail) = (next.read_link()?, &self.0[next.0.len()..]);
                return Ok(Self::new(&format!("{walked}/{target}{tail}")));
            }
            walked = next.0;
        }
        Err(ErrorCode::NotPermitted.into())
    }

    pub fn list(&self) -> Result<Vec<(String, DescriptorType)>, Fault> {
        match self.entry()? {
            Entry::Given(folder, rest) => self.or_way(list(folder, rest), || self.list_way()),
            Entry::Packaged(_) => Err(ErrorCode::NotDirectory.into()),
            Entry::Way => Ok(self.list_way()),
        }
    }

    fn list_way(&self) -> Vec<(String, DescriptorType)> {
        let prefix = format!("{}/", self.0);
        PACKAGED.with_borrow(|files| {
            let packaged = files.range(prefix.clone()..).map(|(path, _)| path);
            let packaged = packaged.map_while(|path| path.strip_prefix(&prefix));
            let given = GIVEN.iter().map(|(_, path)| path.strip_prefix(&prefix));
            let paths = packaged.chain(given.flatten());
            let names: BTreeSet<_> = paths.filter_map(|rest| rest.split('/').next()).collect();
            let kind = |name| {
                if files.contains_key(&format!("{prefix}{name}")) {
                    DescriptorType::RegularFile
                } else {
                    DescriptorType::Directory
                }
            };
            let entries = names.into_iter().map(|name| (name.into(), kind(name)));
            entries.collect()
        })
    }
}

fn list(folder: &Descriptor, path: &str) -> Result<Vec<(String, DescriptorType)>, ErrorCode> {
    let (how, rights) = (OpenFlags::DIRECTORY, DescriptorFlags::READ);
    let opened = folder.open_at(PathFlags::SYMLINK_FOLLOW, path, how, rights)?;
    let (listing, mut entries) = (opened.read_directory()?, Vec::new());
    while let Some(entry) = listing.read_directory_entry()? {
        entries.push((entry.name, entry.type_));
    }
    entries.sort_unstable_by(|left, right| left.0.cmp(&right.0));
    Ok(entries)
}
