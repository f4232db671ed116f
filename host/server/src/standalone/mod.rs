//! A plugin that runs by itself, with no tenants to manage: `run`, and the commands that host a
//! plugin for a moment.

mod added;
mod host;
mod identity;
mod reload;
mod service;
mod setup;
mod states;
mod webhooks;

pub use added::{Added, AddedPlugins};
pub use host::SingleHost;
pub use identity::{Naming, key_by_policy};
pub use service::Service;
pub use setup::{Setup, SetupInputs};
pub use states::{States, check_name, server_id};
pub use webhooks::{WebhookUrl, rotate_webhook_tokens, webhook_urls};
