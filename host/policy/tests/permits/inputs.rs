//! Generated manifests, policies and grants, each as a flat list, so that to narrow one is to
//! remove an item.

use std::sync::Arc;

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::{select, subsequence},
};
use serde_json::{Value, json};
use vivarium_policy::{Access, Folder, Grant, Manifest, Offer, Policy, Risk};
use vivarium_protocol::mcpl::{Capability, Update};

use crate::network::Rule;

pub const SETS: &[&str] = &["a", "a.b", "a.b.c", "d"];
pub const FOLDERS: &[&str] = &["in", "out"];
pub const SECRETS: &[&str] = &["key", "token"];
pub const PLACES: &[&str] = &["header:x-key", "path", "env:SECRET"];
pub const VARIABLES: &[&str] = &["LANG", "TZ"];
pub const WEBHOOKS: &[&str] = &["open", "signed"];
pub const SIGNING: &str = "signing";
pub const CAPABILITIES: &[Capability] = &[
    Capability::Tools,
    Capability::PushEvents,
    Capability::Observe,
    Capability::InferenceRequest,
];

#[derive(Clone, Copy, Debug)]
pub enum Need {
    Folder(&'static str, Access),
    Net(Rule),
    Secret {
        name: &'static str,
        to: Rule,
        place: &'static str,
    },
    Variable(&'static str),
    Webhook(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub enum Gift {
    Folder(&'static str, Access),
    Net(Rule),
    Secret(&'static str),
    Variable(&'static str),
    Risk(Risk),
}

#[derive(Clone, Debug)]
pub struct Set {
    pub name: &'static str,
    pub uses: Vec<Capability>,
    pub needs: Vec<Need>,
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub needs: Vec<Need>,
    pub sets: Vec<Set>,
    pub policy: Vec<Gift>,
}

/// An MCPL agent's grant. A plain session's is `None`.
#[derive(Clone, Debug)]
pub struct Consent {
    pub capabilities: Vec<Capability>,
    pub enabled: Option<Vec<&'static str>>,
    pub disabled: Vec<&'static str>,
}

fn needs() -> impl Strategy<Value = Vec<Need>> {
    let need = prop_oneof![
        (select(FOLDERS), select(&[Access::Read, Access::Write][..]))
            .prop_map(|(name, to)| Need::Folder(name, to)),
        Rule::any().prop_map(Need::Net),
        // Which of two secrets would fill one variable is not a question of permission.
        (select(SECRETS), Rule::any(), select(PLACES))
            .prop_filter("one secret to a variable", |(name, _, place)| *name
                == SECRETS[0]
                || *place != PLACES[2])
            .prop_map(|(name, to, place)| Need::Secret { name, to, place }),
        select(VARIABLES).prop_map(Need::Variable),
        select(WEBHOOKS).prop_map(Need::Webhook),
    ];
    // A table in a manifest has each key once.
    vec(need, 0..3).prop_filter("a key twice", |needs| match needs[..] {
        [Need::Folder(a, _), Need::Folder(b, _)]
        | [Need::Secret { name: a, .. }, Need::Secret { name: b, .. }] => a != b,
        _ => true,
    })
}

pub fn deployments() -> impl Strategy<Value = Deployment> {
    let set = |name| {
        (subsequence(CAPABILITIES, 1..=3), needs()).prop_map(move |(uses, needs)| Set {
            name,
            uses,
            needs,
        })
    };
    let sets = SETS
        .iter()
        .map(|name| option::weighted(0.7, set(*name)))
        .collect::<Vec<_>>();
    let mut gifts: Vec<_> = Risk::ALL.map(Gift::Risk).into();
    gifts.extend(
        FOLDERS
            .iter()
            .flat_map(|name| [Access::Read, Access::Write].map(|to| Gift::Folder(name, to))),
    );
    gifts.extend(
        SECRETS
            .iter()
            .chain(&[SIGNING])
            .map(|name| Gift::Secret(name)),
    );
    gifts.extend(VARIABLES.iter().map(|name| Gift::Variable(name)));
    let policy = (
        subsequence(gifts, 4..=12),
        vec(Rule::any().prop_map(Gift::Net), 0..4),
    );
    (needs(), sets, policy).prop_map(|(needs, sets, (gifts, net))| Deployment {
        needs,
        sets: sets.into_iter().flatten().collect(),
        policy: [gifts, net].concat(),
    })
}

pub fn consents() -> impl Strategy<Value = Option<Consent>> {
    let patterns = |most| subsequence([SETS, &["*", "a.*", "*.*.c"]].concat(), 0..=most);
    let capabilities = prop_oneof![
        Just(CAPABILITIES.to_vec()),
        subsequence(CAPABILITIES, 0..=4)
    ];
    let consent = (capabilities, option::of(patterns(5)), patterns(1));
    option::weighted(
        0.75,
        consent.prop_map(|(capabilities, enabled, disabled)| Consent {
            capabilities,
            enabled,
            disabled,
        }),
    )
}

pub fn grant(consent: &Option<Consent>) -> Grant {
    let Some(Consent {
        capabilities,
        enabled,
        disabled,
    }) = consent
    else {
        return Grant::Plain;
    };
    let paths: Vec<_> = capabilities
        .iter()
        .map(|capability| capability.path())
        .collect();
    let update = json!({"effectiveCapabilities": paths, "enabled": enabled, "disabled": disabled});
    Grant::from_request(serde_json::from_value::<Update>(update).unwrap()).unwrap()
}

fn table(needs: &[Need]) -> Value {
    let mut table = json!({"net": [], "env": [], "webhooks": []});
    for need in needs {
        match *need {
            Need::Folder(name, access) => table["dirs"][name] = json!(access),
            Need::Secret { name, to, place } => {
                table["secrets"][name] = json!({"to": [to.to_string()], "in": place})
            }
            Need::Net(rule) => table["net"]
                .as_array_mut()
                .unwrap()
                .push(rule.to_string().into()),
            Need::Variable(name) => table["env"].as_array_mut().unwrap().push(name.into()),
            Need::Webhook(name) => table["webhooks"].as_array_mut().unwrap().push(name.into()),
        }
    }
    table
}

impl Deployment {
    /// By way of the text of a manifest. What the plugin never asks for is left out, as it would be
    /// refused.
    pub fn offer(&self) -> Arc<Offer> {
        let mut manifest =
            json!({"name": "generated", "version": "1", "needs": table(&self.needs)});
        for Set { name, uses, needs } in &self.sets {
            let uses: Vec<_> = uses.iter().map(|capability| capability.path()).collect();
            manifest["features"][name] =
                json!({"description": "", "uses": uses, "needs": table(needs)});
        }
        let mut asked = Vec::new();
        for need in self
            .needs
            .iter()
            .chain(self.sets.iter().flat_map(|set| &set.needs))
        {
            match *need {
                Need::Folder(name, _) | Need::Secret { name, .. } | Need::Variable(name) => {
                    asked.push(name)
                }
                Need::Webhook("signed") => {
                    manifest["webhooks"]["signed"] =
                        json!({"signature": {"secret": SIGNING, "header": "x-signature"}});
                    asked.push(SIGNING);
                }
                Need::Net(_) | Need::Webhook(_) => {}
            }
        }
        let mut policy = Policy::default();
        for gift in &self.policy {
            match *gift {
                Gift::Folder(name, _) | Gift::Secret(name) | Gift::Variable(name)
                    if !asked.contains(&name) => {}
                // Write access is listed after read access, and replaces it.
                Gift::Folder(name, access) => {
                    policy
                        .folders
                        .retain(|folder| folder.name.as_deref() != Some(name));
                    policy.folders.push(Folder {
                        name: name.parse().ok(),
                        path: format!("/srv/{name}").into(),
                        alias: None,
                        access,
                    });
                }
                Gift::Net(rule) => policy.net.push(rule.to_string().parse().unwrap()),
                Gift::Secret(name) => policy.secrets.extend(name.parse()),
                Gift::Variable(name) => {
                    policy.env.extend([(name.parse().unwrap(), "value".into())])
                }
                Gift::Risk(risk) => policy.risks.extend([risk]),
            }
        }
        let manifest = Manifest::parse(&toml::to_string(&manifest).unwrap()).unwrap();
        Arc::new(Offer::new(manifest, policy).unwrap())
    }
}
