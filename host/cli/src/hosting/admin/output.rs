//! Printing what the host answers, and asking before a deletion.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use vivarium_protocol::Printable;

use super::client::Connection;
use crate::show;

impl Connection {
    /// Prints the answer as JSON if that was asked for, and otherwise its text.
    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> String) {
        if self.json {
            show::print_line(&show::pretty_json(&json!(answer)));
        } else {
            show::print_line(&Printable::block(text(answer).trim_end()).to_string());
        }
    }
}

/// Aligns rows in columns, with no cell able to break its line.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cells = |row: [String; N]| row.map(|cell| Printable::line(&cell).to_string());
    let rows: Vec<_> = [head.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(cells)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or_default()
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.chars().count())));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// A line for each label that has values.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Vec<String>)>) -> String {
    let given = fields.into_iter().filter(|(_, values)| !values.is_empty());
    given
        .map(|(label, values)| format!("  {label:<10} {}\n", Printable::line(&values.join(", "))))
        .collect()
}

pub fn pairs(pairs: &BTreeMap<String, String>) -> Vec<String> {
    pairs
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(
        show::has_terminal(),
        "{question} To go ahead without a terminal, add --yes"
    );
    let agreed = dialoguer::Confirm::new()
        .with_prompt(question)
        .default(false)
        .interact()?;
    ensure!(agreed, "nothing was changed");
    Ok(())
}
