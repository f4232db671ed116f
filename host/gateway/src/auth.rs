//! From a request to whoever sent it, and the deployment that they may use.

use std::sync::{Arc, LazyLock};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, Uri, header, request::Parts},
};
use vivarium_control::{Principal, Right, oauth::Place};
use vivarium_policy::{Limit, Limits, Name};
use vivarium_runtime::{Conversation, Deployment, Session, SessionOptions, SubscriberId};

use crate::{listener::Shared, lobby::Visit, oauth::place_of, refusal::Refusal};

const DEFAULT_SUBSCRIBER: &str = "default";
const MAX_SUBSCRIBER_BYTES: usize = 128;

/// Proof that the request's token opens the endpoint in its path.
pub(crate) struct Admitted {
    pub endpoint: Endpoint,
    pub who: Arc<Principal>,
    /// None where the host has no tenants.
    pub account: Option<Arc<vivarium_runtime::Account>>,
    pub shared: Arc<Shared>,
}

pub(crate) enum Endpoint {
    Deployment(Arc<Deployment>),
    /// All of its deployments that the token may call.
    Tenant(Name),
}

impl Endpoint {
    pub fn limits(&self) -> &Limits {
        static DEFAULT: LazyLock<Limits> = LazyLock::new(Limits::default);
        match self {
            Self::Deployment(deployment) => deployment.limits(),
            Self::Tenant(_) => &DEFAULT,
        }
    }
}

impl Shared {
    /// Who a token stands for. Every route that takes one asks here.
    pub async fn identify(&self, token: Option<&str>) -> Option<Arc<Principal>> {
        self.identify_at(token, Right::View, (None, None)).await
    }

    /// An OAuth user may have several roles and tenants. This picks the one that fits, and checks
    /// no right.
    pub async fn identify_at(
        &self,
        token: Option<&str>,
        right: Right,
        place: Place<'_>,
    ) -> Option<Arc<Principal>> {
        if let Some(who) = self.control.authenticate_anew(token).await {
            return Some(who);
        }
        Box::pin(
            self.control
                .provider()?
                .verify(token?, &self.origins.advertised),
        )
        .await
        .ok()?
        .principal(right, place)
    }

    /// MCP forbids a token in the query. MCPL agents put it there when they open a WebSocket, and
    /// one of ours may be.
    pub(crate) async fn identify_agent(&self, parts: &Parts) -> Option<Arc<Principal>> {
        match bearer(&parts.headers) {
            None if parts.headers.contains_key(header::SEC_WEBSOCKET_KEY) => {
                self.control
                    .authenticate_anew(query(&parts.uri, "token").as_deref())
                    .await
            }
            token => {
                self.identify_at(token, Right::Call, place_of(parts.uri.path()))
                    .await
            }
        }
    }
}

/// The tenant and the name in a path that starts with `/t/{tenant}/{name}`.
pub(crate) fn place(uri: &Uri) -> (&str, &str) {
    let mut segments = uri.path().split('/').skip(2);
    (
        segments.next().unwrap_or_default(),
        segments.next().unwrap_or_default(),
    )
}

impl FromRequestParts<Arc<Shared>> for Admitted {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        shared.origins.check(&parts.headers)?;
        let (tenant, name) = place(&parts.uri);
        let who = shared.identify_agent(parts).await;
        let is_whole = parts.uri.path().matches('/').count() == 2;
        // At the tenant's endpoint, a token for one deployment opens its own part.
        let may = |who: &Principal, right| {
            who.may(
                right,
                Some(tenant),
                if is_whole {
                    who.deployment.as_deref()
                } else {
                    Some(name)
                },
            )
        };
        if let Some(who) = who.as_ref().filter(|who| !may(who, Right::Call)) {
            shared.control.audit_refusal(
                who,
                "agent.refused",
                if is_whole {
                    "/t/{tenant}"
                } else {
                    "/t/{tenant}/{name}"
                },
            );
        }
        let who = who
            .filter(|who| may(who, Right::Know))
            .ok_or_else(Refusal::unauthorized)?;
        if !may(&who, Right::Call) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "A viewer's token opens no deployment",
            ));
        }
        let account = shared
            .control
            .is_managed()
            .then(|| shared.control.account(tenant).ok())
            .flatten();
        if let Some(account) = &account {
            shared.charge(parts, account).await?;
        }
        if is_whole {
            let known = tenant
                .parse()
                .ok()
                .filter(|_| shared.control.ceiling(tenant).is_ok());
            let tenant: Name = known
                .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "There is no such tenant"))?;
            shared.control.require_tenant_here(&who, &tenant)?;
            return Ok(Self {
                endpoint: Endpoint::Tenant(tenant),
                who,
                account,
                shared: shared.clone(),
            });
        }
        let missing = || Refusal::new(StatusCode::NOT_FOUND, "The tenant has no such deployment");
        let mut site = shared.control.site(tenant, name);
        if site.is_none() {
            shared.control.hear_latest().await;
            site = shared.control.site(tenant, name);
        }
        let site = site.ok_or_else(missing)?;
        let deployment = site.enter(&shared.control, &who).await?;
        Visit::follow(parts, deployment.limits());
        Ok(Self {
            endpoint: Endpoint::Deployment(deployment),
            who,
            account,
            shared: shared.clone(),
        })
    }
}

impl Admitted {
    /// The one deployment that the token confines a tenant's endpoint to.
    pub fn scope(&self) -> Option<&Name> {
        self.who
            .deployment
            .as_ref()
            .filter(|_| matches!(self.endpoint, Endpoint::Tenant(_)))
    }

    /// The session that serves all the stateless requests that look like this one.
    pub fn shared_session(&self, uri: &Uri, headers: &HeaderMap) -> Result<Conversation, Refusal> {
        // No header can hold a line end, so no client can name it.
        let (origin, subscriber) = (
            self.shared.origins.dialled(headers)?,
            query(uri, "subscriber"),
        );
        let scope = self.scope().map_or("", |scope| scope);
        let key = format!(
            "{origin}\n{}\n{scope}\n{}",
            self.who.identity,
            subscriber.unwrap_or_default()
        );
        self.session(&key).map_or_else(
            || Ok(self.keep_as(key, self.open_session(uri, headers)?)),
            Ok,
        )
    }

    pub fn open_session(&self, uri: &Uri, headers: &HeaderMap) -> Result<Conversation, Refusal> {
        self.open_session_as(subscriber_name(uri), headers)
    }

    pub fn open_session_as(
        &self,
        name: String,
        headers: &HeaderMap,
    ) -> Result<Conversation, Refusal> {
        if name.is_empty() || name.len() > MAX_SUBSCRIBER_BYTES || name.contains(char::is_control) {
            return Err(Refusal::bad_request(format!(
                "A subscriber's name has 1 to {MAX_SUBSCRIBER_BYTES} bytes of printable text"
            )));
        }
        let (origin, limits) = (
            self.shared.origins.dialled(headers)?,
            self.endpoint.limits(),
        );
        let subscriber = SubscriberId {
            identity: self.who.identity.clone(),
            name,
        };
        match &self.endpoint {
            Endpoint::Deployment(deployment) => self
                .shared
                .open_on(deployment, &origin, &subscriber)
                .map(Conversation::One),
            Endpoint::Tenant(tenant)
                if self
                    .shared
                    .sessions
                    .make_room(tenant, limits.size(Limit::Sessions)) =>
            {
                Ok(self.open_aggregate(tenant, &origin, subscriber))
            }
            Endpoint::Tenant(_) => Err(limits.reached(Limit::Sessions).into()),
        }
    }
}

impl Shared {
    pub(crate) fn open_on(
        &self,
        deployment: &Arc<Deployment>,
        origin: &str,
        subscriber: &SubscriberId,
    ) -> Result<Arc<Session>, Refusal> {
        let blob_base = format!(
            "{origin}/t/{}/{}/blobs/",
            deployment.tenant, deployment.name
        );
        let open = || {
            deployment.open_session(SessionOptions {
                subscriber: subscriber.clone(),
                blob_base: blob_base.as_str().into(),
            })
        };
        // Few HTTP clients end their sessions, so an idle one gives way.
        let evict = |full: &vivarium_policy::LimitReached| match full.bound {
            vivarium_policy::Bound::Quota(_) => self.sessions.evict_any(deployment.account()),
            _ => self.sessions.evict(deployment),
        };
        let session = open().or_else(|full| if evict(&full) { open() } else { Err(full) })?;
        if deployment.is_retired() {
            session.close();
            return Err(Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "The deployment has just stopped; try again",
            ));
        }
        Ok(session)
    }
}

pub(crate) fn subscriber_name(uri: &Uri) -> String {
    query(uri, "subscriber").unwrap_or_else(|| DEFAULT_SUBSCRIBER.into())
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

pub(crate) fn query(uri: &Uri, key: &str) -> Option<String> {
    url::form_urlencoded::parse(uri.query()?.as_bytes())
        .find(|(name, _)| name == key)
        .map(|(_, value)| value.into())
}
