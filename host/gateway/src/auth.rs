//! From a request to whoever sent it, and the deployment that they may use.

use std::sync::{Arc, LazyLock};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, Uri, header, request::Parts},
};
use vivarium_control::{Control, Principal, Right, oauth::Resource};
use vivarium_policy::{Bound, Limit, Limits, Name};
use vivarium_quota::Account;
use vivarium_runtime::{Deployment, Session, SessionOptions, SubscriberId};

use crate::{
    charge::charge_agent, connection::Connection, listener::Shared, oauth::resource_of,
    refusal::Refusal, session_table::Holder,
};

const DEFAULT_SUBSCRIBER: &str = "default";
const MAX_SUBSCRIBER_BYTES: usize = 128;

/// Proof that the request's token opens the endpoint in its path.
pub(crate) struct Admitted {
    pub endpoint: Endpoint,
    pub who: Arc<Principal>,
    /// The tenant's account. This is `None` where the host has no tenants.
    pub account: Option<Arc<Account>>,
    pub shared: Arc<Shared>,
}

pub(crate) enum Endpoint {
    Deployment(Arc<Deployment>),
    /// All of a tenant's deployments that the token may call.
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
    /// Returns whom a token stands for. Every route that takes one asks here.
    pub async fn identify(&self, token: Option<&str>) -> Option<Arc<Principal>> {
        self.identify_at(token, Right::View, (None, None)).await
    }

    /// An OAuth user may have several roles and tenants. This picks the one that fits, and checks
    /// no right.
    pub async fn identify_at(
        &self,
        token: Option<&str>,
        right: Right,
        resource: Resource<'_>,
    ) -> Option<Arc<Principal>> {
        if let Some(who) = self.control.credentials.authenticate_latest(token).await {
            return Some(who);
        }
        let provider = self.control.credentials.provider()?;
        let verified = Box::pin(provider.verify(token?, &self.origins.advertised)).await;
        verified.ok()?.principal(right, resource)
    }
    /// MCP forbids a token in the query. MCPL agents put it there when they open a WebSocket, so a
    /// token that this host issued is accepted there.
    pub(crate) async fn identify_agent(&self, parts: &Parts) -> Option<Arc<Principal>> {
        match bearer(&parts.headers) {
            None if parts.headers.contains_key(header::SEC_WEBSOCKET_KEY) => {
                self.control
                    .credentials
                    .authenticate_latest(query(&parts.uri, "token").as_deref())
                    .await
            }
            token => {
                self.identify_at(token, Right::Call, resource_of(parts.uri.path()))
                    .await
            }
        }
    }
}

/// Returns the tenant and the name in a path that starts with `/t/{tenant}/{name}`.
pub(crate) fn tenant_and_name(uri: &Uri) -> (&str, &str) {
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
        let (tenant, name) = tenant_and_name(&parts.uri);
        let who = shared.identify_agent(parts).await;
        let is_tenant_endpoint = parts.uri.path().matches('/').count() == 2;
        // At the tenant's endpoint, a token for one deployment opens its own part.
        let may = |who: &Principal, right| {
            let deployment = if is_tenant_endpoint {
                who.deployment.as_deref()
            } else {
                Some(name)
            };
            who.may(right, Some(tenant), deployment)
        };
        if let Some(who) = &who
            && !may(who, Right::Call)
        {
            let route = if is_tenant_endpoint {
                "/t/{tenant}"
            } else {
                "/t/{tenant}/{name}"
            };
            shared
                .control
                .audit
                .note_refusal(who, "agent.refused", route);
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
        let mut account = None;
        if shared.control.is_managed()
            && let Ok(found) = shared.control.accounts.get(tenant)
        {
            charge_agent(parts, &found, &shared.sessions).await?;
            account = Some(found);
        }
        let endpoint = if is_tenant_endpoint {
            Endpoint::Tenant(find_tenant(&shared.control, &who, tenant)?)
        } else {
            let deployment = find_deployment(&shared.control, &who, tenant, name).await?;
            if let Some(connection) = Connection::of(parts) {
                connection.apply_limits(deployment.limits());
            }
            Endpoint::Deployment(deployment)
        };
        Ok(Self {
            endpoint,
            who,
            account,
            shared: shared.clone(),
        })
    }
}

fn find_tenant(control: &Control, who: &Principal, tenant: &str) -> Result<Name, Refusal> {
    let tenant: Name = match tenant.parse() {
        Ok(name) if control.tenants.exists(tenant) => name,
        _ => {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "There is no such tenant",
            ));
        }
    };
    control.sites.require_tenant_here(who, &tenant)?;
    Ok(tenant)
}

async fn find_deployment(
    control: &Arc<Control>,
    who: &Arc<Principal>,
    tenant: &str,
    name: &str,
) -> Result<Arc<Deployment>, Refusal> {
    let mut site = control.sites.get(tenant, name);
    if site.is_none() {
        // Another host may have just made it.
        control.wait_for_latest().await;
        site = control.sites.get(tenant, name);
    }
    let Some(site) = site else {
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "The tenant has no such deployment",
        ));
    };
    Ok(site.enter(who).await?)
}
impl Admitted {
    /// Returns the one deployment to which the token confines a tenant's endpoint.
    pub fn scope(&self) -> Option<&Name> {
        match self.endpoint {
            Endpoint::Tenant(_) => self.who.deployment.as_ref(),
            Endpoint::Deployment(_) => None,
        }
    }

    pub fn holder(&self) -> Holder<'_> {
        Holder {
            endpoint: &self.endpoint,
            who: &self.who,
            scope: self.scope(),
            account: self.account.as_ref(),
        }
    }

    /// Returns the session that serves all the stateless requests that look like this one.
    pub fn shared_session(&self, uri: &Uri, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let origin = self.shared.origins.dialled(headers)?;
        let subscriber = query(uri, "subscriber").unwrap_or_default();
        let scope = self.scope().map_or("", |scope| scope);
        // No header can hold a line end, so no client can name this id.
        let id = format!("{origin}\n{}\n{scope}\n{subscriber}", self.who.identity);
        if let Some(session) = self.shared.sessions.get(self.holder(), &id) {
            return Ok(session);
        }
        let session = self.open_session(uri, headers)?;
        Ok(self.shared.sessions.insert(self.holder(), id, session))
    }
    pub fn open_session(&self, uri: &Uri, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        self.open_session_as(subscriber_name(uri), headers)
    }

    pub fn open_session_as(
        &self,
        name: String,
        headers: &HeaderMap,
    ) -> Result<Arc<Session>, Refusal> {
        if name.is_empty() || name.len() > MAX_SUBSCRIBER_BYTES || name.contains(char::is_control) {
            return Err(Refusal::bad_request(format!(
                "A subscriber's name has 1 to {MAX_SUBSCRIBER_BYTES} bytes of printable text"
            )));
        }
        let origin = self.shared.origins.dialled(headers)?;
        let limits = self.endpoint.limits();
        let subscriber = SubscriberId {
            identity: self.who.identity.clone(),
            name,
        };
        match &self.endpoint {
            Endpoint::Deployment(deployment) => {
                self.shared.open_on(deployment, &origin, &subscriber)
            }
            Endpoint::Tenant(tenant) => {
                if !self
                    .shared
                    .sessions
                    .make_room(tenant, limits.size(Limit::Sessions))
                {
                    return Err(limits.reached(Limit::Sessions).into());
                }
                Ok(self.open_tenant(tenant, &origin, subscriber))
            }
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
        let session = match open() {
            Ok(session) => session,
            // Few HTTP clients end their sessions, so an idle one gives way.
            Err(full) => {
                let has_evicted = match full.bound {
                    Bound::Quota(_) => self.sessions.evict_any(deployment.account()),
                    _ => self.sessions.evict(deployment),
                };
                if !has_evicted {
                    return Err(full.into());
                }
                open()?
            }
        };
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
