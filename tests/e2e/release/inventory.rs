//! Every name that a script, a configuration or a client may rely on, a line each. The list may
//! only grow.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use vivarium_policy::{Limit, Manifest, Quota, Risk};

use super::Release;
use crate::harness::{Finished, Serve, checkout, files_under, get, vivarium};

/// The tables whose keys are fixed. `NAME` stands for any name.
const CONFIG_TABLES: &[&str] = &[
    "",
    "[oauth]",
    "[[oauth.rule]]",
    "[tokens.NAME]",
    "[deployments.NAME]",
    "[tenants.NAME]",
    "[tenants.NAME.tokens.NAME]",
    "[tenants.NAME.deployments.NAME]",
];
const MANIFEST_TABLES: &[&str] = &[
    "",
    "[build]",
    "[settings.NAME]",
    "[needs]",
    "[needs.secrets.NAME]",
    "[features.NAME]",
    "[features.NAME.needs]",
    "[webhooks.NAME]",
    "[webhooks.NAME.signature]",
];
/// Bookmarks and identity providers hold these. The console's other pages are free to move.
const CONSOLE: [&str; 2] = ["GET /console", "GET /console/oauth/callback"];

pub async fn current() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    let flags = Finished::of(&mut vivarium(&["flags"])).await;
    lines.extend(
        flags
            .success()
            .lines()
            .map(|line| format!("command {line}")),
    );
    let routes = Finished::of(&mut vivarium(&["routes"])).await;
    let routes = routes
        .success()
        .lines()
        .filter(|route| !route.contains(" /console") || CONSOLE.contains(route));
    lines.extend(routes.map(|route| format!("route {route}")));
    lines.extend(
        Limit::ALL
            .iter()
            .map(|limit| format!("limit {}", limit.name())),
    );
    lines.extend(
        Quota::ALL
            .iter()
            .map(|quota| format!("quota {}", quota.name())),
    );
    lines.extend(Risk::ALL.map(|risk| format!("risk {risk}")));

    let with_stranger = |table: &str| format!("{table}\nstranger = 0");
    for table in CONFIG_TABLES {
        let refusal = Finished::of(&mut Serve::fresh().config(&with_stranger(table)).command())
            .await
            .stderr;
        lines.extend(keys(&refusal).map(|key| format!("vivarium.toml {table}{key}")));
    }
    for table in MANIFEST_TABLES {
        let refusal = Manifest::parse(&with_stranger(table))
            .unwrap_err()
            .to_string();
        lines.extend(keys(&refusal).map(|key| format!("plugin.toml {table}{key}")));
    }
    for file in files_under(&checkout().join("host/store/src/sql/migrations")) {
        let digest = hex::encode(Sha256::digest(fs::read(&file).unwrap()));
        lines.insert(format!(
            "migration {} {digest}",
            file.file_name().unwrap().display()
        ));
    }

    let host = Serve::fresh().start().await;
    lines.extend(api(&host.get("openapi.json").await));
    // A metric is listed only once it has a value.
    host.tenant("acme", json!({})).await;
    host.deploy("acme/counter", "counter", json!({})).await;
    let mut agent = host
        .agent("acme/counter", &host.admin_token, &["counter.events"])
        .await;
    agent
        .call("announce", json!({"text": "counted"}))
        .await
        .text();
    let metrics = get(&format!("{}/metrics", host.url), Some(&host.admin_token))
        .await
        .text()
        .await
        .unwrap();
    lines.extend(
        metrics
            .lines()
            .filter_map(|line| Some(format!("metric {}", line.strip_prefix("# TYPE ")?))),
    );
    lines
}

/// The keys that the refusal of an unknown one offers in its place.
fn keys(refusal: &str) -> impl Iterator<Item = &str> {
    let (_, offered) = refusal
        .split_once("`stranger`, expected")
        .unwrap_or_else(|| panic!("{refusal}"));
    offered
        .lines()
        .next()
        .unwrap()
        .split('`')
        .skip(1)
        .step_by(2)
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Each parameter and status of the admin API, and each member of its bodies with its type.
fn api(document: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            let route = format!("api {} {path}", method.to_uppercase());
            let queries =
                items(&operation["parameters"]).filter(|parameter| parameter["in"] == "query");
            lines.extend(
                queries.map(|parameter| format!("{route} ?{}", super::text(&parameter["name"]))),
            );
            let answers =
                entries(&operation["responses"]).filter(|(status, _)| status.starts_with('2'));
            for (part, body) in answers.chain([(&"body".to_owned(), &operation["requestBody"])]) {
                for (_, content) in entries(&body["content"]) {
                    members(
                        document,
                        &content["schema"],
                        &format!("{route} {part}"),
                        &mut lines,
                    );
                }
            }
        }
    }
    lines
}

fn members(document: &Value, schema: &Value, place: &str, lines: &mut Vec<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        return members(
            document,
            document.pointer(&reference[1..]).unwrap(),
            place,
            lines,
        );
    }
    let types = items(&schema["type"])
        .chain([&schema["type"]])
        .filter_map(Value::as_str);
    lines.extend(
        types
            .filter(|kind| !["null", "object", "array"].contains(kind))
            .map(|kind| format!("{place} {kind}")),
    );
    lines.extend(items(&schema["enum"]).map(|value| format!("{place} {value}")));
    let named = entries(&schema["properties"]).map(|(name, inner)| (format!(".{name}"), inner));
    let unnamed = [("[]", "items"), (".*", "additionalProperties")]
        .map(|(step, key)| (step.into(), &schema[key]));
    let either = items(&schema["oneOf"])
        .chain(items(&schema["allOf"]))
        .map(|inner| (String::new(), inner));
    for (step, inner) in named
        .chain(unnamed)
        .chain(either)
        .filter(|(_, inner)| inner.is_object())
    {
        members(document, inner, &format!("{place}{step}"), lines);
    }
}

#[tokio::test]
async fn every_released_flag_key_route_and_migration_is_still_there() {
    let now = current().await;
    for release in Release::all() {
        let then = release.read("inventory.txt");
        let lost: Vec<_> = then.lines().filter(|line| !now.contains(*line)).collect();
        assert!(
            lost.is_empty(),
            "{} had these; see docs/internals/compatibility.md: {lost:#?}",
            release.0.display()
        );
    }
}
