//! `vivarium wrap`.

mod symptoms;
mod trial;
mod verdict;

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
use verdict::Verdict;

#[derive(clap::Args)]
pub struct Args {
    /// npm:NAME[@VERSION], pypi:NAME[==VERSION], or a folder with a package.json or pyproject.toml
    server: Server,
    /// The plugin file to write [default: NAME.wasm]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which program, if the package has several
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Add or pin a dependency of a Python server, as in 'mcp<2', or take one from a ./FOLDER
    #[arg(long, value_name = "SPEC")]
    with: Vec<String>,
    /// Declare an address that the server needs. Its declared secrets then go nowhere else
    #[arg(long, value_name = "RULE")]
    net: Vec<NetRule>,
    /// Declare a secret: the variable that the server reads, and where it sends the value
    /// (header:NAME, query:KEY, json:FIELD or path)
    #[arg(long, value_name = "VARIABLE=PLACE[,PLACE]")]
    secret: Vec<String>,
    /// Write the file even if the server cannot start in its trial
    #[arg(long)]
    force: bool,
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
        with: args.with,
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
    let secrets = order.needs.secrets.keys().cloned().collect();
    let verdict = Verdict::reach(&Trial::new(&wrapped.plugin, secrets, scratch.path())?).await?;
    let failure = verdict.failure().map(|cause| {
        let cause = cause.join("\n  ");
        format!("{} cannot start in the sandbox\n  {cause}", order.server)
    });
    if let Some(failure) = &failure
        && !args.force
    {
        let failure = Printable::block(failure);
        bail!(
            "{failure}\n  No file was written. If a setting of the server avoids this:  --force\n  \
             Or run it elsewhere, on HTTP, and give its URL to `vivarium add` or `vivarium deploy`."
        );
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
    let judged = failure.map_or_else(|| verdict.to_string(), |it| format!("warning: {it}"));
    show::note(Printable::block(&judged));
    for wanted in &wrapped.foreseen {
        let note = format!("note: some calls may want {wanted}, and will fail if they do");
        show::note(Printable::line(&note));
    }
    let commands = how_to_run(&output.to_string_lossy(), &order.needs, &verdict);
    show::note(Printable::block(&commands));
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
        "--secret takes VARIABLE=PLACE, where PLACE is header:NAME, query:KEY, json:FIELD, form:FIELD, path or sigv4\n  \
         The value stays out of the plugin: give it to `vivarium run`.",
    )
}

fn how_to_run(file: &str, needs: &Declared, verdict: &Verdict) -> String {
    let net = needs.net.iter().map(|rule| ["--net".into(), rule.clone()]);
    let secrets = needs
        .secrets
        .keys()
        .map(|name| ["--secret".into(), format!("{name}=env:{name}")]);
    let mut flags: Vec<_> = net.chain(secrets).collect();
    let (mut wanted, args) = verdict.cure();
    wanted.retain(|flag| !flags.contains(flag));
    flags.extend(wanted);
    let quoted = |word: &str| shlex::try_quote(word).map_or(word.into(), String::from);
    let words = flags.iter().flatten().map(String::as_str);
    let words: Vec<_> = [file].into_iter().chain(words).map(quoted).collect();
    let flags = words.join(" ");
    let args: String = args.iter().flat_map(|word| [" ", word]).collect();
    format!(
        "\nTo run it:              vivarium run {flags}{args}\n\
         To add it to a client:  vivarium add {flags} --client claude-code{args}\n\
         It has only what you give: --dir PATH[:rw], --net RULE, --env KEY=VALUE, --secret VARIABLE=env:VARIABLE, -- ARGS"
    )
}
