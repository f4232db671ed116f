//! The proxy that the environment names.

use std::{pin::pin, sync::LazyLock};

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use http::{HeaderValue, Request, header};
use http_body_util::Empty;
use hyper_util::{client::proxy::matcher::Matcher, rt::TokioIo};
use url::{Host, Url};
use vivarium_policy::{Destination, parse_host};

use crate::{Error, NetworkFault, stream::Stream};

pub(crate) struct Proxy {
    pub address: Destination,
    pub credentials: Option<HeaderValue>,
}

impl Proxy {
    /// The host and the port of each proxy that the environment names, for any scheme.
    pub fn all() -> &'static [(Host, u16)] {
        static ALL: LazyLock<Vec<(Host, u16)>> = LazyLock::new(|| {
            let names = ["https_proxy", "http_proxy", "all_proxy"].into_iter();
            names
                .flat_map(|name| [name.to_owned(), name.to_uppercase()])
                .filter_map(|name| host_and_port(&std::env::var(name).ok()?))
                .collect()
        });
        &ALL
    }

    /// Returns the proxy for a destination, or `None` if it is dialled directly.
    pub fn towards(destination: &Destination) -> Result<Option<Self>, Error> {
        static VARIABLES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
        let uri = destination.to_string().parse().map_err(|error| {
            Error::InvalidUrl(format!("{destination} is not an address: {error}"))
        })?;
        let Some(proxy) = VARIABLES.intercept(&uri) else {
            return Ok(None);
        };
        let address = proxy
            .uri()
            .to_string()
            .parse()
            .ok()
            .and_then(|url| Destination::of(&url).ok());
        let address = address.ok_or_else(|| {
            let cause = "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http:// or https:// address";
            Error::no_answer(NetworkFault::ProxySetting, destination, cause)
        })?;
        Ok(Some(Self {
            address,
            credentials: proxy.basic_auth().cloned(),
        }))
    }

    /// Turns a connection to the proxy into one to the destination.
    pub async fn tunnel(&self, stream: Stream, destination: &Destination) -> Result<Stream, Error> {
        let broken = |error| Error::from_hyper(&self.address, &error);
        let authority = format!("{}:{}", destination.host, destination.port);
        let mut request = Request::connect(&authority).header(header::HOST, &authority);
        if let Some(credentials) = &self.credentials {
            request = request.header(header::PROXY_AUTHORIZATION, credentials);
        }
        let request = request
            .body(Empty::<Bytes>::new())
            .map_err(|error| Error::InvalidUrl(error.to_string()))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(broken)?;
        alongside(Box::pin(connection.with_upgrades()), async {
            let response = sender.send_request(request).await.map_err(broken)?;
            if !response.status().is_success() {
                let cause = format!(
                    "the proxy at {} answered {}",
                    self.address,
                    response.status()
                );
                return Err(Error::no_answer(
                    NetworkFault::Unreachable,
                    destination,
                    cause,
                ));
            }
            let tunnel = hyper::upgrade::on(response).await.map_err(broken)?;
            Ok(Box::new(TokioIo::new(tunnel)) as Stream)
        })
        .await
    }
}

fn host_and_port(proxy: &str) -> Option<(Host, u16)> {
    const SOCKS_PORT: u16 = 1080;
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{}", proxy.trim())).ok()?;
    let port = url.port_or_known_default().unwrap_or(SOCKS_PORT);
    Some((parse_host(url.host_str()?).ok()?, port))
}

/// Does the work while driving the connection that it uses, and drops the connection with it.
async fn alongside<T>(
    connection: BoxFuture<'static, hyper::Result<()>>,
    work: impl Future<Output = T>,
) -> T {
    // The connection is dropped as soon as it ends, which is how hyper reports some failures.
    match select(connection, pin!(work)).await {
        Either::Left((_, work)) => work.await,
        Either::Right((output, _)) => output,
    }
}
