//! A server's usual command line and variables name folders of this machine, in any way that a
//! shell understands. The sandbox has a folder only if it is given, and under one path.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use vivarium_control::WrittenPolicy;
use vivarium_policy::{Folder, Policy};
use vivarium_protocol::Printable;
use vivarium_runtime::resolve;

use crate::paths::locate;

/// Rewrites the paths that lead into a given folder by a way that the sandbox lacks: a link, `~` or
/// the working folder.
pub struct Respelling<'a> {
    pub written: &'a WrittenPolicy,
    /// The policy's folders, with their real paths.
    pub folders: &'a [Folder],
    /// Where a relative path starts.
    pub base: &'a Path,
}

impl Respelling<'_> {
    pub fn arguments(&self) -> Vec<String> {
        let (mut respelled, mut follows_option) = (Vec::new(), false);
        for argument in self.written.args.iter() {
            let is_option = argument.starts_with('-');
            let (start, value) = match argument.find('=').filter(|_| is_option) {
                Some(at) => argument.split_at(at + 1),
                None => ("", argument.as_str()),
            };
            // A bare word is a path if `--dir` has it too, unless it may be an option's value.
            let is_given = !is_option && !follows_option && self.is_given(value);
            let seen = (is_given || self.is_path(value)).then(|| self.as_seen(value));
            respelled.push(format!(
                "{start}{}",
                seen.flatten().as_deref().unwrap_or(value)
            ));
            follows_option = is_option && start.is_empty();
        }
        respelled
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.written.env.clone();
        for value in variables.values_mut().filter(|value| self.is_path(value)) {
            if let Some(seen) = self.as_seen(value) {
                *value = seen;
            }
        }
        variables
    }

    fn is_given(&self, text: &str) -> bool {
        let mut places = self.written.dir.iter().map(|entry| Folder::split(entry).1);
        places.any(|place| Path::new(place) == Path::new(text))
    }

    fn is_path(&self, text: &str) -> bool {
        match Path::new(text).components().next() {
            // A server that is given a home expands this by itself.
            Some(Component::Normal(first)) => {
                first == "~" && !self.written.env.contains_key("HOME")
            }
            first => first.is_some(),
        }
    }

    /// Gives None for a path that the server can use as it is, or that is in no given folder.
    fn as_seen(&self, text: &str) -> Option<String> {
        if is_seen(&Path::new("/").join(text), self.folders) {
            return None;
        }
        let real = resolve(&locate(text, self.base));
        let holders = self.folders.iter().filter(|it| real.starts_with(&it.path));
        let folder = holders.max_by_key(|it| it.path.as_os_str().len())?;
        let rest = real.strip_prefix(&folder.path).ok()?;
        let seen: PathBuf = Path::new(&folder.guest_path())
            .join(rest)
            .components()
            .collect();
        // A server may put a name straight after a final slash.
        let end = if text.ends_with('/') && seen != Path::new("/") {
            "/"
        } else {
            ""
        };
        Some(format!("{}{end}", seen.to_str()?))
    }
}

fn is_seen(path: &Path, folders: &[Folder]) -> bool {
    folders.iter().any(|it| path.starts_with(it.guest_path()))
}

/// This only warns, since nothing says that the plugin takes such an argument for a folder.
pub(crate) fn warn_of_unseen_folders(policy: &Policy) {
    for argument in policy.args.iter().filter(|it| it.starts_with(['/', '.'])) {
        let path = Path::new(argument);
        let real = path.canonicalize().ok();
        if let Some(real) = real.filter(|real| real.is_dir() && !is_seen(path, &policy.folders)) {
            let real = real.display();
            let text = format!(
                "The plugin cannot see the folder `{argument}`. To give it: --dir {real} -- {real}"
            );
            tracing::warn!("{}", Printable::line(&text));
        }
    }
}
