//! `vivarium new`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use vivarium_package::{scaffold, sdk::Language};
use vivarium_protocol::Printable;

use crate::show;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make, after which the plugin is named
    #[arg(value_name = "NAME")]
    dir: PathBuf,
    /// The language to write it in
    #[arg(
        long,
        value_name = "rust|python|ts|c",
        ignore_case = true,
        hide_possible_values = true
    )]
    lang: Lang,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Lang {
    #[value(alias = "rs")]
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(aliases = ["typescript", "js", "javascript"])]
    Ts,
    C,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let language = match args.lang {
        Lang::Rust => Language::Rust,
        Lang::Python => Language::Python,
        Lang::Ts => Language::Js,
        Lang::C => Language::C,
    };
    let name = scaffold(&args.dir, language)?;
    let dir = args.dir.to_string_lossy();
    show::note(format_args!(
        "Made the plugin {name}. To try it:\n  cd {}\n  vivarium build\n  vivarium call {name}.wasm greet '{}'\n\
         To serve it and rebuild on save:  vivarium dev",
        Printable::line(&shlex::try_quote(&dir)?),
        r#"{"name": "Ada"}"#
    ));
    Ok(ExitCode::SUCCESS)
}
