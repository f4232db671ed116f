//! A plain MCP session in the visitor's name, for the length of one request.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use serde_json::{Value, json};
use vivarium_control::{Error, Principal, Right};
use vivarium_protocol::Method;
use vivarium_runtime::{Session, SessionOptions, SubscriberId, random_id};

use crate::{
    answer::{Answer, Problem},
    visitor::Visitor,
};

const REVISION: &str = "2025-11-25";
const PATIENCE: Duration = Duration::from_secs(300);
const MOST_PAGES: usize = 10;

pub struct ToolSession {
    session: Arc<Session>,
    who: Arc<Principal>,
}

impl ToolSession {
    pub async fn open(visitor: &Visitor) -> Answer<Self> {
        visitor.require(Right::Call)?;
        let Visitor {
            who,
            control,
            tenant,
            name,
            ..
        } = visitor;
        let site = control
            .sites
            .get(tenant, name)
            .ok_or_else(|| Error::NotFound(format!("deployment `{name:.64}`")))?;
        let too_many = |limit| Problem::new(StatusCode::TOO_MANY_REQUESTS, limit);
        control
            .accounts
            .get(tenant)?
            .traffic
            .charge_request()
            .map_err(too_many)?;
        // The `~` makes it transient, so it has no cursor and replaces nobody's grant.
        let subscriber = SubscriberId {
            identity: who.identity.clone(),
            name: format!("~console-{}", random_id()),
        };
        let blob_base = format!("{}/t/{tenant}/{name}/blobs/", visitor.origin).into();
        let session = site.enter(who).await?.open_session(SessionOptions {
            subscriber,
            blob_base,
        });
        let session = session.map_err(too_many)?;
        let opened = Self {
            session,
            who: who.clone(),
        };
        let client = json!({"name": "vivarium-console", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
        opened.ask(Method::Initialize, hello).await?;
        Ok(opened)
    }

    pub async fn tools(&self) -> Answer<Vec<Value>> {
        let mut tools = Vec::new();
        let mut params = json!({});
        for _ in 0..MOST_PAGES {
            let mut page = self.ask(Method::ListTools, params).await?;
            tools.extend(
                page.get_mut("tools")
                    .and_then(Value::as_array_mut)
                    .map(std::mem::take)
                    .unwrap_or_default(),
            );
            let Some(cursor) = page["nextCursor"].as_str() else {
                break;
            };
            params = json!({"cursor": cursor});
        }
        Ok(tools)
    }

    pub async fn ask(&self, method: Method, params: Value) -> Answer<Value> {
        let outcome = self.session.request(method, params);
        let outcome = tokio::select! {
            outcome = tokio::time::timeout(PATIENCE, outcome) => outcome.ok().flatten(),
            () = self.who.ended() => return Err(Error::Forbidden.into()),
        };
        let outcome =
            outcome.ok_or_else(|| Error::Unavailable("the plugin did not answer".into()))?;
        let result = outcome.map_err(|error| Problem::invalid(error.message))?;
        serde_json::from_str(result.get()).map_err(Problem::invalid)
    }
}

/// Also when the browser leaves, which stops the call.
impl Drop for ToolSession {
    fn drop(&mut self) {
        self.session.close();
    }
}
