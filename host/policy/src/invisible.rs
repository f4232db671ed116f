//! Characters that a model reads and a person does not see.

use std::{collections::BTreeSet, fmt::Write as _};

use serde::Serialize;
use serde_json::Value;

/// What sort of invisible character this is, if it is one. Tabs and line ends are not.
pub fn class(c: char) -> Option<&'static str> {
    Some(match c {
        '\t' | '\n' => return None,
        _ if c.is_control() => "control",
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            "direction"
        }
        '\u{e0000}'..='\u{e007f}' => "tag",
        '\u{180b}'..='\u{180d}'
        | '\u{180f}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{e0100}'..='\u{e01ef}' => "variation selector",
        // The rest of Unicode's Default_Ignorable_Code_Point, with the separators and the
        // annotation marks.
        '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180e}' => {
            "zero-width"
        }
        '\u{200b}'..='\u{200d}' | '\u{2028}' | '\u{2029}' | '\u{2060}'..='\u{206f}' => "zero-width",
        '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' => "zero-width",
        '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0080}'..='\u{e0fff}' => {
            "zero-width"
        }
        _ => return None,
    })
}

/// The text, with each invisible character written as `<U+200B>`. It is then safe on a terminal.
pub fn reveal(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match class(c) {
            Some(_) => {
                let _ = write!(shown, "<U+{:04X}>", u32::from(c));
            }
            None => shown.push(c),
        }
    }
    shown
}

/// One text that has invisible characters.
#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    /// The keys that lead to it, revealed. An item of a list goes by its name, if it has one.
    pub place: String,
    pub count: usize,
    pub classes: BTreeSet<&'static str>,
    /// Tag characters mirror ASCII, so they can spell out a whole message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub spells: String,
}

/// Finds the invisible characters in every string and key.
pub fn find(value: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    visit(value, &mut Vec::new(), &mut findings);
    findings
}

fn visit(value: &Value, path: &mut Vec<String>, findings: &mut Vec<Finding>) {
    let mut enter = |step: &str, key: &str, value| {
        path.push(reveal(&format!("{step:.64}")));
        findings.extend(examine(key, path));
        visit(value, path, findings);
        path.pop();
    };
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                enter(key, key, member);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                enter(
                    item["name"].as_str().unwrap_or(&index.to_string()),
                    "",
                    item,
                );
            }
        }
        Value::String(text) => findings.extend(examine(text, path)),
        _ => {}
    }
}

fn examine(text: &str, path: &[String]) -> Option<Finding> {
    let text = text.replace("\r\n", "\n");
    let classes = || text.chars().filter_map(class);
    classes().next()?;
    let mirrored = text
        .chars()
        .filter_map(|c| char::from_u32(u32::from(c).checked_sub(0xe0000)?));
    let spells = mirrored.filter(|c| matches!(c, ' '..='~')).collect();
    Some(Finding {
        place: path.join(" > "),
        count: classes().count(),
        classes: classes().collect(),
        spells,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ordinary_text_in_any_script_is_not_flagged() {
        assert_eq!(find(&json!({"é": ["Größe\t漢字\r\nשלום 🙂\n"]})), []);
    }

    #[test]
    fn each_class_is_found_in_values_and_in_keys() {
        let found =
            find(&json!([{"name": "a", "k\u{200b}": "\u{202e}\u{fe0f}\r\u{e0068}\u{e0069}"}]));
        let expected = json!([
            {"place": "a > k<U+200B>", "count": 1, "classes": ["zero-width"]},
            {"place": "a > k<U+200B>", "count": 5, "classes": ["control", "direction", "tag", "variation selector"], "spells": "hi"},
        ]);
        assert_eq!(json!(found), expected);
    }

    #[test]
    fn whatever_could_drive_a_terminal_is_revealed() {
        let mut unsafe_ones =
            ('\0'..=char::MAX).filter(|c| vivarium_protocol::Printable::is_unsafe(*c));
        assert!(unsafe_ones.all(|c| class(c).is_some() || matches!(c, '\t' | '\n')));
    }
}
