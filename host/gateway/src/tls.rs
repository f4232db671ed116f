//! TLS, so that `mcpl://` addresses work without a proxy (MCPL §18).

use std::{io, sync::Arc};

use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, ServerConfig,
        client::verify_server_name,
        crypto::aws_lc_rs,
        pki_types::{
            CertificateDer, PrivateKeyDer, ServerName,
            pem::{self, PemObject as _},
        },
        server::ParsedCertificate,
    },
    server::TlsStream,
};
use vivarium_protocol::text;

/// The first byte of every ClientHello.
const HANDSHAKE_RECORD: u8 = 22;
const PLAINTEXT_REFUSAL: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: text/plain\r\ncontent-length: 54\r\n\r\n\
      This port speaks TLS: dial wss://, https:// or mcpl://";

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    leaf: CertificateDer<'static>,
}

/// None of these quotes the files, one of which is secret.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(
        "the certificate file has no `BEGIN CERTIFICATE` section; it must be PEM, the host's own certificate first"
    )]
    NoCertificate,
    #[error("the key file has no private key; it must be PEM, without a passphrase")]
    NoKey,
    #[error("the {0} file is cut short or damaged")]
    Damaged(&'static str),
    #[error("the key does not belong to the first certificate")]
    Mismatch,
    #[error("{0}")]
    Unusable(rustls::Error),
}

impl Tls {
    /// The two arguments may be the same text, if it holds the chain and the key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, TlsError> {
        // The comments around a PEM section may be in any encoding.
        let (chain, key) = (text::decode_lossy(chain), text::decode_lossy(key));
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let chain = chain.map_err(|_| TlsError::Damaged("certificate"))?;
        let leaf = chain.first().ok_or(TlsError::NoCertificate)?.clone();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => TlsError::NoKey,
            _ => TlsError::Damaged("key"),
        })?;
        let mut config =
            ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|error| match error {
                    rustls::Error::InconsistentKeys(_) => TlsError::Mismatch,
                    other => TlsError::Unusable(other),
                })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            leaf,
        })
    }

    /// Whether the certificate is for this host name or IP address.
    pub fn covers(&self, name: &str) -> bool {
        match (
            ParsedCertificate::try_from(&self.leaf),
            ServerName::try_from(name),
        ) {
            (Ok(leaf), Ok(name)) => verify_server_name(&leaf, &name).is_ok(),
            _ => false,
        }
    }

    /// The caller sets the deadline.
    pub(crate) async fn accept(&self, mut stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let mut first = [HANDSHAKE_RECORD];
        stream.peek(&mut first).await?;
        if first == [HANDSHAKE_RECORD] {
            return self.acceptor.accept(stream).await;
        }
        stream.write_all(PLAINTEXT_REFUSAL).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection, and the answer could be lost.
        tokio::io::copy(&mut stream.take(1 << 20), &mut tokio::io::sink()).await?;
        Err(io::Error::other("the peer spoke plain text"))
    }
}
