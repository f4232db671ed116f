//! Tenants, tokens, secrets, and the deployments that they call for. Internal to Vivarium, with no
//! stable API.
//!
//! A [`Control`] keeps a copy of the store's records, lays what `vivarium.toml` [`Declared`] over
//! them, and runs a [`Site`] for each deployment. Every change is one of its methods, which checks
//! the [`Principal`] who asks, commits the change with its audit entry, and returns once this host
//! has applied it. Other hosts follow by polling.

mod audience;
mod audit;
mod books;
mod ceiling;
mod change;
mod control;
mod credentials;
mod declared;
mod deployments;
mod error;
mod following;
mod keys;
mod logs;
mod machines;
pub mod oauth;
mod pairs;
mod plan;
mod plugins;
mod precondition;
mod principal;
mod proposal;
mod quotas;
mod registry;
mod rules;
mod secrets;
mod site;
mod tenants;
mod terms;
mod tidy;
mod tokens;
mod usage;
mod usage_bound;
mod vault;
mod views;
mod webhooks;

pub use audience::{Audience, Granted, SessionView, SubscriberView};
pub use audit::{AuditPage, AuditQuery, AuditView, MAX_AUDIT_PAGE};
pub use ceiling::{Ceiling, Share};
pub use control::Control;
pub use declared::{Declared, DeclaredDeployment, DeclaredToken};
pub use deployments::Deploy;
pub use error::{Error, Result};
pub use keys::Keyring;
pub use logs::{DenialView, EventPage, EventView, LogLine, LogPage, Tail};
pub use machines::machine_name;
pub use precondition::Precondition;
pub use principal::{OWNER, Principal, Right, Role};
pub use proposal::{ProposalView, changes, losses};
pub use quotas::{QuotaView, Total, show_bytes};
pub use rules::{Rules, show as show_digest};
pub use secrets::{SecretView, clean_secret};
pub use site::Site;
pub use tenants::{LOCAL, TenantView};
pub use terms::{InvalidEntry, Isolate, WrittenPolicy};
pub use tokens::{NewToken, TokenView, is_reserved};
pub use usage::{Step, UsageQuery, UsageRow};
pub use views::{DeploymentView, Health, PendingView, RevisionView, time};
pub use vivarium_package::MAX_PLUGIN_BYTES;
pub use webhooks::{WebhookOwner, WebhookView};
