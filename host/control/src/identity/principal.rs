//! Who is asking, and what they may do.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use vivarium_policy::Name;

use crate::{Error, Result};

/// The identity of whoever holds a deployment's own token, or started its host.
pub const OWNER: &str = "owner";
/// The clock may be set meanwhile, so a long wait is taken in steps.
const EXPIRY_STEP: Duration = Duration::from_secs(60);
const MAX_CALLER_BYTES: usize = 300;

/// Refuses text that cannot be the identity of a caller.
pub(crate) fn check_caller_name(caller: &str) -> Result<()> {
    if !(1..=MAX_CALLER_BYTES).contains(&caller.len()) || caller.contains(char::is_control) {
        return Err(Error::Invalid(format!(
            "a caller's name has 1 to {MAX_CALLER_BYTES} bytes of printable text"
        )));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Role {
    /// Reads deployments, logs, usage and the audit log, and calls nothing.
    Viewer,
    /// Uses deployments, and keeps secrets of its own.
    #[default]
    Caller,
    /// Does all that a viewer and a caller do, and changes things.
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// To learn that a thing exists, which every role may.
    Know,
    View,
    Call,
    Manage,
}

#[derive(Debug)]
pub struct Principal {
    /// The principal's name in the audit log, which also owns its event cursors and its isolated
    /// state.
    pub identity: String,
    /// The principal's tenant, or None for the operator, whose role holds in every tenant.
    pub tenant: Option<Name>,
    /// The only deployment that the principal reaches, if it is confined to one.
    pub deployment: Option<Name>,
    pub role: Role,
    pub expires: Option<Timestamp>,
    pub revoked: CancellationToken,
}

impl Principal {
    pub fn new(
        identity: impl Into<String>,
        tenant: Option<Name>,
        deployment: Option<Name>,
        role: Role,
    ) -> Self {
        Self {
            identity: identity.into(),
            tenant,
            deployment,
            role,
            expires: None,
            revoked: CancellationToken::new(),
        }
    }

    /// The host itself, for what it does unasked.
    pub(crate) fn host() -> Self {
        Self::new("operator:host", None, None, Role::Admin)
    }

    pub fn is_operator(&self) -> bool {
        self.tenant.is_none()
    }

    /// Whether the principal has a right. With no deployment, the right must hold for the whole
    /// tenant; with no tenant, for the whole installation.
    pub fn may(&self, right: Right, tenant: Option<&str>, deployment: Option<&str>) -> bool {
        let covers = |own: &Option<Name>, asked| own.is_none() || own.as_deref() == asked;
        let has_role = matches!(
            (self.role, right),
            (Role::Admin, _)
                | (_, Right::Know)
                | (Role::Viewer, Right::View)
                | (Role::Caller, Right::Call)
        );
        has_role
            && covers(&self.tenant, tenant)
            && covers(&self.deployment, deployment)
            && self.is_valid()
    }

    pub fn require(
        &self,
        right: Right,
        tenant: Option<&str>,
        deployment: Option<&str>,
    ) -> Result<()> {
        if self.may(right, tenant, deployment) {
            Ok(())
        } else {
            Err(Error::Forbidden)
        }
    }

    /// Requires the right in as much of a tenant as the principal reaches, which may be one
    /// deployment.
    pub fn require_some(&self, right: Right, tenant: &str) -> Result<()> {
        self.require(right, Some(tenant), self.deployment.as_deref())
    }

    pub fn is_valid(&self) -> bool {
        !self.revoked.is_cancelled()
            && self
                .expires
                .is_none_or(|expires| Timestamp::now() < expires)
    }

    /// Resolves when the principal is revoked or expires.
    pub async fn ended(&self) {
        let Some(expires) = self.expires else {
            return self.revoked.cancelled().await;
        };
        while self.is_valid() {
            let left =
                Duration::try_from(Timestamp::now().duration_until(expires)).unwrap_or_default();
            self.revoked
                .run_until_cancelled(tokio::time::sleep(left.min(EXPIRY_STEP)))
                .await;
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Viewer => "viewer",
            Self::Caller => "caller",
            Self::Admin => "admin",
        })
    }
}

impl TryFrom<String> for Role {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Viewer, Self::Caller, Self::Admin]
            .into_iter()
            .find(|role| role.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::invalid("a role is viewer, caller or admin"))
    }
}
