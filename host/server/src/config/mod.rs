//! `vivarium.toml`: what the operator declares, which the admin API can show but not change.

mod file;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use vivarium_control::{
    Ceiling, Declared, DeclaredDeployment, DeclaredToken, LOCAL, OWNER, Role, Rules, Share,
    is_reserved, oauth::OAuth, require_shared_events,
};
use vivarium_policy::{Access, Folder, Name, Offer};
use vivarium_protocol::Digest;

use self::file::{Config, Deployment, Tenant, Token, texts};
use crate::{
    paths::{locate, working_folder},
    protect, secrets,
    source::{self, PluginLoader},
};

/// Reads a configuration, and loads its plugins. It refuses one under which a plugin could read
/// `secret_files`, or any secret that the file itself names.
pub async fn read_config(
    path: Option<&Path>,
    secret_files: &[PathBuf],
    loader: PluginLoader,
) -> Result<Declared> {
    let mut reader = Reader {
        base: path.and_then(Path::parent).unwrap_or(working_folder()),
        loader,
        declared: Declared::default(),
        secret_files: secret_files.to_vec(),
        trusted_files: Vec::new(),
        folders: Vec::new(),
    };
    if let Some(path) = path {
        reader.trusted_files.push((path.into(), None));
        let text = crate::text_file::read(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        reader
            .add_config(&text)
            .await
            .with_context(|| path.display().to_string())?;
    }
    Ok(reader.finish())
}

/// Reads `NAME=PATH[:rw]` as a folder of a ceiling. A relative path starts at `base`.
pub fn shared_folder(text: &str, base: &Path) -> Result<(String, Share)> {
    let (name, path, access) = Folder::split(text);
    let name = name
        .with_context(|| format!("dir {text}: a tenant's folder needs a name, as in NAME=PATH"))?;
    let path = std::path::absolute(locate(path, base)).with_context(|| format!("dir {text}"))?;
    let share = Share {
        path: Some(path),
        write: access == Access::Write,
    };
    Ok((name.to_string(), share))
}

struct Reader<'a> {
    /// The folder in which relative paths start.
    base: &'a Path,
    loader: PluginLoader,
    declared: Declared,
    secret_files: Vec<PathBuf>,
    /// The files that decide what runs, each with the table whose plugin may change it, if any.
    trusted_files: Vec<(PathBuf, Option<String>)>,
    /// The name of each deployment's table, with that deployment's folders.
    folders: Vec<(String, Vec<Folder>)>,
}

impl Reader<'_> {
    async fn add_config(&mut self, text: &str) -> Result<()> {
        let config: Config = toml::from_str(text)?;
        if let Some(oauth) = config.oauth {
            self.add_oauth(oauth).context("[oauth]")?;
        }
        self.declared.rules = Rules {
            registries: config.registries,
            signers: self.read_signers(&config.signers)?,
            blocked: config.blocked,
        };
        for (name, token) in config.tokens {
            ensure!(
                !is_reserved(None, &name),
                "[tokens.{name}]: that name is the host's own; choose another"
            );
            ensure!(
                token.deployment.is_none(),
                "[tokens.{name}]: a deployment's token goes under [tenants.NAME.tokens]"
            );
            self.add_token(None, &name, token)
                .with_context(|| format!("[tokens.{name}]"))?;
        }
        for (name, tenant) in config.tenants {
            self.add_tenant(&name, tenant).await?;
        }
        self.add_deployments(&LOCAL.parse()?, "deployments", config.deployments)
            .await?;
        self.protect_files()
    }

    fn add_oauth(&mut self, mut oauth: OAuth) -> Result<()> {
        oauth.check()?;
        if let Some(secret) = &mut oauth.client_secret {
            *secret = self.read_secret(secret).context("client-secret")?;
        }
        self.declared.oauth = Some(oauth);
        Ok(())
    }

    fn read_secret(&mut self, source: &str) -> Result<String> {
        self.secret_files.extend(secrets::file(source, self.base));
        secrets::read(source, self.base)
    }

    fn read_signers(&mut self, files: &[String]) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for file in files {
            let file = locate(file, self.base);
            let key = source::read_key(&file);
            keys.push(key.with_context(|| format!("signers: {}", file.display()))?);
            self.trusted_files.push((file, None));
        }
        Ok(keys)
    }

    async fn add_tenant(&mut self, name: &Name, tenant: Tenant) -> Result<()> {
        let table = format!("tenants.{name}");
        let dir: Result<_> = tenant
            .dir
            .iter()
            .map(|text| shared_folder(text, self.base))
            .collect();
        let ceiling = Ceiling {
            dir: dir.with_context(|| format!("[{table}]"))?,
            net: tenant.net,
            allow: tenant.allow,
            limit: texts(tenant.limit),
            quota: texts(tenant.quota),
        };
        self.declared.tenants.insert(name.clone(), ceiling);
        for (token_name, token) in tenant.tokens {
            self.add_token(Some(name), &token_name, token)
                .with_context(|| format!("[{table}.tokens.{token_name}]"))?;
        }
        self.add_deployments(name, &format!("{table}.deployments"), tenant.deployments)
            .await
    }

    fn add_token(&mut self, tenant: Option<&Name>, name: &Name, token: Token) -> Result<()> {
        let text = self.read_secret(&token.value).context("token")?;
        secrets::check_token(&text)?;
        let hash = Digest::of(text.as_bytes());
        ensure!(
            self.declared.tokens.iter().all(|other| other.hash != hash),
            "another token has the same text"
        );
        self.declared.tokens.push(DeclaredToken {
            tenant: tenant.cloned(),
            name: name.clone(),
            deployment: token.deployment,
            role: token.role,
            hash,
        });
        Ok(())
    }

    async fn add_deployments(
        &mut self,
        tenant: &Name,
        table: &str,
        deployments: BTreeMap<Name, Deployment>,
    ) -> Result<()> {
        for (name, deployment) in deployments {
            let table = format!("[{table}.{name}]");
            self.add_deployment(tenant, name, &table, deployment)
                .await
                .context(table)?;
        }
        Ok(())
    }

    async fn add_deployment(
        &mut self,
        tenant: &Name,
        name: Name,
        table: &str,
        deployment: Deployment,
    ) -> Result<()> {
        ensure!(
            !deployment.plugin.is_empty(),
            "`plugin` must name a plugin file, an oci:// reference or a server's URL"
        );
        let source = source::locate(&deployment.plugin, self.base);
        let token = deployment.token.clone();
        let written = deployment.callbacks();
        let callbacks = written.load(self.base)?;
        self.secret_files.extend(written.secret_file(self.base));
        let local = deployment.into_policy().for_source(&source)?;
        if callbacks.delivery.target().is_some() {
            require_shared_events(local.written.isolate)?;
        }
        let (policy, values) = local.load(self.base)?;
        let loaded = self.loader.load(&source, &policy.trusted_keys).await?;
        Offer::new(loaded.plugin.manifest.clone(), policy.clone())?;
        if let Some(value) = token {
            let token = Token {
                value,
                role: Role::Caller,
                deployment: Some(name.clone()),
            };
            self.add_token(Some(tenant), &OWNER.parse()?, token)?;
        }
        self.secret_files.extend(local.secret_files(self.base));
        self.trusted_files.push((source, Some(table.into())));
        self.folders.push((table.into(), policy.folders.clone()));

        let secrets = policy
            .secrets
            .iter()
            .filter_map(|name| Some((name.clone(), values.expose(name)?.into())))
            .collect();
        let declared = DeclaredDeployment {
            plugin: loaded.plugin.into(),
            artifact: loaded.origin.map(|origin| origin.digest),
            policy,
            secrets,
            isolate: local.written.isolate,
            callbacks,
        };
        self.declared.tenants.entry(tenant.clone()).or_default();
        let of_tenant = self.declared.deployments.entry(tenant.clone()).or_default();
        ensure!(
            of_tenant.insert(name, declared).is_none(),
            "the tenant `{tenant}` already has a deployment of that name"
        );
        Ok(())
    }

    fn protect_files(&self) -> Result<()> {
        for (table, folders) in &self.folders {
            // Whoever replaces a neighbour's plugin has its state and its secrets.
            for (file, owner) in &self.trusted_files {
                if owner.as_ref() != Some(table) {
                    protect::from_writing(file, folders).context(table.clone())?;
                }
            }
            for file in &self.secret_files {
                protect::from_reading(file, folders).context(table.clone())?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Declared {
        let trusted = self.trusted_files.iter().map(|(file, _)| file);
        let files = self.secret_files.iter().chain(trusted);
        self.declared.private = files.map(|file| vivarium_runtime::resolve(file)).collect();
        self.declared
    }
}
