//! A host with something at every route, and the tokens that must not reach it.

use std::{collections::BTreeMap, fs};

use reqwest::Method;
use serde_json::{Value, json};

use super::table::{For, Row};
use crate::harness::{
    Http, LATEST_HANDSHAKE, Serve, Served, User, eventually, http_client, plugin, serve_site,
};

/// What a row may write in braces, and a thing that exists under that name.
pub const NAMES: [(&str, &str); 6] = [
    ("tenant", "orchard"),
    ("name", "cellar"),
    ("relay", "belfry"),
    ("hook", "plain"),
    ("secret", "signing"),
    ("token", "spare-key"),
];
/// No answer to a stranger may have these, unless the request did.
pub const HIDDEN: [&str; 4] = ["orchard", "cellar", "belfry", "spare-key"];

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Nobody,
    OtherTenant,
    OtherDeployment,
    /// It has every right in the tenant, and none beyond.
    TenantAdmin,
}

pub struct Stranger {
    pub who: &'static str,
    pub token: Option<String>,
    standing: Standing,
}

impl Stranger {
    pub fn is_outside(&self, audience: For) -> bool {
        self.standing != Standing::TenantAdmin || audience == For::Operator
    }

    pub fn knows(&self, name: &str) -> bool {
        self.standing == Standing::TenantAdmin
            || self.standing == Standing::OtherDeployment && name == "orchard"
    }

    /// Whether the route answers it with no more than what is its own.
    pub fn gets_own_part(&self, row: &Row) -> bool {
        match row.audience {
            For::Holders => self.standing != Standing::Nobody,
            For::Members => self.standing == Standing::OtherDeployment,
            _ => false,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct World {
    pub served: Served,
    pub strangers: Vec<Stranger>,
    pub blob: String,
    steward: String,
    session: String,
    tenant_session: String,
    pending: String,
}

impl World {
    pub async fn make() -> Self {
        // With a provider named, refusals carry OAuth's challenges too.
        let issuer = serve_site(axum::Router::new()).await;
        let config = format!(
            "[oauth]\nissuer = '{issuer}'\nclient-id = 'console'\nrule = [{{ tenant-claim = 'org', role = 'caller' }}]"
        );
        let (served, user) = (Serve::fresh().config(&config).start().await, User::fresh());
        for tenant in ["orchard", "rival"] {
            served.tenant(tenant, json!({})).await;
        }
        let admin = |name: &str| json!({"name": name, "role": "admin"});
        let expired = served
            .token(
                "orchard",
                json!({"name": "expired", "role": "admin", "expires": "1s"}),
            )
            .await;
        for (place, guest) in [
            ("orchard/cellar", "polyglot-rust"),
            ("orchard/belfry", "relay"),
            ("orchard/porch", "counter"),
            ("rival/attic", "counter"),
        ] {
            served.deploy(place, guest, json!({})).await;
        }
        let (steward, revoked) = (
            served.token("orchard", admin("steward")).await,
            served.token("orchard", admin("revoked")).await,
        );
        served
            .api(
                Method::DELETE,
                "tenants/orchard/tokens/revoked",
                Value::Null,
            )
            .await;
        served.token("orchard", admin("spare-key")).await;
        served.api(Method::POST, "tokens", admin("spare-key")).await;
        let secret = json!({"value": "a signing key"});
        served
            .api(
                Method::PUT,
                "tenants/orchard/deployments/belfry/secrets/signing",
                secret,
            )
            .await;
        served
            .agent("orchard/belfry", &steward, &["relay.hooks"])
            .await
            .close()
            .await;

        let more = user.build("more.wasm", "polyglot-rust", |manifest, _| {
            *manifest = manifest.replace("[needs]", "[needs]\nenv = ['MORE']");
        });
        let pending = served.upload("orchard", &more).await;
        served
            .api(
                Method::PUT,
                &Served::path("orchard/cellar"),
                json!({"plugin": pending}),
            )
            .await;
        let mut http = Http::new(&served.http("orchard/cellar"), &steward);
        http.initialize(LATEST_HANDSHAKE).await;
        let attached = http.call("attach", json!({"text": "cider"})).await;
        let blob = &attached.result()["content"][1]["text"];
        let blob = blob.as_str().unwrap().to_owned();
        let session = http.headers["mcp-session-id"].to_str().unwrap().to_owned();
        let mut http = Http::new(&served.http("orchard"), &steward);
        http.initialize(LATEST_HANDSHAKE).await;
        let tenant_session = http.headers["mcp-session-id"].to_str().unwrap().to_owned();

        // The rival's token has the steward's name, and so its identity.
        let rival = served.token("rival", admin("steward")).await;
        let neighbour = served
            .token(
                "orchard",
                json!({"name": "next", "role": "admin", "deployment": "porch"}),
            )
            .await;
        eventually("the token to expire", async || {
            served.ask(&expired, Method::GET, "me", Value::Null).await.0 == 401
        })
        .await;
        let strangers = [
            ("no token", None, Standing::Nobody),
            (
                "a made-up token",
                Some("viv_made-up".into()),
                Standing::Nobody,
            ),
            ("an expired token", Some(expired), Standing::Nobody),
            ("a revoked token", Some(revoked), Standing::Nobody),
            ("another tenant's token", Some(rival), Standing::OtherTenant),
            (
                "another deployment's token",
                Some(neighbour),
                Standing::OtherDeployment,
            ),
            (
                "a tenant's token",
                Some(steward.clone()),
                Standing::TenantAdmin,
            ),
        ];
        let strangers = strangers
            .map(|(who, token, standing)| Stranger {
                who,
                token,
                standing,
            })
            .into();
        Self {
            served,
            strangers,
            blob,
            steward,
            session,
            tenant_session,
            pending,
        }
    }

    pub fn key_to(&self, audience: For) -> Option<&str> {
        match audience {
            For::Everyone => None,
            For::Operator => Some(&self.served.admin_token),
            _ => Some(&self.steward),
        }
    }

    /// The row's path, then its headers, then its body, on a line each.
    pub fn spell(&self, row: &Row) -> String {
        let text = format!("{}\n{}\n{}", row.path, json!(row.headers), row.body);
        let made = [
            ("id", &*self.blob),
            ("session", &self.session),
            ("tenant_session", &self.tenant_session),
            ("pending", &self.pending),
        ];
        NAMES.iter().chain(&made).fold(text, |text, (key, name)| {
            text.replace(&format!("{{{key}}}"), name)
        })
    }

    /// With `absent`, a name that nothing has is sent in its place, and is turned back in the
    /// answer.
    pub async fn send(&self, row: &Row, token: Option<&str>, absent: Option<&str>) -> Answer {
        let (real, fake) = absent
            .map(|name| (name, format!("{}Z", &name[..name.len() - 1])))
            .unwrap_or_default();
        let text = self.spell(row).replace(real, &fake);
        let [path, headers, body] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        assert!(
            !path.contains('{'),
            "give {path} a value in NAMES, or the row another path"
        );
        let method = row.route.split(' ').next().unwrap().parse().unwrap();
        let mut request = match path.starts_with("/console") {
            true => self.served.visit(
                &self.served.sign_in(token.unwrap_or_default()).await,
                method,
                path,
            ),
            false => http_client().request(method, format!("{}{path}", self.served.url)),
        };
        for (name, value) in serde_json::from_str::<Vec<(String, String)>>(headers).unwrap() {
            request = request.header(name, value);
        }
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        let body = row
            .upload
            .map_or_else(|| body.into(), |guest| fs::read(plugin(guest)).unwrap());
        let response = request.body(body).send().await.unwrap();
        let headers = response
            .headers()
            .iter()
            .filter(|(name, _)| *name != "date");
        let headers: BTreeMap<_, _> = headers
            .map(|(name, value)| {
                (
                    name.to_string(),
                    value.to_str().unwrap().replace(&fake, real),
                )
            })
            .collect();
        let (status, is_endless) = (
            response.status().as_u16(),
            headers.values().any(|kind| kind == "text/event-stream"),
        );
        let body = if is_endless {
            String::new()
        } else {
            response.text().await.unwrap()
        };
        Answer {
            status,
            headers,
            body: body.replace(&fake, real),
        }
    }
}
