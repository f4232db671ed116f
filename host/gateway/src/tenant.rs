//! `/t/{tenant}`: every deployment that the token may call, as one server. The transports are those
//! of a deployment.

use std::sync::Arc;

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use futures_util::FutureExt as _;
use utoipa_axum::routes;
use vivarium_control::{Principal, Site};
use vivarium_policy::Name;
use vivarium_protocol::Mirrored;
use vivarium_quota::Account;
use vivarium_runtime::{Session, SubscriberId, TenantDeployments, mirrored_arguments_in_tenant};

use crate::{
    Routes,
    auth::{Admitted, Endpoint},
    http,
    listener::Shared,
    refusal::Refusal,
    router,
};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(open, post, delete))
}

#[utoipa::path(get, path = "/t/{tenant}")]
async fn open(admitted: Admitted, request: Request) -> Result<Response, Refusal> {
    router::open(admitted, request).await
}

#[utoipa::path(post, path = "/t/{tenant}")]
async fn post(admitted: Admitted, request: Request) -> Result<Response, Refusal> {
    http::post(admitted, request).await
}

#[utoipa::path(delete, path = "/t/{tenant}")]
async fn delete(admitted: Admitted, headers: HeaderMap) -> Result<StatusCode, Refusal> {
    http::delete(admitted, headers).await
}

/// Returns the deployments within the principal's scope. Whether the principal is still valid is
/// checked with each request, or by its connection.
fn sites(shared: &Shared, who: &Principal, tenant: &str) -> Vec<Arc<Site>> {
    match &who.deployment {
        Some(only) => shared.control.sites.get(tenant, only).into_iter().collect(),
        None => shared.control.sites.list(Some(tenant)),
    }
}

impl Admitted {
    pub fn mirrored_arguments(&self, tool: &str) -> Vec<Mirrored> {
        let of = |site: &Arc<Site>| {
            let deployment = site
                .of_caller(&self.who.identity)
                .or_else(|| site.running())?;
            mirrored_arguments_in_tenant(&deployment, tool)
        };
        match &self.endpoint {
            Endpoint::Deployment(deployment) => deployment.mirrored_arguments(tool),
            Endpoint::Tenant(tenant) => sites(&self.shared, &self.who, tenant)
                .iter()
                .find_map(of)
                .unwrap_or_default(),
        }
    }

    /// Opens a session that follows the tenant's deployments until it is closed.
    pub fn open_tenant(
        &self,
        tenant: &Name,
        origin: &str,
        subscriber: SubscriberId,
    ) -> Arc<Session> {
        // It has a cursor and a grant of its own, so that it takes no events from the same agent's
        // direct session.
        let subscriber = SubscriberId {
            name: format!("{}@{tenant}", subscriber.name),
            ..subscriber
        };
        let account = self.account.clone().unwrap_or_else(Account::alone);
        let session = Session::for_tenant(
            tenant,
            account,
            self.deployments(tenant.clone(), origin.into(), subscriber),
        );
        let (mut changes, closing) = (
            self.shared.control.sites.changes(),
            self.shared.closing.clone(),
        );
        // The task holds it weakly, since a WebSocket whose upgrade fails is dropped without being
        // closed.
        let weak = Arc::downgrade(&session);
        tokio::spawn(session.closing().run_until_cancelled_owned(async move {
            while closing
                .run_until_cancelled(changes.changed())
                .await
                .is_some_and(|changed| changed.is_ok())
            {
                let Some(session) = weak.upgrade() else {
                    return;
                };
                session.deployments_changed();
            }
            if let Some(session) = weak.upgrade() {
                session.answered().await;
            }
        }));
        session
    }

    fn deployments(
        &self,
        tenant: Name,
        origin: Arc<str>,
        subscriber: SubscriberId,
    ) -> TenantDeployments {
        let (shared, who) = (self.shared.clone(), self.who.clone());
        Box::new(move || {
            let opening = |site: Arc<Site>| {
                let (name, shared, who) = (site.name.clone(), shared.clone(), who.clone());
                let (origin, subscriber) = (origin.clone(), subscriber.clone());
                let opening = async move {
                    let deployment = site.enter(&who).await?;
                    shared.open_on(&deployment, &origin, &subscriber)
                };
                (
                    name,
                    opening
                        .map(|opened| opened.map_err(|refusal: Refusal| refusal.error.message))
                        .boxed(),
                )
            };
            sites(&shared, &who, &tenant)
                .into_iter()
                .map(opening)
                .collect()
        })
    }
}
