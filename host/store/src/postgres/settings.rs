//! libpq's settings, gathered as libpq does: from the URL, then its service, then the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// Each keyword, and the variable that supplies it when nothing else does.
const VARIABLES: &[(&str, &str)] = &[
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("user", "PGUSER"),
];
const URL: &str = "the database's URL";

/// Values by keyword. Each reader takes out those that it understands, so none is overlooked.
#[derive(Default)]
pub(super) struct Settings(BTreeMap<String, Setting>);

pub(super) struct Setting {
    pub value: String,
    /// Where the setting was written, for messages.
    source: String,
}

impl Setting {
    pub fn invalid(&self, why: &str) -> Error {
        Error::Invalid(format!("{} is not valid: {why}", self.source))
    }
}

impl Settings {
    pub fn gather(url: &str) -> Result<Self> {
        let mut settings = Self::default();
        settings.read_url(url)?;
        if let Some(service) = settings
            .take("service")
            .map(|service| service.value)
            .or_else(|| variable("PGSERVICE"))
        {
            settings.read_service(&service)?;
        }
        for (keyword, name) in VARIABLES {
            settings.supply(keyword, &variable(name).unwrap_or_default(), name);
        }
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            settings.supply("sslmode", "require", "PGREQUIRESSL");
        }
        Ok(settings)
    }

    pub fn take(&mut self, keyword: &str) -> Option<Setting> {
        self.0.remove(keyword)
    }

    /// The file that a keyword names, or else libpq's default in the home folder, if that exists.
    pub fn take_file(&mut self, keyword: &str, default: &str) -> Option<PathBuf> {
        self.take(keyword)
            .map(|file| file.value.into())
            .or_else(|| in_home(default).filter(|file| file.exists()))
    }

    pub fn into_rest(self) -> impl Iterator<Item = (String, Setting)> {
        self.0.into_iter()
    }

    /// Gives a keyword its value, unless it has one. An empty value is none.
    fn supply(&mut self, keyword: &str, value: &str, source: &str) {
        if !value.is_empty() {
            self.0.entry(keyword.into()).or_insert_with(|| Setting {
                value: value.into(),
                source: source.into(),
            });
        }
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let url = url.trim();
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let rest = base
            .strip_prefix("postgres://")
            .or_else(|| base.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| invalid_url("it must start with postgres://"))?;
        // Otherwise part of the password would be taken for a host or an option, and shown as one.
        let is_in_name = |pair: &str| {
            pair.split('=')
                .next()
                .is_some_and(|name| name.contains('@'))
        };
        if rest.matches('@').count() > 1 || query.split('&').any(is_in_name) {
            return Err(invalid_url("write @ as %40 and ? as %3F in a password"));
        }
        let (credentials, rest) = rest.split_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));

        let mut pairs = vec![
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
        ];
        pairs.push(("dbname", dbname));
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            pairs.push(
                pair.split_once('=')
                    .ok_or_else(|| invalid_url("an option has no ="))?,
            );
        }
        // The last of a keyword's values counts.
        for (keyword, value) in pairs.into_iter().rev() {
            let value = percent_decode_str(value)
                .decode_utf8()
                .map_err(|_| invalid_url("write % as %25"))?;
            self.supply(keyword, &value, URL);
        }
        Ok(())
    }

    fn read_service(&mut self, name: &str) -> Result<()> {
        let own = variable("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| in_home(".pg_service.conf"));
        let shared = variable("PGSYSCONFDIR").map(|dir| Path::new(&dir).join("pg_service.conf"));
        let heading = format!("[{name}]");
        for file in own.into_iter().chain(shared) {
            let text = read_if_present(&file)?;
            let mut lines = text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line == heading) {
                continue;
            }
            let source = format!("the service {name} in {}", file.display());
            for line in lines.take_while(|line| !line.starts_with('[')) {
                let unreadable =
                    || Error::Invalid(format!("{source} has a line that is not KEYWORD=VALUE"));
                let (keyword, value) = line.split_once('=').ok_or_else(unreadable)?;
                self.supply(keyword.trim(), value.trim(), &source);
            }
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the database's service {name} is not defined\n  Services are in PGSERVICEFILE or ~/.pg_service.conf, \
             and in pg_service.conf in PGSYSCONFDIR"
        )))
    }
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| value.to_string_lossy().into_owned())
}

fn in_home(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name))
}

/// Reads a file as text. A file that does not exist is empty.
pub(super) fn read_if_present(file: &Path) -> Result<String> {
    match fs::read(file) {
        Ok(bytes) => match vivarium_protocol::text::decode(&bytes) {
            Ok(text) => Ok(text.into_owned()),
            Err(cause) => Err(Error::io(file, cause.into())),
        },
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(cause) => Err(Error::io(file, cause)),
    }
}

pub(super) fn invalid_url(why: &str) -> Error {
    Error::Invalid(format!(
        "{URL} is not valid: {why}\n  It looks like postgres://USER:PASSWORD@HOST/NAME"
    ))
}
