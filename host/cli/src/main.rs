//! The `vivarium` binary: arguments and printing only.
//!
//! Each command has a module in the folder of those who use it: `using` servers, `authoring`
//! plugins, or `hosting` tenants. `flags` has the groups of flags that several commands share.

mod authoring;
mod banner;
mod command;
mod flags;
mod help;
mod hosting;
mod logging;
mod progress;
mod show;
mod using;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, anyhow};
use clap::{CommandFactory as _, FromArgMatches as _};
use tokio::runtime::Builder;
use vivarium_protocol::Printable;
use vivarium_sandbox::{WorkerOptions, compile_worker};
use vivarium_server::with_tracing;

use crate::{
    authoring::{build, dev, harness, new, registry, wit},
    command::{Cli, Command},
    help::{completions, inventory},
    hosting::{admin, backup, relocate, serve},
    logging::{Format, Log},
    using::{added, approve, call, inspect, run, watch, wrap},
};

fn main() -> ExitCode {
    vivarium_server::tune_allocator();
    match parse().command {
        Command::Run(args) => {
            // One agent on stdio has nothing to share between threads.
            let threads = if args.stdio {
                Builder::new_current_thread()
            } else {
                Builder::new_multi_thread()
            };
            execute(args.log.log(), threads, with_tracing(run::run(args)))
        }
        Command::Wrap(args) => on_one_thread(wrap::run(args)),
        Command::Add(args) => {
            // The plugin's log would warn that what `add` is about to ask for is withheld.
            let log = Log {
                level: "warn,vivarium=info,vivarium_sandbox::journal=error",
                ..Log::USUAL
            };
            execute(log, Builder::new_multi_thread(), added::add::run(args))
        }
        Command::List(args) => on_one_thread(added::list::run(args)),
        Command::Remove(args) => on_one_thread(added::remove::run(args)),
        Command::Approve(args) => {
            // A host's own lines would land in the middle of the diff and its question.
            let log = Log {
                level: "error",
                ..Log::USUAL
            };
            execute(log, Builder::new_multi_thread(), approve::run(args))
        }
        Command::Inspect(args) => on_all_threads(inspect::run(args)),
        Command::Call(args) => on_all_threads(call::run(args)),
        Command::Watch(args) => on_all_threads(watch::run(args)),

        Command::New(args) => on_one_thread(new::run(args)),
        Command::Build(args) => on_one_thread(build::run(args)),
        Command::Dev(args) => {
            let log = Log {
                timed: true,
                ..Log::USUAL
            };
            execute(log, Builder::new_multi_thread(), dev::run(args))
        }
        Command::Harness(args) => on_all_threads(harness::run(args)),
        Command::Wit => on_one_thread(wit::run()),
        Command::Push(args) => on_one_thread(registry::push(args)),
        Command::Pull(args) => on_one_thread(registry::pull(args)),

        Command::Serve(args) => {
            let log = Log {
                names_tenants: true,
                ..args.log.log()
            };
            execute(
                log,
                Builder::new_multi_thread(),
                with_tracing(serve::run(args)),
            )
        }
        Command::Tenant(args) => on_one_thread(admin::tenant::run(args)),
        Command::Deploy(args) => on_one_thread(admin::deploy::run(args)),
        Command::Deployment(args) => on_one_thread(admin::deployment::run(args)),
        Command::Token(args) => on_one_thread(admin::token::run(args)),
        Command::Secret(args) => on_one_thread(admin::secret::run(args)),
        Command::Webhook(args) => on_one_thread(admin::webhook::run(args)),
        Command::Rules(args) => on_one_thread(admin::rules::run(args)),
        Command::Logs(args) => on_one_thread(admin::logs::run(args)),
        Command::Audit(args) => on_one_thread(admin::audit::run(args)),
        Command::Usage(args) => on_one_thread(admin::usage::run(args)),
        Command::Backup(args) => on_all_threads(backup::backup(args)),
        Command::Restore(args) => on_all_threads(backup::restore(args)),
        Command::Move(args) => on_all_threads(relocate::run(args)),

        Command::Completions(args) => on_one_thread(completions::run(args)),
        Command::Flags => print_lines(&inventory::list(&Cli::command())),
        Command::Routes => print_lines(&vivarium_server::list_routes()),
        Command::CompileWorker {
            memory,
            cpu_seconds,
            compact,
            lines,
        } => compile(&WorkerOptions {
            memory,
            cpu_seconds,
            compact,
            lines,
        }),
    }
}

fn parse() -> Cli {
    let matches = help::arrange(Cli::command()).try_get_matches();
    match matches.and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches)) {
        Ok(cli) => cli,
        Err(error) => {
            let first = std::env::args_os().nth(1).unwrap_or_default();
            help::suggest(error, &first.to_string_lossy()).exit()
        }
    }
}

fn print_lines(lines: &[String]) -> ExitCode {
    show::print_line(&lines.join("\n"));
    ExitCode::SUCCESS
}

fn compile(options: &WorkerOptions) -> ExitCode {
    match compile_worker(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            show::note(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn on_one_thread(command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    execute(Log::USUAL, Builder::new_current_thread(), command)
}

fn on_all_threads(command: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    execute(Log::USUAL, Builder::new_multi_thread(), command)
}

/// Runs a command with its log, and reports its failure.
fn execute(
    log: Log,
    mut threads: Builder,
    command: impl Future<Output = Result<ExitCode>>,
) -> ExitCode {
    let log_writer = log.start();
    let outcome = match threads.enable_all().build() {
        Ok(runtime) => {
            let outcome = runtime.block_on(command);
            // A read from a terminal cannot be interrupted, so waiting for every thread could take
            // for ever.
            runtime.shutdown_timeout(Duration::from_millis(100));
            outcome
        }
        Err(error) => Err(anyhow!("cannot start: {error}")),
    };
    let error = match outcome {
        Ok(status) => return status,
        Err(error) => format!("{error:#}"),
    };
    if log.format == Format::Json {
        tracing::error!("{}", Printable::line(&error));
    } else {
        // Dropping the writer flushes the log, so that the error is the last line.
        drop(log_writer);
        show::note(format_args!("error: {}", Printable::block(&error)));
    }
    ExitCode::FAILURE
}
