//! The terms of a manifest: its description, its feature sets, and each of its needs.

use serde_json::{Value, json};

use super::{ApprovalFilter, Approved, Pinned, Term};
use crate::{Access, Feature, Manifest, Name, Needs, manifest::expand};

/// These end the names of the needs of a plugin that no longer says where a secret goes.
const POLICY_HOSTS: &str = "every host that the policy names";
const USUAL_PLACES: &str = "the usual places, since its manifest no longer names any";

impl Term {
    /// Whether it is a feature set, or something that one needs.
    pub fn is_of_feature_set(&self) -> bool {
        self.kind == Pinned::FeatureSet || self.kind == Pinned::Need && self.name.starts_with('[')
    }
}

impl Approved {
    /// Approves that this manifest leaves it to the policy where its secrets go, whatever was
    /// approved of them before.
    pub fn leave_secrets_to_policy(&mut self, manifest: &Manifest) {
        for (name, secret) in &manifest.needs.secrets {
            let parts = [
                (secret.has_policy_hosts, "to", POLICY_HOSTS),
                (secret.has_usual_places, "in", USUAL_PLACES),
            ];
            for (is_left, word, all) in parts {
                let start = format!("secret {name} {word} ");
                if is_left && self.has_need_that_starts(&start) {
                    self.add([&Term::new(Pinned::Need, start + all, true.into())]);
                }
            }
        }
    }

    fn has_need_that_starts(&self, start: &str) -> bool {
        self.latest
            .get(&Pinned::Need)
            .is_some_and(|needs| needs.keys().any(|name| name.starts_with(start)))
    }
}

impl ApprovalFilter<'_> {
    /// The manifest with its approved text, and without the feature sets and needs that are new.
    pub fn manifest(&mut self, declared: &Manifest) -> Manifest {
        let mut manifest = declared.clone();
        // A stand-in's needs are the operator's own flags. What is new is a plugin that drops the
        // manifest which narrowed them.
        if declared.is_stand_in {
            if !self.need(
                "all that the policy gives, since it has no manifest".into(),
                true.into(),
            ) {
                manifest.needs = Needs::default();
            }
            manifest
                .features
                .retain(|name, feature| self.feature(name, feature, declared));
            return manifest;
        }
        manifest.description = self.text("the manifest's", &declared.description);
        if !declared.open {
            self.needs("", &mut manifest.needs, declared);
        } else {
            // Only where its secrets go is the plugin's own choice.
            let mut chosen = Needs {
                secrets: manifest.needs.secrets,
                ..Needs::default()
            };
            self.needs("", &mut chosen, declared);
            manifest.needs.secrets = chosen.secrets;
            if !self.need(
                "all that the policy gives, since its manifest is open".into(),
                true.into(),
            ) {
                manifest.needs = Needs::default();
            }
        }
        manifest
            .features
            .retain(|name, feature| self.feature(name, feature, declared));
        manifest
    }

    fn feature(&mut self, name: &Name, feature: &mut Feature, declared: &Manifest) -> bool {
        let mut text = json!({"description": feature.description});
        if let Some(ontology) = &feature.tag_ontology {
            text["tagOntology"] = json!(ontology);
        }
        let text = self.settle(Term::new(Pinned::FeatureSet, name, text));
        let label = format!("[{name}] ");
        let uses = feature
            .uses
            .iter()
            .filter(|used| self.need(format!("{label}capability {used}"), true.into()));
        feature.uses = uses.collect();
        self.needs(&label, &mut feature.needs, declared);
        let Some(text) = text else { return false };
        feature.description = text["description"].as_str().unwrap_or_default().into();
        feature.tag_ontology = text["tagOntology"].as_object().cloned();
        !feature.uses.is_empty()
    }

    fn needs(&mut self, label: &str, needs: &mut Needs, declared: &Manifest) {
        // A setting's default is the plugin's choice, so changing it changes the address.
        let default = |name: &str| {
            Some(
                declared
                    .settings
                    .get(name)?
                    .default
                    .as_deref()
                    .unwrap_or("(the setting)"),
            )
        };
        let address = |rule: &String| expand(rule, default).unwrap_or_else(|_| rule.clone());
        let Needs {
            dirs,
            net,
            secrets,
            env,
            webhooks,
        } = needs;
        dirs.retain(|name, access| {
            let reads = self.need(format!("{label}read the folder {name}"), true.into());
            if *access == Access::Write
                && !self.need(format!("{label}write the folder {name}"), true.into())
            {
                *access = Access::Read;
            }
            reads
        });
        net.retain(|rule| self.need(format!("{label}address {}", address(rule)), true.into()));
        secrets.retain(|name, secret| {
            let to = format!("{label}secret {name} to ");
            let within = format!("{label}secret {name} in ");
            if secret.has_policy_hosts {
                self.left_to_policy(&to, POLICY_HOSTS, &mut secret.to);
            } else {
                secret
                    .to
                    .retain(|rule| self.need(format!("{to}{}", address(rule)), true.into()));
            }
            if secret.has_usual_places {
                self.left_to_policy(&within, USUAL_PLACES, &mut secret.places);
            } else {
                secret
                    .places
                    .retain(|place| self.need(format!("{within}{place}"), true.into()));
            }
            !secret.places.is_empty()
        });
        env.retain(|name| self.need(format!("{label}variable {name}"), true.into()));
        webhooks.retain(|name| {
            let signature = declared
                .signature(name)
                .map_or(true.into(), |signature| json!({"signature": signature}));
            self.need(format!("{label}webhook {name}"), signature)
        });
    }

    /// Filters the hosts or the places that the policy gives a secret. Those are the operator's
    /// choice and need no approval, unless the plugin once chose its own: it must not reach further
    /// by ceasing to choose.
    fn left_to_policy(&mut self, start: &str, all: &str, given: &mut Vec<impl std::fmt::Display>) {
        let approved = self.approved;
        if !approved.has_need_that_starts(start) {
            return;
        }
        let is_approved = |item: String| {
            approved
                .text(Pinned::Need, &format!("{start}{item}"))
                .is_some()
        };
        if !given.iter().all(|item| is_approved(item.to_string()))
            && !self.need(format!("{start}{all}"), true.into())
        {
            given.retain(|item| is_approved(item.to_string()));
        }
    }

    fn need(&mut self, name: String, detail: Value) -> bool {
        self.passes(Term::new(Pinned::Need, name, detail))
    }
}
