//! The flags that write a policy, and how they change one that exists.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow, ensure};
use vivarium_control::WrittenPolicy;
use vivarium_policy::Name;
use vivarium_server::secrets::Sources;

/// The members of a [`WrittenPolicy`] as they are typed, and the secrets that go with them.
#[derive(clap::Args, Default, PartialEq)]
pub struct PolicyFlags {
    /// Give a folder, read-only unless it ends in :rw
    #[arg(long, value_name = "[NAME=]PATH[:rw]")]
    pub dir: Vec<String>,
    /// Allow addresses: https://example.com, *.example.com, localhost:8080, 10.0.0.0/8, * for all
    /// public ones, or tcp://HOST:PORT
    #[arg(long, value_name = "RULE")]
    pub net: Vec<String>,
    /// Give a setting
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Give an environment variable
    #[arg(long, value_name = "KEY=VALUE")]
    pub env: Vec<String>,
    /// Send a header to a remote server. For a key, use --secret
    #[arg(long, value_name = "NAME=VALUE")]
    pub header: Vec<String>,
    /// Give a secret, which the plugin can use but not read
    #[arg(long, value_name = "NAME=env:VAR|file:PATH")]
    pub secret: Vec<String>,
    /// Let a secret of a wrapped or remote server go in header:NAME, query:KEY, json:FIELD, form:FIELD or path, or sign as sigv4
    #[arg(long, value_name = "NAME=PLACE")]
    pub secret_in: Vec<String>,
    /// Change a limit, such as cpu-time=30s or memory=512MiB; `inspect --limits` lists them
    #[arg(long, value_name = "NAME=VALUE")]
    pub limit: Vec<String>,
    /// Allow only these tools [default: all]
    #[arg(
        id = "tools",
        long = "tool",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub tool: Vec<String>,
    /// Accept a risk: plain-http-secrets, env-secrets, observe-and-send, or changes without
    /// approval
    #[arg(long, value_name = "RISK")]
    pub allow: Vec<String>,
    /// Arguments for the plugin
    #[arg(last = true, value_name = "ARGS")]
    pub args: Vec<String>,
}

impl PolicyFlags {
    /// The policy that has exactly these flags. An empty value clears nothing here, so that an
    /// unset shell variable in `--tool` cannot allow every tool.
    pub fn to_written(&self) -> Result<WrittenPolicy> {
        Ok(WrittenPolicy {
            dir: self.dir.clone(),
            net: self.net.clone(),
            secret_in: self.secret_in.clone(),
            set: parse_pairs("--set", &self.set)?,
            env: parse_pairs("--env", &self.env)?,
            header: parse_pairs("--header", &self.header_pairs())?,
            limit: parse_pairs("--limit", &self.limit)?,
            allow: self.allow.clone(),
            tool: WrittenPolicy::only_tools(&self.tool),
            args: self.args[..].into(),
            ..WrittenPolicy::default()
        })
    }

    /// Changes a policy. A list that is given replaces that list, pairs are set one by one, and an
    /// empty value clears.
    pub fn merge_into(&self, policy: &mut WrittenPolicy) -> Result<()> {
        replace_list(&mut policy.dir, &self.dir);
        change_list(&mut policy.net, &self.net);
        change_list(&mut policy.secret_in, &self.secret_in);
        change_list(&mut policy.allow, &self.allow);
        let mut args = policy.args.to_vec();
        replace_list(&mut args, &self.args);
        policy.args = args.into();
        if self.tool == [""] {
            policy.tool = None;
        } else if !self.tool.is_empty() {
            policy.tool = WrittenPolicy::only_tools(&self.tool);
        }
        merge_pairs(&mut policy.set, "--set", &self.set)?;
        merge_pairs(&mut policy.env, "--env", &self.env)?;
        merge_pairs_in_any_case(&mut policy.header, "--header", &self.header_pairs())?;
        merge_pairs_in_any_case(&mut policy.limit, "--limit", &self.limit)
    }

    /// The headers as `NAME=VALUE`, where they may have been typed as `Name: value`.
    fn header_pairs(&self) -> Vec<String> {
        let as_pair = |text: &String| match text.split_once([':', '=']) {
            Some((name, value)) => format!("{}={}", name.trim(), value.trim()),
            None => text.clone(),
        };
        self.header.iter().map(as_pair).collect()
    }

    pub fn secret_sources(&self) -> Result<Sources> {
        parse_named("--secret", &self.secret)
    }
}

/// A flag that is given replaces its list, and a lone empty value clears it.
pub fn replace_list(list: &mut Vec<String>, given: &[String]) {
    match given {
        [] => {}
        [only] if only.is_empty() => list.clear(),
        _ => *list = given.into(),
    }
}

/// The same for a list whose entries never start with `+`, where a value that does is added.
pub fn change_list(list: &mut Vec<String>, given: &[String]) {
    let replacing = given.iter().filter(|value| !value.starts_with('+'));
    replace_list(list, &Vec::from_iter(replacing.cloned()));
    for added in given.iter().filter_map(|value| value.strip_prefix('+')) {
        if !list.iter().any(|entry| entry == added) {
            list.push(added.into());
        }
    }
}

/// Sets the pairs that are given. An empty value clears those that there were.
fn merge_pairs(pairs: &mut BTreeMap<String, String>, flag: &str, given: &[String]) -> Result<()> {
    let (empty, given): (Vec<_>, Vec<_>) = given.iter().cloned().partition(String::is_empty);
    if !empty.is_empty() {
        pairs.clear();
    }
    pairs.extend(parse_pairs(flag, &given)?);
    Ok(())
}

/// Merges limits, quotas or headers, whose names mean the same in any letter case.
pub fn merge_pairs_in_any_case(
    pairs: &mut BTreeMap<String, String>,
    flag: &str,
    given: &[String],
) -> Result<()> {
    for (name, _) in given.iter().filter_map(|text| text.split_once('=')) {
        pairs.retain(|earlier, _| !name.eq_ignore_ascii_case(earlier));
    }
    merge_pairs(pairs, flag, given)
}

fn parse_pairs(flag: &str, values: &[String]) -> Result<BTreeMap<String, String>> {
    let pairs = parse_named(flag, values)?.into_iter();
    Ok(pairs
        .map(|(name, value)| (name.to_string(), value))
        .collect())
}

/// Reads `NAME=VALUE`s. Values stay out of the errors, in case one is a secret in the wrong place.
fn parse_named(flag: &str, values: &[String]) -> Result<BTreeMap<Name, String>> {
    let mut pairs = BTreeMap::new();
    for text in values {
        let (key, value) = text
            .split_once('=')
            .ok_or_else(|| anyhow!("{flag} takes NAME=VALUE"))?;
        let earlier = pairs.insert(key.parse().context(flag.to_owned())?, value.to_owned());
        ensure!(
            earlier.is_none_or(|earlier| earlier == value),
            "{flag} gives `{key}` two different values"
        );
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|text| (*text).to_owned()).collect()
    }

    #[test]
    fn a_merge_replaces_lists_and_sets_pairs_one_by_one() {
        let first = PolicyFlags {
            net: texts(&["a.example", "b.example"]),
            allow: texts(&["changes"]),
            set: texts(&["mood=calm"]),
            limit: texts(&["memory=1GiB"]),
            ..PolicyFlags::default()
        };
        let second = PolicyFlags {
            net: texts(&["c.example"]),
            set: texts(&["budget=5"]),
            limit: texts(&["Memory=2GiB"]),
            ..PolicyFlags::default()
        };
        let both = PolicyFlags {
            net: texts(&["c.example"]),
            allow: texts(&["changes"]),
            set: texts(&["mood=calm", "budget=5"]),
            limit: texts(&["Memory=2GiB"]),
            ..PolicyFlags::default()
        };
        let mut policy = first.to_written().unwrap();
        second.merge_into(&mut policy).unwrap();
        assert_eq!(policy, both.to_written().unwrap());
    }

    #[test]
    fn an_empty_tool_allows_every_tool_only_in_a_merge() {
        let flags = PolicyFlags {
            tool: texts(&[""]),
            ..PolicyFlags::default()
        };
        let mut policy = flags.to_written().unwrap();
        assert!(!policy.to_policy().unwrap().allows_tool("delete"));
        flags.merge_into(&mut policy).unwrap();
        assert!(policy.to_policy().unwrap().allows_tool("delete"));
    }
}
