//! `vivarium inspect`. A plugin file is only read, unless it is a server: that must run to say what
//! it offers.

use std::{fmt::Write as _, path::Path, process::ExitCode};

use anyhow::Result;
use serde_json::{Value, json};
use vivarium_package::Plugin;
use vivarium_policy::{Limit, Offer, invisible};
use vivarium_protocol::{Printable, code, json::Object};

use crate::{
    banner,
    formats::{self, Format},
    imports,
    setup::Flags,
    target::Target,
};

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
    // So that looking at a server approves nothing, and shows what a real deployment would
    // withhold.
    let scratch = tempfile::tempdir()?;
    if args.target.plugin_file().is_some() {
        args.target.flags.data = Some(scratch.path().into());
    }
    let print = |report: Value| {
        banner::print(&match args.format {
            Some(format) => formats::render(
                format,
                report["tools"].as_array().map_or(&[], Vec::as_slice),
            ),
            None if args.json => formats::pretty_json(&with_findings(report)),
            None => text(&report, args.limits),
        });
        Ok(ExitCode::SUCCESS)
    };
    let mut known = Value::Null;
    if let Some(file) = args.target.plugin_file() {
        known = of_file(file, &args.target.flags).await?;
        if !matches!(known["kind"].as_str(), Some("command" | "http")) {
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
        let said = json!({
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
        print(if known.is_null() {
            said
        } else {
            merged(known.clone(), &said)
        })
    };
    let inspected = async { args.target.connect().await?.run(inspect).await }.await;
    // What it needs is the likeliest reason that it did not start.
    inspected.inspect_err(|_| {
        drop((!known.is_null() && args.format.is_none()).then(|| print(known.clone())))
    })
}

/// A server's file, and what the server said when it ran.
fn merged(mut file: Value, said: &Value) -> Value {
    let sets = (file["hasManifest"] == false).then_some("featureSets");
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

async fn of_file(file: &Path, flags: &Flags) -> Result<Value> {
    let (policy, _) = flags.policy(Path::new(""))?;
    let plugin = crate::source::load(file, &policy).await?.plugin;
    Ok(report(
        &plugin,
        &Offer::new(plugin.manifest.clone(), policy)?,
    ))
}

/// What a plugin says and can reach under a policy, for [`text`].
pub fn report(plugin: &Plugin, offer: &Offer) -> Value {
    let (
        Plugin {
            bytes,
            digest,
            kind,
            surface,
            ..
        },
        manifest,
    ) = (plugin, offer.manifest());
    let tools = surface
        .offering
        .tools
        .iter()
        .filter(|tool| offer.policy().allows_tool(&tool.name));
    let unmet = offer
        .shortfalls()
        .iter()
        .map(|lack| json!({"featureSet": lack.feature_set, "need": lack.need, "flag": lack.flag}));
    let limits = Limit::ALL.iter().map(|limit| {
        (
            limit.name().into(),
            json!({"value": offer.limits().show(*limit), "meaning": limit.meaning()}),
        )
    });
    json!({
        "name": manifest.name,
        "version": manifest.version,
        "description": manifest.description,
        "digest": vivarium_control::show_digest(digest),
        "size": bytes.len(),
        "kind": kind,
        "hasManifest": !manifest.is_stand_in,
        "open": manifest.open,
        "imports": plugin.imports(),
        "tools": tools.collect::<Vec<_>>(),
        "leftOut": surface.library.left_out,
        "prompts": surface.offering.prompts,
        "resources": surface.offering.resources,
        "resourceTemplates": surface.offering.templates,
        "handlers": surface.handlers,
        "settings": manifest.settings,
        "needs": manifest.needs,
        "featureSets": manifest.features,
        "unmet": unmet.collect::<Vec<_>>(),
        "limits": limits.collect::<Object>(),
        "mcpl": offer.advertisement(),
    })
}

fn findings(report: &Value) -> Vec<invisible::Finding> {
    // The MCPL manifest repeats the feature sets.
    let said = report
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "mcpl");
    invisible::find(
        &said
            .map(|(key, member)| (key.clone(), member.clone()))
            .collect(),
    )
}

fn with_findings(mut report: Value) -> Value {
    report["invisible"] = json!(findings(&report));
    report
}

fn finding(
    invisible::Finding {
        place,
        count,
        classes,
        spells,
    }: invisible::Finding,
) -> String {
    let spells = if spells.is_empty() {
        spells
    } else {
        format!(", spelling {spells:?}")
    };
    format!(
        "{}: {count} ({}){spells}",
        Printable::line(&place),
        Vec::from_iter(classes).join(", ")
    )
}

pub fn text(report: &Value, with_limits: bool) -> String {
    let mut out = format!("{} {}", line(&report["name"]), line(&report["version"]));
    for detail in [&report["description"], &report["digest"]]
        .into_iter()
        .filter(|detail| !line(detail).is_empty())
    {
        write!(out, "\n{}", line(detail)).ok();
    }
    section(&mut out, "Tools", items(&report["tools"]).flat_map(tool));
    let left_out = items(&report["leftOut"])
        .map(|left| format!("{}: {}", line(&left["export"]), line(&left["reason"])));
    section(&mut out, "Exports that are not tools", left_out);
    section(
        &mut out,
        "Prompts",
        items(&report["prompts"]).flat_map(prompt),
    );
    let resources = items(&report["resources"]).chain(items(&report["resourceTemplates"]));
    section(&mut out, "Resources", resources.flat_map(resource));
    let stand_in = (report["hasManifest"] == false)
        .then(|| "no manifest: it gets whatever the flags give".into());
    let stand_in = stand_in.or((report["open"] == true)
        .then(|| "an open manifest: it gets whatever the flags give".into()));
    section(
        &mut out,
        "Needs",
        stand_in.into_iter().chain(needs(&report["needs"])),
    );
    section(
        &mut out,
        "Imports",
        imports::explain(items(&report["imports"]).filter_map(Value::as_str)),
    );
    section(
        &mut out,
        "Feature sets",
        members(&report["featureSets"]).flat_map(|(name, set)| feature_set(&name, set)),
    );
    let default = |setting: &Value| {
        setting["default"]
            .as_str()
            .map(|text| format!(" [default: {}]", Printable::line(text)))
            .unwrap_or_default()
    };
    section(
        &mut out,
        "Settings",
        members(&report["settings"]).map(|(name, setting)| {
            format!(
                "{name}: {}{}",
                line(&setting["description"]),
                default(setting)
            )
        }),
    );
    let purpose = |lack: &Value| {
        lack["featureSet"]
            .as_str()
            .map(|name| format!(", for {name}"))
            .unwrap_or_default()
    };
    section(
        &mut out,
        "Not yet allowed",
        items(&report["unmet"]).map(|lack| {
            format!(
                "{}   ({}{})",
                line(&lack["flag"]),
                line(&lack["need"]),
                purpose(lack)
            )
        }),
    );
    let limits = members(&report["limits"]).filter(|_| with_limits);
    section(
        &mut out,
        "Limits",
        limits.map(|(name, limit)| {
            format!(
                "{:26}{}",
                format!("{name}={}", line(&limit["value"])),
                line(&limit["meaning"])
            )
        }),
    );
    let warning = "Warning: invisible characters, which a model reads and a person does not";
    section(&mut out, warning, findings(report).into_iter().map(finding));
    invisible::reveal(&out)
}

fn tool(tool: &Value) -> Vec<String> {
    let schema = &tool["inputSchema"];
    let is_required = |name: &str| items(&schema["required"]).any(|required| required == name);
    let parameters: Vec<_> = members(&schema["properties"])
        .map(|(name, _)| {
            if is_required(&name) {
                name
            } else {
                format!("{name}?")
            }
        })
        .collect();
    entry(
        format!("{}({})", line(&tool["name"]), parameters.join(", ")),
        tool,
    )
}

fn prompt(prompt: &Value) -> Vec<String> {
    let arguments: Vec<_> = items(&prompt["arguments"])
        .map(|argument| {
            line(&argument["name"])
                + if argument["required"] == true {
                    ""
                } else {
                    "?"
                }
        })
        .collect();
    entry(
        format!("{}({})", line(&prompt["name"]), arguments.join(", ")),
        prompt,
    )
}

fn resource(resource: &Value) -> Vec<String> {
    let uri = line(resource.get("uriTemplate").unwrap_or(&resource["uri"]));
    let kind = resource["mimeType"]
        .as_str()
        .map(|kind| format!(" ({})", Printable::line(kind)))
        .unwrap_or_default();
    entry(uri + &kind, resource)
}

fn entry(heading: String, item: &Value) -> Vec<String> {
    let feature_set = item["featureSet"]
        .as_str()
        .map(|name| format!("  [{}]", Printable::line(name)))
        .unwrap_or_default();
    let description = item["description"]
        .as_str()
        .unwrap_or_default()
        .lines()
        .filter(|text| !text.is_empty());
    [heading + &feature_set]
        .into_iter()
        .chain(description.map(|text| format!("    {}", Printable::line(text))))
        .collect()
}

fn feature_set(name: &str, set: &Value) -> Vec<String> {
    let uses = format!(
        "uses {}",
        items(&set["uses"]).map(line).collect::<Vec<_>>().join(", ")
    );
    let details = [uses]
        .into_iter()
        .chain(needs(&set["needs"]).map(|need| format!("needs {need}")));
    [format!("{name}: {}", line(&set["description"]))]
        .into_iter()
        .chain(details.map(|detail| format!("    {detail}")))
        .collect()
}

fn needs(needs: &Value) -> impl Iterator<Item = String> {
    let list = |values: &Value| items(values).map(line).collect::<Vec<_>>().join(", ");
    let folders =
        members(&needs["dirs"]).map(|(name, access)| format!("folder {name} ({})", line(access)));
    let secrets = members(&needs["secrets"]).map(move |(name, secret)| {
        format!(
            "secret {name} (to {}, in {})",
            list(&secret["to"]),
            list(&secret["in"])
        )
    });
    let named = [
        ("net", "address"),
        ("env", "variable"),
        ("webhooks", "webhook"),
    ]
    .into_iter();
    folders.chain(secrets).chain(named.flat_map(|(key, kind)| {
        items(&needs[key]).map(move |name| format!("{kind} {}", line(name)))
    }))
}

fn section(out: &mut String, title: &str, lines: impl Iterator<Item = String>) {
    for (index, text) in lines.enumerate() {
        if index == 0 {
            write!(out, "\n\n{title}").ok();
        }
        write!(out, "\n  {text}").ok();
    }
}

fn line(value: &Value) -> String {
    Printable::line(value.as_str().unwrap_or_default()).to_string()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn members(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, member)| (Printable::line(name).to_string(), member))
}
