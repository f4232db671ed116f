//! The SDKs, their project templates and the WIT, which the binary carries so that none has to be
//! published.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::Problem;

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));

/// The folder in a project that Vivarium fills, and that version control ignores.
pub const FOLDER: &str = ".vivarium";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    Js,
    C,
}

impl Language {
    /// Returns the language's folder under the repository's `sdk/`.
    fn folder(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
            Self::C => "c",
        }
    }
}

/// Makes `.vivarium/sdk` and `.vivarium/wit` in the project match this binary's.
/// A folder that already does is not touched, so that nothing is rebuilt for it.
pub fn place(language: Language, project: &Path) -> Result<(), Problem> {
    let is_library =
        |(path, _): &(PathBuf, _)| !path.starts_with("template") && !path.starts_with("tests");
    let ours = project.join(FOLDER);
    mirror(
        under(language.folder()).filter(is_library).collect(),
        &ours.join("sdk"),
    )?;
    mirror(under("wit").collect(), &ours.join("wit"))
}

/// The whole WIT package as one file.
pub fn wit() -> String {
    let mut files: Vec<_> = under("wit")
        .map(|(_, bytes)| String::from_utf8_lossy(bytes))
        .collect();
    files.sort_by_key(|text| !text.starts_with("package "));
    files.join("\n")
}

/// The files of a new project, with their placeholders.
pub fn template(language: Language) -> impl Iterator<Item = (PathBuf, &'static [u8])> {
    under(Path::new(language.folder()).join("template"))
}

/// The embedded files in a folder, under the names that they have in a project.
fn under(folder: impl AsRef<Path>) -> impl Iterator<Item = (PathBuf, &'static [u8])> {
    let folder = Path::new("sdk").join(folder);
    FILES.iter().filter_map(move |&(path, bytes)| {
        let path = Path::new(path.strip_suffix(".tmpl").unwrap_or(path))
            .strip_prefix(&folder)
            .ok()?;
        let hidden = path.file_name()?.to_str()?.strip_prefix("dot-");
        Some((
            hidden.map_or_else(
                || path.into(),
                |name| path.with_file_name(format!(".{name}")),
            ),
            bytes,
        ))
    })
}

fn mirror(files: Vec<(PathBuf, &[u8])>, dir: &Path) -> Result<(), Problem> {
    if files
        .iter()
        .all(|(path, bytes)| fs::read(dir.join(path)).is_ok_and(|found| found == *bytes))
    {
        return Ok(());
    }
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(Problem::unwritable(dir, error));
        }
        _ => {}
    }
    for (path, bytes) in files.iter() {
        crate::file::write(&dir.join(path), bytes)?;
    }
    Ok(())
}
