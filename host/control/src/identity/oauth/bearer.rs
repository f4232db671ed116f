//! What a sound token opens: its user's memberships, narrowed to its audiences and its scopes.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use url::Url;
use vivarium_policy::Name;

use super::{IDENTITY_PREFIX, Provider, Rejected, settings::values};
use crate::{Principal, Right, Role};

/// The longest `sub` that OpenID Connect Core §2 allows.
const MAX_SUBJECT_BYTES: usize = 255;

/// A tenant and a deployment in it, as far as a request names them.
pub type Resource<'a> = (Option<&'a str>, Option<&'a str>);

/// What a user has let a client do. It never adds to the user's own role.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    View,
    Call,
    /// This scope includes the other two.
    Admin,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::View, Self::Call, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::View => "vivarium:view",
            Self::Call => "vivarium:call",
            Self::Admin => "vivarium:admin",
        }
    }
}

/// What a token was issued for: the origin, a tenant's URL or a deployment's.
#[derive(Default)]
struct Audience {
    tenant: Option<Name>,
    deployment: Option<Name>,
}

impl Audience {
    fn parse(text: &str, origin: &str) -> Option<Self> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| url.query().is_none() && url.fragment().is_none())?;
        if url.origin() != Url::parse(origin).ok()?.origin() {
            return None;
        }
        let name = |text: &str| text.parse().ok().map(Some);
        match url.path().split_terminator('/').skip(1).collect::<Vec<_>>()[..] {
            [] => Some(Self::default()),
            ["t", tenant] => Some(Self {
                tenant: name(tenant)?,
                deployment: None,
            }),
            ["t", tenant, deployment] => Some(Self {
                tenant: name(tenant)?,
                deployment: name(deployment)?,
            }),
            _ => None,
        }
    }
}

/// A token whose signature, issuer, times and audience are right.
pub struct Bearer {
    audiences: Vec<Audience>,
    scopes: Vec<Scope>,
    /// Each way in which it may act, the strongest first.
    principals: Vec<Arc<Principal>>,
}

impl Bearer {
    pub(super) fn new(provider: &Provider, claims: &Value, origin: &str) -> Result<Self, Rejected> {
        let settings = &provider.settings;
        let is_printable = |text: &&str| {
            (1..=MAX_SUBJECT_BYTES).contains(&text.len()) && !text.contains(char::is_control)
        };
        let subject = claims["sub"]
            .as_str()
            .filter(is_printable)
            .ok_or(Rejected::Invalid("it has no usable sub"))?;
        let expires = claims["exp"]
            .as_f64()
            .and_then(|at| Timestamp::from_second(at as i64).ok());
        let expires = expires
            .filter(|at| *at > Timestamp::now())
            .ok_or(Rejected::Invalid("it has expired"))?;
        // RFC 9449 §7.2: a token that is bound to a key is no bearer token.
        if claims.get("cnf").is_some() {
            return Err(Rejected::Invalid(
                "it is bound to a key, which this host cannot check",
            ));
        }
        let texts = |name| values(claims, name).iter().filter_map(Value::as_str);
        let audience = |text: &str| {
            if settings.audiences.iter().any(|alias| alias == text) {
                Some(Audience::default())
            } else {
                Audience::parse(text, origin)
            }
        };
        let audiences: Vec<_> = texts("aud").filter_map(audience).collect();
        if audiences.is_empty() {
            return Err(Rejected::Invalid("its audience is not this host"));
        }
        let words: Vec<_> = texts("scope")
            .chain(texts("scp"))
            .flat_map(str::split_whitespace)
            .collect();
        // Some providers leave a scope's prefix out of their tokens.
        let scopes = Scope::ALL.into_iter().filter(|scope| {
            settings.ignore_scopes
                || words.contains(&scope.name())
                || words.contains(&&*settings.scope_name(*scope))
        });
        let mut bearer = Self {
            audiences,
            scopes: scopes.collect(),
            principals: Vec::new(),
        };

        let memberships = settings.memberships(claims);
        for (role, scope) in [
            (Role::Admin, Scope::Admin),
            (Role::Caller, Scope::Call),
            (Role::Viewer, Scope::View),
        ] {
            let is_delegated = bearer.has(scope);
            for (own, _) in memberships
                .iter()
                .filter(|(_, held)| is_delegated && [role, Role::Admin].contains(held))
            {
                let shared = |audience: &&Audience| {
                    own.is_none() || [own, &None].contains(&&audience.tenant)
                };
                for Audience { tenant, deployment } in bearer.audiences.iter().filter(shared) {
                    let tenant = own.clone().or(tenant.clone());
                    let who = Principal::new(
                        format!("{IDENTITY_PREFIX}{subject}"),
                        tenant,
                        deployment.clone(),
                        role,
                    );
                    let revoked = provider.withdrawn.clone();
                    bearer.principals.push(
                        Principal {
                            expires: Some(expires),
                            revoked,
                            ..who
                        }
                        .into(),
                    );
                }
            }
        }
        Ok(bearer)
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }

    /// Whether the token was issued for this resource, whatever its user may do there.
    pub fn is_meant_for(&self, (tenant, deployment): Resource) -> bool {
        let covers = |own: &Option<Name>, asked| own.is_none() || own.as_deref() == asked;
        self.audiences
            .iter()
            .any(|own| covers(&own.tenant, tenant) && covers(&own.deployment, deployment))
    }

    /// The principal that has this right to this resource. Failing that, it is the nearest one,
    /// which its own checks will refuse.
    pub fn principal(
        &self,
        right: Right,
        (tenant, deployment): Resource,
    ) -> Option<Arc<Principal>> {
        let with = |right| {
            self.principals
                .iter()
                .find(|who| who.may(right, tenant, deployment))
        };
        with(right)
            .or_else(|| with(Right::Know))
            .or(self.principals.first())
            .cloned()
    }
}
