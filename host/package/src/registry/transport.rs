//! The OCI distribution API, for one repository.
//!
//! `oci-client` reads answers of any size and sends credentials wherever a registry says, with or
//! without TLS. A tenant may name the registry, so only that crate's types are used.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
};
use reqwest::{
    Body, Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use serde_json::Value;
use url::Url;

use super::{
    Credentials, Fault, Fetcher, Reference, Transfer,
    artifact::{MAX_DOCUMENT_BYTES, digest_of, hex_of},
    credentials::Login,
    dial::{Dialler, location, read},
};

const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
/// A registry may be silent for this long, except during a push, when it says nothing.
const SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Pull,
    Push,
}

pub(super) struct Repository<'a> {
    pub reference: &'a Reference,
    credentials: &'a Credentials,
    purpose: Purpose,
    dialler: Dialler,
    /// Looked up when the registry first asks.
    login: Option<Login>,
    token: Option<String>,
}

impl<'a> Repository<'a> {
    pub async fn open(
        fetcher: &'a Fetcher,
        reference: &'a Reference,
        purpose: Purpose,
    ) -> Result<Self, Fault> {
        let silence = (purpose == Purpose::Pull).then_some(SILENCE);
        let dialler = Dialler::open(reference, fetcher.public_only, silence).await?;
        Ok(Self {
            reference,
            credentials: &fetcher.credentials,
            purpose,
            dialler,
            login: None,
            token: None,
        })
    }

    /// Fetches a manifest by tag or by digest.
    pub async fn manifest(&mut self, version: &str) -> Result<Vec<u8>, Fault> {
        if version.contains(':') {
            return self
                .by_digest("manifests", version, MAX_DOCUMENT_BYTES, None)
                .await;
        }
        self.get(&format!("manifests/{version}"), MAX_DOCUMENT_BYTES, None)
            .await
    }

    /// Only from the registry: the other addresses that a descriptor may name are not tried.
    pub async fn blob(
        &mut self,
        layer: &OciDescriptor,
        limit: u64,
        progress: Option<&Transfer>,
    ) -> Result<Vec<u8>, Fault> {
        let size = u64::try_from(layer.size).ok().filter(|size| *size <= limit);
        let size = size.ok_or(Fault::TooLarge {
            what: "its layer",
            limit,
        })?;
        self.by_digest("blobs", &layer.digest, size, progress)
            .await
            .map_err(|fault| match fault {
                Fault::TooLarge { .. } => Fault::Altered(layer.digest.clone()),
                other => other,
            })
    }

    pub async fn by_digest(
        &mut self,
        kind: &str,
        digest: &str,
        limit: u64,
        progress: Option<&Transfer>,
    ) -> Result<Vec<u8>, Fault> {
        hex_of(digest)
            .ok_or_else(|| Fault::BadAnswer("with a digest that is not SHA-256".into()))?;
        let bytes = self
            .get(&format!("{kind}/{digest}"), limit, progress)
            .await?;
        if digest_of(&bytes) == digest {
            Ok(bytes)
        } else {
            Err(Fault::Altered(digest.into()))
        }
    }

    pub async fn get(
        &mut self,
        path: &str,
        limit: u64,
        progress: Option<&Transfer>,
    ) -> Result<Vec<u8>, Fault> {
        let accept = |request: RequestBuilder| request.header(ACCEPT, MANIFEST_TYPES.join(", "));
        read(
            self.send(Method::GET, self.url(path), accept).await?,
            limit,
            progress,
        )
        .await
    }

    pub async fn put_blob(
        &mut self,
        digest: &str,
        bytes: Bytes,
        progress: Option<&Transfer>,
    ) -> Result<(), Fault> {
        match self
            .send(
                Method::HEAD,
                self.url(&format!("blobs/{digest}")),
                |request| request,
            )
            .await
        {
            Ok(_) => return Ok(()),
            Err(fault @ Fault::Unreachable(_)) => return Err(fault),
            Err(_) => {}
        }
        let empty = |request: RequestBuilder| request.header(CONTENT_LENGTH, 0);
        let mut url = location(
            &self
                .send(Method::POST, self.url("blobs/uploads/"), empty)
                .await?,
        )?;
        url.query_pairs_mut().append_pair("digest", digest);
        let upload = |request: RequestBuilder| {
            let request = request
                .header(CONTENT_TYPE, "application/octet-stream")
                .header(CONTENT_LENGTH, bytes.len());
            request.body(metered(bytes.clone(), progress.cloned()))
        };
        self.send(Method::PUT, url, upload).await?;
        Ok(())
    }

    pub async fn put_manifest(&mut self, tag: &str, manifest: Bytes) -> Result<(), Fault> {
        let upload = |request: RequestBuilder| {
            request
                .header(CONTENT_TYPE, OCI_IMAGE_MEDIA_TYPE)
                .body(manifest.clone())
        };
        self.send(Method::PUT, self.url(&format!("manifests/{tag}")), upload)
            .await?;
        Ok(())
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.dialler.origin.clone();
        url.set_path(&format!("/v2/{}/{path}", self.reference.repository()));
        url
    }

    /// Answers the registry's challenge, once. Gives only a successful response.
    async fn send(
        &mut self,
        method: Method,
        url: Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Fault> {
        let mut response = self.dialler.send(fill(self.request(&method, &url))).await?;
        // A challenge from where a redirect led must not get the registry's credentials.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.dialler.origin.origin()
        {
            self.answer(&response).await?;
            response = self.dialler.send(fill(self.request(&method, &url))).await?;
        }
        self.successful(response).await
    }

    fn request(&self, method: &Method, url: &Url) -> RequestBuilder {
        let request = self.dialler.client.request(method.clone(), url.clone());
        match (&self.token, &self.login) {
            _ if url.origin() != self.dialler.origin.origin() => request,
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(Login::Password(username, password))) => {
                request.basic_auth(username, Some(password))
            }
            (None, _) => request,
        }
    }

    /// Finds the login, and trades it for a token if the registry has a token service.
    async fn answer(&mut self, refusal: &Response) -> Result<(), Fault> {
        if self.login.is_none() {
            self.login = Some(self.credentials.login(self.reference).await);
        }
        let Some((realm, service)) = token_service(refusal) else {
            return Ok(());
        };
        let actions = if self.purpose == Purpose::Push {
            "pull,push"
        } else {
            "pull"
        };
        let mut fields = vec![(
            "scope",
            format!("repository:{}:{actions}", self.reference.repository()),
        )];
        fields.extend(service.map(|service| ("service", service)));
        let client = &self.dialler.client;
        let request = match &self.login {
            Some(Login::Refresh(token)) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("client_id", "vivarium"),
                    ("refresh_token", token),
                ];
                fields.extend(grant.map(|(name, value)| (name, value.to_owned())));
                client.post(realm).form(&fields)
            }
            Some(Login::Password(username, password)) => client
                .get(realm)
                .query(&fields)
                .basic_auth(username, Some(password)),
            _ => client.get(realm).query(&fields),
        };
        let response = self.successful(self.dialler.send(request).await?).await?;
        let answer: Value =
            serde_json::from_slice(&read(response, MAX_DOCUMENT_BYTES, None).await?)
                .unwrap_or_default();
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        self.token = Some(
            token
                .ok_or_else(|| Fault::BadAnswer("a login with no token".into()))?
                .into(),
        );
        Ok(())
    }

    async fn successful(&self, response: Response) -> Result<Response, Fault> {
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND => Err(Fault::NotFound),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Fault::Denied(match &self.login {
                Some(Login::Nobody(advice)) => advice.clone(),
                None => "without asking for credentials".into(),
                Some(_) => {
                    "with the credentials for it\n  Check the repository's name, and that the login is current.".into()
                }
            })),
            status => {
                let body = read(response, MAX_DOCUMENT_BYTES, None).await.unwrap_or_default();
                let errors: Value = serde_json::from_slice(&body).unwrap_or_default();
                let message = errors["errors"][0]["message"]
                    .as_str()
                    .map(|text| format!(": {:.300}", text.escape_debug().to_string()));
                Err(Fault::BadAnswer(format!("{status}{}", message.unwrap_or_default())))
            }
        }
    }
}

/// The `realm` and `service` of a Bearer challenge.
fn token_service(refusal: &Response) -> Option<(Url, Option<String>)> {
    let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter();
    let mut challenges = headers
        .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
        .flatten();
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted: &str| {
        bearer
            .params
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.to_unescaped())
    };
    Some((parameter("realm")?.parse().ok()?, parameter("service")))
}

fn metered(bytes: Bytes, progress: Option<Transfer>) -> Body {
    const STEP: usize = 256 << 10;
    let total = bytes.len();
    Body::wrap_stream(futures_util::stream::iter((0..total).step_by(STEP).map(
        move |start| {
            let end = total.min(start + STEP);
            progress
                .as_ref()
                .inspect(|progress| progress(end as u64, total as u64));
            Ok::<_, Infallible>(bytes.slice(start..end))
        },
    )))
}
