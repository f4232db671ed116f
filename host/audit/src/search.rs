//! A page of the log, in order of time, from rows whose times overlap.

use std::{fmt, ops::Range, str::FromStr};

use vivarium_store::{AuditEntry, AuditFilter, AuditRange, AuditRow, Error, Result, Store};

use crate::{
    Micros,
    pack::{SPAN, unpack},
};

const ROWS_PER_READ: usize = 64;

/// An entry's place in the log: its time, its row, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AuditPlace(pub Micros, i64, usize);

impl AuditPlace {
    /// Before every entry of that time, and after all earlier ones.
    pub fn at(time: Micros) -> Self {
        Self(time, 0, 0)
    }
}

impl fmt::Display for AuditPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl FromStr for AuditPlace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, '.');
        let mut parse = || {
            Some(Self(
                parts.next()?.parse().ok()?,
                parts.next()?.parse().ok()?,
                parts.next()?.parse().ok()?,
            ))
        };
        parse().ok_or_else(|| Error::Invalid("that is not a place in the audit log".into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audited {
    pub place: AuditPlace,
    pub entry: AuditEntry,
    /// How long the action took, in microseconds.
    pub took: Option<u64>,
}

/// The newest entries within a stretch of the log, newest first.
pub async fn search(
    store: &Store,
    filter: &AuditFilter,
    mut within: Range<AuditPlace>,
    limit: usize,
) -> Result<Vec<Audited>> {
    let below = (within.end.0.saturating_add(SPAN) / 1000 + 1, 0);
    let (mut range, mut found) = (
        AuditRange {
            below,
            begun_by: within.end.0,
            limit: ROWS_PER_READ,
        },
        Vec::new(),
    );
    loop {
        let rows = store.audit_rows(filter, range).await?;
        for (seq, AuditRow { entry, pack }) in &rows {
            if (entry.at + 1) * 1000 <= within.start.0 {
                return Ok(found);
            }
            let entries = match pack {
                Some((first, bytes)) => unpack(*first, bytes)?,
                None => vec![(entry.at * 1000, None, &*entry.subject, &*entry.detail)],
            };
            let placed = entries
                .iter()
                .enumerate()
                .rev()
                .map(|(index, one)| (AuditPlace(one.0, *seq, index), one));
            for (place, &(at, took, subject, detail)) in placed
                .filter(|(place, _)| within.contains(place))
                .take(limit)
            {
                let (at, subject, detail) = (at / 1000, subject.into(), detail.into());
                found.push(Audited {
                    place,
                    entry: AuditEntry {
                        at,
                        subject,
                        detail,
                        ..entry.clone()
                    },
                    took,
                });
            }
            found.sort_by_key(|one| std::cmp::Reverse(one.place));
            found.truncate(limit);
            // Once the page is full, only what is newer than its last entry matters.
            within.start = found
                .last()
                .filter(|_| found.len() == limit)
                .map_or(within.start, |last| last.place);
            range.below = (entry.at, *seq);
        }
        if rows.len() < ROWS_PER_READ {
            return Ok(found);
        }
        tokio::task::yield_now().await;
    }
}
