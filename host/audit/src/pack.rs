//! Many entries in one row. They share a tenant, a deployment, an actor and an action, which is all
//! that filters ask.

use vivarium_store::{AuditEntry, AuditRow, Error, Result, StagedEntry};

use crate::{Micros, Noted};

/// A pack's entries lie within this time, so that a reader knows how far past a moment to look.
pub(crate) const SPAN: Micros = 1_000_000;
/// Bounds what a reader must unpack to get at one entry.
const FULL_BYTES: usize = 32 << 10;

/// The time since the entry before, the duration, and the subject and detail unless they are the
/// same again.
type Packed<'a> = (u32, Option<u64>, Option<(&'a str, &'a str)>);

#[derive(Debug)]
pub(crate) struct Pack {
    /// What the pack's entries have in common. The subject and the detail are those of the last
    /// entry, and `at` is not set.
    pub shared: AuditEntry,
    first: Micros,
    pub last: Micros,
    bytes: Vec<u8>,
}

impl Pack {
    pub fn new(noted: &Noted, at: Micros) -> Self {
        let [tenant, deployment, actor, action] =
            [noted.tenant, noted.deployment, noted.actor, noted.action].map(String::from);
        let shared = AuditEntry {
            tenant,
            deployment,
            actor,
            action,
            ..AuditEntry::default()
        };
        Self {
            shared,
            first: at,
            last: at,
            bytes: Vec::new(),
        }
    }

    /// Returns whether an entry of this time may join the pack. It may not if the clock has been
    /// set back.
    pub fn takes(&self, at: Micros) -> bool {
        (self.last..self.first + SPAN).contains(&at) && self.bytes.len() < FULL_BYTES
    }

    /// Returns how many bytes that took.
    pub fn push(&mut self, noted: &Noted, at: Micros) -> usize {
        let is_same = self.shared.subject == noted.subject && self.shared.detail == noted.detail;
        if !is_same {
            noted.subject.clone_into(&mut self.shared.subject);
            noted.detail.clone_into(&mut self.shared.detail);
        }
        let packed: Packed = (
            (at - self.last) as u32,
            noted.took,
            (!is_same).then_some((noted.subject, noted.detail)),
        );
        let before = self.bytes.len();
        postcard::to_io(&packed, &mut self.bytes).expect("a Vec takes any bytes");
        self.last = at;
        self.bytes.len() - before
    }
}

impl From<Pack> for AuditRow {
    fn from(
        Pack {
            shared,
            first,
            last,
            bytes,
        }: Pack,
    ) -> Self {
        let entry = AuditEntry {
            at: last / 1000,
            subject: String::new(),
            detail: String::new(),
            ..shared
        };
        Self {
            entry,
            pack: Some((first, bytes)),
        }
    }
}

/// Makes as few rows as it can of the entries that commits have staged.
pub(crate) fn pack_staged(mut staged: Vec<StagedEntry>) -> Vec<AuditRow> {
    fn shared(entry: &AuditEntry) -> [&str; 4] {
        [
            &entry.tenant,
            &entry.deployment,
            &entry.actor,
            &entry.action,
        ]
    }
    staged.sort_by(|a, b| (shared(&a.entry), a.entry.at).cmp(&(shared(&b.entry), b.entry.at)));
    let mut packs = Vec::<Pack>::new();
    for StagedEntry { entry, took } in &staged {
        let [tenant, deployment, actor, action] = shared(entry);
        let (subject, detail, took) = (&*entry.subject, &*entry.detail, Some(*took));
        let noted = Noted {
            tenant,
            deployment,
            actor,
            action,
            subject,
            detail,
            took,
        };
        match packs.last_mut() {
            Some(pack) if shared(&pack.shared) == shared(entry) && pack.takes(entry.at) => {
                pack.push(&noted, entry.at)
            }
            _ => packs
                .push_mut(Pack::new(&noted, entry.at))
                .push(&noted, entry.at),
        };
    }
    // The rows that are written first are the first to make way.
    packs.sort_by_key(|pack| pack.last);
    packs.into_iter().map(AuditRow::from).collect()
}

/// An entry's time, duration, subject and detail.
type Unpacked<'a> = (Micros, Option<u64>, &'a str, &'a str);

/// Returns a pack's entries, oldest first.
pub(crate) fn unpack(first: Micros, mut bytes: &[u8]) -> Result<Vec<Unpacked<'_>>> {
    let (mut entries, mut at, mut about) = (Vec::new(), first, ("", ""));
    while !bytes.is_empty() {
        let ((gap, took, changed), rest) =
            postcard::take_from_bytes::<Packed>(bytes).map_err(|cause| {
                Error::Invalid(format!("a row of the audit log is damaged: {cause}"))
            })?;
        (at, about, bytes) = (at + Micros::from(gap), changed.unwrap_or(about), rest);
        entries.push((at, took, about.0, about.1));
    }
    Ok(entries)
}
