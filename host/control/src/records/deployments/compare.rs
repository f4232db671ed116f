//! How one plugin differs from another.

use std::collections::BTreeSet;

use vivarium_package::Plugin;
use vivarium_policy::{ApprovalFilter, Approved, Change, Pending, Pinned, Term};

/// All that a plugin's file says and asks for.
pub fn terms_of(plugin: &Plugin) -> Vec<Term> {
    ApprovalFilter::all_terms(|filter| {
        filter.manifest(&plugin.manifest);
        filter.offering(&plugin.surface.offering);
    })
}

/// What `new` says or asks for that `old` did not.
pub fn changes(old: &Plugin, new: &Plugin) -> Pending {
    let mut approved = Approved::default();
    approved.add(&terms_of(old));
    let mut pending = Pending::new(&approved, terms_of(new));
    if !new.manifest.open {
        return pending;
    }
    let mut add_need = |name: String| {
        let term = Term {
            kind: Pinned::Need,
            name,
            value: true.into(),
        };
        pending.changes.insert(
            0,
            Change {
                term,
                approved: None,
            },
        );
    };
    if old.manifest.open {
        // An open manifest narrows where a secret goes by naming it, so it asks for more by no
        // longer doing so.
        for (name, before) in &old.manifest.needs.secrets {
            let now = new.manifest.needs.secrets.get(name);
            if now.is_none_or(|now| now.to.is_empty() && !before.to.is_empty()) {
                add_need(format!(
                    "secret {name} to each single host that the policy allows"
                ));
            }
        }
    } else {
        // A plugin that takes whatever it is given may get what the old one never asked for.
        add_need("all that the policy gives".into());
    }
    pending
}

/// What `old` offers or asks for that `new` does not, in words.
pub fn losses(old: &Plugin, new: &Plugin) -> Vec<String> {
    let kept: BTreeSet<_> = terms_of(new)
        .into_iter()
        .map(|term| (term.kind, term.name))
        .collect();
    let mut lost = BTreeSet::new();
    for term in terms_of(old) {
        if kept.contains(&(term.kind, term.name.clone())) {
            continue;
        }
        if new.may_list_more() && matches!(term.kind, Pinned::Tool | Pinned::Prompt) {
            lost.insert(format!("{term}, unless it lists one when it runs"));
        } else {
            lost.insert(term.to_string());
        }
    }
    lost.into_iter().collect()
}
