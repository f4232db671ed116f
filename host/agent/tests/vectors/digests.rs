//! Manifest digests (MCPL §17.2).

use serde_json::Value;
use vivarium_protocol::mcpl::manifest::{canonical, revision, sort_set};

use crate::{list, text};

pub fn check(case: &Value, file: &Value) {
    let digest = revision(&case["input"]);
    if let Some(error) = case.get("expectError") {
        assert_eq!(error, "identifier_charset");
        return assert!(digest.is_err());
    }
    let digest = digest.unwrap();
    assert_eq!(
        canonical(&case["input"]).unwrap(),
        text(&case["canonicalJson"])
    );
    assert_eq!(
        (&*digest.to_hex(), &*digest.to_string()),
        (text(&case["sha256Hex"]), text(&case["digest"]))
    );
    for (relation, same) in [("sameDigestAs", true), ("differentDigestFrom", false)] {
        if let Some(name) = case.get(relation) {
            let other = list(&file["vectors"])
                .iter()
                .find(|other| other["name"] == *name)
                .unwrap();
            assert_eq!(
                revision(&other["input"]).unwrap() == digest,
                same,
                "{relation}"
            );
        }
    }
}

pub fn check_sort(case: &Value) {
    let mut set = list(&case["input"]).to_vec();
    sort_set(&mut set);
    assert_eq!(set, list(&case["sorted"]));
}
