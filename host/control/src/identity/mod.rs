//! Who is asking: principals, the tokens that stand for them, and users from an OAuth provider.

pub mod credentials;
pub mod custodian;
pub mod oauth;
pub mod principal;
pub mod tokens;
pub mod webhooks;
