//! Telling a server the session's grant, log level and subscriptions. The host enforces all three
//! itself, so it waits for no answer.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use vivarium_policy::Permit;
use vivarium_protocol::{Method, RpcError};

use super::{attachment::Attachment, introduction::ServerIntroduction, requests::Requests};
use crate::session::Severity;

/// Remembers what one server has been told.
#[derive(Default)]
pub(super) struct Settings(tokio::sync::Mutex<Told>);

#[derive(Default)]
struct Told {
    permit: Option<Arc<Permit>>,
    log_level: Option<Severity>,
    resources: BTreeSet<String>,
    /// The id of the open `subscriptions/listen`.
    listening: Option<u64>,
}

impl Settings {
    /// Sends whatever is news.
    pub async fn send(
        &self,
        attachment: &Attachment,
        requests: &Requests,
        introduction: &ServerIntroduction,
    ) -> Result<(), RpcError> {
        let mut told = self.0.lock().await;
        let (binding, guard) = (attachment.binding(), attachment.outbox_guard());
        if introduction.speaks_mcpl() && guard.has_grant() {
            told.send_grant(requests, guard.permit()).await?;
        }
        let resources = binding.changes.watched();
        if requests.is_stateless() {
            return told.listen(requests, resources).await;
        }
        if introduction.capabilities["resources"]["subscribe"] == true {
            told.subscribe(requests, resources).await?;
        }
        // A stateless client names its level in each request.
        let level = match binding.agent.handshake() {
            Some(_) => binding.agent.log_level(),
            None => Some(Severity::Debug),
        };
        if level.is_some()
            && level != told.log_level
            && introduction.capabilities.get("logging").is_some()
        {
            requests
                .tell(Method::SetLogLevel, json!({"level": level}))
                .await?;
            told.log_level = level;
        }
        Ok(())
    }
}

impl Told {
    async fn send_grant(
        &mut self,
        requests: &Requests,
        permit: Arc<Permit>,
    ) -> Result<(), RpcError> {
        if self
            .permit
            .as_ref()
            .is_some_and(|it| it.within(&permit) && permit.within(it))
        {
            return Ok(());
        }
        let enabled: Vec<_> = permit.feature_sets().collect();
        let declared = permit.offer().declared().features.keys();
        let disabled: Vec<_> = declared.filter(|name| !enabled.contains(name)).collect();
        let update = json!({
            "effectiveCapabilities": permit.capabilities(),
            "enabled": enabled,
            "disabled": disabled,
        });
        requests.tell(Method::UpdateGrant, update).await?;
        self.permit = Some(permit);
        Ok(())
    }

    async fn listen(
        &mut self,
        requests: &Requests,
        resources: BTreeSet<String>,
    ) -> Result<(), RpcError> {
        let link = requests.link();
        if link.has_costly_requests() || self.listening.is_some() && self.resources == resources {
            return Ok(());
        }
        let filter = json!({
            "toolsListChanged": true,
            "promptsListChanged": true,
            "resourcesListChanged": true,
            "resourceSubscriptions": resources,
        });
        let id = requests
            .tell(Method::Listen, json!({"notifications": filter}))
            .await?;
        if let Some(earlier) = self.listening.replace(id) {
            link.cancel(earlier);
        }
        self.resources = resources;
        Ok(())
    }

    async fn subscribe(
        &mut self,
        requests: &Requests,
        resources: BTreeSet<String>,
    ) -> Result<(), RpcError> {
        for uri in resources.symmetric_difference(&self.resources) {
            let method = if resources.contains(uri) {
                Method::Subscribe
            } else {
                Method::Unsubscribe
            };
            requests.tell(method, json!({"uri": uri})).await?;
        }
        self.resources = resources;
        Ok(())
    }
}
