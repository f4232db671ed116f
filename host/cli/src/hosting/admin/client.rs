//! Reaching the admin API.

use std::{fmt, str::FromStr};

use anyhow::{Context as _, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, header};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;
use vivarium_agent::{Address, Dialler};
use vivarium_policy::Name;

const DEFAULT_URL: &str = "http://127.0.0.1:7340";
/// How often a change is worked out again while others keep getting in first.
const ATTEMPTS: usize = 50;

/// The host's refusal of a change to something that is no longer as it was read.
#[derive(Debug)]
struct Changed(String);

impl fmt::Display for Changed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Changed {}

/// Runs a read, a change and a conditional write again until nobody else has written in between.
pub async fn retry_while_changed<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.is::<Changed>() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// The token to send to a server for which none was given. `VIVARIUM_TOKEN` is often the
/// operator's, so no server gets it but the one in `VIVARIUM_URL`.
pub fn token_for(address: &Address) -> Option<String> {
    let host = std::env::var("VIVARIUM_URL").unwrap_or_else(|_| DEFAULT_URL.into());
    std::env::var("VIVARIUM_TOKEN")
        .ok()
        .filter(|_| Url::parse(&host).is_ok_and(|host| address.is_origin_of(&host)))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub struct Connection {
    /// Where `vivarium serve` is
    #[arg(long, env = "VIVARIUM_URL", default_value = DEFAULT_URL, global = true)]
    url: Url,
    /// The admin token that it printed, or another
    #[arg(
        long,
        env = "VIVARIUM_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true,
        global = true
    )]
    token: Option<String>,
    /// Print the host's answer as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// A client of the admin API. Every path that its methods take starts after `/api/`.
pub struct Client {
    url: Url,
    dialler: Dialler,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let token = self.token.as_deref().context(
            "this command asks a running host, and needs a token in VIVARIUM_TOKEN or --token\n  \
             Start `vivarium serve` in another terminal, and paste here the `export` line that it prints.",
        )?;
        let dialler = Dialler::new(&self.url.as_str().parse::<Address>()?, Some(token))?;
        Ok(Client {
            url: self.url.clone(),
            dialler,
        })
    }
}

impl Client {
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("/api/{path}"));
        url
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.dialler.request(method, &self.url(path))
    }

    /// A request that the host refuses unless its target still has this entity tag, if it had one.
    pub fn request_if(&self, method: Method, path: &str, etag: Option<&str>) -> RequestBuilder {
        let request = self.request(method, path);
        match etag {
            Some(etag) => request.header(header::IF_MATCH, format!("\"{etag}\"")),
            None => request,
        }
    }

    /// Turns a refusal into an error with the host's words.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| {
            let hint = "Start `vivarium serve`, or name its address in VIVARIUM_URL.";
            anyhow!(
                "cannot reach {}: {}\n  {hint}",
                self.origin(),
                anyhow!(error).root_cause()
            )
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<Value>().await.unwrap_or_default()["error"].as_str() {
            Some(_) if status == 401 => bail!(
                "{} does not know that token, or it has expired",
                self.origin()
            ),
            Some(message) if status == 412 => Err(Changed(message.into()).into()),
            Some(message) => bail!("{message}"),
            None => bail!(
                "{} answered {status}. Only `vivarium serve` has an admin API",
                self.origin()
            ),
        }
    }

    pub async fn read<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)
            .await?
            .json()
            .await
            .context("cannot read the host's answer")
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.read(self.request(Method::GET, path)).await
    }

    /// Gets a body together with its entity tag, for a body that does not hold its own.
    pub async fn get_tagged<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>)> {
        let response = self.send(self.request(Method::GET, path)).await?;
        let etag = response
            .headers()
            .get(header::ETAG)
            .and_then(|etag| etag.to_str().ok());
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned());
        Ok((
            response
                .json()
                .await
                .context("cannot read the host's answer")?,
            etag,
        ))
    }

    pub async fn find<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.read(self.search(path, query)).await
    }

    /// A GET request with a parameter for each member of `query` that is not null.
    pub fn search(&self, path: &str, query: &impl Serialize) -> RequestBuilder {
        let mut url = self.url(path);
        for (name, value) in serde_json::json!(query)
            .as_object()
            .into_iter()
            .flatten()
            .filter(|pair| !pair.1.is_null())
        {
            url.query_pairs_mut().append_pair(
                name,
                &value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from),
            );
        }
        self.dialler.request(Method::GET, &url)
    }

    pub async fn send_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.read(self.request(method, path).json(body)).await
    }

    /// Sends a request that has no body and no answer.
    pub async fn send_empty(&self, method: Method, path: &str) -> Result<()> {
        self.send(self.request(method, path)).await?;
        Ok(())
    }
}

/// The name of a deployment or a token together with its tenant's, as `TENANT/NAME`.
#[derive(Clone)]
pub struct QualifiedName {
    pub tenant: Name,
    pub name: Name,
}

impl QualifiedName {
    pub fn path(&self) -> String {
        format!("tenants/{}/deployments/{}", self.tenant, self.name)
    }
}

impl FromStr for QualifiedName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (tenant, name) = text
            .split_once('/')
            .context("write it as TENANT/NAME, such as acme/greeter")?;
        Ok(Self {
            tenant: tenant.parse()?,
            name: name.parse()?,
        })
    }
}

impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.name)
    }
}

/// The tenant and the deployment in `TENANT[/NAME]`, as far as they are given.
pub fn split_scope(text: Option<&str>) -> Result<(Option<Name>, Option<Name>)> {
    let Some(text) = text else {
        return Ok((None, None));
    };
    match text.split_once('/') {
        Some((tenant, name)) => Ok((Some(tenant.parse()?), Some(name.parse()?))),
        None => Ok((Some(text.parse()?), None)),
    }
}
