//! How a host is reached from outside: its port, TLS, and the origin that agents dial.

use std::{
    fs::File,
    io::{ErrorKind, Read as _},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, ensure};
use tokio::net::TcpListener;
use vivarium_gateway::{Exposure, PublicOrigin, Tls};
use vivarium_policy::Folder;
use vivarium_store::Listener;

use crate::protect;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7340";
const MAX_PEM_BYTES: u64 = 1 << 20;

/// Listens on `HOST:PORT`. A bare port means loopback.
pub async fn bind(address: &str) -> Result<TcpListener> {
    let full = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => address.into(),
    };
    match TcpListener::bind(&full).await {
        Ok(listener) => Ok(listener),
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(anyhow!(
            "cannot listen on {full}: the port is already in use\n  \
             Choose another with --listen; port 0 picks a free one."
        )),
        Err(error) => Err(anyhow!(
            "cannot listen on {full}: {error}\n  \
             --listen takes HOST:PORT, such as {DEFAULT_ADDRESS}."
        )),
    }
}

/// A listener as the store knows it, so that no guest's TCP connection reaches it.
pub(crate) fn describe(listener: &TcpListener, exposure: &Exposure) -> Result<Listener> {
    Ok(Listener {
        port: listener.local_addr()?.port(),
        origin: exposure.public_origin.as_ref().map(ToString::to_string),
    })
}

/// How agents reach one deployment.
#[derive(serde::Serialize)]
pub struct Address {
    pub ws: String,
    pub http: String,
    /// The MCPL URI, which needs TLS since it always resolves to `wss://` (MCPL §18.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcpl: Option<String>,
    pub token: Option<String>,
}

impl Address {
    pub(crate) fn new(origin: &str, path: &str, token: Option<String>) -> Self {
        Self {
            ws: format!("{}{path}", origin.replacen("http", "ws", 1)),
            http: format!("{origin}{path}"),
            mcpl: origin
                .strip_prefix("https://")
                .map(|authority| format!("mcpl://{authority}{path}")),
            token,
        }
    }
}

/// Whether a host serves TLS, stands behind a proxy, or both. The default is neither.
#[derive(Default)]
pub struct ExposureOptions {
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub public_origin: Option<PublicOrigin>,
    pub shutdown_delay: Option<Duration>,
}

impl ExposureOptions {
    /// Reads the certificate and its key. It refuses a key that is in one of `folders`.
    pub fn load(self, folders: &[Folder]) -> Result<Exposure> {
        let mut tls = None;
        if let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) {
            protect::from_reading(key, folders)?;
            tls = Some(load_tls(chain, key)?);
        }
        Ok(Exposure {
            tls,
            public_origin: self.public_origin,
            shutdown_delay: self.shutdown_delay,
        })
    }
}

fn load_tls(chain: &Path, key: &Path) -> Result<Tls> {
    let tls = Tls::from_pem(
        &read_pem(chain, "--tls-cert")?,
        &read_pem(key, "--tls-key")?,
    );
    tls.with_context(|| {
        format!(
            "cannot use --tls-cert {} with --tls-key {}",
            chain.display(),
            key.display()
        )
    })
}

fn read_pem(path: &Path, flag: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {flag} {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_PEM_BYTES,
        "{flag} {} is over 1 MiB, so it is no PEM file",
        path.display()
    );
    Ok(bytes)
}
