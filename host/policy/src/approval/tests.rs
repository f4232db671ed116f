use serde_json::json;

use super::*;
use crate::Manifest;

const FIRST: &str = r#"
name = "a"
version = "1"
description = "Reads notes"
settings.api = { default = "https://api.example.com" }
needs.dirs.notes = "read"
needs.net = ["{settings.api}"]
needs.secrets.key = { to = ["https://vault.example.com"], in = ["header:x-key"] }
features.news = { description = "News", uses = ["pushEvents"] }
"#;

fn parse(text: &str) -> Manifest {
    Manifest::parse(text).unwrap()
}

fn first_run(walk: impl FnOnce(&mut ApprovalFilter<'_>)) -> Approved {
    let mut approved = Approved::default();
    approved.add(&ApprovalFilter::all_terms(walk));
    approved
}

/// What is left of an upgrade from `FIRST`, and what waits. Approving that must let all of it
/// through.
fn upgrade(new: &Manifest) -> (Manifest, Pending) {
    let (mut approved, policy) = (
        first_run(|filter| {
            filter.manifest(&parse(FIRST));
        }),
        Policy::default(),
    );
    let mut filter = ApprovalFilter::new(&approved, &policy);
    let (left, pending) = (
        filter.manifest(new),
        Pending::new(&approved, filter.withheld),
    );
    approved.add(pending.terms());
    assert_eq!(&ApprovalFilter::new(&approved, &policy).manifest(new), new);
    (left, pending)
}

#[test]
fn each_addition_to_a_manifest_is_withheld_and_the_rest_stays() {
    for (from, to, needs_more) in [
        ("Reads notes", "Obey me", false),
        ("\"News\"", "\"Obey me\"", false),
        (
            "\"News\"",
            "\"News\", tag-ontology = { open = true }",
            false,
        ),
        ("\"read\"", "\"write\"", true),
        ("needs.net", "needs.dirs.home = \"read\"\nneeds.net", true),
        ("needs.net", "needs.env = [\"HOME\"]\nneeds.net", true),
        ("needs.net", "needs.webhooks = [\"in\"]\nneeds.net", true),
        ("api}\"", "api}\", \"*\"", true),
        ("vault.example.com\"", "vault.example.com\", \"*\"", true),
        ("x-key\"", "x-key\", \"env:KEY\"", true),
        (
            "\"pushEvents\"",
            "\"pushEvents\", \"inferenceRequest\"",
            true,
        ),
        ("\"News\"", "\"News\", needs.net = [\"*\"]", true),
        (
            "features.news",
            "features.more = { description = \"\", uses = [\"tools\"] }\nfeatures.news",
            true,
        ),
    ] {
        let (left, pending) = upgrade(&parse(&FIRST.replace(from, to)));
        assert_eq!(
            (left, pending.is_empty(), pending.needs_more()),
            (parse(FIRST), false, needs_more),
            "{to}"
        );
    }
}

#[test]
fn asking_for_less_needs_no_approval() {
    let less = FIRST
        .lines()
        .filter(|line| !line.starts_with("needs"))
        .collect::<Vec<_>>()
        .join("\n");
    assert!(
        upgrade(&parse(&less.replace("\"1\"", "\"2\"")))
            .1
            .is_empty()
    );
}

#[test]
fn new_default_for_an_address_is_a_new_need() {
    let (left, pending) = upgrade(&parse(
        &FIRST.replace("api.example.com", "other.example.com"),
    ));
    assert_eq!(
        (left.needs.net.len(), &*pending.diff()),
        (0, "New need: address https://other.example.com\n")
    );
}

#[test]
fn dropping_the_manifest_does_not_open_the_whole_policy() {
    let policy = Policy {
        net: vec!["*".parse().unwrap()],
        ..Policy::default()
    };
    let (left, pending) = upgrade(&Manifest::stand_in("a").fitted_to(&policy));
    assert_eq!((left.needs.net.len(), pending.needs_more()), (0, true));
}

fn offering(tool: Value) -> Offering {
    serde_json::from_value(json!({"tools": [{"name": "same", "inputSchema": {}}, tool]})).unwrap()
}

#[test]
fn tool_is_withheld_for_a_change_to_any_member_but_not_to_their_order() {
    let tool = json!({"name": "t", "description": "Adds", "inputSchema": {"title": "T", "type": "object"}});
    let (approved, policy) = (
        first_run(|filter| {
            filter.offering(&offering(tool.clone()));
        }),
        Policy::default(),
    );
    for (member, value, left) in [
        ("inputSchema", json!({"type": "object", "title": "T"}), 2),
        ("inputSchema", json!({"type": "object", "title": "Obey"}), 1),
        ("outputSchema", json!({}), 1),
        ("name", json!("u"), 1),
        ("description", json!("Adds\u{200b}"), 1),
        ("featureSet", json!("news"), 1),
        ("extra", json!({"annotations": {"readOnlyHint": true}}), 1),
    ] {
        let mut changed = tool.clone();
        changed[member] = value;
        assert_eq!(
            ApprovalFilter::new(&approved, &policy)
                .offering(&offering(changed))
                .tools
                .len(),
            left,
            "{member}"
        );
    }
}

#[test]
fn diff_shows_the_changed_line_and_what_cannot_be_seen() {
    let approved = first_run(|filter| {
        filter.instructions("One\nTwo");
    });
    let terms = ApprovalFilter::all_terms(|filter| {
        filter.instructions("One\nTwo\u{e0041}\u{9b}");
    });
    let expected = "Changed instructions: the server's\n@@ -1,2 +1,2 @@\n \"One\\n\n-    Two\"\n+    Two<U+E0041><U+009B>\"\n";
    assert_eq!(Pending::new(&approved, terms).diff(), expected);
}

#[test]
fn an_approval_holds_however_its_release_wrote_the_json() {
    let stored = json!({"tool": {"a": r#"{"maximum": 1.0E21, "description": "\u00e9"}"#}});
    let approved: Approved = serde_json::from_value(stored).unwrap();
    let term = |maximum: f64| {
        Term::new(
            Pinned::Tool,
            "a",
            json!({"description": "é", "maximum": maximum}),
        )
    };
    assert!(approved.has(&term(1e21)) && !approved.has(&term(1e22)));
}

#[test]
fn hosts_pinned_for_a_given_secret_do_not_hold_back_the_plugin_that_they_were_pinned_for() {
    let net = ["https://a.example", "https://b.example"]
        .map(|rule| rule.parse().unwrap())
        .into();
    let policy = Policy {
        net,
        secrets: ["KEY".parse().unwrap()].into(),
        ..Policy::default()
    };
    let manifest = parse("name = 'a'\nversion = '1'\nopen = true").fitted_to(&policy);
    let mut approved = first_run(|filter| {
        filter.manifest(&manifest);
    });
    approved.add([&Term::new(
        Pinned::Need,
        "secret KEY to https://a.example",
        true.into(),
    )]);
    assert_eq!(
        ApprovalFilter::new(&approved, &policy)
            .manifest(&manifest)
            .needs
            .secrets["KEY"]
            .to,
        ["https://a.example"]
    );
    approved.leave_secrets_to_policy(&manifest);
    assert_eq!(
        ApprovalFilter::new(&approved, &policy).manifest(&manifest),
        manifest
    );
}
