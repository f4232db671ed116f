//! The `vivarium` binary: arguments and printing only.

mod added;
mod admin;
mod approve;
mod arguments;
mod backup;
mod banner;
mod build;
mod call;
mod completions;
mod config;
mod dev;
mod exposure;
mod flags;
mod formats;
mod harness;
mod help;
mod host;
mod imports;
mod infer;
mod inspect;
mod launch;
mod logging;
mod machine;
mod meter;
mod method;
mod new;
mod observing;
mod otlp;
mod reach;
mod registry;
mod reload;
mod relocate;
mod run;
mod serve;
mod setup;
mod show;
mod signals;
mod source;
mod storage;
mod target;
mod watch;
mod webhooks;
mod wit;
mod wrap;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{CommandFactory as _, FromArgMatches as _, Parser, Subcommand};
use vivarium_protocol::Printable;
use vivarium_sandbox::{WORKER_COMMAND, WorkerOptions, compile_worker};

use crate::logging::{Format, Log};

/// Runs MCP servers as sandboxed WebAssembly components, and makes them live
#[derive(Parser)]
#[command(name = "vivarium", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve one plugin, on stdio or over WebSocket and HTTP
    Run(run::Args),
    /// Host many tenants, with an admin API and a console
    Serve(serve::Args),
    /// Make a plugin project in Rust, Python, TypeScript or C
    New(new::Args),
    /// Build a plugin from its project folder
    Build(build::Args),
    /// Turn a Node MCP server, from npm or a folder, into a plugin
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

/// A client waits for `run` each time that it starts, and building every other command takes a
/// tenth of that time.
#[derive(Parser)]
enum RunAlone {
    Run(run::Args),
}

fn parse() -> Cli {
    if let Ok(RunAlone::Run(args)) = RunAlone::try_parse() {
        return Cli {
            command: Command::Run(args),
        };
    }
    let matches = help::arrange(Cli::command()).try_get_matches();
    matches
        .and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches))
        .unwrap_or_else(|error| {
            help::suggest(
                error,
                &std::env::args_os()
                    .nth(1)
                    .unwrap_or_default()
                    .to_string_lossy(),
            )
            .exit()
        })
}

fn main() -> ExitCode {
    match parse().command {
        // With one agent there is nothing to gain from more threads, and each would cost a wake-up.
        Command::Run(args) if args.stdio => logging(
            args.observing.log(),
            tokio::runtime::Builder::new_current_thread(),
            otlp::traced(run::run(args)),
        ),
        Command::Run(args) => logging(
            args.observing.log(),
            tokio::runtime::Builder::new_multi_thread(),
            otlp::traced(run::run(args)),
        ),
        Command::Serve(args) => {
            let log = Log {
                names_tenants: true,
                ..args.observing.log()
            };
            logging(
                log,
                tokio::runtime::Builder::new_multi_thread(),
                otlp::traced(serve::run(args)),
            )
        }
        Command::Logs(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::logs::run(args),
        ),
        Command::Audit(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::audit::run(args),
        ),
        Command::Usage(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::usage::run(args),
        ),
        Command::Build(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            build::run(args),
        ),
        Command::Wrap(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            wrap::run(args),
        ),
        Command::New(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            new::run(args),
        ),
        Command::Dev(args) => logging(
            Log {
                timed: true,
                ..Log::USUAL
            },
            tokio::runtime::Builder::new_multi_thread(),
            dev::run(args),
        ),
        Command::Harness(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            harness::run(args),
        ),
        Command::Call(args) => on(tokio::runtime::Builder::new_multi_thread(), call::run(args)),
        Command::Watch(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            watch::run(args),
        ),
        Command::Wit => on(tokio::runtime::Builder::new_current_thread(), wit::run()),
        Command::Inspect(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            inspect::run(args),
        ),
        // A host's own lines would land in the middle of the diff and its question.
        Command::Approve(args) => logging(
            Log {
                level: "error",
                ..Log::USUAL
            },
            tokio::runtime::Builder::new_multi_thread(),
            approve::run(args),
        ),
        Command::Add(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            added::add::run(args),
        ),
        Command::List(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            added::list::run(args),
        ),
        Command::Remove(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            added::remove::run(args),
        ),
        Command::Tenant(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::tenant::run(args),
        ),
        Command::Token(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::token::run(args),
        ),
        Command::Deploy(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::deploy::run(args),
        ),
        Command::Deployment(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::deployment::run(args),
        ),
        Command::Secret(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::secret::run(args),
        ),
        Command::Webhook(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::webhook::run(args),
        ),
        Command::Rules(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            admin::rules::run(args),
        ),
        Command::Backup(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            backup::backup(args),
        ),
        Command::Restore(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            backup::restore(args),
        ),
        Command::Push(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            registry::push(args),
        ),
        Command::Pull(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            registry::pull(args),
        ),
        Command::Move(args) => on(
            tokio::runtime::Builder::new_multi_thread(),
            relocate::run(args),
        ),
        Command::Completions(args) => on(
            tokio::runtime::Builder::new_current_thread(),
            completions::run(args),
        ),
        Command::Flags => {
            banner::print(&flags::list(&<Cli as clap::CommandFactory>::command()).join("\n"));
            ExitCode::SUCCESS
        }
        Command::Routes => {
            let routes = vivarium_gateway::list_routes(serve::pages());
            routes
                .iter()
                .for_each(|(method, path)| banner::print(&format!("{method} {path}")));
            ExitCode::SUCCESS
        }
        Command::CompileWorker {
            memory,
            cpu_seconds,
            compact,
            lines,
        } => {
            match compile_worker(&WorkerOptions {
                memory,
                cpu_seconds,
                compact,
                lines,
            }) {
                Ok(()) => ExitCode::SUCCESS,
                Err(error) => {
                    eprintln!("{error:#}");
                    ExitCode::FAILURE
                }
            }
        }
    }
}

fn on(
    builder: tokio::runtime::Builder,
    command: impl Future<Output = Result<ExitCode>>,
) -> ExitCode {
    logging(Log::USUAL, builder, command)
}

fn logging(
    log: Log,
    mut builder: tokio::runtime::Builder,
    command: impl Future<Output = Result<ExitCode>>,
) -> ExitCode {
    let writing = log.start();
    let outcome = builder
        .enable_all()
        .build()
        .map_err(|error| anyhow!("cannot start: {error}"))
        .and_then(|runtime| {
            let outcome = runtime.block_on(command);
            // A read from a terminal cannot be interrupted, so waiting for every thread could take
            // for ever.
            runtime.shutdown_timeout(std::time::Duration::from_millis(100));
            outcome
        });
    if let (Format::Json, Err(error)) = (log.format, &outcome) {
        tracing::error!("{}", Printable::line(&format!("{error:#}")));
        return ExitCode::FAILURE;
    }
    drop(writing);
    outcome.unwrap_or_else(|error| {
        show::note(format_args!(
            "error: {}",
            Printable::block(&format!("{error:#}"))
        ));
        ExitCode::FAILURE
    })
}
