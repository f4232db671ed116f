//! Reading a policy back from the consent form. What was not touched comes back exactly as it was.

use std::collections::{BTreeMap, HashSet};

use vivarium_control::{Isolate, WrittenPolicy};
use vivarium_policy::{Folder, Manifest, NetRule};

use crate::{
    answer::{Answer, Problem},
    fields::{Fields, given_twice},
};

/// Reads what [`Consent::fields`](crate::consent::Consent::fields) wrote of `earlier`.
pub fn read_policy(
    fields: &Fields,
    manifest: &Manifest,
    earlier: &WrittenPolicy,
) -> Answer<WrittenPolicy> {
    let set = values(fields, "set.", &earlier.set);
    let mut env = values(fields, "env.", &earlier.env);
    for (name, value) in fields.pairs("env")? {
        if env.insert(name.clone(), value).is_some() {
            return Err(given_twice(&name));
        }
    }
    let mut net = fields.lines("net");
    for template in fields.lines("address") {
        let rule = manifest.address(&template, |name| set.get(name).map(String::as_str));
        let unset = || {
            Problem::invalid(format!(
                "the settings make no address of {template}: fill them in, or untick it"
            ))
        };
        net.push(rule.ok_or_else(unset)?.to_string());
    }
    let rule = |text: &str| {
        text.parse::<NetRule>()
            .map_or_else(|_| text.to_owned(), |rule| rule.to_string())
    };
    Ok(WrittenPolicy {
        dir: as_written(fields.lines("dir"), &earlier.dir, |text| {
            format!("{:?}", Folder::split(text))
        }),
        net: as_written(net, &earlier.net, rule),
        secret_in: untouched(fields.lines("secret-in"), &earlier.secret_in),
        set,
        env,
        header: fields.pairs("header")?,
        limit: fields.pairs("limit")?,
        allow: as_written(
            fields.lines("allow"),
            &earlier.allow,
            str::to_ascii_lowercase,
        ),
        tool: tools(fields, earlier.tool.as_deref().unwrap_or_default())?,
        args: untouched(fields.lines("args"), &earlier.args).into(),
        isolate: if fields.given("isolate").is_some() {
            Isolate::Caller
        } else {
            Isolate::Deployment
        },
    })
}

/// The values of the fields under a prefix. A blank field means no value, unless it was given blank
/// before.
fn values(
    fields: &Fields,
    prefix: &str,
    earlier: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    // A browser sends every line break as LF.
    let is_same =
        |before: &str, sent: &str| before.replace("\r\n", "\n").replace('\r', "\n") == sent;
    let mut values = BTreeMap::new();
    for (name, sent) in fields.under(prefix) {
        // One line is often copied with its end.
        let line = Some(sent.trim_end_matches('\n')).filter(|line| !line.contains('\n'));
        let typed = Some(line.unwrap_or(sent)).filter(|text| !text.is_empty());
        let kept = earlier
            .get(name)
            .map(String::as_str)
            .filter(|before| is_same(before, sent));
        if let Some(value) = kept.or(typed) {
            values.insert(name.to_owned(), value.to_owned());
        }
    }
    values
}

/// The entries that were sent, once each. Those that were there before keep their spelling and
/// their order.
fn as_written(
    sent: Vec<String>,
    earlier: &[String],
    meaning: impl Fn(&str) -> String,
) -> Vec<String> {
    let mut wanted: HashSet<_> = sent.iter().map(|text| meaning(text)).collect();
    earlier
        .iter()
        .cloned()
        .chain(sent)
        .filter(|text| wanted.remove(&meaning(text)))
        .collect()
}

/// The list that was sent as lines. Lines cannot hold every list, so one whose lines are the same
/// stays as it was.
fn untouched(sent: Vec<String>, earlier: &[String]) -> Vec<String> {
    let lines = earlier
        .iter()
        .flat_map(|text| text.lines())
        .map(str::trim)
        .filter(|line| !line.is_empty());
    if lines.eq(&sent) {
        earlier.to_vec()
    } else {
        sent
    }
}

fn tools(fields: &Fields, earlier: &[String]) -> Answer<Option<Vec<String>>> {
    let names = untouched(fields.lines("tool"), earlier);
    match fields.get("tools") {
        "none" => Ok(Some(Vec::new())),
        "some" if names.is_empty() => Err(Problem::invalid(
            "name the tools that agents get, or choose all or none",
        )),
        "some" => Ok(Some(names)),
        _ => Ok(None),
    }
}
