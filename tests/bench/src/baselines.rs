//! Small servers on the official SDKs, each with the tool `echo`. Those that listen print their URL
//! first.

use std::process::Command;

use crate::Paths;

pub fn typescript(paths: &Paths) -> Command {
    let mut command = Command::new("node");
    command.arg(paths.root.join("tests/clients/echo-server.js"));
    command
}

pub fn python(paths: &Paths) -> Command {
    let mut command = Command::new(paths.root.join(".tools/clients/bin/python"));
    command.arg(paths.root.join("tests/clients/echo-server.py"));
    command
}

pub fn rmcp_stdio(paths: &Paths) -> Command {
    native(paths, "rmcp-echo")
}

/// With no sessions, and answers in JSON.
pub fn rmcp_http(paths: &Paths) -> Command {
    let mut command = rmcp_stdio(paths);
    command.arg("--http");
    command
}

/// No MCP server: it sends each message back.
pub fn websocket_mirror(paths: &Paths, flushes_each: bool) -> Command {
    let mut command = native(paths, "websocket-echo");
    command.args(flushes_each.then_some("--flush-each"));
    command
}

fn native(paths: &Paths, name: &str) -> Command {
    Command::new(paths.root.join("target/rmcp/release").join(name))
}
