//! What a permit answers when it refuses.

use std::fmt;

use crate::{invocation::LISTS, offer::quoted};

/// Something that a permit does not allow: a value for the guest, the log and the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// Who may not do what.
    pub refused: String,
    /// The refused action for the audit log, with no path or other part of a payload.
    pub action: String,
    pub reason: String,
    /// The flag or the line that would allow it.
    pub remedy: Option<String>,
}

impl Denial {
    pub fn audited_as(self, action: impl Into<String>) -> Self {
        Self {
            action: action.into(),
            ..self
        }
    }

    /// The remedy as a flag's name and its value, if it is one flag. Of a `NAME=VALUE` that is yet
    /// to be chosen, the name.
    pub fn flag(&self) -> Option<(&str, String)> {
        let (flag, word) = self
            .remedy
            .as_deref()?
            .strip_prefix("--")?
            .split_once(' ')?;
        let value = match word
            .strip_prefix('\'')
            .and_then(|word| word.strip_suffix('\''))
        {
            Some(quoted) if !quoted.contains(" --") => quoted.replace(r"'\''", "'"),
            _ => Some(word).filter(|word| !word.contains(' '))?.into(),
        };
        match flag {
            "secret" | "set" | "env" => Some((flag, value.split_once('=')?.0.into())),
            "net" if value.ends_with(":PORT") => None,
            "dir" if crate::Folder::split(&value).1 == "PATH" => None,
            _ => Some((flag, value)),
        }
    }

    /// The remedy as the names and values of flags, if it only adds addresses, places and risks.
    pub fn flags(&self) -> Option<Vec<(&str, &str)>> {
        let mut flags = Vec::new();
        for part in self.remedy.as_deref()?.strip_prefix("--")?.split(" --") {
            let (flag, word) = part.split_once(' ')?;
            if !LISTS.contains(&flag) {
                return None;
            }
            // A guest chooses the key in a place, so one that could break out of its quotes gives no
            // flag.
            let value = match word.strip_prefix('\'') {
                Some(rest) => rest.strip_suffix('\'')?,
                None => word,
            };
            if quoted(value) != word {
                return None;
            }
            flags.push((flag, value));
        }
        Some(flags)
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}.", self.refused, self.reason)?;
        if let Some(remedy) = &self.remedy {
            write!(f, " To allow it: {remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Denial {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_is_a_flag_only_if_it_can_be_applied_as_it_stands() {
        let flag = |remedy: &str| {
            let [refused, action, reason] = Default::default();
            let denial = Denial {
                refused,
                action,
                reason,
                remedy: Some(remedy.into()),
            };
            denial.flag().map(|(flag, value)| format!("{flag}|{value}"))
        };
        assert_eq!(
            flag("--net 'http://[::1]:80'").unwrap(),
            "net|http://[::1]:80"
        );
        assert_eq!(
            flag(&format!(
                "--dir {}",
                crate::offer::quoted("out=it's here:rw")
            ))
            .unwrap(),
            "dir|out=it's here:rw"
        );
        assert_eq!(flag("--secret token=env:VARIABLE").unwrap(), "secret|token");
        for remedy in [
            "--dir out=PATH:rw",
            "--dir PATH, with a folder that holds both ends",
            "dynamic = true in plugin.toml",
        ] {
            assert_eq!(flag(remedy), None, "{remedy}");
        }
    }
}
