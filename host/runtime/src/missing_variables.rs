//! Which variables a server that failed was missing, by its own words.
//!
//! WASI hands a guest all of its variables at once, so the host cannot see which it asks for. The
//! runtimes of wrapped servers note that, and say it as the server exits.

use vivarium_policy::Permit;
use vivarium_sandbox::DeploymentContext;

/// How those runtimes begin that line. The names follow in the order of reading, between commas.
const LOOKED_FOR: &str = "The server looked for variables that are not set: ";
const MAX_VARIABLES: usize = 6;
const MAX_NAME_BYTES: usize = 64;
const SECRET_WORDS: [&str; 7] = [
    "TOKEN", "KEY", "APIKEY", "SECRET", "PASSWORD", "PASS", "PAT",
];
const ADDRESS_WORDS: [&str; 4] = ["URL", "URI", "DSN", "ENDPOINT"];

/// The name of a variable, which is safe in a command line.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingVariable(String);

impl MissingVariable {
    fn parse(word: &str) -> Option<Self> {
        let is_name = word.len() <= MAX_NAME_BYTES
            && word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(is_in_name);
        is_name.then(|| Self(word.into()))
    }

    /// Every variable that the runtime saw the server look for in vain.
    pub fn looked_for(output: &str) -> Vec<Self> {
        let names = output.rsplit_once(LOOKED_FOR).map_or("", |(_, rest)| rest);
        let names = names.lines().next().unwrap_or_default();
        names.split(", ").filter_map(Self::parse).collect()
    }

    /// The variables that the server complains of. Of several that would each do, only the first.
    pub fn named_in(output: &str) -> Vec<Self> {
        let looked_for = Self::looked_for(output);
        let mut named = Vec::new();
        for line in output.lines().filter(|line| !Self::is_report(line)) {
            let lower = line.to_ascii_lowercase();
            let is_about_variables = ["environment variable", "env var"]
                .iter()
                .any(|words| lower.contains(words));
            let is_meant = |name: &Self| {
                let is_shouted = !name.0.contains(|c: char| c.is_ascii_lowercase());
                is_shouted
                    && (looked_for.contains(name) && (is_about_variables || name.is_specific())
                        || is_about_variables && name.0.contains('_'))
            };
            let mut choices = line.split(" or ").map(|choice| {
                let words = choice.split(|c| !is_in_name(c)).filter_map(Self::parse);
                words.filter(is_meant).collect::<Vec<_>>()
            });
            for name in choices.find(|names| !names.is_empty()).unwrap_or_default() {
                if !named.contains(&name) && named.len() < MAX_VARIABLES {
                    named.push(name);
                }
            }
        }
        named
    }

    /// The variables that a server that stopped most likely wanted: those that it complains of, or
    /// else the last key or address that it looked for.
    pub fn behind_stop(output: &str) -> Vec<Self> {
        let mut likely = Self::named_in(output);
        if likely.is_empty() {
            let mut looked_for = Self::looked_for(output).into_iter();
            likely.extend(looked_for.rfind(|name| name.is_secret() || name.is_address()));
        }
        likely
    }

    /// Whether this is the runtime's line, and not one of the server's own.
    pub fn is_report(line: &str) -> bool {
        line.contains(LOOKED_FOR)
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn is_secret(&self) -> bool {
        self.ends_with_any(&SECRET_WORDS)
    }

    pub fn is_address(&self) -> bool {
        self.ends_with_any(&ADDRESS_WORDS)
    }

    /// The flag that gives it, and that flag's value.
    pub fn flag(&self) -> [String; 2] {
        let name = &self.0;
        if self.is_secret() {
            ["--secret".into(), format!("{name}=env:{name}")]
        } else {
            ["--env".into(), format!("{name}=VALUE")]
        }
    }

    /// Whether its name is unlike a word of a log, such as `DEBUG`.
    fn is_specific(&self) -> bool {
        self.0.contains('_') || self.is_secret() || self.is_address()
    }

    fn ends_with_any(&self, words: &[&str]) -> bool {
        let last = self.0.rsplit('_').next().unwrap_or_default();
        words.iter().any(|word| word.eq_ignore_ascii_case(last))
    }
}

/// Says how to give a server those of these variables that it lacks.
pub(crate) fn advice(
    mut variables: Vec<MissingVariable>,
    permit: &Permit,
    context: &DeploymentContext,
) -> Option<String> {
    let given = &permit.environment().variables;
    variables.retain(|variable| !given.contains_key(variable.name()));
    if variables.is_empty() {
        return None;
    }
    let names: Vec<_> = variables.iter().map(MissingVariable::name).collect();
    let flags: Vec<_> = variables.iter().map(MissingVariable::flag).collect();
    let mut lines = vec![format!(
        "The server was not given {}. To give it: {}",
        names.join(" or "),
        flags.concat().join(" ")
    )];
    let named = flags
        .iter()
        .map(|[flag, value]| (flag.trim_start_matches('-'), &**value));
    lines.extend(context.whole_command(&Vec::from_iter(named)));
    Some(lines.join("\n"))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
