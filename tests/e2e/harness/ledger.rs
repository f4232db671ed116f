//! The books of the `ledger` guest.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Agent, Push};

pub const LEDGER: &[&str] = &["ledger"];

pub struct Books {
    /// The entries' ids, from number 1 on.
    pub ids: Vec<String>,
    pub credits: Value,
}

impl Books {
    /// Reads the books, and checks that they hold whole entries only, and none twice. Nothing may
    /// be writing.
    pub async fn audit(agent: &mut Agent) -> Self {
        let mut books: Value =
            serde_json::from_str(&agent.call("audit", json!({})).await.text()).unwrap();
        let ids: Vec<String> = serde_json::from_value(books["debits"].take()).unwrap();
        let credits = books["credits"].take();
        for (index, id) in ids.iter().enumerate() {
            assert_eq!(
                credits[id]["number"],
                index + 1,
                "{id} is entered twice, or has no credit"
            );
            assert_ne!(
                credits[id]["intact"], false,
                "the blob of {id} is missing or damaged"
            );
        }
        assert_eq!(
            (&books["count"], credits.as_object().unwrap().len()),
            (&json!(ids.len()), ids.len())
        );
        Self { ids, credits }
    }

    /// Checks that each entry was announced, given the entry's id and the event's id by the entry's
    /// number.
    pub fn assert_announced(&self, events: &BTreeMap<usize, (String, String)>) {
        assert_eq!(events.len(), self.ids.len());
        for (id, (announced, event)) in self.ids.iter().zip(events.values()) {
            assert_eq!((announced, &self.credits[id]["event"]), (id, &json!(event)));
        }
    }

    /// Checks that each timer which an entry set has fired once, and gives their number.
    pub fn echoes(&self, repeating: &str) -> usize {
        let mut fired: Vec<_> = self
            .ids
            .iter()
            .filter_map(|id| Some(id.split_once('@')?.0))
            .collect();
        let mut set: Vec<_> = self
            .ids
            .iter()
            .filter(|id| self.credits[id]["echoes"] == true)
            .collect();
        fired.retain(|name| *name != repeating);
        fired.sort();
        set.sort();
        assert_eq!(fired, set, "each timer that was set fires once");
        fired.len()
    }

    /// How many entries the timer of this name has made.
    pub fn firings(&self, timer: &str) -> usize {
        self.ids
            .iter()
            .filter(|id| id.split_once('@').is_some_and(|(name, _)| name == timer))
            .count()
    }
}

/// The number and id of the entry that an event announces.
pub fn entry_of(push: &Push) -> (usize, String) {
    // A copy of the entry's blob may follow.
    let text = push.params["payload"]["content"][0]["text"].as_str();
    let (number, id) = text.unwrap().split_once(' ').unwrap();
    (number.parse().unwrap(), id.into())
}
