//! What the operator has approved, and the part of a plugin that stays within it.
//!
//! A plugin is taken apart into [`Term`]s. Filtering keeps those that are [`Approved`] and collects
//! the rest, so one walk decides both what is withheld and what is shown. Filtering against nothing
//! yields every term.
//!
//! Approvals are stored by kind and name, so rewording a name, or reshaping a value, withdraws them
//! all.

mod manifest;
mod pending;
mod resources;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt};

pub use pending::{Change, Pending};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Offering, Policy, Risk};

/// The kinds of thing that are pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pinned {
    Need,
    Instructions,
    FeatureSet,
    Tool,
    Prompt,
    Resource,
    Template,
}

impl fmt::Display for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&json!(self).as_str().unwrap_or_default().replace('-', " "))
    }
}

/// One thing that a plugin says or asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub kind: Pinned,
    pub name: String,
    pub value: Value,
}

impl Term {
    /// This sorts the members of objects, since their order means nothing, and may differ from one
    /// run of a server to the next.
    fn new(kind: Pinned, name: impl ToString, mut value: Value) -> Self {
        value.sort_all_objects();
        Self {
            kind,
            name: name.to_string(),
            value,
        }
    }

    /// A tool or a prompt.
    fn listed(kind: Pinned, name: &str, item: &impl Serialize) -> Self {
        Self::keyed(kind, "name", name, item)
    }

    /// An item whose member `by` holds its name. What it lacks is left out, so that a member which
    /// a later host adds changes no pin.
    fn keyed(kind: Pinned, by: &str, name: &str, item: &impl Serialize) -> Self {
        let mut value = json!(item);
        if let Some(members) = value.as_object_mut() {
            members.retain(|key, member| {
                key != by && !member.is_null() && (key != "extra" || *member != json!({}))
            });
        }
        Self::new(kind, name, value)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            self.kind,
            crate::invisible::reveal(&self.name).replace('\n', "<U+000A>")
        )
    }
}

/// The latest approved value of each term, as JSON text. One that a plugin drops stays, so it may
/// come back unchanged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approved {
    latest: BTreeMap<Pinned, BTreeMap<String, String>>,
    /// Approvals whose values hold as well.
    #[serde(skip)]
    others: Vec<Approved>,
}

impl Approved {
    pub fn add<'a>(&mut self, terms: impl IntoIterator<Item = &'a Term>) {
        for term in terms {
            self.latest
                .entry(term.kind)
                .or_default()
                .insert(term.name.clone(), term.value.to_string());
        }
    }

    /// These approvals, together with the values that `others` approve.
    pub fn along_with(self, others: impl IntoIterator<Item = Self>) -> Self {
        Self {
            others: others.into_iter().collect(),
            ..self
        }
    }

    /// Each term, with its latest value.
    pub fn terms(&self) -> Vec<Term> {
        let names = self
            .latest
            .iter()
            .flat_map(|(kind, named)| named.keys().map(|name| (*kind, name)));
        names
            .filter_map(|(kind, name)| Some(Term::new(kind, name, self.value(kind, name)?)))
            .collect()
    }

    /// Whether a term of this kind and name is approved, with whatever value.
    pub fn knows(&self, term: &Term) -> bool {
        self.text(term.kind, &term.name).is_some()
    }

    fn text(&self, kind: Pinned, name: &str) -> Option<&str> {
        self.latest.get(&kind)?.get(name).map(String::as_str)
    }

    /// Whether a term is approved with this value. Values are compared, not their text, which
    /// another release may write differently.
    pub fn has(&self, term: &Term) -> bool {
        self.text(term.kind, &term.name) == Some(&term.value.to_string())
            || self.value(term.kind, &term.name).as_ref() == Some(&term.value)
            || self.others.iter().any(|other| other.has(term))
    }

    fn value(&self, kind: Pinned, name: &str) -> Option<Value> {
        serde_json::from_str(self.text(kind, name)?).ok()
    }
}

/// Holds back what has not been approved.
pub struct ApprovalFilter<'a> {
    approved: &'a Approved,
    policy: &'a Policy,
    /// What has been held back so far.
    pub withheld: Vec<Term>,
}

impl<'a> ApprovalFilter<'a> {
    pub fn new(approved: &'a Approved, policy: &'a Policy) -> Self {
        Self {
            approved,
            policy,
            withheld: Vec::new(),
        }
    }

    /// Every term that a walk meets, whatever the policy: what a first run approves.
    pub fn all_terms(walk: impl FnOnce(&mut ApprovalFilter<'_>)) -> Vec<Term> {
        let approved = Approved::default();
        let policy = Policy::default();
        let mut filter = ApprovalFilter::new(&approved, &policy);
        walk(&mut filter);
        filter.withheld
    }

    fn passes(&mut self, term: Term) -> bool {
        let passes = self.policy.risks.contains(&Risk::Changes) || self.approved.has(&term);
        if !passes {
            self.withheld.push(term);
        }
        passes
    }

    /// The term's value if that passes, or else the one that was approved, if any.
    fn settle(&mut self, term: Term) -> Option<Value> {
        if self.passes(term.clone()) {
            Some(term.value)
        } else {
            self.approved.value(term.kind, &term.name)
        }
    }

    /// The tools, prompts, resources and templates that are approved, less the tools that the
    /// policy leaves out.
    pub fn offering(&mut self, offering: &Offering) -> Offering {
        let mut offering = offering.clone();
        offering.tools.retain(|tool| {
            self.policy.allows_tool(&tool.name)
                && self.passes(Term::listed(Pinned::Tool, &tool.name, tool))
        });
        offering
            .prompts
            .retain(|prompt| self.passes(Term::listed(Pinned::Prompt, &prompt.name, prompt)));
        self.resources(&mut offering);
        offering
    }

    /// What a server says of itself in its handshake. Changed text gives way to the approved text.
    pub fn instructions(&mut self, text: &str) -> String {
        self.text("the server's", text)
    }

    fn text(&mut self, whose: &str, text: &str) -> String {
        if text.is_empty() {
            return String::new();
        }
        match self.settle(Term::new(Pinned::Instructions, whose, text.into())) {
            Some(Value::String(settled)) => settled,
            _ => String::new(),
        }
    }
}
