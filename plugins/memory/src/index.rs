//! An inverted index in the store, ranked by BM25. A search reads a bounded number of keys, however many memories
//! there are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vivarium_sdk::Result;

use crate::{
    BUCKET, newest_first,
    notes::{self, Note},
    terms,
};

const QUERY_CHARACTERS: usize = 8000;
/// How many of a query's terms are looked up, and how many of the rarest of those are followed.
const QUERY_TERMS: usize = 256;
const FOLLOWED_TERMS: usize = 16;
/// How many of the newest memories that have a term are considered.
const POSTINGS: usize = 256;
/// How many memories, beyond those asked for, are read and scored on every term.
const RUNNERS_UP: usize = 16;

const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    notes: u64,
    terms: u64,
}

/// A memory's id, how often it has the term, and how many terms it has in all.
type Posting = (u64, usize, usize);

pub struct Hit {
    pub note: Note,
    pub score: f64,
}

impl Totals {
    fn load() -> Result<Self> {
        Ok(BUCKET.get("totals")?.unwrap_or_default())
    }

    fn bm25(&self, holders: u64, repeats: usize, length: usize) -> f64 {
        let (notes, holders, repeats) = (self.notes as f64, holders as f64, repeats as f64);
        let rarity = ((notes - holders + 0.5) / (holders + 0.5)).ln_1p();
        let relative_length = length as f64 * notes / self.terms.max(1) as f64;
        let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * relative_length);
        rarity * repeats * (SATURATION + 1.0) / (repeats + damping)
    }
}

pub fn count() -> Result<u64> {
    Ok(Totals::load()?.notes)
}

pub fn add(note: &Note) -> Result<()> {
    change(note, 1)
}

pub fn remove(note: &Note) -> Result<()> {
    change(note, -1)
}

fn change(note: &Note, step: i64) -> Result<()> {
    let (counts, length) = tally(note);
    for (term, repeats) in counts {
        let posting = format!("posting/{term} {}", newest_first(note.id));
        if step > 0 {
            BUCKET.set(&posting, &(note.id, repeats, length))?
        } else {
            BUCKET.delete(&posting)?
        }
        match holders(&term)?.saturating_add_signed(step) {
            0 => BUCKET.delete(&format!("term/{term}"))?,
            holders => BUCKET.set(&format!("term/{term}"), &holders)?,
        }
    }
    let Totals { notes, terms } = Totals::load()?;
    let terms = terms.saturating_add_signed(step * length as i64);
    BUCKET.set(
        "totals",
        &Totals {
            notes: notes.saturating_add_signed(step),
            terms,
        },
    )
}

/// A merged memory is also found by the words of its originals.
fn tally(note: &Note) -> (BTreeMap<String, usize>, usize) {
    let mut counts = BTreeMap::new();
    terms::of(&note.text)
        .into_iter()
        .for_each(|term| *counts.entry(term).or_default() += 1);
    for term in note.originals.iter().flat_map(|text| terms::of(text)) {
        counts.entry(term).or_insert(1);
    }
    let length = counts.values().sum();
    (counts, length)
}

fn holders(term: &str) -> Result<u64> {
    Ok(BUCKET.get(&format!("term/{term}"))?.unwrap_or(0))
}

/// The best matches, best first; of two that tie, the newer.
pub fn search(query: &str, limit: usize) -> Result<Vec<Hit>> {
    let totals = Totals::load()?;
    let mut known = BTreeMap::new();
    for term in query_terms(query) {
        if known.len() < QUERY_TERMS && !known.contains_key(&term) {
            let holders = holders(&term)?;
            known.insert(term, holders);
        }
    }
    let mut known: Vec<_> = known
        .into_iter()
        .filter(|(_, holders)| *holders > 0)
        .collect();
    known.sort_by_key(|(_, holders)| *holders);

    let mut estimates = BTreeMap::<u64, f64>::new();
    for (term, holders) in known.iter().take(FOLLOWED_TERMS) {
        for entry in BUCKET
            .scan(&format!("posting/{term} "))
            .take(POSTINGS.min(*holders as usize))
        {
            let (id, repeats, length): Posting = entry?.json()?;
            *estimates.entry(id).or_default() += totals.bm25(*holders, repeats, length);
        }
    }
    let mut estimates: Vec<_> = estimates.into_iter().collect();
    estimates.sort_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));

    let mut hits = Vec::new();
    for (id, _) in estimates.into_iter().take(limit + RUNNERS_UP) {
        let Some(note) = notes::get(id)? else {
            continue;
        };
        let (counts, length) = tally(&note);
        let scores = known
            .iter()
            .filter_map(|(term, holders)| Some(totals.bm25(*holders, *counts.get(term)?, length)));
        hits.push(Hit {
            score: scores.sum(),
            note,
        });
    }
    hits.sort_by(|a, b| b.score.total_cmp(&a.score).then(b.note.id.cmp(&a.note.id)));
    hits.truncate(limit);
    Ok(hits)
}

/// Terms from both ends in turn, because a long message has its question before or after what was pasted.
fn query_terms(query: &str) -> impl Iterator<Item = String> {
    let head = &query[..query
        .char_indices()
        .nth(QUERY_CHARACTERS / 2)
        .map_or(query.len(), |(at, _)| at)];
    let tail = &query[query
        .char_indices()
        .nth_back(QUERY_CHARACTERS / 2)
        .map_or(0, |(at, _)| at)..];
    let (mut head, mut tail) = (terms::of(head).into_iter(), terms::of(tail).into_iter());
    std::iter::from_fn(move || {
        Some([head.next(), tail.next_back()]).filter(|pair| *pair != [None, None])
    })
    .flatten()
    .flatten()
}
