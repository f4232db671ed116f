//! Writing to standard output and standard error.

use std::{
    fmt::{Display, Write as _},
    io::{self, IsTerminal as _, Write as _},
};

use anyhow::{Context as _, Result};
use serde_json::Value;
use tokio::io::AsyncWriteExt as _;
use vivarium_protocol::Printable;

/// Whether there is a person to read a question and answer it.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Writes a line to stdout. It ignores a failure, so that a host goes on serving if nobody reads.
pub fn print_line(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic when nobody reads it.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes to stdout and flushes. Returns `false` once the reader has gone, which is no error.
pub async fn print(text: &str) -> Result<bool> {
    let mut stdout = tokio::io::stdout();
    let written = async {
        stdout.write_all(text.as_bytes()).await?;
        stdout.flush().await
    };
    match written.await {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// The same JSON value on one line, with nothing in it that could drive a terminal.
pub fn json_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        match c {
            // In valid JSON these stand only between tokens, and the other unsafe ones only in
            // strings.
            '\n' | '\r' | '\t' => {}
            c if Printable::is_unsafe(c) || matches!(c, '\u{2028}' | '\u{2029}') => {
                let _ = write!(line, "\\u{:04x}", u32::from(c));
            }
            c => line.push(c),
        }
    }
    line + "\n"
}

/// Indented JSON that cannot drive a terminal.
pub fn pretty_json(value: &Value) -> String {
    let text = format!("{value:#}");
    text.lines()
        .map(json_line)
        .collect::<String>()
        .trim_end()
        .into()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn json_keeps_its_value_on_one_harmless_line() {
        let json = "{\r\n\t\"a\": \"x\\n\u{9b}\u{202e}é\",\n\"n\": 1.50}";
        let line = json_line(json);
        assert_eq!(line, "{\"a\": \"x\\n\\u009b\\u202eé\",\"n\": 1.50}\n");
        assert_eq!(
            serde_json::from_str::<Value>(&line).unwrap(),
            serde_json::from_str::<Value>(json).unwrap()
        );
    }
}
