//! `vivarium completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, CommandFactory as _};
use clap_complete::Shell;

use crate::{command::Cli, show};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    // The generators would offer hidden commands too.
    let shown = Cli::command()
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned()
        .collect::<Vec<_>>();
    let mut command = Command::new("vivarium")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "vivarium", &mut script);
    show::print(&String::from_utf8(script)?).await?;
    Ok(ExitCode::SUCCESS)
}
