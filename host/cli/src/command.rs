//! The commands, and the one line that the help gives each.

use clap::{Parser, Subcommand};
use vivarium_sandbox::WORKER_COMMAND;

use crate::{
    authoring::{build, dev, harness, new, registry},
    help::completions,
    hosting::{admin, backup, relocate, serve},
    using::{added, approve, call, inspect, run, watch, wrap},
};

/// Runs MCP servers as sandboxed WebAssembly components, and makes them live
#[derive(Parser)]
#[command(name = "vivarium", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve one plugin, on stdio or over WebSocket and HTTP
    Run(run::Args),
    /// Host many tenants, with an admin API and a console
    Serve(serve::Args),
    /// Make a plugin project in Rust, Python, TypeScript or C
    New(new::Args),
    /// Build a plugin from its project folder
    Build(build::Args),
    /// Turn a Node or Python MCP server into a plugin
    Wrap(wrap::Args),
    /// Serve a project, and swap in a new build at each save
    Dev(dev::Args),
    /// Run a plugin for its tests, which drive it with lines of JSON
    Harness(harness::Args),
    /// Call a tool or an MCPL method, and print its result
    Call(call::Args),
    /// Print events and channel messages as they arrive
    Watch(watch::Args),
    /// Show what a plugin offers and what it needs
    Inspect(inspect::Args),
    /// Print the WIT that plugins implement
    Wit,
    /// Show what a plugin has changed, and approve that
    Approve(approve::Args),
    /// Add a plugin to Claude Code, Claude Desktop, Cursor or VS Code
    Add(added::add::Args),
    /// List the plugins that have been added to clients
    List(added::list::Args),
    /// Take an added plugin out of its clients, and delete its secrets
    Remove(added::remove::Args),
    /// Make and delete tenants, and set what they may have
    Tenant(admin::tenant::Args),
    /// Make, rotate and revoke tokens
    Token(admin::token::Args),
    /// Deploy a plugin for a tenant, upgrade it, or change its policy
    Deploy(admin::deploy::Args),
    /// List, show, approve, roll back and delete deployments
    Deployment(admin::deployment::Args),
    /// Set and delete a deployment's secrets, and rotate the key
    Secret(admin::secret::Args),
    /// List a deployment's webhooks, and rotate or revoke their tokens
    Webhook(admin::webhook::Args),
    /// Choose the allowed registries and signers, and block a plugin
    Rules(admin::rules::Args),
    /// Write all of a host's data to one file, while it runs
    Backup(backup::BackupArgs),
    /// Fill an empty data folder or database from a backup
    Restore(backup::RestoreArgs),
    /// Publish a plugin file to an OCI registry
    Push(registry::PushArgs),
    /// Save a plugin from an OCI registry as a file
    Pull(registry::PullArgs),
    /// Print what a deployment has logged
    Logs(admin::logs::Args),
    /// Print who changed or called what, and what was granted or denied
    Audit(admin::audit::Args),
    /// Show or export what tenants have used
    Usage(admin::usage::Args),
    /// Copy a stopped host's data folder to PostgreSQL and S3
    Move(relocate::Args),
    /// Print a script that completes commands and flags
    Completions(completions::Args),
    /// Print every route that `serve` answers
    #[command(hide = true)]
    Routes,
    /// Print every command and flag
    #[command(hide = true)]
    Flags,
    #[command(name = WORKER_COMMAND, hide = true)]
    CompileWorker {
        memory: u64,
        cpu_seconds: u64,
        #[arg(long)]
        compact: bool,
        #[arg(long)]
        lines: bool,
    },
}
