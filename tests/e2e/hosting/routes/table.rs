//! A row for each line of `vivarium routes`: whom it is for, and a request that succeeds for them.

use serde_json::{Value, json};

use crate::harness::LATEST_HANDSHAKE;

#[derive(Clone, Copy, PartialEq)]
pub enum For {
    /// It needs no token, and its answer does not depend on what exists.
    Everyone,
    /// Any valid token is shown what is its own.
    Holders,
    /// Any token of the tenant is shown what is its own.
    Members,
    Deployment,
    Tenant,
    Operator,
}

pub struct Row {
    pub route: &'static str,
    pub audience: For,
    /// This, the headers and the body may have `{session}`, `{id}`, `{pending}` and those of
    /// `NAMES`.
    pub path: String,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
    /// A guest whose file is the body.
    pub upload: Option<&'static str>,
    pub admits: &'static [u16],
    pub refusals: &'static [u16],
}

/// The right token goes through them in this order, so what deletes comes last.
pub fn rows() -> Vec<Row> {
    let client = json!({"name": "walker", "version": "1"});
    let params =
        json!({"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": client});
    let initialize = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
    vec![
        members("POST /t/{tenant}").body(initialize.clone()),
        members("GET /t/{tenant}").in_tenant_session(),
        members("DELETE /t/{tenant}").in_tenant_session(),
        deployment("POST /t/{tenant}/{name}").body(initialize.clone()),
        deployment("GET /t/{tenant}/{name}").header("mcp-session-id", "{session}"),
        deployment("DELETE /t/{tenant}/{name}").header("mcp-session-id", "{session}"),
        deployment("GET /t/{tenant}/{name}/blobs/{id}"),
        deployment("GET /t/{tenant}/{name}/hook/{hook}").at_relay(),
        deployment("PUT /t/{tenant}/{name}/hook/{hook}").at_relay(),
        deployment("POST /t/{tenant}/{name}/hook/{hook}").at_relay(),
        deployment("PATCH /t/{tenant}/{name}/hook/{hook}").at_relay(),
        deployment("DELETE /t/{tenant}/{name}/hook/{hook}").at_relay(),
        deployment("OPTIONS /t/{tenant}/{name}/hook/{hook}").at_relay(),
        public("GET /api/openapi.json"),
        public("GET /.well-known/oauth-protected-resource"),
        public("GET /.well-known/oauth-protected-resource/t/{tenant}"),
        public("GET /.well-known/oauth-protected-resource/t/{tenant}/{name}"),
        holders("GET /api/me"),
        holders("GET /api/tenants"),
        operator("POST /api/tenants").body(json!({"name": "{tenant}-two"})),
        members("GET /api/tenants/{tenant}"),
        operator("PUT /api/tenants/{tenant}/ceiling").body(json!({"net": ["*"]})),
        members("POST /api/tenants/{tenant}/plugins").upload("counter"),
        members("GET /api/tenants/{tenant}/deployments"),
        deployment("GET /api/tenants/{tenant}/deployments/{name}"),
        deployment("PUT /api/tenants/{tenant}/deployments/{name}").body(json!({"policy": {}})),
        deployment("POST /api/tenants/{tenant}/deployments/{name}/approve")
            .body(json!({"digest": "{pending}"})),
        // The upgrade has been approved already.
        deployment("POST /api/tenants/{tenant}/deployments/{name}/reject")
            .body(json!({"digest": "{pending}"}))
            .admits(&[400]),
        deployment("POST /api/tenants/{tenant}/deployments/{name}/rollback"),
        operator("PUT /api/tenants/{tenant}/deployments/{name}/machine")
            .body(json!({"machine": "one"}))
            .admits(&[400]),
        deployment("GET /api/tenants/{tenant}/deployments/{name}/secrets").at_relay(),
        deployment("PUT /api/tenants/{tenant}/deployments/{name}/secrets/{secret}")
            .at_relay()
            .body(json!({"value": "another key"})),
        deployment("GET /api/tenants/{tenant}/deployments/{name}/webhooks").at_relay(),
        deployment("POST /api/tenants/{tenant}/deployments/{name}/webhooks/{hook}/token")
            .at_relay(),
        // These get as far as finding that there is no delivery yet.
        deployment("PUT /api/tenants/{tenant}/deployments/{name}/delivery")
            .body(json!({}))
            .admits(&[400]),
        deployment("DELETE /api/tenants/{tenant}/deployments/{name}/delivery").admits(&[404]),
        deployment("GET /console/t/{tenant}/d/{name}/delivery"),
        deployment("POST /console/t/{tenant}/d/{name}/delivery")
            .form("tags=a:b")
            .admits(&[400]),
        members("GET /api/tenants/{tenant}/tokens"),
        tenant("POST /api/tenants/{tenant}/tokens").body(json!({"name": "{token}-two"})),
        tenant("POST /api/tenants/{tenant}/tokens/{token}/rotate"),
        operator("GET /api/tokens"),
        operator("POST /api/tokens").body(json!({"name": "{token}-two"})),
        operator("POST /api/tokens/{token}/rotate"),
        operator("GET /api/rules"),
        operator("PUT /api/rules").body(json!({})),
        operator("POST /api/key/rotate"),
        public("GET /healthz"),
        public("GET /readyz"),
        operator("GET /metrics"),
        operator("GET /api/usage"),
        members("GET /api/tenants/{tenant}/usage"),
        tenant("GET /api/tenants/{tenant}/quotas"),
        operator("GET /api/audit"),
        members("GET /api/tenants/{tenant}/audit"),
        deployment("GET /api/tenants/{tenant}/deployments/{name}/logs"),
        deployment("GET /api/tenants/{tenant}/deployments/{name}/denials"),
        deployment("GET /api/tenants/{tenant}/deployments/{name}/events"),
        deployment("GET /api/tenants/{tenant}/deployments/{name}/sessions"),
        public("GET /console/assets/{file}").at("/console/assets/console.css"),
        public("POST /console/sign-in")
            .form("token=viv_made-up")
            .admits(&[401]),
        public("POST /console/sign-out"),
        // The provider here answers nothing.
        public("GET /console/oauth").admits(&[503]),
        public("GET /console/oauth/callback").admits(&[503]),
        holders("GET /console").admits(&[200, 303]),
        operator("POST /console").form("name={tenant}-three"),
        members("GET /console/t/{tenant}"),
        members("GET /console/t/{tenant}/ceiling"),
        operator("POST /console/t/{tenant}/ceiling").form("net=*"),
        members("GET /console/t/{tenant}/deploy"),
        tenant("POST /console/t/{tenant}/deploy")
            .query("name={name}")
            .upload("counter"),
        deployment("GET /console/t/{tenant}/consent").query("name={name}&plugin={pending}"),
        deployment("POST /console/t/{tenant}/consent")
            .form("name={name}&plugin={pending}&etag=x")
            .admits(&[412]),
        deployment("GET /console/t/{tenant}/d/{name}"),
        deployment("GET /console/t/{tenant}/d/{name}/permissions"),
        deployment("GET /console/t/{tenant}/d/{name}/activity"),
        deployment("POST /console/t/{tenant}/d/{name}/allow")
            .form("flag=net&value=https://site.example"),
        deployment("GET /console/t/{tenant}/d/{name}/tools"),
        deployment("POST /console/t/{tenant}/d/{name}/tools").form("tool=count"),
        // The API has approved and rolled back already.
        deployment("POST /console/t/{tenant}/d/{name}/approve")
            .form("digest={pending}")
            .admits(&[400]),
        deployment("POST /console/t/{tenant}/d/{name}/reject")
            .form("digest={pending}")
            .admits(&[400]),
        deployment("POST /console/t/{tenant}/d/{name}/rollback").admits(&[400]),
        deployment("GET /console/t/{tenant}/d/{name}/secrets").at_relay(),
        deployment("POST /console/t/{tenant}/d/{name}/secrets")
            .at_relay()
            .form("secret={secret}&value=a-third-key"),
        deployment("POST /console/t/{tenant}/d/{name}/webhooks")
            .at_relay()
            .form("hook={hook}"),
        members("GET /console/usage").query("tenant={tenant}"),
        operator("GET /console/usage"),
        members("GET /console/audit").query("tenant={tenant}"),
        operator("GET /console/audit"),
        members("GET /console/tokens").query("tenant={tenant}"),
        operator("GET /console/tokens"),
        tenant("POST /console/tokens")
            .query("tenant={tenant}")
            .form("name={token}-three&role=caller"),
        tenant("POST /console/tokens/rotate")
            .query("tenant={tenant}")
            .form("name={token}"),
        // These take away what the others need.
        deployment("DELETE /api/tenants/{tenant}/deployments/{name}/webhooks/{hook}/token")
            .at_relay(),
        deployment("DELETE /api/tenants/{tenant}/deployments/{name}/secrets/{secret}").at_relay(),
        deployment("DELETE /api/tenants/{tenant}/deployments/{name}"),
        tenant("DELETE /api/tenants/{tenant}/tokens/{token}"),
        tenant("POST /console/tokens/revoke")
            .query("tenant={tenant}")
            .form("name={token}-three"),
        deployment("POST /console/t/{tenant}/d/{name}/remove").at_relay(),
        operator("DELETE /api/tokens/{token}"),
        operator("DELETE /api/tenants/{tenant}"),
        operator("POST /console/t/{tenant}/delete").admits(&[404]),
    ]
}

fn public(route: &'static str) -> Row {
    Row::new(route, For::Everyone)
}

fn holders(route: &'static str) -> Row {
    Row::new(route, For::Holders)
}

fn members(route: &'static str) -> Row {
    Row::new(route, For::Members)
}

fn deployment(route: &'static str) -> Row {
    Row::new(route, For::Deployment)
}

fn tenant(route: &'static str) -> Row {
    Row::new(route, For::Tenant)
}

fn operator(route: &'static str) -> Row {
    Row::new(route, For::Operator)
}

impl Row {
    fn new(route: &'static str, audience: For) -> Self {
        let (path, headers) = (route.split_once(' ').unwrap().1.into(), Vec::new());
        let (admits, refusals) = (&[200, 202, 204], &[401, 403]);
        Self {
            route,
            audience,
            path,
            headers,
            body: String::new(),
            upload: None,
            admits,
            refusals,
        }
    }

    fn body(self, body: Value) -> Self {
        Self {
            body: body.to_string(),
            ..self
        }
    }

    fn form(self, body: &str) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    fn query(self, query: &str) -> Self {
        Self {
            path: format!("{}?{query}", self.path),
            ..self
        }
    }

    fn at(self, path: &str) -> Self {
        Self {
            path: path.into(),
            ..self
        }
    }

    fn admits(self, admits: &'static [u16]) -> Self {
        Self { admits, ..self }
    }

    fn upload(self, guest: &'static str) -> Self {
        Self {
            upload: Some(guest),
            ..self
        }
    }

    fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    /// A neighbour may use the endpoint, but does not find the session.
    fn in_tenant_session(self) -> Self {
        Self {
            refusals: &[401, 404],
            ..self.header("mcp-session-id", "{tenant_session}")
        }
    }

    /// Goes to the deployment that has a webhook and a secret.
    fn at_relay(self) -> Self {
        Self {
            path: self.path.replace("{name}", "{relay}"),
            ..self
        }
    }
}
