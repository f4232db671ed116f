//! MCP Live 0.5: capabilities, manifests, policy messages and tags.

mod capability;
pub mod manifest;
mod policy;
pub mod tags;
mod uri;

pub use capability::{Capabilities, Capability, pattern_matches};
pub use policy::{Receipt, Unavailable, Update};
pub use uri::{InvalidUri, Uri};

/// The version that we speak.
pub const VERSION: &str = "0.5";

/// Whether an agent that states this version sends grants. Earlier ones get plain MCP.
pub fn sends_grants(version: &str) -> bool {
    let mut numbers = version.split(['.', '-']).map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (0, 5))
}

/// Removes the `_meta` keys under `mcpl/` that MCPL does not define; the prefix is reserved (MCPL
/// §13.6.1).
pub fn drop_reserved_meta(object: &mut crate::json::Object) {
    if let Some(meta) = object
        .get_mut("_meta")
        .and_then(serde_json::Value::as_object_mut)
    {
        meta.retain(|key, _| key == "mcpl/class" || !key.starts_with("mcpl/"));
    }
}
