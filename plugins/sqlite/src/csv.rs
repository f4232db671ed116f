//! CSV (RFC 4180) in which a spreadsheet finds no formula.
//!
//! Text is always quoted and nothing else is, so a reader can tell a number from digits, and NULL from empty text.

use std::io::{self, Write};

use vivarium_sdk::serde_json::Value;

/// What starts a formula, with the full-width forms that East Asian versions of Excel also take.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn write_row(out: &mut impl Write, row: &[Value]) -> io::Result<()> {
    for (index, value) in row.iter().enumerate() {
        out.write_all(if index > 0 { b"," } else { b"" })?;
        match value {
            // Readers skip a blank line.
            Value::Null if row.len() == 1 => out.write_all(b"\"\"")?,
            Value::Null => {}
            Value::String(text) => {
                write!(
                    out,
                    "\"{}{}\"",
                    if is_formula(text) { "'" } else { "" },
                    text.replace('"', "\"\"")
                )?;
            }
            Value::Object(bytes) => {
                write!(out, "X'{}'", bytes["hex"].as_str().unwrap_or_default())?
            }
            number => write!(out, "{number}")?,
        }
    }
    out.write_all(b"\r\n")
}

fn is_formula(text: &str) -> bool {
    let visible =
        text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    // A column of numbers is often stored as text.
    let is_negative_number = text.strip_prefix('-').is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') && rest.parse::<f64>().is_ok()
    });
    text.starts_with(['\t', '\r', '\n'])
        || (visible.starts_with(FORMULA_STARTS) && !is_negative_number)
}
