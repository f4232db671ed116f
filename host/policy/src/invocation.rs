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
    /// The `add` that changes the policy of an added plugin.
    Added(String),
    /// A deployment that `deploy` made, as `TENANT/NAME`.
    Deployed(String),
    /// A deployment in `vivarium.toml`, with the name of its table.
    Declared { place: String, table: String },
}

impl Invocation {
    /// Writes words as they must be typed in a shell.
    pub fn line(words: impl IntoIterator<Item = impl ToString>) -> String {
        Vec::from_iter(words.into_iter().map(quoted)).join(" ")
    }

    /// The command that shows what is withheld and approves it.
    pub fn approval(&self) -> String {
        match self {
            Self::Whole { .. } => "`vivarium approve` with this plugin and its flags".into(),
            Self::Added(command) => format!("`{command}`"),
            Self::Deployed(place) => format!("`vivarium deployment approve {place}`"),
            Self::Declared { place, .. } => {
                format!("`vivarium approve {place} --config vivarium.toml`")
            }
        }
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
            Self::Added(command) => format!("The whole command: {command}{}", written(true)),
            Self::Deployed(place) => {
                format!(
                    "The whole command: vivarium deploy {place}{}",
                    written(true)
                )
            }
            Self::Declared { table, .. } => {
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
