//! How a client starts a set-up for itself, on stdio and from any folder.

use std::{
    env,
    path::{self, Path},
};

use serde_json::{Value, json};
use vivarium_package::Reference;
use vivarium_policy::{Access, Policy};
use vivarium_protocol::json::Object;

use crate::setup::{Flags, locate, secret_file};

/// An entry of `mcpServers`. There is none if JSON cannot hold one of the paths.
pub fn entry(plugin: &Path, flags: &Flags, policy: &Policy) -> Option<Value> {
    let (command, args) = command(plugin, flags, policy)?;
    let mut entry = json!({"command": command, "args": args});
    // A desktop application lacks the shell's variables, and a secret is never printed.
    let variables = flags
        .secret
        .iter()
        .filter_map(|flag| flag.split_once('=')?.1.strip_prefix("env:"));
    let blanks: Object = variables
        .map(|variable| (variable.into(), "".into()))
        .collect();
    if !blanks.is_empty() {
        entry["env"] = blanks.into();
    }
    Some(entry)
}

/// The program and its arguments.
pub fn command(plugin: &Path, flags: &Flags, policy: &Policy) -> Option<(String, Vec<String>)> {
    let reference = plugin
        .to_str()
        .filter(|text| Reference::is_one(text))
        .map(String::from);
    let mut args = vec![
        "run".into(),
        reference.or_else(|| absolute(plugin))?,
        "--stdio".into(),
    ];
    args.extend(policy_flags(flags, policy)?);
    Some((absolute(&env::current_exe().ok()?)?, args))
}

/// The same flags, with absolute paths.
pub fn policy_flags(flags: &Flags, policy: &Policy) -> Option<Vec<String>> {
    let mut args = Vec::new();
    for folder in &policy.folders {
        let name = folder
            .name
            .as_ref()
            .map(|name| format!("{name}="))
            .unwrap_or_default();
        let access = if folder.access == Access::Write {
            "rw"
        } else {
            "ro"
        };
        args.push(format!("--dir={name}{}:{access}", folder.path.to_str()?));
    }
    let Flags {
        dir: _,
        net,
        set,
        env,
        secret,
        limit,
        tool,
        allow,
        trust,
        data,
        name,
        inherit: _,
        args: for_plugin,
    } = flags;
    let secret: Vec<_> = secret.iter().map(|flag| anchored(flag)).collect();
    for (flag, values) in [
        ("net", net),
        ("set", set),
        ("env", env),
        ("secret", &secret),
        ("limit", limit),
        ("tool", tool),
        ("allow", allow),
    ] {
        args.extend(values.iter().map(|value| format!("--{flag}={value}")));
    }
    for key in trust {
        args.push(format!(
            "--trust={}",
            absolute(&locate(key, Path::new("")))?
        ));
    }
    if let Some(data) = data {
        args.push(format!("--data={}", absolute(data)?));
    }
    args.extend(name.iter().map(|name| format!("--name={name}")));
    if !for_plugin.is_empty() {
        args.push("--".into());
        args.extend(for_plugin.iter().cloned());
    }
    Some(args)
}

fn absolute(path: &Path) -> Option<String> {
    path::absolute(path)
        .ok()?
        .into_os_string()
        .into_string()
        .ok()
}

/// The value of a `--secret` flag, with the absolute path of its file.
fn anchored(flag: &str) -> String {
    let anchor = || {
        let (name, source) = flag.split_once('=')?;
        let file = path::absolute(secret_file(source, Path::new(""))?).ok()?;
        Some(format!("{name}=file:{}", file.to_str()?))
    };
    anchor().unwrap_or_else(|| flag.into())
}
