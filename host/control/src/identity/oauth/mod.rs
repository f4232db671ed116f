//! Users whom an OAuth provider vouches for. The host is a resource server: it issues no OAuth
//! token and stores none.

mod bearer;
mod introspection;
mod provider;
mod settings;
mod sign_in;

pub use bearer::{Bearer, Resource, Scope};
pub use provider::{Provider, Rejected};
pub use settings::OAuth;
pub use sign_in::SignIn;

/// Starts the identity of every user from the provider. No token's name has a colon.
pub(crate) const IDENTITY_PREFIX: &str = "oauth:";
