//! Noticing that a project's source has changed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, Result};
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::Notify;

/// How long to wait after a change, since an editor saves in several steps and several files.
const SETTLING: Duration = Duration::from_millis(100);
/// What toolchains, test runners and editors write, which must not cause another build.
const PRODUCTS: &[&str] = &[
    "target",
    "node_modules",
    "__pycache__",
    "venv",
    "package-lock.json",
    "nohup.out",
];
const PRODUCT_ENDINGS: &[&str] = &[".wasm", ".lock", ".log", ".egg-info", "~", "#"];

/// When each file was written, and its length.
type Stamps = BTreeMap<PathBuf, (SystemTime, u64)>;

pub struct Sources {
    root: PathBuf,
    /// Folders that the host or the plugin writes to.
    excluded: Vec<PathBuf>,
    watcher: RecommendedWatcher,
    notified: Arc<Notify>,
    seen: Stamps,
}

impl Sources {
    /// Starts watching a project. All the paths must be canonical.
    pub fn watch(root: PathBuf, excluded: Vec<PathBuf>) -> Result<Self> {
        let notified = Arc::new(Notify::new());
        let notifier = notified.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                notifier.notify_one();
            }
        });
        let watcher = watcher.context("cannot watch for changes")?;
        let mut sources = Self {
            root,
            excluded,
            watcher,
            notified,
            seen: Stamps::new(),
        };
        sources.seen = sources.scan()?;
        Ok(sources)
    }

    /// Resolves when the source differs from what it was when this last resolved.
    pub async fn changed(&mut self) -> Result<()> {
        loop {
            self.notified.notified().await;
            tokio::time::sleep(SETTLING).await;
            let now = self.scan()?;
            if now != self.seen {
                self.seen = now;
                return Ok(());
            }
        }
    }

    /// Watches folders one by one, since a recursive watch would cover the thousands in
    /// `node_modules`.
    fn scan(&mut self) -> Result<Stamps> {
        let mut stamps = Stamps::new();
        let mut folders = vec![self.root.clone()];
        while let Some(folder) = folders.pop() {
            match self.watcher.watch(&folder, RecursiveMode::NonRecursive) {
                Err(error)
                    if matches!(error.kind, notify::ErrorKind::MaxFilesWatch)
                        || folder == self.root =>
                {
                    return Err(error)
                        .with_context(|| format!("cannot watch {}", folder.display()));
                }
                // A folder that has just gone, or that cannot be read, holds no source.
                _ => {}
            }
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else {
                    continue;
                };
                if is_product(&path) || self.excluded.contains(&path) {
                    continue;
                }
                if metadata.is_dir() {
                    folders.push(path);
                } else {
                    stamps.insert(path, (metadata.modified()?, metadata.len()));
                }
            }
        }
        Ok(stamps)
    }
}

fn is_product(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || PRODUCTS.contains(&&*name)
        || PRODUCT_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn source_counts_in_folders_made_later_and_products_do_not() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let mut sources = Sources::watch(root.clone(), vec![root.join("out")]).unwrap();
        let write = |name: &str, text: &str| {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        };
        for name in [
            "target/a.rs",
            ".vivarium/a.py",
            "out/notes.txt",
            "a.wasm",
            "Cargo.lock",
            "src/a.rs~",
        ] {
            write(name, "");
        }
        for text in ["new", "changed"] {
            write("src/deep/a.rs", text);
            tokio::time::timeout(Duration::from_secs(60), sources.changed())
                .await
                .unwrap()
                .unwrap();
            assert_eq!(
                sources.seen.keys().collect::<Vec<_>>(),
                [&root.join("src/deep/a.rs")]
            );
        }
    }
}
