//! What a server's code shows that it may want, and that no sandbox has.

use std::fmt;

use serde::Deserialize;

const NAMED_PACKAGES: usize = 4;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Unavailable {
    Subprocess,
    Browser,
    AddOn,
}

#[derive(Debug, Deserialize)]
pub struct Foreseen {
    pub kind: Unavailable,
    /// The packages whose code uses it.
    pub packages: Vec<String>,
}

impl fmt::Display for Foreseen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            Unavailable::Subprocess => "a subprocess",
            Unavailable::Browser => "a browser",
            Unavailable::AddOn => "a native add-on",
        };
        let named = self.packages.len().min(NAMED_PACKAGES);
        write!(f, "{what} (in {}", self.packages[..named].join(", "))?;
        match self.packages.len() - named {
            0 => f.write_str(")"),
            more => write!(f, " and {more} more)"),
        }
    }
}
