//! What the user reads before agreeing to `add`.

use std::collections::BTreeSet;

use vivarium_control::terms_of;
use vivarium_package::Plugin;
use vivarium_policy::{Approved, Offer, Pending};
use vivarium_protocol::Printable;

use super::record::{PluginFolder, Record};
use crate::using::inspect;

pub struct Review<'a> {
    pub plugin: &'a Plugin,
    pub offer: &'a Offer,
    pub folder: &'a PluginFolder,
    pub new: &'a Record,
    pub old: Option<&'a Record>,
    /// A line that says whose state the plugin gets.
    pub state: &'a str,
    /// A line for each client.
    pub edits: &'a [String],
}

impl Review<'_> {
    pub fn text(&self) -> String {
        let mut out = inspect::text(&inspect::report(self.plugin, self.offer), false);
        let mut section = |title: &str, lines: Vec<String>| {
            out += &format!("\n\n{}", Printable::line(title));
            for line in &lines {
                out += &format!("\n  {}", Printable::line(line));
            }
        };
        let signed = if self.new.trusted_keys.is_empty() {
            "No signature was checked"
        } else {
            "Signed by a trusted key"
        };
        section("From", vec![origin(self.new), signed.into()]);
        section(
            "It will get",
            or(given(self.new), "No folder, address, variable or secret"),
        );
        section("State", vec![self.state.into()]);
        if let Some(old) = self.old {
            let title = format!(
                "Changes from {} {}, which this replaces",
                self.folder.name, old.version
            );
            let mut changes = or(
                self.changes(old),
                "None to what its file declares, or to what it gets",
            );
            if !self.plugin.has_offering {
                changes.push(
                    "Its tools are compared once it runs, and you are asked about any change"
                        .into(),
                );
            }
            section(&title, changes);
        }
        section(
            &format!("It will be added, as {}, to", self.folder.name),
            self.edits.into(),
        );
        out
    }

    fn changes(&self, old: &Record) -> Vec<String> {
        let before = given(old);
        let after = given(self.new);
        let mut lines = Vec::new();
        if old.source != self.new.source {
            lines.push(format!("Another source than {}", old.source.display()));
        }
        if old.trusted_keys != self.new.trusted_keys {
            lines.push("Other keys are trusted".into());
        }
        lines.extend(
            after
                .iter()
                .filter(|line| !before.contains(line))
                .map(|line| format!("Now gets {line}")),
        );
        lines.extend(
            before
                .iter()
                .filter(|line| !after.contains(line))
                .map(|line| format!("No longer gets {line}")),
        );

        // If the old copy is gone, everything shows as new.
        let before = Plugin::read(&self.folder.path.join(&old.file))
            .map(|old| terms_of(&old))
            .unwrap_or_default();
        let after = terms_of(self.plugin);
        let mut approved = Approved::default();
        approved.add(&before);
        let staying: BTreeSet<_> = after.iter().map(|term| (term.kind, &term.name)).collect();
        let gone = before
            .iter()
            .filter(|term| !staying.contains(&(term.kind, &term.name)));
        lines.extend(gone.map(|term| format!("Removed {term}")));
        lines.extend(
            Pending::new(&approved, after)
                .diff()
                .lines()
                .map(String::from),
        );
        lines
    }
}

pub fn origin(record: &Record) -> String {
    record
        .pinned
        .clone()
        .unwrap_or_else(|| record.source.display().to_string())
}

/// A line for each flag, and one for the plugin's own arguments.
pub fn given(record: &Record) -> Vec<String> {
    let (flags, args) = record.flags.split_at(
        record
            .flags
            .iter()
            .position(|flag| flag == "--")
            .unwrap_or(record.flags.len()),
    );
    let secrets = record
        .secrets
        .iter()
        .map(|name| format!("the secret {name}"));
    flags
        .iter()
        .cloned()
        .chain(secrets)
        .chain((!args.is_empty()).then(|| args.join(" ")))
        .collect()
}

fn or(lines: Vec<String>, otherwise: &str) -> Vec<String> {
    if lines.is_empty() {
        vec![otherwise.into()]
    } else {
        lines
    }
}
