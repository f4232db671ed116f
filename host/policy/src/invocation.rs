//! How a deployment got its policy, and so how its operator would add to that.

use crate::offer::quoted;

/// The flags that take a list, to which a value that starts with `+` adds.
pub(crate) const LISTS: [&str; 3] = ["net", "secret-in", "allow"];

/// An agent may be shown any of this, so it must hold nothing private.
#[derive(Clone, Debug)]
pub enum Invocation {
    /// A command as it was typed, with its words before `--` and from there on.
    Whole {
        flags: String,
        args: String,
        /// Whether its flags are merged into a policy that is kept.
        is_amending: bool,
    },
    /// A command that changes a policy which is kept, as `add` and `deploy` do.
    Amending(String),
    /// The name of a table in `vivarium.toml`.
    Declared(String),
}

impl Invocation {
    /// Writes words as they must be typed in a shell.
    pub fn line(words: impl IntoIterator<Item = impl ToString>) -> String {
        Vec::from_iter(words.into_iter().map(quoted)).join(" ")
    }

    /// A sentence with the whole command that also gives these flags, each a name and a value.
    pub fn with_flags(&self, flags: &[(&str, &str)]) -> String {
        let written = |is_amending: bool| -> String {
            let write = |(flag, value): &(&str, &str)| {
                let adds = if is_amending && LISTS.contains(flag) {
                    "+"
                } else {
                    ""
                };
                format!(" --{flag} {adds}{}", quoted(value))
            };
            flags.iter().map(write).collect()
        };
        match self {
            Self::Whole {
                flags,
                args,
                is_amending,
            } => {
                let command = format!("{flags}{} {args}", written(*is_amending));
                let gaps = if command.contains('…') {
                    ", with your own values for …"
                } else {
                    ""
                };
                format!("The whole command{gaps}: {}", command.trim_end())
            }
            Self::Amending(command) => format!("The whole command: {command}{}", written(true)),
            Self::Declared(table) => {
                let entries = flags
                    .iter()
                    .map(|(key, value)| match value.split_once('=') {
                        Some((name, value)) if !LISTS.contains(key) => {
                            format!("`{key}.{name} = {value:?}`")
                        }
                        _ => format!("{value:?} to `{key}`"),
                    });
                format!(
                    "In vivarium.toml, under [{table}], add {}, and send the host SIGHUP",
                    Vec::from_iter(entries).join(" and ")
                )
            }
        }
    }
}
