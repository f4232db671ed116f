//! What a permit should allow, worked out from the generated inputs with none of the crate's logic.

use vivarium_policy::{Access, Risk};
use vivarium_protocol::mcpl::Capability;

use crate::{
    inputs::{Consent, Deployment, Gift, Need, SIGNING, Set},
    network::{Rule, Target},
    powers::{Power, Powers},
};

/// A pattern other than a plain name, the sets that it enables, and the sets that it disables.
const WILDCARDS: &[(&str, &[&str], &[&str])] = &[
    ("*", &["a", "d"], &["a", "a.b", "a.b.c", "d"]),
    ("a.*", &["a.b"], &["a.b", "a.b.c"]),
    ("*.*.c", &["a.b.c"], &["a.b.c"]),
];

impl Consent {
    fn enables(&self, set: &Set) -> bool {
        let wildcard = |pattern: &str| WILDCARDS.iter().find(|(known, ..)| *known == pattern);
        let enables = |pattern: &&str| {
            wildcard(pattern).map_or(*pattern == set.name, |row| row.1.contains(&set.name))
        };
        let disables = |pattern: &&str| {
            wildcard(pattern).map_or(*pattern == set.name, |row| row.2.contains(&set.name))
        };
        self.enabled
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(enables))
            && !self.disabled.iter().any(disables)
            && set
                .uses
                .iter()
                .all(|capability| self.capabilities.contains(capability))
    }
}

impl Deployment {
    pub fn expected(&self, consent: &Option<Consent>) -> Powers {
        let plain = vec![
            Capability::Tools,
            Capability::PushEvents,
            Capability::ChannelsRegister,
            Capability::ChannelsIncoming,
            Capability::ChannelsPublish,
        ];
        let granted = consent
            .as_ref()
            .map_or(&plain, |consent| &consent.capabilities);
        let mut powers: Powers = self
            .needs
            .iter()
            .flat_map(|need| self.opened_by(*need))
            .collect();
        powers.extend(
            granted
                .contains(&Capability::Tools)
                .then_some(Power::Capability("tools")),
        );
        for set in self
            .on_offer()
            .into_iter()
            .filter(|set| consent.as_ref().is_none_or(|consent| consent.enables(set)))
        {
            powers.insert(Power::Set(set.name));
            for capability in set
                .uses
                .iter()
                .filter(|capability| granted.contains(capability))
            {
                powers.extend([
                    Power::Capability(capability.path()),
                    Power::CapabilityIn(capability.path(), set.name),
                ]);
            }
            powers.extend(set.needs.iter().flat_map(|need| self.opened_by(*need)));
        }
        powers
    }

    pub fn accepts(&self, risk: Risk) -> bool {
        self.policy
            .iter()
            .any(|gift| matches!(gift, Gift::Risk(accepted) if *accepted == risk))
    }

    fn on_offer(&self) -> Vec<&Set> {
        let mut sets: Vec<_> = self
            .sets
            .iter()
            .filter(|set| set.needs.iter().all(|need| self.meets(*need)))
            .collect();
        let is_outlet = |need: &Need| {
            matches!(
                need,
                Need::Folder(_, Access::Write) | Need::Net(_) | Need::Webhook(_)
            )
        };
        let mut needs = self
            .needs
            .iter()
            .chain(sets.iter().flat_map(|set| &set.needs));
        if needs.any(|need| is_outlet(need) && self.meets(*need))
            && !self.accepts(Risk::ObserveAndSend)
        {
            sets.retain(|set| !set.uses.contains(&Capability::Observe));
        }
        sets
    }

    fn rules(&self) -> impl Iterator<Item = Rule> {
        self.policy.iter().filter_map(|gift| {
            if let Gift::Net(rule) = gift {
                Some(*rule)
            } else {
                None
            }
        })
    }

    fn targets(&self, asked: Rule) -> impl Iterator<Item = Target> {
        Target::all().filter(move |target| {
            asked.covers(*target) && self.rules().any(|rule| rule.covers(*target))
        })
    }

    fn gives(&self, wanted: &str, least: Access) -> bool {
        self.policy.iter().any(|gift| match *gift {
            Gift::Folder(name, access) => name == wanted && access >= least,
            Gift::Secret(name) | Gift::Variable(name) => name == wanted,
            Gift::Net(_) | Gift::Risk(_) => false,
        })
    }

    fn meets(&self, need: Need) -> bool {
        match need {
            Need::Folder(name, access) => self.gives(name, access),
            Need::Net(rule) => self.targets(rule).next().is_some(),
            Need::Secret { name, to, place } => {
                let is_accepted = match (place, to.scheme) {
                    ("env:SECRET", _) => self.accepts(Risk::EnvSecrets),
                    (_, "http://") => self.accepts(Risk::PlainHttpSecrets),
                    _ => true,
                };
                is_accepted && self.gives(name, Access::Read)
            }
            Need::Variable(name) => self.gives(name, Access::Read),
            Need::Webhook(name) => name == "open" || self.gives(SIGNING, Access::Read),
        }
    }

    fn opened_by(&self, need: Need) -> Vec<Power> {
        match need {
            Need::Folder(name, asked) => {
                let given = [Access::Read, asked]
                    .into_iter()
                    .filter(|access| self.gives(name, *access));
                given
                    .map(|access| Power::Mount(format!("/{name}"), format!("/srv/{name}"), access))
                    .collect()
            }
            Need::Net(asked) => self
                .targets(asked)
                .flat_map(|target| target.addresses().map(move |address| (target, address)))
                .filter(|(target, address)| {
                    self.rules().any(|rule| rule.lets_resolve(*target, address))
                })
                .map(|(target, address)| Power::Reach(target, address))
                .collect(),
            Need::Secret { name, to, place } if self.gives(name, Access::Read) => {
                let mut powers = vec![Power::Placeholder(name)];
                if let Some(variable) = place.strip_prefix("env:") {
                    powers.extend(
                        self.meets(need)
                            .then(|| Power::SecretInVariable(name.into(), variable.into())),
                    );
                } else {
                    let is_safe =
                        |target: &Target| target.tls || self.accepts(Risk::PlainHttpSecrets);
                    let targets =
                        Target::all().filter(|target| to.covers(*target) && is_safe(target));
                    powers.extend(targets.map(|target| Power::SendSecret(name, target, place)));
                }
                powers
            }
            Need::Variable(name) if self.meets(need) => vec![Power::Variable(name.into())],
            Need::Webhook(name) if self.meets(need) => vec![Power::Webhook(name)],
            Need::Secret { .. } | Need::Variable(_) | Need::Webhook(_) => Vec::new(),
        }
    }
}
