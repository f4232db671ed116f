//! A temporary folder for tests.

use std::{fs, path::Path};

use crate::place::Place;

pub struct Tree(tempfile::TempDir);

impl Tree {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        files
            .iter()
            .for_each(|(path, content)| tree.put(path, content));
        tree
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn place(&self, path: &str) -> Place {
        Place::new(self.root(), path).unwrap()
    }
}
