//! Grants and receipts (MCPL §5, §6).

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_policy::{Grant, Manifest, Offer, Permit, Policy};
use vivarium_protocol::mcpl::Update;

use crate::list;

pub fn check(case: &Value, file: &Value) {
    let mut manifest = "name = \"desk\"\nversion = \"1.0.0\"\n".to_owned();
    for (name, uses) in file["featureSets"].as_object().unwrap() {
        let required = list(&case["required"]).contains(&json!(name));
        manifest += &format!(
            "[features.{name:?}]\ndescription = \"A set\"\nuses = {uses}\nrequired = {required}\n"
        );
    }
    let offer =
        Arc::new(Offer::new(Manifest::parse(&manifest).unwrap(), Policy::default()).unwrap());
    let (mut grant, mut receipt) = (Grant::NOTHING, Value::Null);
    for step in list(&case["steps"]) {
        (grant, receipt) = match step.get("request") {
            Some(params) => request(&offer, params),
            None => {
                let update: Update = serde_json::from_value(step["notification"].clone()).unwrap();
                (
                    grant.without(update.disabled.unwrap_or_default()),
                    Value::Null,
                )
            }
        };
    }
    let permit = Permit::new(&offer, &grant);
    assert_eq!(json!(permit.capabilities()), case["expect"]["capabilities"]);
    assert_eq!(
        json!(permit.feature_sets().collect::<Vec<_>>()),
        case["expect"]["featureSets"]
    );
    assert_eq!(receipt, case["expect"]["receipt"]);
}

fn request(offer: &Offer, params: &Value) -> (Grant, Value) {
    let asked = serde_json::from_value(params.clone())
        .ok()
        .and_then(|update| Grant::from_request(update).ok());
    let Some(grant) = asked else {
        return (Grant::NOTHING, "malformed".into());
    };
    let mut receipt = offer.receipt(&grant);
    assert_eq!(receipt.reason.take().is_none(), receipt.accepted);
    (
        if receipt.accepted {
            grant
        } else {
            grant.mcp_only()
        },
        json!(receipt),
    )
}
