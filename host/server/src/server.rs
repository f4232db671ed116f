//! A host of many tenants, with the admin API and the console.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use vivarium_control::{Control, Declared, Keyring};
use vivarium_protocol::Printable;
use vivarium_sandbox::Traces;
use vivarium_store::AuditFilter;

use crate::{
    ExposureOptions, MachineOption, Signals, Storage, bind,
    host::Host,
    listen,
    paths::{KEY_FILE, data_folder},
    protect, read_config,
    signals::Hangups,
    source::PluginLoader,
};

const DEFAULT_CONFIG: &str = "vivarium.toml";

/// Each member is the flag of `vivarium serve` with that name, or a group of its flags.
pub struct ServerOptions {
    pub config: Option<PathBuf>,
    pub listen: String,
    pub data: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub instances: u32,
    pub audit_days: u32,
    pub exposure: ExposureOptions,
    pub storage: Storage,
    pub machine: MachineOption,
}

pub struct Server {
    host: Host,
    control: Arc<Control>,
    config: ConfigSource,
    signals: Signals,
    hangups: Hangups,
    origin: String,
    admin_token: String,
}

/// All that is needed to read the configuration, at the start and at each reload.
struct ConfigSource {
    file: Option<PathBuf>,
    /// The host's own keys, which no declared folder may hold.
    key_files: Vec<PathBuf>,
    loader: PluginLoader,
}

impl ConfigSource {
    async fn read(&self) -> Result<Declared> {
        read_config(self.file.as_deref(), &self.key_files, self.loader).await
    }

    async fn reload(&self, control: &Control) -> Result<()> {
        Ok(control.declare(self.read().await?).await?)
    }
}

impl Server {
    /// Starts every deployment, and then serves.
    pub async fn start(options: ServerOptions, loader: PluginLoader) -> Result<Self> {
        let file = options.config.or_else(default_config);
        let data = data_folder(options.data)?;
        let key_file = options.key_file.unwrap_or_else(|| data.join(KEY_FILE));
        let mut key_files = Vec::from_iter(options.exposure.tls_key.clone());
        key_files.push(key_file.clone());
        let config = ConfigSource {
            file,
            key_files,
            loader,
        };
        let declared = config.read().await?;
        let keyring = Keyring::find(&key_file)?;
        let signals = Signals::listen()?;
        let hangups = Hangups::listen()?;
        let exposure = options.exposure.load(&[])?;
        let listener = bind(&options.listen).await?;

        let host = Host::open(&data, &options.storage, options.instances, Traces::Names).await?;
        let runtime = host.runtime();
        runtime
            .store()
            .add_listener(listen::describe(&listener, &exposure)?)
            .await;
        let machine = options.machine.name(runtime)?;
        let control = Control::open(runtime.clone(), keyring, declared, machine).await?;
        runtime
            .auditor()
            .keep_for(options.audit_days, AuditFilter::default());
        let admin_token = control.tokens.admin_token().await?;
        let socket = listener.local_addr()?;
        let origin = host
            .serve(
                listener,
                control.clone(),
                exposure,
                vivarium_console::routes(),
            )?
            .to_owned();
        host.start_callbacks(&control, socket);
        Ok(Self {
            host,
            control,
            config,
            signals,
            hangups,
            origin,
            admin_token,
        })
    }

    /// The origin that agents dial.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    pub fn deployment_count(&self) -> usize {
        self.control.sites.list(None).len()
    }

    /// Reads the configuration again at each SIGHUP, and shuts down when told to stop.
    pub async fn run_until_stopped(mut self) {
        let reloading = async {
            while self.hangups.next().await {
                match self.config.reload(&self.control).await {
                    Ok(()) => tracing::info!("Read the configuration again"),
                    Err(error) => tracing::error!(
                        "Keeping the old configuration: {}",
                        Printable::line(&format!("{error:#}"))
                    ),
                }
            }
        };
        tokio::select! {
            _ = self.signals.next() => {}
            () = reloading => {}
        }
        self.host.shutdown_unless_interrupted(self.signals).await;
    }
}

fn default_config() -> Option<PathBuf> {
    let file = Path::new(DEFAULT_CONFIG);
    // It is reserved even if it does not exist, since the next start would read one that a plugin
    // had made.
    protect::reserve(file);
    file.exists().then(|| file.into())
}

/// A line with the method and the path of each route that a [`Server`] answers.
pub fn list_routes() -> Vec<String> {
    vivarium_gateway::list_routes(vivarium_console::routes())
        .iter()
        .map(|(method, path)| format!("{method} {path}"))
        .collect()
}
