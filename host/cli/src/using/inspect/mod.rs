//! `vivarium inspect`. A plugin file is only read, unless it is a server: that must run to say what
//! it offers.

mod formats;
mod imports;
mod report;
mod text;

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use serde_json::{Value, json};
use vivarium_policy::Offer;
use vivarium_protocol::code;
use vivarium_server::paths::working_folder;

use self::{formats::Format, report::with_findings};
pub use self::{report::report, text::text};
use super::target::Target;
use crate::{flags::SetupFlags, progress::LOADER, show};

#[derive(clap::Args)]
pub struct Args {
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
    /// Print only the tools, for calling a model directly
    #[arg(long, ignore_case = true, conflicts_with_all = ["json", "limits"])]
    format: Option<Format>,
    /// Also list the limits in force
    #[arg(long)]
    limits: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    // With a scratch data folder, looking at a server approves nothing, and shows what a real
    // deployment would withhold.
    let scratch = tempfile::tempdir()?;
    if args.target.plugin_file().is_some() {
        args.target.flags.data = Some(scratch.path().into());
    }
    let print = |report: Value| {
        show::print_line(&match args.format {
            Some(format) => formats::render(
                format,
                report["tools"].as_array().map_or(&[], Vec::as_slice),
            ),
            None if args.json => show::pretty_json(&with_findings(report)),
            None => text(&report, args.limits),
        });
        Ok(ExitCode::SUCCESS)
    };
    let mut known = Value::Null;
    if let Some(file) = args.target.plugin_file() {
        known = of_file(file, &args.target.flags).await?;
        if !matches!(known["kind"].as_str(), Some("command" | "http" | "remote")) {
            return print(known);
        }
    }
    let inspect = async |agent: &vivarium_agent::Agent| {
        let server = agent.server();
        let mcpl = &server["capabilities"]["experimental"]["mcpl"];
        let list = async |capability: &str, method: &str, member: &str| {
            if args.format.is_some() || server["capabilities"][capability].is_null() {
                return Ok(Vec::new());
            }
            match agent.list(method, member).await {
                // Many servers with resources have no templates.
                Err(vivarium_agent::Error::Rpc(error)) if error.code == code::METHOD_NOT_FOUND => {
                    Ok(Vec::new())
                }
                listed => listed,
            }
        };
        let mut said = json!({
            "name": server["serverInfo"]["name"],
            "version": server["serverInfo"]["version"],
            "description": server["instructions"],
            "tools": agent.list_tools().await?,
            "prompts": list("prompts", "prompts/list", "prompts").await?,
            "resources": list("resources", "resources/list", "resources").await?,
            "resourceTemplates": list("resources", "resources/templates/list", "resourceTemplates").await?,
            "featureSets": mcpl["featureSets"],
            "mcpl": mcpl,
        });
        if let Some(forms) = args.target.address().and_then(|address| address.forms()) {
            said["address"] = json!(forms);
        }
        print(if known.is_null() {
            said
        } else {
            merged(known.clone(), &said)
        })
    };
    let inspected = async { args.target.connect().await?.run(inspect).await }.await;
    // What the server needs is the likeliest reason that it did not start.
    if inspected.is_err() && !known.is_null() && args.format.is_none() {
        print(known)?;
    }
    inspected
}

/// The report on a server's file, with what the server said when it ran.
fn merged(mut file: Value, said: &Value) -> Value {
    let sets = (file["open"] == true && file["featureSets"] == json!({})).then_some("featureSets");
    for key in [
        "description",
        "tools",
        "prompts",
        "resources",
        "resourceTemplates",
        "mcpl",
    ]
    .into_iter()
    .chain(sets)
    {
        if !said[key].is_null() {
            file[key] = said[key].clone();
        }
    }
    file
}

async fn of_file(file: &Path, flags: &SetupFlags) -> Result<Value> {
    let (policy, _) = flags.local_policy()?.load(working_folder())?;
    let plugin = LOADER.load(file, &policy.trusted_keys).await?.plugin;
    Ok(report(
        &plugin,
        &Offer::new(plugin.manifest.clone(), policy)?,
    ))
}
