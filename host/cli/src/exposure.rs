//! How `run` and `serve` are reached from outside: over TLS, through a proxy, or both.

use std::{
    fs::File,
    io::Read as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use vivarium_gateway::{Exposure, PublicOrigin, Tls};
use vivarium_policy::Folder;

use crate::reach;

const MAX_PEM_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[group(id = "exposure")]
pub struct ExposureFlags {
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The origin that agents dial, such as https://plugins.example.com behind a proxy
    #[arg(long, value_name = "URL")]
    public_origin: Option<PublicOrigin>,
    /// On SIGTERM, fail /readyz but serve for this long, so that a balancer can turn away [default:
    /// 2 with --database, else 0]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(..=3600))]
    shutdown_delay: Option<u64>,
}

impl ExposureFlags {
    pub fn key_file(&self) -> Option<&Path> {
        self.tls_key.as_deref()
    }

    /// The key may be in none of `folders`.
    pub fn load(self, folders: &[Folder]) -> Result<Exposure> {
        if let Some(key) = &self.tls_key {
            reach::keep_unread(key, folders)?;
        }
        let tls = self.tls_cert.zip(self.tls_key).map(|(chain, key)| {
            Tls::from_pem(&read(&chain, "--tls-cert")?, &read(&key, "--tls-key")?).with_context(
                || {
                    format!(
                        "cannot use --tls-cert {} with --tls-key {}",
                        chain.display(),
                        key.display()
                    )
                },
            )
        });
        let shutdown_delay = self.shutdown_delay.map(std::time::Duration::from_secs);
        Ok(Exposure {
            tls: tls.transpose()?,
            public_origin: self.public_origin,
            shutdown_delay,
        })
    }
}

fn read(path: &Path, flag: &str) -> Result<Vec<u8>> {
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
