//! Any `plugin.toml` is refused in words that are safe to print, or else it can be offered, advertised
//! and permitted: with nothing open under an empty policy, and nothing lacking under a full one.

#![no_main]

use std::{fmt::Display, sync::Arc};

use vivarium_policy::{
    Access, Destination, Folder, Grant, Manifest, Offer, OfferError, Permit, Policy, Risk,
};
use vivarium_protocol::mcpl::{self, Capabilities, Capability};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let manifest = match Manifest::parse(text) {
        Ok(manifest) => manifest,
        Err(error) => return assert_printable(error),
    };
    if let Some(permit) = permit(&manifest, Policy::default()) {
        assert!(
            permit.environment().mounts.is_empty() && permit.environment().variables.is_empty()
        );
        let destination = Destination::of(&"https://a.example".parse().unwrap()).unwrap();
        assert_printable(permit.require_destination(&destination).unwrap_err());
        for name in manifest.all_needs().flat_map(|needs| needs.secrets.keys()) {
            assert_printable(permit.require_secret(name).unwrap_err());
        }
    }
    if let Some(permit) = permit(&manifest, everything(&manifest)) {
        assert_eq!(permit.offer().shortfalls(), []);
        assert!(permit.feature_sets().eq(manifest.features.keys()));
    }
});

/// The permit under a grant of everything, having checked what an agent would be told.
fn permit(manifest: &Manifest, policy: Policy) -> Option<Permit> {
    let offer = match Offer::new(manifest.clone(), policy) {
        Ok(offer) => Arc::new(offer),
        Err(error) => {
            assert!(
                matches!(
                    error,
                    OfferError::MissingSetting(_) | OfferError::BadAddress { .. }
                ),
                "{error}"
            );
            assert_printable(error);
            return None;
        }
    };
    offer.shortfalls().iter().for_each(assert_printable);

    let advertisement = serde_json::from_str(&offer.advertisement().to_string()).unwrap();
    assert_eq!(
        mcpl::manifest::revision(&advertisement)
            .unwrap()
            .to_string(),
        advertisement["revision"]
    );
    assert_eq!(
        Capabilities::advertised(&advertisement) | Capability::Tools.into(),
        offer.capabilities()
    );

    let grant = Grant::Mcpl {
        capabilities: offer.capabilities(),
        enabled: None,
        disabled: Vec::new(),
    };
    let receipt = offer.receipt(&grant);
    assert!(receipt.accepted && receipt.unavailable_features.is_empty());
    let permit = Permit::new(&offer, &grant);
    assert!(
        permit
            .feature_sets()
            .map(|name| &**name)
            .eq(advertisement["featureSets"].as_object().unwrap().keys())
    );

    let nothing = Permit::new(&offer, &Grant::NOTHING);
    assert!(nothing.capabilities().is_empty() && nothing.feature_sets().next().is_none());
    assert!(nothing.within(&permit) && Permit::new(&offer, &Grant::Plain).within(&permit));
    Some(permit)
}

fn everything(manifest: &Manifest) -> Policy {
    let mut policy = Policy {
        net: vec!["*".parse().unwrap()],
        risks: Risk::ALL.into(),
        ..Policy::default()
    };
    policy.settings.extend(
        manifest
            .settings
            .keys()
            .map(|name| (name.clone(), "a.example".into())),
    );
    for needs in manifest.all_needs() {
        for name in needs.dirs.keys() {
            let folder = Folder {
                name: name.parse().ok(),
                path: "/a/folder".into(),
                alias: None,
                access: Access::Write,
            };
            if !policy.folders.contains(&folder) {
                policy.folders.push(folder);
            }
        }
        policy
            .env
            .extend(needs.env.iter().map(|name| (name.clone(), "value".into())));
        policy.secrets.extend(needs.secrets.keys().cloned());
        let signatures = needs
            .webhooks
            .iter()
            .filter_map(|name| manifest.signature(name));
        policy
            .secrets
            .extend(signatures.map(|signature| signature.secret.clone()));
    }
    policy
}

/// A stranger's manifest must not be able to steer the operator's terminal.
fn assert_printable(message: impl Display) {
    let message = message.to_string();
    assert!(
        !message.contains(|c: char| c.is_control() && c != '\n' && c != '\t'),
        "{message:?}"
    );
}
