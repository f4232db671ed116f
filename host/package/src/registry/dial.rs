//! HTTP to a registry: where a request may go, and how much may come back.

use std::{error::Error as _, net::IpAddr, sync::Arc, time::Duration};

use reqwest::{
    Client, ClientBuilder, RequestBuilder, Response, StatusCode, header::LOCATION, redirect,
};
use url::{Host, Url};

use super::{Fault, Reference, Transfer};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const REQUEST_DEADLINE: Duration = Duration::from_secs(30 * 60);
const MAX_REDIRECTS: usize = 5;

pub(super) struct Dialler {
    pub client: Client,
    /// The registry's scheme, host and port.
    pub origin: Url,
    public_only: bool,
}

impl Dialler {
    /// `silence` is how long the registry may say nothing.
    pub async fn open(
        reference: &Reference,
        public_only: bool,
        silence: Option<Duration>,
    ) -> Result<Self, Fault> {
        let at = |scheme: &str| {
            Url::parse(&format!("{scheme}://{}", reference.authority()))
                .map_err(|error| Fault::BadReference(error.to_string()))
        };
        let origin = at("https")?;
        let mut builder = client_for(&origin)?.no_gzip().timeout(REQUEST_DEADLINE);
        if let Some(silence) = silence {
            builder = builder.read_timeout(silence);
        }
        let mut dialler = Self {
            client: builder.build().map_err(unreachable)?,
            origin,
            public_only,
        };
        if is_loopback(&dialler.origin) {
            // As Docker does: TLS if it is spoken there, else plain HTTP.
            dialler.check(&dialler.origin).await?;
            let tried = dialler
                .client
                .get(format!("{}v2/", dialler.origin))
                .send()
                .await;
            if tried.is_err_and(|error| !is_about_certificate(&error)) {
                dialler.origin = at("http")?;
            }
        }
        Ok(dialler)
    }

    /// Follows the redirects of a download. Credentials go no further than the origin that they
    /// were meant for.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let mut request = request.build().map_err(unreachable)?;
        for _ in 0..=MAX_REDIRECTS {
            self.check(request.url()).await?;
            let again = request.try_clone();
            let response = self.client.execute(request).await.map_err(unreachable)?;
            let status = response.status();
            if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
                return Err(Fault::Unreachable(format!("it answered {status}")));
            }
            match again.filter(|again| status.is_redirection() && again.body().is_none()) {
                Some(again) => request = again,
                None => return Ok(response),
            }
            let next = location(&response)?;
            if next.origin() != request.url().origin() {
                request.headers_mut().remove(reqwest::header::AUTHORIZATION);
            }
            *request.url_mut() = next;
        }
        Err(Fault::BadAnswer("with too many redirects".into()))
    }

    async fn check(&self, url: &Url) -> Result<(), Fault> {
        let place = || url.origin().ascii_serialization();
        if url.scheme() != "https" && !(is_loopback(url) && is_loopback(&self.origin)) {
            return Err(Fault::PlainHttp(place()));
        }
        if !self.public_only {
            return Ok(());
        }
        // A name that resolves differently when it is dialled still has to show that name's
        // certificate. One that does not resolve here is the proxy's to check.
        let addresses: Vec<IpAddr> = match url.host() {
            Some(Host::Ipv4(address)) => vec![address.into()],
            Some(Host::Ipv6(address)) => vec![address.into()],
            _ => {
                let found = tokio::net::lookup_host((url.host_str().unwrap_or_default(), 0)).await;
                found
                    .into_iter()
                    .flatten()
                    .map(|address| address.ip())
                    .collect()
            }
        };
        let is_public = !is_loopback(url) && addresses.into_iter().all(vivarium_policy::is_public);
        if is_public {
            Ok(())
        } else {
            Err(Fault::NotPublic(place()))
        }
    }
}

pub(super) fn location(response: &Response) -> Result<Url, Fault> {
    let named = response
        .headers()
        .get(LOCATION)
        .and_then(|value| response.url().join(value.to_str().ok()?).ok());
    named.ok_or_else(|| Fault::BadAnswer(format!("{} with no location", response.status())))
}

/// Reads at most `limit` bytes, which is also the total that `progress` is told.
pub(super) async fn read(
    mut response: Response,
    limit: u64,
    progress: Option<&Transfer>,
) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(Fault::TooLarge {
                what: "the registry's answer",
                limit,
            });
        }
        body.extend_from_slice(&chunk);
        progress.inspect(|progress| progress(body.len() as u64, limit));
    }
    Ok(body)
}

/// A client that follows no redirect, and goes through no proxy if `url` is on this machine.
pub fn client_for(url: &Url) -> Result<ClientBuilder, Fault> {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls()?)
        .user_agent(concat!("vivarium/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_DEADLINE);
    Ok(if is_loopback(url) {
        builder.no_proxy()
    } else {
        builder
    })
}

/// Uses the same trust store as plugins' requests have, which `SSL_CERT_FILE` replaces.
fn tls() -> Result<rustls::ClientConfig, Fault> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(|error| Fault::Unreachable(error.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

/// Describes an error without the address, which may be a signed one.
fn cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or_else(|| "the request failed".into(), ToString::to_string)
}

fn is_about_certificate(error: &reqwest::Error) -> bool {
    cause(error).contains("certificate")
}

fn unreachable(error: reqwest::Error) -> Fault {
    let hint = ". To trust a private authority, name its certificate in SSL_CERT_FILE";
    Fault::Unreachable(
        cause(&error)
            + if is_about_certificate(&error) {
                hint
            } else {
                ""
            },
    )
}
