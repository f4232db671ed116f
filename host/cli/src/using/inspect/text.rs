//! A report on a plugin, as text for a person.

use std::fmt::Write as _;

use serde_json::Value;
use vivarium_policy::invisible;
use vivarium_protocol::Printable;

use super::{imports, report::findings};

fn finding(finding: invisible::Finding) -> String {
    let invisible::Finding {
        place,
        count,
        classes,
        spells,
    } = finding;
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
        let _ = write!(out, "\n{}", line(detail));
    }
    let forms = members(&report["address"]).map(|(form, uri)| format!("{form}: {}", line(uri)));
    section(&mut out, "Address", forms);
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
        items(&needs[key]).map(move |name| {
            let is_raw = key == "net" && line(name).to_ascii_lowercase().starts_with("tcp://");
            let remark = if is_raw {
                " (TCP, which the host cannot read)"
            } else {
                ""
            };
            format!("{kind} {}{remark}", line(name))
        })
    }))
}

fn section(out: &mut String, title: &str, lines: impl Iterator<Item = String>) {
    for (index, text) in lines.enumerate() {
        if index == 0 {
            let _ = write!(out, "\n\n{title}");
        }
        let _ = write!(out, "\n  {text}");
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
