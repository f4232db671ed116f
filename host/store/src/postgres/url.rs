//! Which server to connect to, and as whom.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::passfile;
use super::settings::{Settings, invalid_url};
use super::tls::Tls;
use crate::{Endpoint, Error, Result};

const POOL_SIZE: usize = 8;
/// Demands that the driver cannot enforce, each with the values that demand nothing. To connect
/// regardless would be less safe than what was asked for.
const UNENFORCED: &[(&str, &[&str])] = &[
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
];

/// A `postgres://` URL as libpq reads it, with what libpq's variables and files add. It is shown
/// without its password, in errors too.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// The most connections for reading, and as many for writing.
    pub(super) pool_size: usize,
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut settings = Settings::gather(text)?;
        refuse_unenforced(&mut settings)?;
        let pool_size = match settings.take("pool_size") {
            Some(given) => {
                let size = given
                    .value
                    .parse()
                    .ok()
                    .filter(|size| (1..=256).contains(size));
                size.ok_or_else(|| given.invalid("pool_size is a number from 1 to 256"))?
            }
            None => POOL_SIZE,
        };
        let tls = Tls::take_from(&mut settings)?;
        let passfile = settings.take_file("passfile", ".pgpass");
        let mut config = driver_config(settings)?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(invalid_url("it names no host"));
        }
        if let (None, Some(file)) = (config.get_password(), passfile)
            && let Some(password) = filed_password(&config, &file)?
        {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        // PostgreSQL has no TLS on a Unix socket, so libpq ignores `sslmode` there.
        let is_local = config.get_hostaddrs().is_empty()
            && config
                .get_hosts()
                .iter()
                .all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if is_local {
            SslMode::Disable
        } else {
            tls.mode()
        });
        // Among several hosts, this finds the primary.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config
            .keepalives_idle(Duration::from_secs(30))
            .tcp_user_timeout(Duration::from_secs(10));
        Ok(Self {
            config,
            tls,
            pool_size,
        })
    }
}

impl DatabaseUrl {
    /// Each of its servers. One on a Unix socket usually takes TCP on the same port too.
    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        let names = self.config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(_) => "127.0.0.1".into(),
        });
        let addresses = self.config.get_hostaddrs().iter().map(ToString::to_string);
        let ports = self.config.get_ports();
        let endpoint = |(index, host): (usize, String)| Endpoint {
            host: Some(host),
            port: ports.get(index).or(ports.first()).copied().unwrap_or(5432),
        };
        let servers = names.enumerate().chain(addresses.enumerate());
        servers.map(endpoint).collect()
    }
}

fn refuse_unenforced(settings: &mut Settings) -> Result<()> {
    for (keyword, harmless) in UNENFORCED {
        if let Some(given) = settings
            .take(keyword)
            .filter(|given| !harmless.contains(&&*given.value))
        {
            return Err(given.invalid(&format!(
                "Vivarium cannot enforce {keyword}\n  To be sure of the server, use sslmode=verify-full or \
                 channel_binding=require in its place"
            )));
        }
    }
    Ok(())
}

/// Hands the driver the settings that are left. It refuses a keyword that it does not know.
fn driver_config(settings: Settings) -> Result<Config> {
    let cause = |error: tokio_postgres::Error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    };
    let mut pairs = Vec::new();
    for (keyword, setting) in settings.into_rest() {
        if keyword.is_empty()
            || !keyword
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(setting.invalid("an option's name is not a word"));
        }
        let pair = format!(
            "{keyword}='{}'",
            setting.value.replace('\\', "\\\\").replace('\'', "\\'")
        );
        // Each is tried alone, so that the message says where the wrong one was written.
        pair.parse::<Config>()
            .map_err(|error| setting.invalid(&cause(error)))?;
        pairs.push(pair);
    }
    pairs
        .join(" ")
        .parse()
        .map_err(|error| invalid_url(&cause(error)))
}

/// The driver has one password for all hosts, so the first host's is looked up.
fn filed_password(config: &Config, file: &Path) -> Result<Option<String>> {
    let user = match config.get_user() {
        Some(user) => user.to_owned(),
        None => whoami::username()
            .map_err(|cause| invalid_url(&format!("it names no user: {cause}")))?,
    };
    let (host, port) = first_server(config);
    let host = if host.starts_with('/') {
        "localhost"
    } else {
        &host
    };
    passfile::password(
        file,
        [
            host,
            &port.to_string(),
            config.get_dbname().unwrap_or(&user),
            &user,
        ],
    )
}

fn first_server(config: &Config) -> (String, u16) {
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        Some(Host::Unix(dir)) => dir.display().to_string(),
        None => config
            .get_hostaddrs()
            .first()
            .map(ToString::to_string)
            .unwrap_or_default(),
    };
    (host, config.get_ports().first().copied().unwrap_or(5432))
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = first_server(&self.config);
        write!(
            out,
            "postgres://{host}:{port}/{}",
            self.config.get_dbname().unwrap_or_default()
        )
    }
}
