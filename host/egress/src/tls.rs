//! TLS towards servers, under the system's trust store.

use std::{io, sync::Arc};

use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use url::Host;
use vivarium_policy::Destination;

use crate::{
    Error, NetworkFault,
    dial::{Connection, Traffic},
    stream::{EndingAbruptly, Stream},
};

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";

fn read_roots() -> Arc<RootCertStore> {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        tracing::warn!("Cannot read part of the trust store: {error}");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots.into()
}

/// The system's trust store, which is read once.
pub(crate) async fn system_roots() -> io::Result<Arc<RootCertStore>> {
    static ROOTS: OnceCell<Arc<RootCertStore>> = OnceCell::const_new();
    let roots = ROOTS.get_or_try_init(|| tokio::task::spawn_blocking(read_roots));
    Ok(roots.await?.clone())
}

async fn load() -> io::Result<TlsConnector> {
    let roots = system_roots().await?;
    let mut config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .map_err(io::Error::other)?
    .with_root_certificates(roots)
    .with_no_client_auth();
    // Every deployment shares this configuration, and a resumed session would tell a server that
    // two are on one host.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}

async fn handshake(stream: Stream, host: &Host, traffic: Traffic) -> io::Result<Connection> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let connector = CONNECTOR.get_or_try_init(load).await?;
    let name = match host {
        Host::Domain(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
        Host::Ipv4(address) => (*address).into(),
        Host::Ipv6(address) => (*address).into(),
    };
    let offered = match traffic {
        Traffic::AnyHttp => vec![HTTP2.into(), HTTP1.into()],
        Traffic::Http1 | Traffic::Upgrade => vec![HTTP1.into()],
    };
    let stream = connector.with_alpn(offered).connect(name, stream).await?;
    Ok(Connection {
        is_http2: stream.get_ref().1.alpn_protocol() == Some(HTTP2),
        stream: Box::new(EndingAbruptly(stream)),
        forwarder: None,
    })
}

/// Starts TLS if the destination asks for it.
pub(crate) async fn secure(
    stream: Stream,
    destination: &Destination,
    traffic: Traffic,
) -> Result<Connection, Error> {
    if !destination.has_tls() {
        return Ok(Connection {
            stream,
            is_http2: false,
            forwarder: None,
        });
    }
    let error = match handshake(stream, &destination.host, traffic).await {
        Ok(connection) => return Ok(connection),
        Err(error) => error,
    };
    let (fault, cause) = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => (
            NetworkFault::Certificate,
            format!("{error}. To trust a private authority, name its certificate in SSL_CERT_FILE"),
        ),
        _ => (NetworkFault::Tls, format!("TLS failed: {error}")),
    };
    Err(Error::no_answer(fault, destination, cause))
}
