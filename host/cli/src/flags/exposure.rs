//! How `run` and `serve` are reached from outside: over TLS, through a proxy, or both.

use std::{path::PathBuf, time::Duration};

use vivarium_server::{ExposureOptions, PublicOrigin};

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

impl From<ExposureFlags> for ExposureOptions {
    fn from(flags: ExposureFlags) -> Self {
        Self {
            tls_cert: flags.tls_cert,
            tls_key: flags.tls_key,
            public_origin: flags.public_origin,
            shutdown_delay: flags.shutdown_delay.map(Duration::from_secs),
        }
    }
}
