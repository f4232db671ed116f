//! Where the things under test are, and folders to test them in.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn binary() -> PathBuf {
    let this_test = std::env::current_exe().unwrap();
    built(this_test.ancestors().nth(2).unwrap().join("vivarium"))
}

pub fn plugin(name: &str) -> PathBuf {
    built(checkout().join(format!("target/plugins/{name}.wasm")))
}

fn built(path: PathBuf) -> PathBuf {
    assert!(
        path.exists(),
        "{} is missing: run `make plugins`",
        path.display()
    );
    path
}

/// A program from `scripts/programs.txt`: the checkout's own copy, or else the one on PATH.
pub fn program(name: &str) -> PathBuf {
    let own = checkout().join(".tools/bin").join(name);
    if own.exists() { own } else { name.into() }
}

/// Every file in a folder, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// A temporary folder.
pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self::empty();
        for (name, content) in files {
            folder.write(name, content);
        }
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.join(name)).unwrap()
    }
}
