//! What every connection to one server shares: its address, the credential and the trusted roots.

use std::{io, sync::Arc, time::Duration};

use reqwest::{
    Client, Method, RequestBuilder, StatusCode,
    header::{AUTHORIZATION, HeaderValue},
    redirect::Policy,
};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use crate::{Address, Error, error::root_cause};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Dialler {
    pub address: Address,
    pub(super) authorization: Option<HeaderValue>,
    pub(super) tls: Arc<ClientConfig>,
    client: Client,
}

impl Dialler {
    pub fn new(address: &Address, token: Option<&str>) -> Result<Self, Error> {
        // A `?token=` opens the session, and references on its origin want the same credential.
        let token = token
            .map(str::trim)
            .filter(|token| !token.is_empty())
            .map(String::from);
        let authorization = token
            .or_else(|| address.parameter("token"))
            .map(|token| bearer(&token))
            .transpose()?;
        let unreachable = |cause: String| Error::Unreachable {
            address: address.to_string(),
            cause,
        };
        let tls = tls(address).map_err(unreachable)?;
        let mut client = Client::builder()
            .tls_backend_preconfigured(tls.clone())
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("vivarium/", env!("CARGO_PKG_VERSION")));
        if address.is_loopback() {
            client = client.no_proxy();
        }
        let client = client
            .build()
            .map_err(|error| unreachable(root_cause(&error).to_string()))?;
        Ok(Self {
            address: address.clone(),
            authorization,
            tls: Arc::new(tls),
            client,
        })
    }

    /// A request with the credential, for an address that the caller knows to be on the dialled
    /// origin.
    pub fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        let request = self.client.request(method, url.clone());
        match &self.authorization {
            Some(value) => request.header(AUTHORIZATION, value),
            None => request,
        }
    }

    pub(super) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let (address, cause) = (self.address.to_string(), root_cause(error));
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::ConnectionRefused) => Error::ConnectionRefused { address },
            _ => Error::Unreachable {
                address,
                cause: cause.to_string(),
            },
        }
    }

    pub(super) fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        let address = self.address.to_string();
        match status.as_u16() {
            401 => Error::Unauthorized {
                address,
                had_token: self.authorization.is_some(),
            },
            404 => Error::NotFound { address },
            status @ 300..=399 => Error::Redirected { address, status },
            status => Error::Status {
                address,
                status,
                detail: format!("{:.300}", String::from_utf8_lossy(body).trim()),
            },
        }
    }
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| Error::Token)?;
    value.set_sensitive(true);
    Ok(value)
}

/// Trusts the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn tls(address: &Address) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    if address.is_secure() {
        let found = rustls_native_certs::load_native_certs();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let why = found
                .errors
                .first()
                .map(|error| format!(" ({error})"))
                .unwrap_or_default();
            return Err(format!(
                "no trusted certificates were found{why}; set SSL_CERT_FILE to a PEM file"
            ));
        }
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
