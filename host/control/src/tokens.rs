//! Making, rotating and revoking bearer tokens. The store holds only their hashes.

use std::sync::Arc;

use jiff::{Span, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;
use vivarium_protocol::Digest;
use vivarium_store::{Millis, random_id};

use crate::{
    Control, Error, OWNER, Principal, Result, Right, Role,
    change::Change,
    credentials::identity,
    registry::{INSTALLATION, Kind},
    tenants,
    views::time,
};

/// The operator's first token.
const ADMIN: &str = "admin";

#[derive(Serialize, Deserialize)]
pub(crate) struct Token {
    pub hash: Digest,
    pub role: Role,
    pub deployment: Option<Name>,
    created: Millis,
    pub expires: Option<Millis>,
    /// Only the operator's first token has this, so that `serve` can print it.
    sealed: Option<String>,
}

impl Kind for Token {
    const KIND: &str = "token";
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    #[serde(default)]
    pub role: Role,
    /// The only deployment that it opens.
    pub deployment: Option<String>,
    /// A time such as `2030-01-31T00:00:00Z`, or a span such as `30d`.
    pub expires: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenView {
    pub name: String,
    pub role: Role,
    pub deployment: Option<String>,
    pub created: Option<String>,
    pub expires: Option<String>,
    /// Its expiry has passed, so it opens nothing.
    #[serde(default)]
    pub expired: bool,
    pub declared: bool,
    /// Shown once, when it is made or rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// Whether the host gives this name to a token or an actor of its own.
pub fn is_reserved(tenant: Option<&str>, name: &str) -> bool {
    [OWNER, vivarium_audit::HOST_ACTOR].contains(&name) || tenant.is_none() && name == ADMIN
}

fn expiry(text: &str) -> Result<Millis> {
    let now = Timestamp::now();
    let after = |span: Span| {
        Some(
            now.to_zoned_datetime(TimeZone::UTC)
                .checked_add(span)
                .ok()?
                .timestamp(),
        )
    };
    let time = text
        .parse()
        .ok()
        .or_else(|| after(text.parse().ok()?))
        .filter(|time| *time > now);
    let hint =
        "an expiry is a time to come, such as 2030-01-31T00:00:00Z, or a span such as 30d or 12h";
    time.map(Timestamp::as_millisecond)
        .ok_or_else(|| Error::invalid(hint))
}

fn fresh() -> String {
    format!("viv_{}{}", random_id(), random_id())
}

impl Token {
    fn has_expired(&self) -> bool {
        self.expires
            .is_some_and(|expires| expires <= Timestamp::now().as_millisecond())
    }

    fn view(self, name: &str, token: Option<String>) -> TokenView {
        let expired = self.has_expired();
        let Self {
            role,
            deployment,
            created,
            expires,
            ..
        } = self;
        let (deployment, created, expires) = (
            deployment.map(|name| name.to_string()),
            time(created),
            expires.map(time),
        );
        TokenView {
            name: name.into(),
            role,
            deployment,
            created: Some(created),
            expires,
            expired,
            declared: false,
            token,
        }
    }
}

/// Where `tenant` is None, these methods act on the operator's tokens.
impl Control {
    /// The operator's first token, which is made if there is none.
    pub async fn admin_token(self: &Arc<Self>) -> Result<String> {
        let keep = |change: &mut Change| match change
            .get::<Token>(INSTALLATION, ADMIN)?
            .and_then(|token| token.sealed)
        {
            Some(sealed) => self.unseal(change, INSTALLATION, ADMIN, &sealed),
            None => {
                change.audit(INSTALLATION, "", "token.create", ADMIN, Role::Admin);
                Ok(self
                    .issue(change, None, ADMIN, Role::Admin, None, None)?
                    .token
                    .unwrap_or_default())
            }
        };
        self.change(&Principal::host(), keep).await
    }

    fn issue(
        &self,
        change: &mut Change,
        tenant: Option<&str>,
        name: &str,
        role: Role,
        deployment: Option<Name>,
        expires: Option<Millis>,
    ) -> Result<TokenView> {
        let text = fresh();
        let is_first = tenant.is_none() && name == ADMIN;
        let sealed = is_first
            .then(|| self.seal(change, INSTALLATION, ADMIN, &text))
            .transpose()?;
        let token = Token {
            hash: Digest::of(text.as_bytes()),
            role,
            deployment,
            created: change.now,
            expires,
            sealed,
        };
        change.set(tenant.unwrap_or(INSTALLATION), name, &token)?;
        Ok(token.view(name, Some(text)))
    }

    pub fn tokens(&self, who: &Principal, tenant: Option<&str>) -> Result<Vec<TokenView>> {
        who.require(Right::Manage, tenant, who.deployment.as_deref())?;
        tenant.map(|tenant| self.ceiling(tenant)).transpose()?;
        let stored = self
            .registry
            .read()
            .list::<Token>(tenant.unwrap_or(INSTALLATION), "")?;
        let declared = self.declared();
        let declared = declared
            .tokens
            .iter()
            .filter(|token| token.tenant.as_deref() == tenant)
            .map(|token| TokenView {
                name: token.name.to_string(),
                role: token.role,
                deployment: token.deployment.as_ref().map(Name::to_string),
                created: None,
                expires: None,
                expired: false,
                declared: true,
                token: None,
            });
        let all = declared.chain(
            stored
                .into_iter()
                .map(|(name, token)| token.view(&name, None)),
        );
        Ok(all
            .filter(|token| who.may(Right::Manage, tenant, token.deployment.as_deref()))
            .collect())
    }

    pub async fn create_token(
        self: &Arc<Self>,
        who: &Principal,
        tenant: Option<&str>,
        new: NewToken,
    ) -> Result<TokenView> {
        // A name is an identity throughout the tenant, so one deployment's admin may neither take
        // nor probe one.
        who.require(Right::Manage, tenant, None)?;
        let name: Name = new.name.parse().map_err(Error::invalid)?;
        let deployment = new
            .deployment
            .as_deref()
            .map(str::parse::<Name>)
            .transpose()
            .map_err(Error::invalid)?;
        let expires = new.expires.as_deref().map(expiry).transpose()?;
        if is_reserved(tenant, &name) {
            return Err(Error::Invalid(format!(
                "the name `{name}` is the host's own; choose another"
            )));
        }
        let owner = tenant.unwrap_or(INSTALLATION);
        self.change(who, |change| {
            tenant
                .map(|tenant| tenants::ceiling(change, change.declared, tenant))
                .transpose()?;
            deployment.as_ref().map_or(Ok(()), |deployment| {
                change.require_deployment(owner, deployment)
            })?;
            if change.get::<Token>(owner, &name)?.is_some()
                || change.declared.has_token(tenant, &name)
            {
                return Err(Error::Exists(format!("the token `{name}`")));
            }
            change.audit(
                owner,
                deployment.as_deref().unwrap_or_default(),
                "token.create",
                &name,
                new.role,
            );
            self.issue(change, tenant, &name, new.role, deployment.clone(), expires)
        })
        .await
    }

    /// Replaces its text and ends its sessions. It keeps its expiry, its event cursors and its
    /// isolated state.
    pub async fn rotate_token(
        self: &Arc<Self>,
        who: &Principal,
        tenant: Option<&str>,
        name: &str,
    ) -> Result<TokenView> {
        self.change(who, |change| {
            let token = change.claim_token(who, tenant, name, "token.rotate")?;
            if token.has_expired() {
                return Err(Error::Invalid(format!(
                    "the token `{name}` has expired, and new text would not revive it: revoke it, and make another"
                )));
            }
            self.issue(change, tenant, name, token.role, token.deployment, token.expires)
        })
        .await
    }

    /// Ends its sessions, and lets its subscribers lapse. Its own secrets go with it.
    pub async fn revoke_token(
        self: &Arc<Self>,
        who: &Principal,
        tenant: Option<&str>,
        name: &str,
    ) -> Result<()> {
        let identity = identity(tenant, name);
        let revoking = self.change(who, |change| {
            let Token { deployment, .. } = change.claim_token(who, tenant, name, "token.revoke")?;
            change.delete(Token::key(tenant.unwrap_or(INSTALLATION), name));
            let reached = change
                .owners()
                .filter(|owner| tenant.is_none_or(|tenant| tenant == *owner));
            for owner in reached.map(String::from).collect::<Vec<_>>() {
                change.delete_secrets_of(&owner, deployment.as_deref(), &identity);
                change.delete_webhook_tokens(&owner, deployment.as_deref(), Some(&identity));
            }
            Ok(deployment)
        });
        let only = revoking.await?;
        for site in self
            .sites(tenant)
            .iter()
            .filter(|site| only.as_ref().is_none_or(|only| *only == site.name))
        {
            site.dismiss(&identity).await?;
        }
        Ok(())
    }
}

impl Change<'_> {
    /// A stored token that `who` may change, with the change audited.
    fn claim_token(
        &mut self,
        who: &Principal,
        tenant: Option<&str>,
        name: &str,
        action: &str,
    ) -> Result<Token> {
        who.require(Right::Manage, tenant, who.deployment.as_deref())?;
        let owner = tenant.unwrap_or(INSTALLATION);
        let token = self.get::<Token>(owner, name)?;
        let deployment = token.as_ref().and_then(|token| token.deployment.as_deref());
        who.require(Right::Manage, tenant, deployment)?;
        if self.declared.has_token(tenant, name) {
            return Err(Error::Declared(format!("the token `{name}`")));
        }
        self.audit(owner, deployment.unwrap_or_default(), action, name, "");
        token.ok_or_else(|| Error::NotFound(format!("token `{name}`")))
    }
}
