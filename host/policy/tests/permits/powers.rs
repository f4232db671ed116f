//! Everything that a permit allows, found by asking it every question.

use std::collections::BTreeSet;

use vivarium_policy::{Access, Permit, SecretLocation, Variable};
use vivarium_protocol::mcpl::Capability;

use crate::{
    inputs::{PLACES, SECRETS, SETS, WEBHOOKS},
    network::Target,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    Capability(&'static str),
    Set(&'static str),
    CapabilityIn(&'static str, &'static str),
    /// The guest's path and the host's.
    Mount(String, String, Access),
    /// A destination, at an address that it resolved to.
    Reach(Target, &'static str),
    Placeholder(&'static str),
    SendSecret(&'static str, Target, &'static str),
    Variable(String),
    SecretInVariable(String, String),
    Webhook(&'static str),
}

pub type Powers = BTreeSet<Power>;

impl Power {
    pub fn sends(&self) -> bool {
        matches!(
            self,
            Self::Mount(.., Access::Write) | Self::Reach(..) | Self::Webhook(_)
        )
    }
}

pub fn powers(permit: &Permit) -> Powers {
    let mut powers: Powers = permit
        .capabilities()
        .iter()
        .map(|capability| Power::Capability(capability.path()))
        .collect();
    for set in SETS {
        powers.extend(
            permit
                .require_feature_set(set)
                .is_ok()
                .then_some(Power::Set(set)),
        );
        let allowed = Capability::ALL
            .iter()
            .filter(|capability| permit.require(**capability, set).is_ok());
        powers.extend(allowed.map(|capability| Power::CapabilityIn(capability.path(), set)));
    }
    for mount in &permit.environment().mounts {
        let with = |access| {
            Power::Mount(
                mount.guest_path.clone(),
                mount.host_path.display().to_string(),
                access,
            )
        };
        powers.extend([with(Access::Read), with(mount.access)]);
    }
    powers.extend(
        permit
            .environment()
            .variables
            .iter()
            .map(|(name, variable)| match variable {
                Variable::Text(_) | Variable::Placeholder(_) => Power::Variable(name.clone()),
                Variable::Secret(secret) => {
                    Power::SecretInVariable(secret.to_string(), name.clone())
                }
            }),
    );
    powers.extend(
        WEBHOOKS
            .iter()
            .filter(|name| permit.has_webhook(name))
            .map(|name| Power::Webhook(name)),
    );
    powers.extend(
        SECRETS
            .iter()
            .filter(|name| permit.require_secret(name).is_ok())
            .map(|name| Power::Placeholder(name)),
    );
    for target in Target::all() {
        let destination = target.destination();
        if permit.require_destination(&destination).is_ok() {
            let is_allowed = |address: &&str| {
                let ip = address.trim_matches(['[', ']']).parse().unwrap();
                // An address in the URL is dialled as it is, so the first check must be enough.
                destination.literal().is_some() || permit.require_address(&destination, ip).is_ok()
            };
            powers.extend(
                target
                    .addresses()
                    .filter(is_allowed)
                    .map(|address| Power::Reach(target, address)),
            );
        }
        for (place, text) in [SecretLocation::Header("x-key".into()), SecretLocation::Path]
            .iter()
            .zip(PLACES)
        {
            let sent = SECRETS
                .iter()
                .filter(|name| permit.require_secret_at(name, &destination, place).is_ok());
            powers.extend(sent.map(|name| Power::SendSecret(name, target, text)));
        }
    }
    powers
}
