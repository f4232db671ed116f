//! A guest's own TLS client, whose ciphertext the guest carries over a raw connection.

mod verifier;

use std::{
    io::{ErrorKind, Read as _, Write as _},
    sync::Arc,
};

use rustls::{
    ClientConfig, ClientConnection, ProtocolVersion,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject as _},
};
use vivarium_quota::{Account, Held};

use self::verifier::Verifier;
use crate::{Error, NetworkFault, tls::system_roots};

/// The most that one call takes.
const MAX_INPUT_BYTES: usize = 64 * 1024;
/// This covers the largest handshake message that rustls keeps, and the peer's chain.
const SESSION_BYTES: usize = 160 * 1024;
/// The most text in a session's options, which leaves room for a whole trust store.
const MAX_OPTION_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    Full,
    /// The certificate may be for any name.
    Chain,
    None,
}

pub struct TlsOptions {
    pub server_name: String,
    pub verification: Verification,
    pub system_roots: bool,
    /// More certificates to trust, in PEM.
    pub roots: String,
    /// The client's chain and key in PEM, or nothing.
    pub identity: String,
    pub protocols: Vec<String>,
}

pub struct TlsProgress {
    pub plaintext: Vec<u8>,
    /// The ciphertext that is now due to the peer.
    pub reply: Vec<u8>,
    pub is_established: bool,
    pub is_closed: bool,
}

/// What a handshake has agreed.
pub struct TlsFacts {
    pub version: &'static str,
    pub cipher: String,
    pub protocol: Option<String>,
    pub chain: Vec<Vec<u8>>,
    /// Why full verification would have failed, if it would have.
    pub distrust: Option<String>,
}

pub struct TlsSession {
    connection: ClientConnection,
    verifier: Arc<Verifier>,
    _memory: Held,
}

fn invalid(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::InvalidMessage(format!("TLS cannot use {what}: {cause}"))
}

fn failed(fault: NetworkFault, cause: impl std::fmt::Display) -> Error {
    let message = format!("TLS failed: {cause}");
    Error::Network { fault, message }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| invalid("a certificate", "its PEM is malformed"))?;
    if found.is_empty() && !pem.is_empty() {
        return Err(invalid("a certificate", "it is not in PEM"));
    }
    Ok(found)
}

fn require_small(input: &[u8]) -> Result<(), Error> {
    if input.len() > MAX_INPUT_BYTES {
        let cause = format!("one call takes at most {MAX_INPUT_BYTES}");
        return Err(invalid("so many bytes", cause));
    }
    Ok(())
}

impl TlsSession {
    pub async fn start(options: TlsOptions, account: &Account) -> Result<Self, Error> {
        let protocols = &options.protocols;
        let size = options.roots.len() + options.identity.len();
        let is_protocol = |name: &String| (1..=255).contains(&name.len());
        if size > MAX_OPTION_BYTES || protocols.len() > 16 || !protocols.iter().all(is_protocol) {
            let cause = "it takes 1 MiB of certificates, and 16 protocols of 1 to 255 bytes";
            return Err(invalid("these options", cause));
        }
        let memory = account.reserve(SESSION_BYTES + 2 * size)?;
        let name = ServerName::try_from(options.server_name)
            .map_err(|error| invalid("the server's name", error))?;
        let mut system = None;
        if options.system_roots {
            let roots = system_roots().await;
            system = Some(roots.map_err(|error| failed(NetworkFault::Tls, error))?);
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = Arc::new(Verifier::new(
            options.verification,
            system,
            certificates(&options.roots)?,
            provider.signature_verification_algorithms,
        ));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| failed(NetworkFault::Tls, error))?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let mut config = if options.identity.is_empty() {
            builder.with_no_client_auth()
        } else {
            let key = PrivateKeyDer::from_pem_slice(options.identity.as_bytes())
                .map_err(|_| invalid("the client's key", "it must be unencrypted PEM"))?;
            builder
                .with_client_auth_cert(certificates(&options.identity)?, key)
                .map_err(|error| invalid("the client's certificate", error))?
        };
        config.alpn_protocols = options.protocols.into_iter().map(Vec::from).collect();
        config.resumption = Resumption::disabled();
        let mut connection = ClientConnection::new(config.into(), name)
            .map_err(|error| failed(NetworkFault::Tls, error))?;
        // Each call empties what it has filled, so the limit on its input bounds the buffer.
        connection.set_buffer_limit(None);
        Ok(Self {
            connection,
            verifier,
            _memory: memory,
        })
    }

    pub fn receive(&mut self, mut ciphertext: &[u8]) -> Result<TlsProgress, Error> {
        require_small(ciphertext)?;
        let mut plaintext = Vec::new();
        let is_closed = loop {
            self.connection.process_new_packets().map_err(|error| {
                let fault = match error {
                    rustls::Error::InvalidCertificate(_) => NetworkFault::Certificate,
                    _ => NetworkFault::Tls,
                };
                failed(fault, error)
            })?;
            match self.connection.reader().read_to_end(&mut plaintext) {
                Ok(_) => break true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(failed(NetworkFault::Tls, error)),
            }
            if ciphertext.is_empty() {
                break false;
            }
            let taken = self.connection.read_tls(&mut ciphertext);
            taken.map_err(|error| failed(NetworkFault::Tls, error))?;
        };
        Ok(TlsProgress {
            plaintext,
            reply: self.take_ciphertext(),
            is_established: !self.connection.is_handshaking(),
            is_closed,
        })
    }

    pub fn send(&mut self, plaintext: &[u8]) -> Result<Vec<u8>, Error> {
        require_small(plaintext)?;
        if self.connection.is_handshaking() {
            return Err(invalid("data yet", "the handshake is not over"));
        }
        let written = self.connection.writer().write_all(plaintext);
        written.map_err(|error| failed(NetworkFault::Tls, error))?;
        Ok(self.take_ciphertext())
    }

    pub fn close(&mut self) -> Vec<u8> {
        self.connection.send_close_notify();
        self.take_ciphertext()
    }

    fn take_ciphertext(&mut self) -> Vec<u8> {
        let mut ciphertext = Vec::new();
        while matches!(self.connection.write_tls(&mut ciphertext), Ok(1..)) {}
        ciphertext
    }

    pub fn facts(&self) -> Option<TlsFacts> {
        let connection = &self.connection;
        if connection.is_handshaking() {
            return None;
        }
        let suite = connection.negotiated_cipher_suite()?.suite().as_str()?;
        let chain = connection.peer_certificates().unwrap_or_default();
        let protocol = connection.alpn_protocol();
        Some(TlsFacts {
            version: match connection.protocol_version()? {
                ProtocolVersion::TLSv1_2 => "TLSv1.2",
                _ => "TLSv1.3",
            },
            cipher: suite.replace("TLS13_", "TLS_"),
            protocol: protocol.map(|name| String::from_utf8_lossy(name).into()),
            chain: chain.iter().map(|der| der.to_vec()).collect(),
            distrust: self.verifier.distrust(),
        })
    }
}
