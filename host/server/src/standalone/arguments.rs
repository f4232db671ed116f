//! A server's usual command line names folders of this machine, which a sandbox has only if they
//! are given as well.

use std::path::Path;

use vivarium_policy::{Folder, Policy};
use vivarium_protocol::Printable;

/// This only warns, since nothing says that the plugin takes such an argument for a folder.
pub fn warn_of_unseen_folders(policy: &Policy) {
    for argument in policy
        .args
        .iter()
        .filter(|argument| argument.starts_with(['/', '.']))
    {
        let path = Path::new(argument);
        let is_seen = policy.folders.iter().any(|folder| match &folder.name {
            Some(name) => path.starts_with(format!("/{name}")),
            None => path.starts_with(&folder.path),
        });
        let Some(real) = path
            .canonicalize()
            .ok()
            .filter(|real| !is_seen && real.is_dir())
        else {
            continue;
        };
        let holds = |folder: &Folder| folder.name.is_none() && real.starts_with(&folder.path);
        let real = real.display();
        let way_out = if policy.folders.iter().any(holds) {
            format!("It knows that one only as {real}, so write that")
        } else {
            format!("To give it: --dir {real} -- {real}")
        };
        tracing::warn!(
            "{}",
            Printable::line(&format!(
                "The plugin cannot see the folder `{argument}`. {way_out}"
            ))
        );
    }
}
