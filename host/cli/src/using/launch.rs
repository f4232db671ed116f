//! How a client starts a set-up for itself, on stdio and from any folder.

use std::{
    collections::BTreeMap,
    env,
    path::{self, Path},
};

use serde_json::{Value, json};
use vivarium_package::Source;
use vivarium_policy::{Access, Folder};
use vivarium_protocol::json::Object;
use vivarium_server::{
    LocalPolicy, Respelling,
    paths::{locate, working_folder},
    secrets,
};

/// A set-up to be written as a command. Its methods return None if a path is not UTF-8.
pub struct Launch<'a> {
    pub plugin: &'a Path,
    pub policy: &'a LocalPolicy,
    /// The policy's folders, with their real paths.
    pub folders: &'a [Folder],
    pub data: Option<&'a Path>,
    pub name: Option<&'a str>,
}

impl Launch<'_> {
    /// An entry of `mcpServers`.
    pub fn entry(&self) -> Option<Value> {
        let (command, args) = self.command()?;
        let mut entry = json!({"command": command, "args": args});
        // A desktop application lacks the shell's variables, and a secret is never printed.
        let blanks: Object = self
            .policy
            .secrets
            .values()
            .filter_map(|source| source.strip_prefix("env:"))
            .map(|variable| (variable.into(), "".into()))
            .collect();
        if !blanks.is_empty() {
            entry["env"] = blanks.into();
        }
        Some(entry)
    }

    /// The program and its arguments.
    pub fn command(&self) -> Option<(String, Vec<String>)> {
        let plugin = match self.plugin.to_str() {
            Some(source) if Source::is_elsewhere(source) => source.into(),
            _ => absolute(self.plugin)?,
        };
        let mut args = vec!["run".into(), plugin, "--stdio".into()];
        args.extend(self.flags()?);
        Some((absolute(&env::current_exe().ok()?)?, args))
    }

    /// The flags that give the same set-up, with absolute paths.
    pub fn flags(&self) -> Option<Vec<String>> {
        let written = &self.policy.written;
        let respelling = Respelling {
            written,
            folders: self.folders,
            base: working_folder(),
        };
        let mut flags = Vec::new();
        for folder in self.folders {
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
            flags.push(format!("--dir={name}{}:{access}", folder.path.to_str()?));
        }
        flags.extend(list("net", &written.net));
        flags.extend(pairs("set", &written.set));
        flags.extend(pairs("env", &respelling.variables()));
        flags.extend(pairs("header", &written.header));
        for (name, source) in &self.policy.secrets {
            flags.push(format!("--secret={name}={}", absolute_source(source)));
        }
        flags.extend(list("secret-in", &written.secret_in));
        flags.extend(pairs("limit", &written.limit));
        flags.extend(list("tool", written.tool.as_deref().unwrap_or_default()));
        flags.extend(list("allow", &written.allow));
        for key in &self.policy.trust {
            flags.push(format!(
                "--trust={}",
                absolute(&locate(key, working_folder()))?
            ));
        }
        if let Some(data) = self.data {
            flags.push(format!("--data={}", absolute(data)?));
        }
        if let Some(name) = self.name {
            flags.push(format!("--name={name}"));
        }
        if !written.args.is_empty() {
            flags.push("--".into());
            flags.extend(respelling.arguments());
        }
        Some(flags)
    }
}

fn list(flag: &str, values: &[String]) -> impl Iterator<Item = String> {
    values.iter().map(move |value| format!("--{flag}={value}"))
}

fn pairs(flag: &str, pairs: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    pairs
        .iter()
        .map(move |(name, value)| format!("--{flag}={name}={value}"))
}

fn absolute(path: &Path) -> Option<String> {
    path::absolute(path)
        .ok()?
        .into_os_string()
        .into_string()
        .ok()
}

/// A secret's source, with the absolute path of its file if it has one.
fn absolute_source(source: &str) -> String {
    match secrets::file(source, working_folder()).and_then(|file| absolute(&file)) {
        Some(file) => format!("file:{file}"),
        None => source.into(),
    }
}
