use std::path::{Path, PathBuf};

use vivarium_policy::Manifest;

use crate::{Build, Error, MAX_PLUGIN_BYTES, Problem, Progress, file, toolchain};

const MANIFEST_FILE: &str = "plugin.toml";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// A folder that holds a plugin's source and its `plugin.toml`.
pub struct Project {
    pub dir: PathBuf,
    pub manifest: Manifest,
    /// `plugin.toml` as it was written.
    pub manifest_text: String,
}

impl Project {
    /// Reads and checks `plugin.toml`, and runs no toolchain. `dir` may also name that file itself.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let mut dir = dir.as_ref();
        if dir.ends_with(MANIFEST_FILE) && !dir.is_dir() {
            dir = dir
                .parent()
                .filter(|parent| !parent.as_os_str().is_empty())
                .unwrap_or(Path::new("."));
        }
        let path = dir.join(MANIFEST_FILE);
        let manifest_text =
            file::read_text(&path, MAX_MANIFEST_BYTES).map_err(|problem| match problem {
                Problem::Missing if !dir.exists() => Problem::NoFolder.at(dir),
                Problem::Missing | Problem::Folder => Problem::NoProject.at(dir),
                other => other.at(&path),
            })?;

        let manifest =
            Manifest::parse(&manifest_text).map_err(|error| Problem::Manifest(error).at(&path))?;
        Ok(Self {
            dir: dir.to_owned(),
            manifest,
            manifest_text,
        })
    }

    /// Builds the component, with nothing embedded yet. With `debug`, it keeps what stack traces
    /// need.
    pub fn compile(
        &self,
        debug: bool,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Vec<u8>, Error> {
        let dir = self
            .dir
            .canonicalize()
            .map_err(|error| Problem::Unreadable(error).at(&self.dir))?;
        let build = Build {
            dir: &dir,
            debug,
            progress,
        };
        let _turn = build.take_turn().map_err(|problem| problem.at(&self.dir))?;
        let artifact = match &self.manifest.build {
            Some(recipe) => toolchain::custom::compile(&build, recipe),
            None => toolchain::compile(&build),
        };
        let artifact = artifact.map_err(|problem| problem.at(&dir))?;
        file::read(&artifact, MAX_PLUGIN_BYTES).map_err(|problem| problem.at(&artifact))
    }
}
