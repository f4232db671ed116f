//! The private records of references (MCPL §19.6.2).

use std::{
    collections::VecDeque,
    hash::{BuildHasher as _, RandomState},
};

use super::{Saved, Testimony};

/// Past this many records, the one that was least recently mentioned is forgotten.
pub const MAX_RECORDS: usize = 2048;

/// What is known of one reference. A model must not see it, since the testimony has the address.
#[derive(Clone, Debug)]
pub struct Record {
    pub id: String,
    pub testimony: Testimony,
    /// What a fetch found to be true.
    pub saved: Option<Saved>,
}

pub(super) struct Registry {
    records: VecDeque<Record>,
    /// Random, because ids name files, and several sessions may save into one folder.
    session: u32,
    issued: u64,
}

impl Registry {
    pub fn new() -> Self {
        Self {
            records: VecDeque::new(),
            session: RandomState::new().hash_one(()) as u32,
            issued: 0,
        }
    }

    /// The same testimony keeps its id for as long as its record lasts.
    pub fn register(&mut self, testimony: &Testimony) -> String {
        let known = self
            .records
            .iter()
            .rposition(|record| record.testimony == *testimony);
        let known = known.and_then(|index| self.records.remove(index));
        let record = known.unwrap_or_else(|| Record {
            id: self.new_id(),
            testimony: testimony.clone(),
            saved: None,
        });
        if self.records.len() == MAX_RECORDS {
            self.records.pop_front();
        }
        let id = record.id.clone();
        self.records.push_back(record);
        id
    }

    pub fn new_id(&mut self) -> String {
        self.issued += 1;
        format!("ref_{:08x}_{}", self.session, self.issued)
    }

    pub fn get(&mut self, id: &str) -> Option<&mut Record> {
        self.records.iter_mut().rfind(|record| record.id == id)
    }
}
