//! `vivarium wrap`.

mod trial;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use vivarium_package::{
    Build,
    wrap::{Declared, Order, Server, wrap},
};
use vivarium_policy::{Name, NetRule, SecretNeed};
use vivarium_protocol::Printable;

use crate::{authoring::build::replace, progress::Spinner, show};
use trial::Trial;

#[derive(clap::Args)]
pub struct Args {
    /// npm:PACKAGE[@VERSION], or a folder with a package.json
    server: Server,
    /// The plugin file to write [default: NAME.wasm]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which program, if the package has several
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Declare an address that the server needs. Its declared secrets then go nowhere else
    #[arg(long, value_name = "RULE")]
    net: Vec<NetRule>,
    /// Declare a secret: the variable that the server reads, and where it sends the value
    /// (header:NAME, query:KEY, json:FIELD or path)
    #[arg(long, value_name = "VARIABLE=PLACE[,PLACE]")]
    secret: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut needs = Declared {
        net: args.net.iter().map(ToString::to_string).collect(),
        ..Declared::default()
    };
    for text in &args.secret {
        let (name, need) = secret(text, &needs.net)?;
        ensure!(
            needs.secrets.insert(name.clone(), need).is_none(),
            "--secret declares {name} twice"
        );
    }
    let order = Order {
        server: args.server,
        bin: args.bin,
        needs,
    };
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let spinner = Spinner::start();
    let wrapped = wrap(
        &order,
        &Build {
            dir: scratch.path(),
            debug: false,
            progress: &|progress| spinner.show(progress),
        },
    )?;
    drop(spinner);
    for note in &wrapped.notes {
        show::note(format_args!("note: {}", Printable::line(note)));
    }
    show::note(format_args!(
        "Starting it in the sandbox, with nothing allowed"
    ));
    let trial = trial::run(&wrapped.plugin, order.needs.secrets.keys(), scratch.path()).await?;
    if let Trial::Blocked(blocker) = &trial {
        bail!("{} cannot start in the sandbox\n  {blocker}", order.server);
    }
    let output = args
        .output
        .unwrap_or_else(|| format!("{}.wasm", wrapped.name).into());
    replace(&output, &wrapped.plugin)
        .with_context(|| format!("cannot write {}", output.display()))?;
    show::note(format_args!(
        "Wrapped {} ({} KiB)",
        output.display(),
        wrapped.plugin.len().div_ceil(1024)
    ));
    show::note(format_args!("{}", Printable::block(&trial.to_string())));
    show::note(format_args!(
        "{}",
        Printable::block(&how_to_run(&output.to_string_lossy(), &order.needs))
    ));
    Ok(ExitCode::SUCCESS)
}

/// Reads one `--secret`. The text stays out of the errors, in case it holds the secret itself.
fn secret(text: &str, to: &[String]) -> Result<(Name, SecretNeed)> {
    let parse = || {
        let (name, places) = text.split_once('=')?;
        let places: Vec<_> = places.split(',').map(str::trim).collect();
        let need =
            serde_json::from_value(json!({"to": to, "in": places, "variable": name})).ok()?;
        Some((name.parse().ok()?, need))
    };
    // `env:VAR` is how `run` takes a value. Taken as a place, it would hand the value to the
    // server.
    parse().filter(|_| !text.to_ascii_lowercase().contains("env:")).context(
        "--secret takes VARIABLE=PLACE, where PLACE is header:NAME, query:KEY, json:FIELD or path\n  \
         The value stays out of the plugin: give it to `vivarium run`.",
    )
}

fn how_to_run(file: &str, needs: &Declared) -> String {
    let net = needs
        .net
        .iter()
        .flat_map(|rule| ["--net".into(), rule.clone()]);
    let secrets = needs
        .secrets
        .keys()
        .flat_map(|name| ["--secret".into(), format!("{name}=env:{name}")]);
    let quoted = |word: String| shlex::try_quote(&word).map_or(word.clone(), Into::into);
    let flags = [file.to_owned()]
        .into_iter()
        .chain(net)
        .chain(secrets)
        .map(quoted)
        .collect::<Vec<_>>()
        .join(" ");
    format!(
        "\nTo run it:              vivarium run {flags}\n\
         To add it to a client:  vivarium add {flags} --client claude-code\n\
         It has only what you give: --dir PATH[:rw], --net RULE, --env KEY=VALUE, --secret VARIABLE=env:VARIABLE, -- ARGS"
    )
}
