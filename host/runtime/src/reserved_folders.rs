//! The host's own folders, which no plugin may be given.

use std::path::{Path, PathBuf};

use vivarium_policy::{Access, Folder};

use crate::DeployError;

pub(crate) struct ReservedFolders {
    data: PathBuf,
    cache: PathBuf,
}

impl ReservedFolders {
    pub fn new(data: &Path, cache: &Path) -> Self {
        Self {
            data: resolve(data),
            cache: resolve(cache),
        }
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    /// Refuses a folder that holds one of the host's, or lies within one.
    pub fn check(&self, folder: &Folder, blobs: Option<&Path>) -> Result<(), DeployError> {
        let check = |ours: &Path, holds, how| {
            if folder.path.starts_with(ours) || ours.starts_with(&folder.path) {
                return Err(DeployError::Overlap {
                    folder: folder.path.clone(),
                    ours: ours.into(),
                    holds,
                    how,
                });
            }
            Ok(())
        };
        let holds = "the data folder, with every plugin's state and token";
        check(&self.data, holds, "--data")?;
        if let Some(blobs) = blobs {
            let holds = "the folder of every plugin's blobs";
            check(&resolve(blobs), holds, "--blobs")?;
        }
        if folder.access == Access::Write {
            let holds = "the cache of compiled code, which the host trusts";
            check(&self.cache, holds, "VIVARIUM_CACHE")?;
        }
        Ok(())
    }
}

/// The real path of a folder that may not exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = path.ancestors().find_map(|base| {
        Some(
            base.canonicalize()
                .ok()?
                .join(path.strip_prefix(base).ok()?),
        )
    });
    real.unwrap_or(path).components().collect()
}
