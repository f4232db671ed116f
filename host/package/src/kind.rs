//! The kinds of component that the host can run, told apart by their exports.

use std::fmt;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::ComponentEncoder;

use crate::{Problem, sections};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Written for Vivarium: it exports interfaces of `vivarium:plugin`.
    Native,
    /// An MCP server on Streamable HTTP: it exports `wasi:http/incoming-handler`.
    Http,
    /// An MCP or MCPL server on stdio: it exports `wasi:cli/run`.
    Command,
    /// Any other component. Its exported functions become tools.
    Library,
    /// No code at all, only the address of a server that runs elsewhere.
    Remote,
}

impl Kind {
    /// Reads only the names of the exports. Some toolchains export several entry points, and the
    /// first kind wins.
    pub fn of(component: &[u8]) -> Result<Self, Problem> {
        let mut kind = Self::Library;
        sections::each_export(component, |name| {
            kind = kind.min(match name.split('@').next().unwrap_or_default() {
                "wasi:http/incoming-handler" => Self::Http,
                "wasi:cli/run" => Self::Command,
                name if name.starts_with("vivarium:plugin/") => Self::Native,
                _ => Self::Library,
            });
        })?;
        Ok(kind)
    }

    /// Whether it speaks MCP itself.
    pub fn is_server(self) -> bool {
        matches!(self, Self::Command | Self::Http | Self::Remote)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "Vivarium plugin",
            Self::Http => "wasi:http server",
            Self::Command => "wasi:cli server",
            Self::Library => "library component",
            Self::Remote => "remote server",
        })
    }
}

/// Turns a WASI preview-1 command into a component. Anything but a core module is returned as it
/// is.
pub(crate) fn adapt(bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
    if !Parser::is_core_wasm(&bytes) {
        return Ok(bytes);
    }
    let is_command = Parser::new(0)
        .parse_all(&bytes)
        .map_while(Result::ok)
        .any(|payload| match payload {
            Payload::ExportSection(exports) => exports
                .into_iter()
                .map_while(Result::ok)
                .any(|export| export.name == "_start"),
            _ => false,
        });
    if !is_command {
        return Err(Problem::CoreModule);
    }
    let adapted = ComponentEncoder::default()
        .module(&bytes)
        .and_then(|encoder| {
            encoder
                .adapter(
                    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
                    WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
                )?
                .encode()
        });
    adapted
        .map_err(|error| Problem::Unadaptable(format!("{:.500}", error.root_cause().to_string())))
}
