//! The command that gave a plugin its policy, as a denial may quote it to an agent.

use std::{env, path::Path};

use url::Url;
use vivarium_package::RemoteAddress;
use vivarium_policy::Invocation;
use vivarium_runtime::resolve;
use vivarium_server::{paths::data_folder, standalone::Added};

use crate::using::added::state;

/// This stands for what may be private.
const GAP: &str = "…";
/// The flags whose values may be private.
const PRIVATE: [&str; 7] = [
    "--header",
    "--token",
    "--database",
    "--blobs",
    "--deliver",
    "--exec",
    "--infer",
];
/// The flags whose values are `NAME=VALUE`, of which the name is not private.
const PAIRS: [&str; 2] = ["--env", "--set"];

/// The `add` that changes an added plugin's flags, and leaves it the version that it has.
pub fn of_added(added: &Added, data: &Path) -> Invocation {
    let source = state::pinned(data, &added.name);
    let source = source.unwrap_or_else(|| shown_source(&added.source.to_string_lossy()));
    let mut words =
        Vec::from(["vivarium", "add", &source, "--name", &added.name].map(String::from));
    if !data_folder(None).is_ok_and(|usual| resolve(&usual) == resolve(data)) {
        words.extend(["--data".into(), resolve(data).display().to_string()]);
    }
    Invocation::Added(Invocation::line(words))
}

pub fn of_this_process() -> Invocation {
    as_typed(false)
}

/// The `add` that this process is, which has changed nothing yet.
pub fn of_this_add() -> Invocation {
    as_typed(true)
}

fn as_typed(is_amending: bool) -> Invocation {
    let words = env::args_os().skip(1);
    let words = Vec::from_iter(words.map(|word| word.to_string_lossy().into_owned()));
    let end = words.iter().position(|word| word == "--");
    let (flags, args) = words.split_at(end.unwrap_or(words.len()));
    let mut shown = vec!["vivarium".to_owned()];
    let mut previous = "";
    for word in flags {
        shown.push(match word.split_once('=') {
            Some((flag, value)) if flag.starts_with("--") && !PRIVATE.contains(&previous) => {
                format!("{flag}={}", shown_value(flag, value))
            }
            _ => shown_value(previous, word),
        });
        previous = word;
    }
    Invocation::Whole {
        flags: Invocation::line(shown),
        args: Invocation::line(args.iter().map(|word| shown_argument(word))),
        is_amending,
    }
}

fn shown_value(flag: &str, value: &str) -> String {
    match value.split_once('=') {
        _ if PRIVATE.contains(&flag) => GAP.into(),
        Some((name, value)) if PAIRS.contains(&flag) => format!("{name}={}", shown_place(value)),
        _ if flag == "--net" => value.into(),
        _ => shown_source(value),
    }
}

/// A word that may be a remote server's address, which may hold a key.
fn shown_source(word: &str) -> String {
    match word.parse::<RemoteAddress>() {
        Ok(address) if address.to_string().contains(GAP) => address.to_string(),
        _ => word.into(),
    }
}

/// One of the plugin's own arguments, with the name of an option kept.
fn shown_argument(word: &str) -> String {
    let is_option = |name: &str| {
        let is_word = |byte: u8| byte.is_ascii_lowercase() || byte == b'-';
        name.starts_with("--") && name.bytes().all(is_word)
    };
    match word.split_once('=') {
        Some((name, value)) if is_option(name) => format!("{name}={}", shown_place(value)),
        _ if is_option(word) => word.into(),
        _ => shown_place(word),
    }
}

/// Any value may be a key, except a file's path or an address with no room for one.
fn shown_place(value: &str) -> String {
    let is_bare = |url: Url| {
        // A database's path is its name, but a webhook's is its key.
        let path = url.path().strip_prefix('/').unwrap_or(url.path());
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        let has_private_path =
            url.is_special() && !path.is_empty() || !path.bytes().all(is_in_name);
        // Some drivers put their settings where a URL has its host.
        let is_in_host = |byte: u8| is_in_name(byte) || b"[:]".contains(&byte);
        url.host_str()
            .is_some_and(|host| host.bytes().all(is_in_host))
            && !has_private_path
            && url.authority().split('@').count() == 1
            && url.query().or(url.fragment()).is_none()
    };
    if Url::parse(value).is_ok_and(is_bare) || Path::new(value).exists() {
        return value.into();
    }
    GAP.into()
}
