//! The `[oauth]` table, and the tenants and roles that its rules find in a token's claims.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use url::Url;
use vivarium_policy::Name;

use super::Scope;
use crate::{Error, Result, Role};

/// The parameters on which the safety of a sign-in rests.
const OWN_PARAMETERS: [&str; 7] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "redirect_uri",
    "response_type",
    "scope",
    "state",
];

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OAuth {
    /// The provider's URL, which is compared with `iss` letter for letter.
    pub issuer: String,
    /// Audiences that stand for the whole host, for a provider that lacks RFC 8707.
    #[serde(default)]
    pub(super) audiences: Vec<String>,
    /// Whether every token counts as having all scopes, for a provider that cannot issue ours.
    #[serde(default)]
    pub ignore_scopes: bool,
    /// The console's registration with the provider.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Whether the provider is asked about a token that is no JWT.
    #[serde(default)]
    pub(super) introspect: bool,
    /// What clients must put before each of our scopes when they ask for it.
    #[serde(default)]
    scope_prefix: String,
    /// What the console asks for besides `openid` and our scopes.
    #[serde(default)]
    pub(super) extra_scopes: Vec<String>,
    /// Added to the console's request for authorization. An empty `resource` leaves that out.
    #[serde(default)]
    pub(super) parameters: BTreeMap<String, String>,
    #[serde(default)]
    rule: Vec<Rule>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Rule {
    /// Claims that must have these values, or be lists that hold them.
    #[serde(default)]
    when: BTreeMap<String, Value>,
    tenant: Option<Name>,
    tenant_claim: Option<String>,
    #[serde(default)]
    operator: bool,
    role: Option<Role>,
    role_claim: Option<String>,
}

impl OAuth {
    pub fn check(&self) -> Result<()> {
        let issuer =
            secure_url(&self.issuer).map_err(|cause| Error::Invalid(format!("issuer: {cause}")))?;
        if issuer.query().is_some() || issuer.fragment().is_some() {
            return Err(Error::invalid("issuer: it has no query and no fragment"));
        }
        if self.client_secret.is_some() && self.client_id.is_none() {
            return Err(Error::invalid("client-secret needs a client-id"));
        }
        if self.introspect && self.client_secret.is_none() {
            return Err(Error::invalid(
                "introspect needs a client-id and a client-secret",
            ));
        }
        // RFC 6749 §3.3
        let is_in_scope = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
        let mut scopes = self.extra_scopes.iter().chain([&self.scope_prefix]);
        if let Some(scope) = scopes.find(|scope| !scope.bytes().all(is_in_scope)) {
            return Err(Error::Invalid(format!(
                "{scope:?} cannot be in a scope, which has no space, quote or backslash"
            )));
        }
        if let Some(name) = OWN_PARAMETERS
            .iter()
            .find(|it| self.parameters.contains_key(**it))
        {
            return Err(Error::Invalid(format!(
                "parameters: only the host sets `{name}`"
            )));
        }
        if self.rule.is_empty() {
            return Err(Error::invalid(
                "it would admit nobody. Add an [[oauth.rule]] with a tenant and a role",
            ));
        }
        for (rule, at) in self.rule.iter().zip(1..) {
            rule.check()
                .map_err(|cause| Error::Invalid(format!("rule {at}: {cause}")))?;
        }
        Ok(())
    }

    /// A scope as a client must ask the provider for it.
    pub fn scope_name(&self, scope: Scope) -> String {
        format!("{}{}", self.scope_prefix, scope.name())
    }

    /// The tenants and roles that these claims give, in the order of the rules. No tenant means the
    /// operator.
    pub(super) fn memberships(&self, claims: &Value) -> Vec<(Option<Name>, Role)> {
        let applies = |rule: &&Rule| {
            rule.when
                .iter()
                .all(|(name, wanted)| values(claims, name).contains(wanted))
        };
        self.rule
            .iter()
            .filter(applies)
            .flat_map(|rule| rule.memberships(claims))
            .collect()
    }
}

impl Rule {
    fn check(&self) -> Result<(), &'static str> {
        let tenant_keys = [
            self.tenant.is_some(),
            self.tenant_claim.is_some(),
            self.operator,
        ];
        if tenant_keys.iter().filter(|is_given| **is_given).count() != 1 {
            Err("give one of `tenant`, `tenant-claim` and `operator = true`")
        } else if self.role.is_some() == self.role_claim.is_some() {
            Err("give one of `role` and `role-claim`")
        } else if self.operator && self.when.is_empty() {
            Err("it would make every user of the provider an operator. Say which with `when`")
        } else if self
            .when
            .values()
            .any(|value| value.is_array() || value.is_object())
        {
            Err("`when` takes one value for each claim. Name a nested claim as \"/outer/inner\"")
        } else {
            Ok(())
        }
    }

    fn memberships(&self, claims: &Value) -> Vec<(Option<Name>, Role)> {
        let tenants = match &self.tenant_claim {
            Some(name) => parsed(claims, name).into_iter().map(Some).collect(),
            None => vec![self.tenant.clone()],
        };
        let roles = self
            .role_claim
            .as_ref()
            .map_or(Vec::from_iter(self.role), |name| parsed(claims, name));
        tenants
            .iter()
            .flat_map(|tenant| roles.iter().map(|role| (tenant.clone(), *role)))
            .collect()
    }
}

/// A claim as a list. A name that starts with `/` is a JSON pointer.
pub(super) fn values<'a>(claims: &'a Value, name: &str) -> &'a [Value] {
    let claim = if name.starts_with('/') {
        claims.pointer(name)
    } else {
        claims.get(name)
    };
    match claim {
        Some(Value::Array(values)) => values,
        Some(value) => std::slice::from_ref(value),
        None => &[],
    }
}

fn parsed<T: std::str::FromStr>(claims: &Value, name: &str) -> Vec<T> {
    values(claims, name)
        .iter()
        .filter_map(|value| value.as_str()?.parse().ok())
        .collect()
}

/// Reads a URL of the provider. Keys and codes travel only over TLS, or within the machine.
pub(super) fn secure_url(text: &str) -> Result<Url, String> {
    let is_secure = |url: &Url| {
        url.scheme() == "https" || url.scheme() == "http" && vivarium_package::is_loopback(url)
    };
    let url = Url::parse(text)
        .ok()
        .filter(|url| is_secure(url) && text.trim() == text);
    url.ok_or_else(|| format!("{text:?} must be an https:// URL, or an http:// one on loopback"))
}
