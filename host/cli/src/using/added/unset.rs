//! `add --unset`: taking away what a plugin was added with.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use vivarium_policy::{Folder, Name};
use vivarium_runtime::resolve;
use vivarium_server::paths::{locate, working_folder};

use crate::flags::PolicyFlags;

/// What `--unset` takes to stop checking signatures.
pub const TRUST: &str = "trust";

/// Takes away what one `--unset FLAG[=WHICH]` names.
pub fn unset(kept: &mut PolicyFlags, secrets: &mut BTreeSet<Name>, text: &str) -> Result<()> {
    // The keys are not among the flags, and were dropped before the plugin was loaded.
    if text == TRUST {
        return Ok(());
    }
    let (flag, which) = text
        .split_once('=')
        .map_or((text, None), |(flag, which)| (flag, Some(which)));
    let mut secret_names: Vec<_> = secrets.iter().map(Name::to_string).collect();
    let values = match flag {
        "dir" => &mut kept.dir,
        "net" => &mut kept.net,
        "set" => &mut kept.set,
        "env" => &mut kept.env,
        "header" => &mut kept.header,
        "limit" => &mut kept.limit,
        "tool" => &mut kept.tool,
        "allow" => &mut kept.allow,
        "secret-in" => &mut kept.secret_in,
        "args" => &mut kept.args,
        "secret" => &mut secret_names,
        _ => bail!(
            "--unset {text}: start with dir, net, set, env, header, limit, tool, allow, secret, secret-in or args, or give trust alone\n  \
             For a setting:  --unset set={flag}"
        ),
    };
    match which {
        None => values.clear(),
        Some(which) => {
            let is_named = |value: &String| {
                value == which
                    || key(value) == which
                    || (flag == "dir" && is_same_folder(value, which))
            };
            if !values.iter().any(is_named) {
                let has: Vec<_> = values.iter().map(|value| key(value)).collect();
                let has = if has.is_empty() {
                    "none".into()
                } else {
                    has.join(", ")
                };
                bail!("--unset {text}: it was not added with that. It has {has}");
            }
            values.retain(|value| !is_named(value));
            ensure!(
                flag != "tool" || !values.is_empty(),
                "--unset {text}: with no --tool left, every tool would be allowed\n  To allow them all:  --unset tool"
            );
        }
    }
    secrets.retain(|name| secret_names.iter().any(|left| **name == **left));
    Ok(())
}

/// A pair's key, a folder's name, or else the whole value.
fn key(value: &str) -> &str {
    value.split_once('=').map_or(value, |(key, _)| key)
}

fn is_same_folder(kept: &str, which: &str) -> bool {
    let path = |text: &str| resolve(&locate(Folder::split(text).1, working_folder()));
    path(kept) == path(which)
}
