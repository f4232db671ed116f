//! `vivarium.toml`: what the operator declares, which the admin API can show but not change.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use vivarium_control::{
    Ceiling, Declared, DeclaredDeployment, DeclaredToken, Isolate, OWNER, Role, Rules, Share,
    is_reserved, oauth::OAuth,
};
use vivarium_policy::{Access, Name, Offer};
use vivarium_protocol::Digest;

use crate::{
    reach,
    run::check_token,
    setup::{self, Flags, TENANT, locate},
    source,
};

type Table = BTreeMap<Name, toml::Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    registries: Vec<String>,
    signers: Vec<String>,
    blocked: Vec<String>,
    oauth: Option<OAuth>,
    /// The operator's.
    tokens: BTreeMap<Name, Token>,
    tenants: BTreeMap<Name, Tenant>,
    /// Short for those of the tenant `local`.
    deployments: BTreeMap<Name, Deployment>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tenant {
    dir: Vec<String>,
    net: Vec<String>,
    allow: Vec<String>,
    limit: Table,
    quota: Table,
    tokens: BTreeMap<Name, Token>,
    deployments: BTreeMap<Name, Deployment>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Token {
    value: String,
    #[serde(default)]
    role: Role,
    deployment: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Deployment {
    plugin: String,
    token: Option<String>,
    isolate: Isolate,
    dir: Vec<String>,
    net: Vec<String>,
    tool: Vec<String>,
    allow: Vec<String>,
    trust: Vec<String>,
    args: Vec<String>,
    set: Table,
    env: Table,
    secret: Table,
    limit: Table,
}

struct Reader<'a> {
    /// Where relative paths start.
    base: &'a Path,
    declared: Declared,
    secret_files: Vec<PathBuf>,
    /// The files that decide what runs, each with the table that may change it, if any.
    trusted_files: Vec<(PathBuf, Option<String>)>,
    /// Each deployment's table, and its folders.
    folders: Vec<(String, Vec<vivarium_policy::Folder>)>,
}

/// No plugin may be able to read `secret_files`, or any that the file itself names.
pub async fn read(path: Option<&Path>, secret_files: &[PathBuf]) -> Result<Declared> {
    let base = path.and_then(Path::parent).unwrap_or(Path::new(""));
    let (secret_files, trusted_files) = (
        secret_files.to_vec(),
        path.map(|path| (path.into(), None)).into_iter().collect(),
    );
    let mut reader = Reader {
        base,
        declared: Declared::default(),
        secret_files,
        trusted_files,
        folders: Vec::new(),
    };
    if let Some(path) = path {
        let text =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let read = async { reader.config(toml::from_str(&text)?).await };
        read.await.with_context(|| path.display().to_string())?;
    }
    let files = reader
        .secret_files
        .iter()
        .chain(reader.trusted_files.iter().map(|(file, _)| file));
    reader.declared.private = files.map(|file| vivarium_runtime::resolve(file)).collect();
    Ok(reader.declared)
}

impl Reader<'_> {
    async fn config(&mut self, config: Config) -> Result<()> {
        let Config {
            registries,
            signers,
            blocked,
            oauth,
            tokens,
            tenants,
            deployments,
        } = config;
        self.declared.oauth = oauth
            .map(|oauth| self.oauth(oauth))
            .transpose()
            .context("[oauth]")?;
        let signers: Vec<_> = signers.iter().map(|file| locate(file, self.base)).collect();
        let key = |file: &PathBuf| {
            source::read_key(file).with_context(|| format!("signers: {}", file.display()))
        };
        self.declared.rules = Rules {
            registries,
            signers: signers.iter().map(key).collect::<Result<_>>()?,
            blocked,
        };
        self.trusted_files
            .extend(signers.into_iter().map(|file| (file, None)));
        for (name, token) in tokens {
            ensure!(
                !is_reserved(None, &name),
                "[tokens.{name}]: that name is the host's own; choose another"
            );
            ensure!(
                token.deployment.is_none(),
                "[tokens.{name}]: a deployment's token goes under [tenants.NAME.tokens]"
            );
            self.token(None, &name, token)
                .with_context(|| format!("[tokens.{name}]"))?;
        }
        for (
            tenant,
            Tenant {
                dir,
                net,
                allow,
                limit,
                quota,
                tokens,
                deployments,
            },
        ) in tenants
        {
            let table = format!("tenants.{tenant}");
            let dir = dir
                .iter()
                .map(|text| share(text, self.base))
                .collect::<Result<_>>();
            let dir = dir.with_context(|| format!("[{table}]"))?;
            self.declared.tenants.insert(
                tenant.clone(),
                Ceiling {
                    dir,
                    net,
                    allow,
                    limit: texts(limit),
                    quota: texts(quota),
                },
            );
            for (name, token) in tokens {
                self.token(Some(&tenant), &name, token)
                    .with_context(|| format!("[{table}.tokens.{name}]"))?;
            }
            self.deployments(&tenant, &format!("{table}.deployments"), deployments)
                .await?;
        }
        self.deployments(&TENANT.parse()?, "deployments", deployments)
            .await?;
        for (table, folders) in &self.folders {
            // Whoever replaces a neighbour's plugin has its state and its secrets.
            let mut trusted = self
                .trusted_files
                .iter()
                .filter(|(_, own)| own.as_ref() != Some(table));
            trusted
                .try_for_each(|(file, _)| reach::keep_unchanged(file, folders))
                .context(table.clone())?;
            self.secret_files
                .iter()
                .try_for_each(|file| reach::keep_unread(file, folders))
                .context(table.clone())?;
        }
        Ok(())
    }

    fn oauth(&mut self, mut oauth: OAuth) -> Result<OAuth> {
        oauth.check()?;
        if let Some(secret) = &mut oauth.client_secret {
            self.secret_files
                .extend(setup::secret_file(secret, self.base));
            *secret = setup::secret(secret, self.base).context("client-secret")?;
        }
        Ok(oauth)
    }

    fn token(
        &mut self,
        tenant: Option<&Name>,
        name: &Name,
        Token {
            value,
            role,
            deployment,
        }: Token,
    ) -> Result<()> {
        self.secret_files
            .extend(setup::secret_file(&value, self.base));
        let text = setup::secret(&value, self.base).context("token")?;
        check_token(&text)?;
        let hash = Digest::of(text.as_bytes());
        ensure!(
            self.declared.tokens.iter().all(|other| other.hash != hash),
            "another token has the same text"
        );
        self.declared.tokens.push(DeclaredToken {
            tenant: tenant.cloned(),
            name: name.clone(),
            deployment,
            role,
            hash,
        });
        Ok(())
    }

    async fn deployments(
        &mut self,
        tenant: &Name,
        table: &str,
        all: BTreeMap<Name, Deployment>,
    ) -> Result<()> {
        for (name, deployment) in all {
            let table = format!("[{table}.{name}]");
            self.deployment(tenant, name, &table, deployment)
                .await
                .context(table)?;
        }
        Ok(())
    }

    async fn deployment(
        &mut self,
        tenant: &Name,
        name: Name,
        table: &str,
        deployment: Deployment,
    ) -> Result<()> {
        let Deployment {
            plugin,
            token,
            isolate,
            dir,
            net,
            tool,
            allow,
            trust,
            args,
            set,
            env,
            secret,
            limit,
        } = deployment;
        ensure!(
            !plugin.is_empty(),
            "`plugin` must name a plugin file or an oci:// reference"
        );
        let [set, env, secret, limit] = [set, env, secret, limit].map(|table| {
            texts(table)
                .into_iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect()
        });
        let flags = Flags {
            dir,
            net,
            tool,
            allow,
            trust,
            args,
            set,
            env,
            secret,
            limit,
            ..Flags::default()
        };
        let (policy, values) = flags.policy(self.base)?;
        let source = source::locate(&plugin, self.base);
        let loaded = source::load(&source, &policy).await?;
        Offer::new(loaded.plugin.manifest.clone(), policy.clone())?;
        if let Some(value) = token {
            self.token(
                Some(tenant),
                &OWNER.parse()?,
                Token {
                    value,
                    role: Role::Caller,
                    deployment: Some(name.clone()),
                },
            )?;
        }
        self.secret_files.extend(flags.secret_files(self.base));
        self.trusted_files.push((source, Some(table.into())));
        self.folders.push((table.into(), policy.folders.clone()));
        let secrets = policy
            .secrets
            .iter()
            .filter_map(|name| Some((name.clone(), values.expose(name)?.into())))
            .collect();
        let artifact = loaded.origin.map(|origin| origin.digest);
        let declared = DeclaredDeployment {
            plugin: loaded.plugin.into(),
            artifact,
            policy,
            secrets,
            isolate,
        };
        self.declared.tenants.entry(tenant.clone()).or_default();
        let earlier = self
            .declared
            .deployments
            .entry(tenant.clone())
            .or_default()
            .insert(name, declared);
        ensure!(
            earlier.is_none(),
            "the tenant `{tenant}` already has a deployment of that name"
        );
        Ok(())
    }
}

/// A folder in a ceiling, from `NAME=PATH[:rw]`.
pub fn share(text: &str, base: &Path) -> Result<(String, Share)> {
    let (name, path, access) = vivarium_policy::Folder::split(text);
    let name = name
        .with_context(|| format!("dir {text}: a tenant's folder needs a name, as in NAME=PATH"))?;
    let path = std::path::absolute(locate(path, base)).with_context(|| format!("dir {text}"))?;
    Ok((
        name.to_string(),
        Share {
            path: Some(path),
            write: access == Access::Write,
        },
    ))
}

fn texts(table: Table) -> BTreeMap<String, String> {
    let text = |value: toml::Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    table
        .into_iter()
        .map(|(key, value)| (key.to_string(), text(value)))
        .collect()
}
