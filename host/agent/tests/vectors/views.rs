//! What a model would see of a bulk-reference case.

use serde_json::{Value, value::RawValue};
use vivarium_agent::{
    Event, Piece, References, ToolResult,
    reference::{MAX_LABEL_CHARS, MAX_TEXT_CHARS, Source, TRUNCATION_MARK},
};

use crate::{list, text};

/// The pieces of each lane: queued content, wake text and tool history.
#[derive(Debug, PartialEq)]
pub struct Lanes {
    /// Of the first reference.
    pub id: Option<String>,
    lanes: [Vec<String>; 3],
}

impl Lanes {
    pub fn of(references: &References, blocks: &[Value]) -> Self {
        let raw = || RawValue::from_string("{}".into()).unwrap();
        let content = references.view(blocks, Source::Event("vectors"));
        let id = content.pieces.iter().find_map(|piece| match piece {
            Piece::Stub { id, .. } => Some(id.clone()),
            _ => None,
        });
        let queued = content.pieces.iter().map(|piece| match piece {
            Piece::Inline { data, .. } => data.clone(),
            other => other.text().into(),
        });
        let queued = queued.collect();
        let (feature_set, timestamp) = ("vectors".into(), String::new());
        let event = Event {
            id: "e".into(),
            feature_set,
            timestamp,
            tags: Vec::new(),
            content,
            raw: raw(),
        };
        let content = references.view(blocks, Source::Tool("vectors"));
        let result = ToolResult {
            tool: "vectors".into(),
            is_error: false,
            content,
            structured: None,
            state: None,
            raw: raw(),
        };
        Self {
            id,
            lanes: [queued, vec![event.wake_text()], vec![result.history_text()]],
        }
    }

    /// `stage` is `before` or `after`.
    pub fn check(&self, case: &Value, stage: &str) {
        let (shared, block) = (&case["expect"], &case["blocks"][0]);
        let expect = |key: &str| shared[stage].get(key).unwrap_or(&shared[key]);
        for pieces in &self.lanes {
            let whole = pieces.concat();
            let shows = |wanted: &str| pieces.iter().any(|piece| piece.contains(wanted));
            let has_stub = self.id.as_deref().is_some_and(shows);
            assert!(whole.chars().count() <= MAX_TEXT_CHARS);
            assert_hidden(&shared["hidden"], &whole);
            assert_hidden(&shared[stage]["hidden"], &whole);
            assert!(
                expect("stub").as_bool().is_none_or(|stub| stub == has_stub),
                "stub: {whole}"
            );
            assert!(
                list(expect("includes")).iter().map(text).all(shows),
                "includes: {whole}"
            );
            assert!(
                expect("stubOrInlineBase64")
                    .as_str()
                    .is_none_or(|bytes| has_stub || shows(bytes)),
                "{whole}"
            );
            if let Some(field) = expect("displayField").as_str() {
                let mut chars = text(&block[field]).chars();
                let mut shown: String = chars.by_ref().take(MAX_LABEL_CHARS).collect();
                shown.extend(chars.next().map(|_| TRUNCATION_MARK));
                assert!(shows(&shown), "displayField: {whole}");
            }
            if expect("cleanLabel") == true {
                // Wake text and history put their heading and each piece on lines of their own.
                assert!(
                    whole.matches('\n').count() <= list(&case["blocks"]).len(),
                    "{whole:?}"
                );
                assert!(!whole.replace('\n', "").contains(is_unclean), "{whole:?}");
            }
            for rejected in list(&shared["missingFields"])
                .iter()
                .filter_map(|field| block[text(field)].as_str())
            {
                assert!(
                    !whole.contains(&rejected.chars().take(16).collect::<String>()),
                    "{whole}"
                );
            }
        }
    }
}

fn is_unclean(c: char) -> bool {
    matches!(u32::from(c), 0..=0x1f | 0x7f..=0x9f | 0x61c | 0x200e | 0x200f | 0x202a..=0x202e | 0x2066..=0x2069)
}

pub fn assert_hidden(secrets: &Value, shown: &str) {
    for secret in list(secrets) {
        let escaped = secret.to_string();
        assert!(
            !shown.contains(text(secret)) && !shown.contains(&escaped[1..escaped.len() - 1]),
            "{secret} in {shown}"
        );
    }
}
