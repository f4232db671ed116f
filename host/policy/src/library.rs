//! How the tools of a component that was not written for Vivarium map to its exports.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Name;

/// The exports of a library component. This is derived from the component's types whenever it is
/// read, and empty for any other kind of plugin.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Library {
    /// The function behind each tool, by the tool's name.
    pub functions: BTreeMap<Name, Function>,
    pub left_out: Vec<LeftOut>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// The name of the exported instance, such as `acme:geo/route-planner@1.2.0`.
    pub interface: Option<String>,
    pub name: String,
}

/// An exported function that cannot be a tool.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeftOut {
    pub export: String,
    pub reason: &'static str,
}
