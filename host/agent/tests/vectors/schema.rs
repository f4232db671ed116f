//! The first implementation of a bulk-reference case: a strict parser.

use std::{path::Path, sync::LazyLock};

use jsonschema::Validator;
use serde_json::{Value, json};
use url::Url;

use crate::{CONFORMANCE, fixture::expand, list, read, text};

static CURRENT: LazyLock<Validator> = LazyLock::new(|| load("mcpl-content-block.json"));
static LEGACY: LazyLock<Validator> = LazyLock::new(|| load("mcpl-content-block-legacy.json"));

fn load(name: &str) -> Validator {
    jsonschema::validator_for(&read(&Path::new(CONFORMANCE).join("schemas").join(name))).unwrap()
}

pub fn check(case: &Value, corpus: &Path) {
    let case = expand(case, "https://origin.test", corpus);
    let blocks = list(&case["blocks"]);
    assert_eq!(
        json!(
            blocks
                .iter()
                .map(|block| CURRENT.is_valid(block))
                .collect::<Vec<_>>()
        ),
        case["schemaValid"]
    );
    if let Some(valid) = case.get("legacySchemaValid") {
        assert_eq!(valid, LEGACY.is_valid(&blocks[0]));
    }
    if let Some(conformant) = case.get("emitterConformant") {
        let (uri, credential) = (
            Url::parse(text(&blocks[0]["uri"])).unwrap(),
            text(&case["knownEmbeddedCredential"]),
        );
        assert_eq!(
            conformant,
            !uri.query_pairs()
                .any(|(key, value)| key == "token" && value == credential)
        );
    }
}
