//! Making, rotating and revoking bearer tokens. The store holds only their hashes.

use std::sync::Arc;

use jiff::{Span, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_policy::Name;
use vivarium_protocol::Digest;
use vivarium_store::{Millis, RecordKey, random_id};

use super::webhooks;
use crate::{
    DeclaredToken, Error, OWNER, Principal, Result, Right, Role, Sites,
    format::show_time,
    records::{
        Change, INSTALLATION, RecordKind, Records, Writer,
        secrets::{sealed, vault::Vault},
    },
};

/// Every stored token's text starts with this.
pub(super) const PREFIX: &str = "viv_";
/// Starts the identity of each of the operator's tokens.
const OPERATOR: &str = "operator:";
/// The name of the operator's first token.
const ADMIN: &str = "admin";

#[derive(Serialize, Deserialize)]
pub(crate) struct Token {
    pub(super) hash: Digest,
    role: Role,
    deployment: Option<Name>,
    created: Millis,
    expires: Option<Millis>,
    /// The sealed text, which only the operator's first token has, so that `serve` can print it.
    sealed: Option<String>,
}

impl RecordKind for Token {
    const KIND: &str = "token";
}

impl Token {
    /// Whom the token in this record stands for.
    pub(super) fn principal(self, key: &RecordKey) -> Principal {
        let tenant: Option<Name> = key.tenant.parse().ok();
        let identity = identity(tenant.as_deref(), &key.name);
        Principal {
            expires: self
                .expires
                .map(|at| Timestamp::from_millisecond(at).unwrap_or_default()),
            ..Principal::new(identity, tenant, self.deployment, self.role)
        }
    }

    fn has_expired(&self) -> bool {
        self.expires
            .is_some_and(|expires| expires <= Timestamp::now().as_millisecond())
    }

    fn view(self, name: &str, text: Option<String>) -> TokenView {
        TokenView {
            name: name.into(),
            role: self.role,
            expired: self.has_expired(),
            deployment: self.deployment.map(|name| name.to_string()),
            created: Some(show_time(self.created)),
            expires: self.expires.map(show_time),
            declared: false,
            token: text,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    #[serde(default)]
    pub role: Role,
    /// The only deployment that the token opens.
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
    /// Whether the token's expiry has passed, so that it opens nothing.
    #[serde(default)]
    pub expired: bool,
    pub declared: bool,
    /// The token's text, which is shown only when it is made or rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl From<&DeclaredToken> for TokenView {
    fn from(token: &DeclaredToken) -> Self {
        Self {
            name: token.name.to_string(),
            role: token.role,
            deployment: token.deployment.as_ref().map(Name::to_string),
            created: None,
            expires: None,
            expired: false,
            declared: true,
            token: None,
        }
    }
}

/// The tokens of the tenants and of the operator. Where `tenant` is None, a method acts on the
/// operator's.
pub struct Tokens {
    records: Arc<Records>,
    writer: Arc<Writer>,
    sites: Arc<Sites>,
    vault: Arc<Vault>,
}

impl Tokens {
    pub(crate) fn new(
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        sites: &Arc<Sites>,
        vault: &Arc<Vault>,
    ) -> Self {
        Self {
            records: records.clone(),
            writer: writer.clone(),
            sites: sites.clone(),
            vault: vault.clone(),
        }
    }

    /// The text of the operator's first token, which is made if there is none.
    pub async fn admin_token(&self) -> Result<String> {
        let find_or_make = |change: &mut Change| {
            let stored = change.get::<Token>(INSTALLATION, ADMIN)?;
            if let Some(sealed) = stored.and_then(|token| token.sealed) {
                return self.vault.unseal(change, INSTALLATION, ADMIN, &sealed);
            }
            change.audit(INSTALLATION, "", "token.create", ADMIN, Role::Admin);
            let made = self.issue(change, None, ADMIN, Role::Admin, None, None)?;
            Ok(made.token.unwrap_or_default())
        };
        self.writer.change(&Principal::host(), find_or_make).await
    }

    pub fn list(&self, who: &Principal, tenant: Option<&str>) -> Result<Vec<TokenView>> {
        who.require(Right::Manage, tenant, who.deployment.as_deref())?;
        if let Some(tenant) = tenant {
            self.records.ceiling(tenant)?;
        }
        let mut views = Vec::new();
        for token in &self.records.declared().tokens {
            if token.tenant.as_deref() == tenant {
                views.push(TokenView::from(token));
            }
        }
        let stored = self
            .records
            .read()
            .list::<Token>(tenant.unwrap_or(INSTALLATION), "")?;
        views.extend(
            stored
                .into_iter()
                .map(|(name, token)| token.view(&name, None)),
        );
        views.retain(|token| who.may(Right::Manage, tenant, token.deployment.as_deref()));
        Ok(views)
    }

    pub async fn create(
        &self,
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
            .map(Name::try_from)
            .transpose()
            .map_err(Error::invalid)?;
        let expires = new.expires.as_deref().map(read_expiry).transpose()?;
        if is_reserved(tenant, &name) {
            return Err(Error::Invalid(format!(
                "the name `{name}` is the host's own; choose another"
            )));
        }
        let owner = tenant.unwrap_or(INSTALLATION);
        let creating = self.writer.change(who, |change| {
            if let Some(tenant) = tenant {
                change.ceiling(tenant)?;
            }
            if let Some(deployment) = &deployment {
                change.require_deployment(owner, deployment)?;
            }
            if change.get::<Token>(owner, &name)?.is_some()
                || change.declared.has_token(tenant, &name)
            {
                return Err(Error::Exists(format!("the token `{name}`")));
            }
            let only = deployment.as_deref().unwrap_or_default();
            change.audit(owner, only, "token.create", &name, new.role);
            self.issue(change, tenant, &name, new.role, deployment.clone(), expires)
        });
        creating.await
    }

    /// Replaces a token's text and ends its sessions. It keeps its expiry, its event cursors and
    /// its isolated state.
    pub async fn rotate(
        &self,
        who: &Principal,
        tenant: Option<&str>,
        name: &str,
    ) -> Result<TokenView> {
        let rotating = self.writer.change(who, |change| {
            let token = begin_change(change, who, tenant, name, "token.rotate")?;
            if token.has_expired() {
                return Err(Error::Invalid(format!(
                    "the token `{name}` has expired, and new text would not revive it: revoke it, \
                     and make another"
                )));
            }
            self.issue(
                change,
                tenant,
                name,
                token.role,
                token.deployment,
                token.expires,
            )
        });
        rotating.await
    }

    /// Ends a token's sessions, and lets its subscribers lapse. Its own secrets go with it.
    pub async fn revoke(&self, who: &Principal, tenant: Option<&str>, name: &str) -> Result<()> {
        let identity = identity(tenant, name);
        let revoking = self.writer.change(who, |change| {
            let only = begin_change(change, who, tenant, name, "token.revoke")?.deployment;
            change.delete(Token::key(tenant.unwrap_or(INSTALLATION), name));
            let reached: Vec<_> = match tenant {
                Some(tenant) => vec![tenant.to_owned()],
                None => change.owners().map(String::from).collect(),
            };
            for owner in reached {
                sealed::delete_all(change, &owner, only.as_deref(), Some(&identity));
                webhooks::delete_all(change, &owner, only.as_deref(), Some(&identity));
            }
            Ok(only)
        });
        let only = revoking.await?;
        for site in self.sites.list(tenant) {
            if only.as_ref().is_none_or(|only| *only == site.name) {
                site.dismiss(&identity).await?;
            }
        }
        Ok(())
    }

    /// Writes a token with new text.
    fn issue(
        &self,
        change: &mut Change,
        tenant: Option<&str>,
        name: &str,
        role: Role,
        deployment: Option<Name>,
        expires: Option<Millis>,
    ) -> Result<TokenView> {
        let text = format!("{PREFIX}{}{}", random_id(), random_id());
        let mut sealed = None;
        if tenant.is_none() && name == ADMIN {
            sealed = Some(self.vault.seal(change, INSTALLATION, ADMIN, &text)?);
        }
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
}

/// Finds a stored token that `who` may change, and audits the change.
fn begin_change(
    change: &mut Change,
    who: &Principal,
    tenant: Option<&str>,
    name: &str,
    action: &str,
) -> Result<Token> {
    who.require(Right::Manage, tenant, who.deployment.as_deref())?;
    let owner = tenant.unwrap_or(INSTALLATION);
    let token = change.get::<Token>(owner, name)?;
    let deployment = token.as_ref().and_then(|token| token.deployment.as_deref());
    who.require(Right::Manage, tenant, deployment)?;
    if change.declared.has_token(tenant, name) {
        return Err(Error::Declared(format!("the token `{name}`")));
    }
    change.audit(owner, deployment.unwrap_or_default(), action, name, "");
    token.ok_or_else(|| Error::NotFound(format!("token `{name}`")))
}

/// Deletes the tokens that open only this deployment.
pub(crate) fn delete_those_of_deployment(
    change: &mut Change,
    tenant: &str,
    deployment: &str,
) -> Result<()> {
    for (name, token) in change.list::<Token>(tenant, "")? {
        if token.deployment.as_deref() == Some(deployment) {
            change.delete(Token::key(tenant, &name));
        }
    }
    Ok(())
}

/// The identity of a token's holder. A name has no colon, so a tenant's token cannot pass for the
/// operator's.
pub(super) fn identity(tenant: Option<&str>, name: &str) -> String {
    match tenant {
        Some(_) => name.into(),
        None => format!("{OPERATOR}{name}"),
    }
}

/// The record that a stored token would have, if it stood for this identity in a tenant.
pub(super) fn record_of(tenant: &str, identity: &str) -> RecordKey {
    match identity.strip_prefix(OPERATOR) {
        Some(name) => Token::key(INSTALLATION, name),
        None => Token::key(tenant, identity),
    }
}

/// Whether the host gives this name to a token or an actor of its own.
pub fn is_reserved(tenant: Option<&str>, name: &str) -> bool {
    [OWNER, vivarium_audit::HOST_ACTOR].contains(&name) || tenant.is_none() && name == ADMIN
}

fn read_expiry(text: &str) -> Result<Millis> {
    let now = Timestamp::now();
    let after_span = || {
        let span: Span = text.parse().ok()?;
        let time = now
            .to_zoned_datetime(TimeZone::UTC)
            .checked_add(span)
            .ok()?;
        Some(time.timestamp())
    };
    match text.parse().ok().or_else(after_span) {
        Some(time) if time > now => Ok(time.as_millisecond()),
        _ => Err(Error::invalid(
            "an expiry is a time to come, such as 2030-01-31T00:00:00Z, or a span such as 30d or 12h",
        )),
    }
}
