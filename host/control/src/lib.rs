//! Tenants, tokens, secrets, and the deployments that they call for. Internal to Vivarium, with no
//! stable API.
//!
//! A [`Control`] has a member for each feature, such as [`Tenants`] or [`Tokens`]. Every operation
//! checks the [`Principal`] who asks, commits its change with an audit entry, and returns once this
//! host has applied it. Other hosts follow by polling.
//!
//! - `records` keeps a copy of the store's records, lays what `vivarium.toml` has [`Declared`] over
//!   them, and changes them.
//! - `reconcile` runs a [`Site`] for each deployment, and keeps it in line with the records.
//! - `identity` says who is asking.
//! - `reports` shows what has happened and what has been used.

mod control;
mod error;
mod format;
mod identity;
mod reconcile;
mod records;
mod reports;

pub use control::Control;
pub use error::{Error, Result};
pub use format::{show_bytes, show_digest};
pub use identity::{
    credentials::Credentials,
    custodian::TokenCustodian,
    oauth,
    principal::{OWNER, Principal, Right, Role},
    tokens::{NewToken, TokenView, Tokens, is_reserved},
    webhooks::{WebhookOwner, WebhookView, Webhooks},
};
pub use reconcile::{
    accounts::{Accounts, Total},
    site::Site,
    sites::Sites,
};
pub use records::{
    ceiling::{Ceiling, Share},
    declared::{Declared, DeclaredDeployment, DeclaredToken},
    deliveries::{CheckedDeliver, Deliver, Deliveries, require_shared_events},
    deployments::{
        Deploy, Deployments,
        compare::{changes, losses, terms_of},
        proposal::ProposalView,
    },
    machines::machine_name,
    plugins::Plugins,
    precondition::Precondition,
    rules::{InstallationRules, Rules},
    secrets::{SecretView, StoredSecrets, clean_secret, keyring::Keyring, keys::Keys},
    tenants::{LOCAL, TenantView, Tenants},
    written_policy::{InvalidEntry, Isolate, WrittenPolicy},
};
pub use reports::{
    activity::{Activity, DenialView, EventPage, EventView, LogLine, LogPage, Tail},
    audit::{AuditLog, AuditPage, AuditQuery, AuditView, MAX_AUDIT_PAGE},
    background::{BackgroundView, RunsUnder},
    delivery::DeliveryView,
    deployments::{DeploymentView, Health, PendingView, RevisionView},
    quotas::{QuotaReports, QuotaView},
    sessions::{Audience, Granted, SessionView, SubscriberView},
    usage::{Step, Usage, UsageQuery, UsageRow},
};
pub use vivarium_package::MAX_PLUGIN_BYTES;
