//! The digest of a server's MCPL manifest (MCPL §17.2).

use serde_json::Value;

use crate::Digest;

/// The digest refuses this and nothing else.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the identifier {0:?} has characters other than ASCII letters, digits and `._:*-`")]
pub struct IdentifierCharset(pub String);

/// The manifest's `revision`.
pub fn revision(manifest: &Value) -> Result<Digest, IdentifierCharset> {
    canonical(manifest).map(|text| Digest::of(text.as_bytes()))
}

/// The text that is hashed: no `revision`, sets in order, and RFC 8785.
pub fn canonical(manifest: &Value) -> Result<String, IdentifierCharset> {
    let mut manifest = manifest.clone();
    if let Some(root) = manifest.as_object_mut() {
        root.remove("revision");
        for (name, member) in root {
            match name.as_str() {
                "version" => {}
                "featureSets" => members(member, feature_set)?,
                name => identifier(name).and_then(|()| capability(member))?,
            }
        }
    }
    Ok(serde_json_canonicalizer::to_string(&manifest).expect("a JSON value has no NaN"))
}

/// The domains in which two manifests differ (MCPL §17.1, §17.3).
pub fn changed_domains(old: &Value, new: &Value) -> Vec<&'static str> {
    let names = ["capabilities", "featureSets", "tagOntology"].into_iter();
    names
        .zip(domains(old).into_iter().zip(domains(new)))
        .filter(|(_, (old, new))| old != new)
        .map(|(name, _)| name)
        .collect()
}

/// Each domain's part of a manifest. An absent member differs from an empty one.
fn domains(manifest: &Value) -> [Option<Value>; 3] {
    let canonical = canonical(manifest)
        .ok()
        .and_then(|text| serde_json::from_str(&text).ok());
    let mut rest = canonical
        .or_else(|| manifest.as_object().cloned())
        .unwrap_or_default();
    rest.retain(|key, _| key != "version" && key != "revision");
    let mut feature_sets = rest.remove("featureSets");
    let ontologies = feature_sets.as_mut().map(|sets| {
        let sets = sets.as_object_mut().into_iter().flatten();
        sets.filter_map(|(name, set)| {
            Some((name.clone(), set.as_object_mut()?.remove("tagOntology")?))
        })
        .collect()
    });
    [Some(Value::Object(rest)), feature_sets, ontologies]
}

/// Orders a set by its UTF-8 bytes and removes duplicates.
pub fn sort_set(set: &mut Vec<Value>) {
    set.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    set.dedup();
}

type Checked = Result<(), IdentifierCharset>;

fn capability(node: &mut Value) -> Checked {
    members(node, capability)
}

fn feature_set(declaration: &mut Value) -> Checked {
    set(declaration.get_mut("uses"))?;
    let Some(ontology) = declaration.get_mut("tagOntology") else {
        return Ok(());
    };
    set(ontology.get_mut("coreTags"))?;
    if let Some(tags) = ontology.get_mut("tags") {
        members(tags, |tag| {
            tag.get("facet")
                .and_then(Value::as_str)
                .map_or(Ok(()), identifier)?;
            set(tag.get_mut("implies"))
        })?;
    }
    if let Some(keyed) = ontology.get_mut("keyed") {
        members(keyed, |family| list(family.get("values")))?;
    }
    let rules = ontology
        .get("suggestedTreatment")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    rules
        .flat_map(|rule| ["tagsAny", "tagsAll", "tagsNone"].map(|matcher| rule.get(matcher)))
        .try_for_each(list)
}

/// Visits an object whose keys are identifiers. Anything else is hashed as it is.
fn members(node: &mut Value, visit: fn(&mut Value) -> Checked) -> Checked {
    node.as_object_mut()
        .into_iter()
        .flatten()
        .try_for_each(|(name, member)| identifier(name).and_then(|()| visit(member)))
}

fn set(node: Option<&mut Value>) -> Checked {
    match node {
        Some(Value::Array(items)) if items.iter().all(Value::is_string) => {
            sort_set(items);
            items
                .iter()
                .filter_map(Value::as_str)
                .try_for_each(identifier)
        }
        _ => Ok(()),
    }
}

fn list(node: Option<&Value>) -> Checked {
    node.and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .try_for_each(identifier)
}

fn identifier(name: &str) -> Checked {
    let fits = !name.is_empty()
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._:*-".contains(&b));
    if fits {
        Ok(())
    } else {
        Err(IdentifierCharset(name.into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_canonical_form_sorts_sets_and_drops_only_the_root_revision() {
        let manifest = json!({"version": "0.5", "revision": "x", "featureSets": {"a": {"uses": ["tools", "modelInfo", "tools"], "revision": 1}}});
        let expected =
            r#"{"featureSets":{"a":{"revision":1,"uses":["modelInfo","tools"]}},"version":"0.5"}"#;
        assert_eq!(canonical(&manifest).unwrap(), expected);
        assert_eq!(
            revision(&json!({"featureSets": {"é": {}}})),
            Err(IdentifierCharset("é".into()))
        );
    }
}
