//! Properties of permits, over generated manifests, policies and grants. Seeded, and nothing is
//! dialled.
//!
//! Narrowing a grant never widens a permit. Narrowing a policy or a manifest does not either,
//! except that it may switch a whole feature set on, within what all three inputs allow, in two
//! ways:
//!
//! - A set that observes was withheld because the plugin could send data out, and now it cannot.
//! - The manifest has dropped, from that very set, a need or a capability that kept it off.

mod inputs;
mod network;
mod oracle;
mod powers;

use inputs::{Consent, Deployment, Gift, Need, SETS, Set, consents, deployments, grant};
use powers::{Power, Powers, powers};
use proptest::{prelude::*, test_runner::RngSeed};
use vivarium_policy::{Access, Grant, Permit, Risk};
use vivarium_protocol::mcpl::Capability;

fn allowed(deployment: &Deployment, grant: &Grant) -> Powers {
    powers(&Permit::new(&deployment.offer(), grant))
}

/// The list without each of its items in turn.
fn without_one<T: Clone>(list: &[T]) -> impl Iterator<Item = Vec<T>> {
    (0..list.len()).map(|index| [&list[..index], &list[index + 1..]].concat())
}

/// Without a need, or with read access in place of write access.
fn lesser_needs(needs: &[Need]) -> impl Iterator<Item = Vec<Need>> {
    let read_only = needs.iter().map(|need| {
        if let Need::Folder(name, _) = need {
            Need::Folder(name, Access::Read)
        } else {
            *need
        }
    });
    without_one(needs).chain([read_only.collect()])
}

#[track_caller]
fn assert_subset(narrow: &Powers, wide: &Powers) {
    assert_eq!(
        narrow.difference(wide).collect::<Vec<_>>(),
        [] as [&Power; 0],
        "these were gained"
    );
}

/// Checks that nothing is gained but by the two exceptions. `edited` is the set whose declaration
/// was narrowed.
fn assert_no_wider(
    narrow: &Deployment,
    edited: Option<&str>,
    before: &Powers,
    consent: &Option<Consent>,
) {
    let (offer, grant) = (narrow.offer(), grant(consent));
    let after = powers(&Permit::new(&offer, &grant));
    let is_new = |set: &&Set| {
        after.contains(&Power::Set(set.name)) && !before.contains(&Power::Set(set.name))
    };
    let new: Vec<_> = narrow.sets.iter().filter(is_new).collect();
    for set in new.iter().filter(|set| Some(set.name) != edited) {
        assert!(
            set.uses.contains(&Capability::Observe),
            "{} came on in {narrow:?}",
            set.name
        );
        assert!(
            !powers(&Permit::new(&offer, &Grant::Plain))
                .iter()
                .any(Power::sends),
            "{narrow:?} can still send"
        );
    }
    let mut brought = Powers::new();
    if !new.is_empty() {
        brought = Deployment {
            sets: new.into_iter().cloned().collect(),
            needs: Vec::new(),
            ..narrow.clone()
        }
        .expected(consent);
    }
    assert_subset(&(&after - &brought), before);
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn a_permit_is_exactly_what_manifest_policy_and_grant_all_allow(deployment in deployments(), consent in consents()) {
        let (actual, expected) = (allowed(&deployment, &grant(&consent)), deployment.expected(&consent));
        assert_subset(&actual, &expected);
        assert_subset(&expected, &actual);
    }

    #[test]
    fn no_agent_can_let_a_plugin_observe_while_another_lets_it_send(mut deployment in deployments(), consent in consents()) {
        deployment.policy.retain(|gift| !matches!(gift, Gift::Risk(Risk::ObserveAndSend)));
        let observes = allowed(&deployment, &grant(&consent)).contains(&Power::Capability(Capability::Observe.path()));
        prop_assert!(!observes || !allowed(&deployment, &Grant::Plain).iter().any(Power::sends));
    }

    #[test]
    fn one_permit_is_within_another_exactly_when_it_allows_no_more(
        deployment in deployments(),
        consents in [consents(), consents(), consents()],
    ) {
        let (offer, [a, b, c]) = (deployment.offer(), consents.map(|consent| grant(&consent)));
        let permits = [Some(Permit::new(&offer, &a)), Some(Permit::new(&offer, &b)), Permit::union(&offer, [&b, &c])];
        let permits: Vec<_> = permits.iter().flatten().map(|permit| (permit, powers(permit))).collect();
        for (one, its) in &permits {
            for (other, others) in &permits {
                prop_assert_eq!(one.within(other), its.is_subset(others));
            }
        }
        prop_assert!(!permits[0].0.within(&Permit::new(&deployment.offer(), &a)));
    }

    #[test]
    fn a_union_allows_what_one_of_its_grants_does_and_no_more(
        deployment in deployments(),
        consents in proptest::collection::vec(consents(), 0..4),
    ) {
        let grants: Vec<_> = consents.iter().map(grant).collect();
        let union = Permit::union(&deployment.offer(), &grants).map(|union| powers(&union)).unwrap_or_default();
        // An agent that has granted no capability asks for no work.
        let is_active = |powers: &Powers| powers.iter().any(|power| matches!(power, Power::Capability(_)));
        let expected = consents.iter().map(|consent| deployment.expected(consent)).filter(is_active).flatten().collect();
        assert_subset(&union, &expected);
        assert_subset(&expected, &union);
    }
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn narrowing_a_grant_never_widens_the_permit(deployment in deployments(), consent in consents()) {
        let (offer, wide) = (deployment.offer(), grant(&consent));
        let mut narrower = vec![Grant::NOTHING, wide.mcp_only()];
        narrower.extend(SETS.iter().chain(&["a.*"]).map(|set| wide.without(vec![set.to_string()])));
        if let Some(consent) = consent {
            let fewer = without_one(&consent.capabilities).map(|capabilities| Consent { capabilities, ..consent.clone() });
            let lists = without_one(consent.enabled.as_deref().unwrap_or(SETS));
            let shorter = lists.map(|list| Consent { enabled: Some(list), ..consent.clone() });
            narrower.extend(fewer.chain(shorter).map(|consent| grant(&Some(consent))));
        }
        let wide = Permit::new(&offer, &wide);
        let before = powers(&wide);
        for narrow in narrower.iter().map(|grant| Permit::new(&offer, grant)) {
            assert_subset(&powers(&narrow), &before);
            prop_assert!(narrow.within(&wide));
        }
    }

    #[test]
    fn narrowing_a_policy_widens_the_permit_only_by_an_observer_that_cannot_send(wide in deployments(), consent in consents()) {
        let before = allowed(&wide, &grant(&consent));
        for policy in without_one(&wide.policy) {
            assert_no_wider(&Deployment { policy, ..wide.clone() }, None, &before, &consent);
        }
    }

    #[test]
    fn narrowing_a_manifest_widens_the_permit_only_by_that_set_or_such_an_observer(wide in deployments(), consent in consents()) {
        let before = allowed(&wide, &grant(&consent));
        let fewer_needs = lesser_needs(&wide.needs).map(|needs| Deployment { needs, ..wide.clone() });
        for narrow in fewer_needs.chain(without_one(&wide.sets).map(|sets| Deployment { sets, ..wide.clone() })) {
            assert_no_wider(&narrow, None, &before, &consent);
        }
        for (index, set) in wide.sets.iter().enumerate() {
            let fewer_uses = without_one(&set.uses).filter(|uses| !uses.is_empty()).map(|uses| Set { uses, ..set.clone() });
            for lesser in fewer_uses.chain(lesser_needs(&set.needs).map(|needs| Set { needs, ..set.clone() })) {
                let mut narrow = wide.clone();
                narrow.sets[index] = lesser;
                assert_no_wider(&narrow, Some(set.name), &before, &consent);
            }
        }
    }
}

#[test]
fn taking_away_the_last_way_to_send_brings_an_observing_set_back() {
    let mut deployment = Deployment {
        needs: vec![Need::Folder("out", Access::Write)],
        sets: vec![Set {
            name: "a",
            uses: vec![Capability::Observe],
            needs: Vec::new(),
        }],
        policy: vec![
            Gift::Folder("out", Access::Read),
            Gift::Folder("out", Access::Write),
        ],
    };
    assert!(!allowed(&deployment, &Grant::Plain).contains(&Power::Set("a")));
    deployment.policy.pop();
    assert!(allowed(&deployment, &Grant::Plain).contains(&Power::Set("a")));
}

#[test]
fn a_plain_session_does_not_extend_an_agents_capability_to_a_set_that_the_agent_disabled() {
    let set = |name| Set {
        name,
        uses: vec![Capability::InferenceRequest],
        needs: Vec::new(),
    };
    let offer = Deployment {
        needs: Vec::new(),
        sets: vec![set("a"), set("d")],
        policy: Vec::new(),
    }
    .offer();
    let agent = Consent {
        capabilities: vec![Capability::InferenceRequest],
        enabled: None,
        disabled: vec!["d"],
    };
    let union = Permit::union(&offer, [&Grant::Plain, &grant(&Some(agent))]).unwrap();
    assert!(union.require(Capability::InferenceRequest, "a").is_ok());
    assert!(union.require(Capability::InferenceRequest, "d").is_err());
}
