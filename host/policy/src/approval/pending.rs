//! The changes that wait for the operator, as data and as a diff.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    time::{Duration, Instant},
};

use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;
use vivarium_protocol::{Digest, json};

use super::{Approved, Pinned, Term};
use crate::invisible::reveal;

/// The time allowed for a diff. After that it is still complete, but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub term: Term,
    /// The value that was approved, or None if the term is new.
    pub approved: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Pending {
    /// The changes, with those to needs first.
    pub changes: Vec<Change>,
}

impl Pending {
    /// Those of the terms that are not approved. Of two with one name, the later counts.
    pub fn new(approved: &Approved, terms: impl IntoIterator<Item = Term>) -> Self {
        let terms = terms.into_iter().filter(|term| !approved.has(term));
        let terms: BTreeMap<_, _> = terms
            .map(|term| ((term.kind, term.name.clone()), term))
            .collect();
        let change = |term: Term| Change {
            approved: approved.value(term.kind, &term.name),
            term,
        };
        Self {
            changes: terms.into_values().map(change).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.changes.iter().map(|change| &change.term)
    }

    /// Whether approving would let the plugin reach something new, and not only say something new.
    pub fn needs_more(&self) -> bool {
        self.terms().any(|term| term.kind == Pinned::Need)
    }

    /// Names exactly these changes, so that what was reviewed at one time can be approved at
    /// another.
    pub fn digest(&self) -> Digest {
        Digest::of(json::to_string(&self.terms().collect::<Vec<_>>()).as_bytes())
    }

    /// A unified diff for each change, with invisible characters written out.
    pub fn diff(&self) -> String {
        let mut out = String::new();
        let deadline = Instant::now() + DIFF_TIME;
        for Change { term, approved } in &self.changes {
            let verb = if approved.is_some() { "Changed" } else { "New" };
            let _ = writeln!(out, "{verb} {term}");
            let old = approved.as_ref().map(lines).unwrap_or_default();
            let new = lines(&term.value);
            let diff = TextDiff::configure()
                .deadline(deadline)
                .diff_lines(&old, &new);
            let _ = write!(out, "{}", diff.unified_diff());
        }
        out
    }
}

/// JSON, with a line for each line of a description.
fn lines(value: &Value) -> String {
    match value {
        // The name says it all.
        Value::Bool(true) => String::new(),
        value => reveal(&format!("{value:#}\n").replace("\\n", "\\n\n    ")),
    }
}
