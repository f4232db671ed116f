//! Whether a request comes from the console itself, who sent it, and what it is about.

use std::{ops::Deref, sync::Arc};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderMap, Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use vivarium_control::{Control, Principal, Right};
use vivarium_gateway::{Shared, charge_admin, identified};

use crate::{
    HOME,
    answer::{Answer, Problem},
    fields::Fields,
    sign_in,
};

/// A request that no page of another origin made, unless by a link.
pub struct ConsoleRequest {
    pub shared: Arc<Shared>,
    pub origin: String,
    pub headers: HeaderMap,
    pub query: Fields,
}

impl FromRequestParts<Arc<Shared>> for ConsoleRequest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        shared.check_admin_request(parts)?;
        let origin = shared.dialled_origin(parts)?;
        let header = |name| {
            parts
                .headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        // `same-site` is not enough: that is what another port or a sibling domain sends.
        let is_foreign =
            header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
        let is_allowed = match parts.method {
            Method::GET | Method::HEAD => {
                !is_foreign || header("sec-fetch-dest") == Some("document")
            }
            _ => {
                !is_foreign
                    && header("origin").is_some_and(|page| page.eq_ignore_ascii_case(&origin))
            }
        };
        if !is_allowed {
            let why = format!(
                "only pages from {origin} may do that. Behind a proxy, start with --public-origin"
            );
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        let query = Fields::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self {
            shared: shared.clone(),
            origin,
            headers: parts.headers.clone(),
            query,
        })
    }
}

/// Someone who is signed in. What they may do is still to be checked.
pub struct Visitor {
    request: ConsoleRequest,
    pub who: Arc<Principal>,
    /// The same person in the role for the other pages.
    other_role: Option<Arc<Principal>>,
    pub control: Arc<Control>,
    /// The tenant in the path or the query, which is empty on the pages of the whole installation.
    pub tenant: String,
    /// The deployment in the path, if there is one.
    pub name: String,
}

impl FromRequestParts<Arc<Shared>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Response> {
        let request = ConsoleRequest::from_request_parts(parts, shared)
            .await
            .map_err(IntoResponse::into_response)?;
        let is_form = parts.method == Method::POST;
        let key = parts
            .headers
            .get("console-key")
            .map(|key| key.as_bytes())
            .unwrap_or_default();
        let ticket = request.ticket();
        let ticket = ticket.filter(|ticket| {
            !is_form || verify_slices_are_equal(ticket.key.as_bytes(), key).is_ok()
        });
        let path = RawPathParams::from_request_parts(parts, shared).await;
        let path = path.map_err(|cause| Problem::invalid(cause).into_response())?;
        let in_path = |key| {
            path.iter()
                .find(|(name, _)| *name == key)
                .map(|(_, value)| value)
        };
        let tenant = in_path("tenant")
            .or(Some(request.query.get("tenant")).filter(|tenant| !tenant.is_empty()));
        let name = in_path("name");
        // Someone from a provider may be both a viewer and a caller, and the role that the page
        // needs counts.
        let is_callers = matches!(
            parts.uri.path().split('/').nth(6),
            Some("tools" | "secrets")
        );
        let [needed, other] = if is_callers {
            [Right::Call, Right::View]
        } else {
            [Right::View, Right::Call]
        };
        let token = ticket.map(|ticket| ticket.token);
        let with = async |right| {
            shared
                .identify_at(Some(token.as_deref()?), right, (tenant, name))
                .await
        };
        let Some(who) = with(needed).await else {
            let ended =
                "your sign-in has ended. Sign in again in another tab, and send this once more";
            return Err(if is_form {
                Problem::new(StatusCode::UNAUTHORIZED, ended).into_response()
            } else {
                (StatusCode::UNAUTHORIZED, sign_in::page(shared)).into_response()
            });
        };
        // Every tab shares the sign-in, so a page says whom it was made for.
        if parts
            .headers
            .get("console-visitor")
            .is_some_and(|shown| shown.as_bytes() != label(&who).as_bytes())
        {
            let other = "you have signed in as someone else in another tab, so nothing was done.";
            return Err(Problem::new(StatusCode::PRECONDITION_FAILED, other).into_response());
        }
        identified(parts, &who, &shared.control);
        charge_admin(parts, &shared.control, &who)
            .await
            .map_err(|full| Problem::from(full).into_response())?;
        let other_role = with(other).await;
        let tenant = tenant.unwrap_or_default().into();
        let name = name.unwrap_or_default().into();
        Ok(Self {
            request,
            who,
            other_role,
            control: shared.control.clone(),
            tenant,
            name,
        })
    }
}

/// Tells one visitor from another, in a form that fits a header. Two tenants may each have an
/// identity of one name.
pub fn label(who: &Principal) -> String {
    let name = format!(
        "{}/{}",
        who.tenant.as_deref().unwrap_or_default(),
        who.identity
    );
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect()
}

impl Deref for Visitor {
    type Target = ConsoleRequest;

    fn deref(&self) -> &ConsoleRequest {
        &self.request
    }
}

impl Visitor {
    /// The tenant, or None for the whole installation.
    pub fn scope(&self) -> Option<&str> {
        Some(&*self.tenant).filter(|tenant| !tenant.is_empty())
    }

    /// The deployment in the path, or else the only one that the visitor reaches.
    pub fn deployment(&self) -> Option<&str> {
        Some(&*self.name)
            .filter(|name| !name.is_empty())
            .or(self.who.deployment.as_deref())
    }

    pub fn may(&self, right: Right) -> bool {
        self.who.may(right, self.scope(), self.deployment())
    }

    /// Whether the visitor has the right on a page that needs it, if not on this one.
    pub fn may_open(&self, right: Right) -> bool {
        self.may(right)
            || self
                .other_role
                .as_ref()
                .is_some_and(|who| who.may(right, self.scope(), self.deployment()))
    }

    pub fn require(&self, right: Right) -> Answer<()> {
        Ok(self.who.require(right, self.scope(), self.deployment())?)
    }

    /// The address of a page of the tenant.
    pub fn in_tenant(&self, rest: &str) -> String {
        format!("{HOME}/t/{}{rest}", self.tenant)
    }

    /// The address of a page of the deployment.
    pub fn here(&self, rest: &str) -> String {
        self.in_tenant(&format!("/d/{}{rest}", self.name))
    }

    /// The address of a page that both a tenant and the installation have.
    pub fn in_scope(&self, page: &str, query: &[(&str, &str)]) -> String {
        with_query(
            &format!("{HOME}/{page}"),
            &[&[("tenant", &*self.tenant)], query].concat(),
        )
    }
}

/// A path with a query, from which empty values are left out.
pub fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish();
    if query.is_empty() {
        path.into()
    } else {
        format!("{path}?{query}")
    }
}
