use std::fmt::{self, Write as _};

/// Displays untrusted text so that it cannot drive a terminal or forge a line of a log.
pub struct Printable<'a> {
    text: &'a str,
    keep_layout: bool,
}

impl<'a> Printable<'a> {
    /// Escapes every control and direction character.
    pub fn line(text: &'a str) -> Self {
        Self {
            text,
            keep_layout: false,
        }
    }

    /// The same, but keeps tabs and line ends.
    pub fn block(text: &'a str) -> Self {
        Self {
            text,
            keep_layout: true,
        }
    }

    /// Whether a character is a control, or changes the direction of the text around it.
    pub fn is_unsafe(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.text.chars().peekable();
        while let Some(c) = chars.next() {
            let is_layout = matches!(c, '\n' | '\t') || (c == '\r' && chars.peek() == Some(&'\n'));
            if Self::is_unsafe(c) && !(self.keep_layout && is_layout) {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        let text = "é\u{1b}[2J\u{202e}a\rb\r\n";
        assert_eq!(
            Printable::line(text).to_string(),
            r"é\u{1b}[2J\u{202e}a\rb\r\n"
        );
        assert_eq!(
            Printable::block(text).to_string(),
            "é\\u{1b}[2J\\u{202e}a\\rb\r\n"
        );
    }
}
