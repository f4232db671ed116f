//! TLS as libpq's `ssl` settings mean it.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::Settings;
use super::verifier::Verifier;
use crate::{Error, Result};

/// The versions that libpq names, oldest first, with those that rustls speaks.
static VERSIONS: [(&str, Option<&SupportedProtocolVersion>); 4] = [
    ("TLSv1", None),
    ("TLSv1.1", None),
    ("TLSv1.2", Some(&TLS12)),
    ("TLSv1.3", Some(&TLS13)),
];

#[derive(Clone)]
pub(super) struct Tls {
    mode: SslMode,
    check: Check,
    /// A file of revoked certificates, and a folder of such files.
    revoked: (Option<PathBuf>, Option<PathBuf>),
    /// The files of this client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

/// What is asked of the server's certificate.
#[derive(Clone)]
enum Check {
    Nothing,
    /// One of the authorities in this file issued it.
    Issuer(PathBuf),
    IssuerAndName(PathBuf),
    /// Anybody can have a certificate from a public authority, so with those the name is always
    /// checked.
    SystemAndName,
}

impl Tls {
    pub fn take_from(settings: &mut Settings) -> Result<Self> {
        let (mode, check) = take_mode(settings)?;
        let folder = settings.take("sslcrldir").map(|folder| folder.value.into());
        Ok(Self {
            mode,
            check,
            revoked: (settings.take_file("sslcrl", ".postgresql/root.crl"), folder),
            identity: take_identity(settings)?,
            versions: take_versions(settings)?,
            sends_name: settings
                .take("sslsni")
                .is_none_or(|sni| sni.value.starts_with('1')),
        })
    }

    pub fn mode(&self) -> SslMode {
        self.mode
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier {
            authorities: self.authorities(&provider)?,
            checks_name: !matches!(self.check, Check::Issuer(_)),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|cause| Error::Database(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self
            .identity
            .as_ref()
            .filter(|_| self.mode != SslMode::Disable)
        {
            Some((certificate, key)) => {
                let secret = PrivateKeyDer::from_pem_file(key)
                    .map_err(|cause| unusable("sslkey", key, cause))?;
                let chain = read_pem("sslcert", certificate)?;
                builder
                    .with_client_auth_cert(chain, secret)
                    .map_err(|cause| unusable("sslkey", key, cause))?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn authorities(
        &self,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Option<Arc<WebPkiServerVerifier>>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.check {
            Check::Nothing => return Ok(None),
            Check::Issuer(file) | Check::IssuerAndName(file) => {
                read_pem::<CertificateDer>("sslrootcert", file)?
            }
            Check::SystemAndName => rustls_native_certs::load_native_certs().certs,
        });
        let builder =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        let built = builder
            .with_crls(self.revocation_lists()?)
            .enforce_revocation_expiration()
            .build();
        built.map(Some).map_err(|cause| {
            Error::Invalid(format!("cannot check the database's certificate: {cause}"))
        })
    }

    fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>> {
        let (file, folder) = &self.revoked;
        let mut lists = file
            .as_ref()
            .map_or(Ok(Vec::new()), |file| read_pem("sslcrl", file))?;
        if let Some(folder) = folder {
            for entry in
                fs::read_dir(folder).map_err(|cause| unusable("sslcrldir", folder, cause))?
            {
                let file = entry
                    .map_err(|cause| unusable("sslcrldir", folder, cause))?
                    .path();
                // `openssl rehash` names the lists HASH.r0, HASH.r1 and so on.
                if file
                    .extension()
                    .is_some_and(|ending| ending.as_encoded_bytes().starts_with(b"r"))
                {
                    lists.extend(read_pem::<CertificateRevocationListDer>(
                        "sslcrldir",
                        &file,
                    )?);
                }
            }
        }
        Ok(lists)
    }
}

fn take_mode(settings: &mut Settings) -> Result<(SslMode, Check)> {
    let named_roots = settings
        .take("sslrootcert")
        .map(|roots| PathBuf::from(roots.value));
    let mode = match settings.take("sslmode") {
        Some(mode)
            if [
                "disable",
                "allow",
                "prefer",
                "require",
                "verify-ca",
                "verify-full",
            ]
            .contains(&&*mode.value) =>
        {
            mode.value
        }
        Some(mode) => {
            return Err(
                mode.invalid("sslmode is disable, prefer, require, verify-ca or verify-full")
            );
        }
        // Whoever names the authorities wants them checked.
        None if named_roots.is_some() => "require".into(),
        None => "prefer".into(),
    };
    let roots = named_roots.or_else(|| settings.take_file("sslrootcert", ".postgresql/root.crt"));
    Ok(match (&*mode, roots) {
        ("disable", _) => (SslMode::Disable, Check::Nothing),
        (_, Some(roots)) if roots == Path::new("system") => {
            (SslMode::Require, Check::SystemAndName)
        }
        ("allow" | "prefer", _) => (SslMode::Prefer, Check::Nothing),
        ("require", None) => (SslMode::Require, Check::Nothing),
        (_, None) => (SslMode::Require, Check::SystemAndName),
        ("verify-full", Some(roots)) => (SslMode::Require, Check::IssuerAndName(roots)),
        (_, Some(roots)) => (SslMode::Require, Check::Issuer(roots)),
    })
}

fn take_identity(settings: &mut Settings) -> Result<Option<(PathBuf, PathBuf)>> {
    let certificate = settings.take_file("sslcert", ".postgresql/postgresql.crt");
    let key = settings.take_file("sslkey", ".postgresql/postgresql.key");
    match (settings.take("sslcertmode"), certificate, key) {
        (Some(mode), ..) if mode.value == "disable" => Ok(None),
        (Some(mode), ..) if mode.value != "allow" => {
            Err(mode.invalid("Vivarium takes sslcertmode disable or allow"))
        }
        (_, Some(certificate), Some(key)) => Ok(Some((certificate, key))),
        (_, Some(certificate), None) => Err(unusable(
            "sslcert",
            &certificate,
            "name its key with sslkey",
        )),
        (_, None, _) => Ok(None),
    }
}

fn take_versions(settings: &mut Settings) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let mut take = |keyword: &str| {
        let given = settings.take(keyword)?;
        let found = VERSIONS
            .iter()
            .position(|(name, _)| name.eq_ignore_ascii_case(&given.value));
        Some(found.ok_or_else(|| given.invalid(&format!("{keyword} is TLSv1.2 or TLSv1.3"))))
    };
    let oldest = take("ssl_min_protocol_version").unwrap_or(Ok(0))?;
    let newest = take("ssl_max_protocol_version").unwrap_or(Ok(VERSIONS.len() - 1))?;
    let versions: Vec<_> = (oldest..=newest)
        .filter_map(|index| VERSIONS[index].1)
        .collect();
    if versions.is_empty() {
        return Err(Error::Invalid(
            "the database's ssl_max_protocol_version leaves neither TLSv1.2 nor TLSv1.3".into(),
        ));
    }
    Ok(versions)
}

fn read_pem<T: PemObject>(keyword: &str, file: &Path) -> Result<Vec<T>> {
    let found = T::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<T>, _>>);
    match found.map_err(|cause| unusable(keyword, file, cause))? {
        items if items.is_empty() => Err(unusable(
            keyword,
            file,
            "it holds nothing of that kind in PEM",
        )),
        items => Ok(items),
    }
}

fn unusable(keyword: &str, file: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!("cannot read {keyword} {}: {cause}", file.display()))
}
