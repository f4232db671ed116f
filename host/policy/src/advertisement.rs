//! What an MCPL agent is told about an offer: the manifest, and the receipt for each grant.

use serde_json::{Value, json};
use vivarium_protocol::{
    json::Object,
    mcpl::{self, Capabilities, Receipt, Unavailable},
    object,
};

use crate::{Grant, Offer};

impl Offer {
    /// The `experimental.mcpl` object (MCPL §5.1), with its revision.
    pub fn advertisement(&self) -> Value {
        let mut manifest = object! { "version": mcpl::VERSION };
        manifest.extend(self.capabilities().advertisement());
        let mut feature_sets = Object::new();
        for (name, feature) in self.feature_sets() {
            let mut declaration =
                object! { "description": feature.description, "uses": feature.uses };
            if let Some(ontology) = &feature.tag_ontology {
                declaration.insert("tagOntology".into(), ontology.clone().into());
            }
            if feature.rollback {
                declaration.insert("rollback".into(), true.into());
            }
            feature_sets.insert(name.to_string(), declaration.into());
        }
        manifest.insert("featureSets".into(), feature_sets.into());
        let mut manifest = Value::Object(manifest);
        let revision = mcpl::manifest::revision(&manifest)
            .expect("parsing the manifest checked its identifiers");
        manifest["revision"] = json!(revision.to_string());
        manifest
    }

    /// What the plugin will do under a grant (MCPL §6.7). After a refusal, only [`Grant::mcp_only`]
    /// holds.
    pub fn receipt(&self, grant: &Grant) -> Receipt {
        let mut unavailable = Vec::new();
        let mut required = Vec::new();
        let mut lacking = Capabilities::NONE;
        for (name, feature) in self.feature_sets() {
            let missing = grant.missing(feature.uses);
            if missing.is_empty() && grant.selects(name) {
                continue;
            }
            unavailable.push(Unavailable {
                feature_set: name.to_string(),
                missing_capabilities: missing,
                effect: "disabled".into(),
            });
            if feature.required {
                required.push(name.to_string());
                lacking = lacking | missing;
            }
        }
        if required.is_empty() {
            let mode = (!unavailable.is_empty()).then(|| "degraded".into());
            return Receipt {
                accepted: true,
                mode,
                unavailable_features: unavailable,
                ..Receipt::default()
            };
        }
        Receipt {
            fallback: Some("mcp-only".into()),
            missing_capabilities: lacking,
            reason: Some(format!(
                "{} cannot work without {}",
                self.manifest.name,
                required.join(", ")
            )),
            ..Receipt::default()
        }
    }
}
