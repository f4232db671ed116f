//! The tables and keys of `vivarium.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use vivarium_control::{Isolate, Role, WrittenPolicy, oauth::OAuth};
use vivarium_policy::Name;

use crate::{LocalCallbacks, LocalPolicy};

/// A table whose values may be written as text, numbers or booleans.
type Table = BTreeMap<Name, toml::Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub registries: Vec<String>,
    pub signers: Vec<String>,
    pub blocked: Vec<String>,
    pub oauth: Option<OAuth>,
    /// The operator's tokens.
    pub tokens: BTreeMap<Name, Token>,
    pub tenants: BTreeMap<Name, Tenant>,
    /// The deployments of the tenant `local`.
    pub deployments: BTreeMap<Name, Deployment>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tenant {
    pub dir: Vec<String>,
    pub net: Vec<String>,
    pub allow: Vec<String>,
    pub limit: Table,
    pub quota: Table,
    pub tokens: BTreeMap<Name, Token>,
    pub deployments: BTreeMap<Name, Deployment>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub value: String,
    #[serde(default)]
    pub role: Role,
    pub deployment: Option<Name>,
}

/// It lists the policy's keys itself, since serde cannot name an unknown key of a flattened type.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deployment {
    pub plugin: String,
    pub token: Option<String>,
    isolate: Isolate,
    dir: Vec<String>,
    net: Vec<String>,
    #[serde(rename = "secret-in")]
    secret_in: Vec<String>,
    tool: Vec<String>,
    allow: Vec<String>,
    trust: Vec<String>,
    args: Vec<String>,
    set: Table,
    env: Table,
    header: Table,
    secret: Table,
    limit: Table,
    deliver: Option<String>,
    #[serde(rename = "deliver-secret")]
    deliver_secret: Option<String>,
    #[serde(rename = "deliver-tag")]
    deliver_tag: Vec<String>,
    #[serde(rename = "deliver-caller")]
    deliver_caller: Vec<String>,
    #[serde(rename = "callback-net")]
    callback_net: Vec<String>,
}

impl Deployment {
    pub fn callbacks(&self) -> LocalCallbacks {
        LocalCallbacks {
            deliver: self.deliver.clone(),
            deliver_secret: self.deliver_secret.clone(),
            deliver_tag: self.deliver_tag.clone(),
            deliver_caller: self.deliver_caller.clone(),
            callback_net: self.callback_net.clone(),
            leaves_delivery: false,
        }
    }

    pub fn into_policy(self) -> LocalPolicy {
        let secrets = self
            .secret
            .into_iter()
            .map(|(name, source)| (name, text(source)));
        LocalPolicy {
            written: WrittenPolicy {
                dir: self.dir,
                net: self.net,
                secret_in: self.secret_in,
                set: texts(self.set),
                env: texts(self.env),
                header: texts(self.header),
                limit: texts(self.limit),
                allow: self.allow,
                tool: WrittenPolicy::only_tools(&self.tool),
                args: self.args.into(),
                isolate: self.isolate,
            },
            secrets: secrets.collect(),
            trust: self.trust,
        }
    }
}

pub fn texts(table: Table) -> BTreeMap<String, String> {
    table
        .into_iter()
        .map(|(key, value)| (key.to_string(), text(value)))
        .collect()
}

fn text(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        other => other.to_string(),
    }
}
