//! The manifest of a component that has none: it asks for exactly what the policy gives.

use std::num::NonZeroU16;

use crate::{
    Manifest, Name, Needs, Policy, Risk, SecretLocation, SecretNeed, SecretPlacement,
    manifest::UNNAMED,
};

/// The headers in which services expect a key.
const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];

impl Manifest {
    /// A manifest named after `label`, such as a file's stem. [`Offer::new`](crate::Offer::new)
    /// fills in its needs.
    pub fn stand_in(label: &str) -> Self {
        let words = label
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty());
        let name = format!("{:.64}", words.collect::<Vec<_>>().join("-"));
        let name = name
            .parse::<Name>()
            .or_else(|_| "plugin".parse())
            .expect("`plugin` is a name");
        Self {
            name,
            version: "0".into(),
            description: String::new(),
            concurrency: NonZeroU16::MIN,
            dynamic: false,
            open: true,
            home: false,
            settings: Default::default(),
            needs: Needs::default(),
            features: Default::default(),
            webhooks: Default::default(),
            build: None,
            is_stand_in: true,
            is_remote: false,
            has_stated_features: false,
        }
    }

    /// An open manifest, with what this policy gives added to its needs. Any other stays as it is.
    pub(crate) fn fitted_to(self, policy: &Policy) -> Self {
        if !self.open {
            return self;
        }
        let mut needs = self.needs.clone();
        needs.net.extend(
            policy
                .net
                .iter()
                .map(ToString::to_string)
                .filter(|rule| !self.needs.net.contains(rule)),
        );
        needs.env.extend(
            policy
                .env
                .keys()
                .filter(|name| !self.needs.env.contains(name))
                .cloned(),
        );
        for name in &policy.secrets {
            let mut usual = secret(name, policy);
            // A remote server's own origin is its first need. It may redirect to the others.
            if self.is_remote {
                usual.to = Vec::from_iter(self.needs.net.first().cloned());
            }
            let need = needs
                .secrets
                .entry(name.clone())
                .or_insert_with(|| usual.clone());
            if need.to.is_empty() {
                need.to = usual.to;
                need.has_policy_hosts = true;
            }
        }
        for folder in &policy.folders {
            let access = needs
                .dirs
                .entry(folder.name.as_deref().unwrap_or(UNNAMED).into())
                .or_insert(folder.access);
            *access = folder.access.max(*access);
        }
        Self { needs, ..self }
    }
}

/// The need for a secret that no manifest mentions. The guest finds it in the variable of its name.
/// It goes to no wildcard, which might cover a host of the guest's choice.
fn secret(name: &Name, policy: &Policy) -> SecretNeed {
    let holds_value = policy.risks.contains(&Risk::EnvSecrets);
    let is_placed_to_sign =
        |it: &SecretPlacement| it.secret == *name && it.place == SecretLocation::SigV4;
    let aws_place = match &**name {
        _ if holds_value => None,
        "AWS_SECRET_ACCESS_KEY" => Some(SecretLocation::SigV4),
        "AWS_SESSION_TOKEN" => Some(SecretLocation::Header("x-amz-security-token".into())),
        _ => policy
            .secret_places
            .iter()
            .any(is_placed_to_sign)
            .then_some(SecretLocation::SigV4),
    };
    let mut places = match &aws_place {
        Some(place) => vec![place.clone()],
        None => KEY_HEADERS
            .map(|it| SecretLocation::Header(it.into()))
            .into(),
    };
    if holds_value {
        places.push(SecretLocation::Env(name.to_string()));
    }
    // A signature is good only at its own host, and shows nothing of the key.
    let mut given = policy.secret_places.iter().filter(|it| it.secret == *name);
    let only_signs = places == [SecretLocation::SigV4] && given.all(is_placed_to_sign);
    let to = policy
        .net
        .iter()
        .filter(|rule| (rule.is_one_host() || only_signs) && !rule.is_raw())
        .map(ToString::to_string)
        .collect();
    SecretNeed {
        description: String::new(),
        to,
        places,
        variable: Some(name.clone()),
        has_policy_hosts: true,
        has_usual_places: true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_that_does_nothing_but_sign_goes_to_a_wildcard() {
        let mut policy = Policy::default();
        policy.net.push("*.amazonaws.com".parse().unwrap());
        let goes =
            |name: &str, policy: &Policy| !secret(&name.parse().unwrap(), policy).to.is_empty();
        assert!(goes("AWS_SECRET_ACCESS_KEY", &policy));
        assert!(!goes("AWS_SESSION_TOKEN", &policy) && !goes("TOKEN", &policy));
        let placed = "AWS_SECRET_ACCESS_KEY=query:key".parse::<SecretPlacement>();
        policy.secret_places.extend([placed.unwrap()]);
        assert!(!goes("AWS_SECRET_ACCESS_KEY", &policy));
    }
}
