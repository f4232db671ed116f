//! Finding the databases in the folder.

use std::{
    collections::VecDeque,
    fmt, fs, io,
    path::{Component, Path, PathBuf},
};

use vivarium_sdk::{Context as _, Error, ErrorKind, Result, tool};

/// Where the host shows the folder named `root`.
const ROOT: &str = "/root";
const EXTENSIONS: [&str; 4] = ["db", "db3", "sqlite", "sqlite3"];
const MAX_VISITED: usize = 20_000;
const MAX_LISTED: usize = 500;

pub struct Database {
    /// Relative to the folder.
    pub name: String,
    /// With no symbolic links, since SQLite keeps its other files beside the real one.
    pub path: PathBuf,
}

impl Database {
    /// The database of this name, or with no name the only one.
    pub fn find(name: Option<String>) -> Result<Self> {
        let database = Self::named(name.map_or_else(only_name, Ok)?)?;
        if !database.path.is_file() {
            return Err(Error::not_found(format!(
                "There is no database {database}. `list_databases` names them"
            )));
        }
        Ok(database)
    }

    /// It need not exist.
    pub fn named(name: String) -> Result<Self> {
        let parts = Path::new(&name)
            .components()
            .filter(|part| *part != Component::CurDir);
        if !parts
            .clone()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            let message = format!(
                "{name:?} is outside the folder: give a path within it, such as \"shop.db\""
            );
            return Err(Error::new(ErrorKind::Denied, message));
        }
        let name = parts.collect::<PathBuf>().to_string_lossy().into_owned();
        let path = Path::new(root()?).join(&name);
        match fs::canonicalize(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                Ok(Self { name, path })
            }
            real => Ok(Self {
                path: real.context(format_args!("Cannot open {name:?}"))?,
                name,
            }),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)
    }
}

/// A file that goes with a database, such as its `-journal`.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn root() -> Result<&'static str> {
    let message = "The plugin has no folder. Start it with:  --dir root=PATH";
    Path::new(ROOT)
        .is_dir()
        .then_some(ROOT)
        .ok_or_else(|| Error::new(ErrorKind::Denied, message))
}

fn only_name() -> Result<String> {
    match list()? {
        Listing {
            names,
            is_whole: true,
        } if names.len() == 1 => Ok(names.concat()),
        Listing { names, .. } if names.is_empty() => Err(Error::not_found(
            "No file named *.db, *.db3, *.sqlite or *.sqlite3 was found in the folder. Give `database`",
        )),
        Listing { names, .. } => Err(Error::invalid(format!(
            "Give `database`, such as one of {:?}",
            &names[..names.len().min(20)]
        ))),
    }
}

pub struct Listing {
    pub names: Vec<String>,
    is_whole: bool,
}

/// Shallow folders first, so that a limit loses the least.
pub fn list() -> Result<Listing> {
    let (mut names, mut visited) = (Vec::new(), 0);
    let mut folders = VecDeque::from([PathBuf::from(root()?)]);
    let mut is_whole = true;
    while let Some(folder) = folders.pop_front().filter(|_| is_whole) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            visited += 1;
            is_whole = visited <= MAX_VISITED && names.len() < MAX_LISTED;
            if !is_whole {
                break;
            }
            let (path, name) = (entry.path(), entry.file_name());
            if name.as_encoded_bytes().starts_with(b".") || name == "node_modules" {
                continue;
            }
            let extension = path.extension().unwrap_or_default();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(path);
            } else if EXTENSIONS
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
            {
                names.push(path.strip_prefix(ROOT)?.to_string_lossy().into_owned());
            }
        }
    }
    names.sort();
    Ok(Listing { names, is_whole })
}

/// List the databases in the folder: the files named *.db, *.db3, *.sqlite or *.sqlite3.
#[tool(
    title = "List databases",
    class = "files",
    read_only,
    open_world = false
)]
fn list_databases() -> Result<String> {
    let Listing { names, is_whole } = list()?;
    let mut lines: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
    if !is_whole {
        lines.push(
            "The folder is too large to list whole. Any other database can still be named.".into(),
        );
    }
    Ok(if lines.is_empty() {
        "There are none.".into()
    } else {
        lines.join("\n")
    })
}
