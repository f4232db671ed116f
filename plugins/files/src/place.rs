use std::{
    borrow::Cow,
    fmt, fs, io,
    path::{Path, PathBuf},
};

use vivarium_sdk::{Error, ErrorKind, Result};

/// A path that, going by its spelling, is inside the folder.
#[derive(Debug)]
pub struct Place {
    pub root: PathBuf,
    pub full: PathBuf,
    relative: String,
}

impl Place {
    pub fn new(root: impl AsRef<Path>, path: &str) -> Result<Self> {
        let outside = |why| {
            Error::new(
                ErrorKind::Denied,
                format!("{path:?} is outside the folder: {why}"),
            )
        };
        if path.starts_with('/') {
            return Err(outside(
                "give a path relative to it, such as \"docs/notes.md\"",
            ));
        }
        if path.contains('\0') {
            return Err(Error::invalid(format!(
                "{path:?} is not a path: it holds a NUL character"
            )));
        }
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => {
                    _ = parts
                        .pop()
                        .ok_or_else(|| outside("`..` cannot go above it"))?
                }
                name => parts.push(name),
            }
        }
        let root = root.as_ref().to_owned();
        let full = parts
            .iter()
            .fold(root.clone(), |full, part| full.join(part));
        Ok(Self {
            root,
            full,
            relative: if parts.is_empty() {
                ".".into()
            } else {
                parts.join("/")
            },
        })
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.relative.rsplit('/').next().unwrap_or_default()
    }

    /// Of whatever a symbolic link leads to.
    pub fn metadata(&self) -> Result<fs::Metadata> {
        fs::metadata(&self.full).map_err(|error| self.explain(error))
    }

    pub fn explain(&self, error: io::Error) -> Error {
        let through_link = || {
            self.full
                .ancestors()
                .take_while(|part| *part != self.root)
                .any(Path::is_symlink)
        };
        match error.kind() {
            io::ErrorKind::NotFound => Error::not_found(format!("{self} does not exist")),
            io::ErrorKind::NotADirectory | io::ErrorKind::AlreadyExists => Error::invalid(format!(
                "a file is in the way of {self}, where a folder should be"
            )),
            io::ErrorKind::PermissionDenied if through_link() => Error::new(
                ErrorKind::Denied,
                format!(
                    "{self} is refused: a symbolic link may not be absolute or lead outside the folder ({error})"
                ),
            ),
            _ => {
                let error = Error::from(error);
                Error::new(error.kind(), format!("{self}: {error}"))
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.relative)
    }
}

/// A name for a line of a listing. It is quoted if it could pass for several lines.
pub fn one_line(name: &str) -> Cow<'_, str> {
    if name.contains(char::is_control) {
        format!("{name:?}").into()
    } else {
        name.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_leave_the_folder_are_refused() {
        for path in [
            "..",
            "../x",
            "a/../../x",
            "/etc/passwd",
            "/root/x",
            "./..//x",
        ] {
            assert_eq!(
                Place::new("/root", path).unwrap_err().kind(),
                ErrorKind::Denied,
                "{path}"
            );
        }
    }

    #[test]
    fn other_spellings_reach_the_same_place() {
        for (path, full) in [
            ("", "/root"),
            ("./a//b/", "/root/a/b"),
            ("a/../b", "/root/b"),
            ("..a", "/root/..a"),
        ] {
            assert_eq!(Place::new("/root", path).unwrap().full, Path::new(full));
        }
    }
}
