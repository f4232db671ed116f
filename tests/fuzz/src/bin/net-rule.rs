//! The input is three lines: a rule in the policy, a rule in the manifest, and a URL. Nothing is dialled.

#![no_main]

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use url::Url;
use vivarium_policy::{Destination, Grant, Manifest, NetRule, Offer, Permit, Policy, Scheme};

static BLANK: LazyLock<Manifest> =
    LazyLock::new(|| Manifest::parse("name = 'a'\nversion = '1'").unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let Ok(rule) = lines.next().unwrap_or_default().parse::<NetRule>() else {
        return;
    };
    assert_eq!(
        rule.to_string().parse(),
        Ok(rule.clone()),
        "{rule} does not read back"
    );

    let (Some(need), Some(Ok(url))) = (lines.next(), lines.next().map(Url::parse)) else {
        return;
    };
    let (Some(both), Ok(destination)) = (permit(&rule, need), Destination::of(&url)) else {
        return;
    };
    let allows = |permit: &Permit, destination: &Destination| {
        permit.require_destination(destination).is_ok()
    };
    let anything = "*".parse().unwrap();

    if allows(&both, &destination) {
        // The observe-and-send rule relies on this: a plugin with a shortfall here has no network.
        assert_eq!(
            both.offer().shortfalls(),
            [],
            "{rule} and {need} both allow {destination}"
        );
        assert!(allows(&permit(&rule, "*").unwrap(), &destination));
    }
    if destination.literal().is_some_and(is_local) {
        assert!(
            !allows(&permit(&anything, "*").unwrap(), &destination),
            "* allows {destination}"
        );
    }

    // A denial tells the operator to add this rule, so it must allow the destination and no other.
    let remedy = destination.to_string();
    let remedied = permit(
        &remedy
            .parse()
            .unwrap_or_else(|error| panic!("{remedy}: {error}")),
        "*",
    )
    .unwrap();
    assert!(
        allows(&remedied, &destination),
        "{remedy} does not allow itself"
    );
    assert!(!remedy.contains('*'), "{remedy} allows more than was asked");
    for scheme in [Scheme::Http, Scheme::Https, Scheme::Raw] {
        let is_allowed = allows(&remedied, &destination.with_scheme(scheme));
        assert_eq!(is_allowed, scheme == destination.scheme, "{remedy}");
    }
    assert!(!allows(
        &remedied,
        &Destination {
            port: destination.port ^ 1,
            ..destination.clone()
        }
    ));
});

fn permit(rule: &NetRule, need: &str) -> Option<Permit> {
    let mut manifest = BLANK.clone();
    manifest.needs.net.push(need.into());
    let offer = Offer::new(
        manifest,
        Policy {
            net: vec![rule.clone()],
            ..Policy::default()
        },
    )
    .ok()?;
    Some(Permit::new(&Arc::new(offer), &Grant::Plain))
}

/// By the standard library's tables, not ours.
fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || v4.is_unspecified()
        }
        IpAddr::V6(v6) => {
            v6.is_loopback()
                || v6.is_unique_local()
                || v6.is_unicast_link_local()
                || v6.is_unspecified()
        }
    }
}
