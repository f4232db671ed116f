//! The clients that can be configured, and where each keeps the servers that it has in every
//! project.

use std::{env, fmt, path::PathBuf};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    ClaudeCode,
    Cursor,
    Vscode,
    ClaudeDesktop,
}

impl Client {
    pub fn file(self) -> Result<PathBuf> {
        let moved = || {
            env::var_os("CLAUDE_CONFIG_DIR")
                .filter(|folder| !folder.is_empty())
                .map(PathBuf::from)
        };
        let (base, file) = match self {
            Self::ClaudeCode => (moved().or_else(env::home_dir), ".claude.json"),
            Self::Cursor => (env::home_dir(), ".cursor/mcp.json"),
            Self::Vscode => (dirs::config_dir(), "Code/User/mcp.json"),
            Self::ClaudeDesktop => (dirs::config_dir(), "Claude/claude_desktop_config.json"),
        };
        Ok(std::path::absolute(
            base.context("there is no home folder")?.join(file),
        )?)
    }

    /// The member of that file that holds the servers.
    pub fn member(self) -> &'static str {
        if self == Self::Vscode {
            "servers"
        } else {
            "mcpServers"
        }
    }

    /// Whether an entry says `"type": "stdio"`.
    pub fn names_transport(self) -> bool {
        self != Self::ClaudeDesktop
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ClaudeCode => "Claude Code",
            Self::Cursor => "Cursor",
            Self::Vscode => "VS Code",
            Self::ClaudeDesktop => "Claude Desktop",
        })
    }
}
