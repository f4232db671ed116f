//! Shows the content that a server sent, and saves its references when asked.

use std::{
    io::{self, IsTerminal as _},
    path::PathBuf,
};

use anyhow::{Context as _, Result};
use vivarium_agent::{
    Piece, References, View,
    reference::{FetchError, Saved},
};
use vivarium_protocol::Printable;

use crate::show::note;

/// Content for stdout: made safe for a terminal, and exact for a pipe.
pub fn for_stdout(view: &View) -> String {
    let text = joined(view);
    if !io::stdout().is_terminal() {
        return text;
    }
    let end = if text.is_empty() || text.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    format!("{}{end}", Printable::block(&text))
}

/// Joins the pieces, each on a new line. Nothing follows a final text, so that a lone one comes out
/// as it was sent.
pub fn joined(view: &View) -> String {
    let mut text = String::new();
    for piece in &view.pieces {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &piece.text();
        if !matches!(piece, Piece::Text(_)) {
            text.push('\n');
        }
    }
    text
}

#[derive(clap::Args)]
pub struct SaveFlags {
    /// Fetch references into this folder, and verify them
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// The most to save of each reference
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 30, requires = "save")]
    max_bytes: u64,
}

impl SaveFlags {
    /// Fails before the server is asked for anything, if there is nowhere to put it.
    pub fn prepare(&self) -> Result<()> {
        let Some(folder) = &self.save else {
            return Ok(());
        };
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot use {} for --save", folder.display()))
    }

    /// Says how to get the attachments of `view`, if they would be left behind. Returns whether it
    /// did.
    pub fn hint(&self, view: &View) -> bool {
        let applies = self.save.is_none() && view.pieces.iter().any(is_attachment);
        if applies {
            note("note: to get what a [...] line stands for, add --save DIR");
        }
        applies
    }

    /// Saves the attachments of `view`, and returns a line for each, or `None` for one that failed.
    pub async fn save(&self, references: &References, view: &View) -> Vec<Option<String>> {
        let Some(folder) = &self.save else {
            return Vec::new();
        };
        let mut lines = Vec::new();
        for piece in &view.pieces {
            let outcome = match piece {
                Piece::Stub { id, .. } => references.fetch(id, folder, self.max_bytes).await,
                Piece::Inline { data, .. } if references.is_copy(view, data) => continue,
                Piece::Inline { data, .. } => {
                    references.save_inline(data, folder, self.max_bytes).await
                }
                Piece::Text(_) | Piece::Withheld(_) => continue,
            };
            if let Err(error) = &outcome {
                let way_out = if matches!(error, FetchError::TooLarge { .. }) {
                    "\n  To raise it:  --max-bytes N"
                } else {
                    ""
                };
                note(format_args!(
                    "error: cannot save {}: {error}{way_out}",
                    piece.text()
                ));
            }
            lines.push(outcome.ok().as_ref().map(saved_line));
        }
        lines
    }
}

fn is_attachment(piece: &Piece) -> bool {
    matches!(piece, Piece::Stub { .. } | Piece::Inline { .. })
}

fn saved_line(saved: &Saved) -> String {
    let path = saved.path.to_string_lossy();
    let check = if saved.verified {
        "verified"
    } else {
        "no digest was stated"
    };
    format!(
        "Saved {} ({} bytes, {}, {check})",
        Printable::line(&path),
        saved.size,
        saved.digest
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_text_is_unchanged_and_a_stub_has_its_own_line() {
        let (text, stub) = (
            Piece::Text("a\r\nb".into()),
            Piece::Stub {
                id: "r".into(),
                text: "[r]".into(),
            },
        );
        assert_eq!(
            joined(&View {
                pieces: vec![text.clone()]
            }),
            "a\r\nb"
        );
        assert_eq!(
            joined(&View {
                pieces: vec![text, stub]
            }),
            "a\r\nb\n[r]\n"
        );
    }
}
