//! A blob's id, which names its file. It starts with its scope, so that a file with no row still
//! has an owner.

use crate::random_id;
use crate::scope::ScopeId;

const SCOPE_DIGITS: usize = 10;

pub(super) fn fresh(scope: ScopeId) -> String {
    format!("{scope:0SCOPE_DIGITS$x}{}", &random_id()[SCOPE_DIGITS..])
}

pub(crate) fn is_id(name: &str) -> bool {
    hex::decode_to_slice(name, &mut [0; 16]).is_ok()
}

pub(crate) fn scope_of(id: &str) -> Option<ScopeId> {
    ScopeId::from_str_radix(id.get(..SCOPE_DIGITS)?, 16).ok()
}
