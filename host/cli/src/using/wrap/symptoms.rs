//! What the output of a trial shows. Servers and their interpreters report in prose, so this is the
//! one place that reads it.

use vivarium_policy::NetRule;
use vivarium_runtime::MissingVariable;

use super::trial::STAND_IN_HOST;

/// How a runtime begins the message for each thing that no server can do.
const BLOCKER: &str = "The sandbox has no ";
const LAST_LINES: usize = 12;
const LOGGED_LINES: usize = 40;
/// How much of a server's output an error quotes.
const QUOTED_BYTES: usize = 1024;
/// What JavaScript and Python say of a module or a function that is not there.
const GAPS: [&str; 12] = [
    "Cannot find module",
    "Cannot find package",
    "No such built-in module",
    "ReferenceError",
    "not a function",
    "not a constructor",
    "not supported in WebAssembly",
    "ModuleNotFoundError",
    "ImportError",
    "NameError",
    "NotImplementedError",
    "AttributeError: module",
];
/// The errors that code meets by accident, which a missing setting can also cause.
const CRASHES: [&str; 9] = [
    "TypeError",
    "RangeError",
    "SyntaxError",
    "InternalError",
    "AttributeError",
    "IndexError",
    "KeyError",
    "RecursionError",
    "stack overflow",
];
const ASKS_FOR_ARGUMENT: [&str; 5] = ["usage", "argument", "option", "command-line", " --"];
const ASKS_FOR_FOLDER: [&str; 4] = ["enoent", "erofs", "no such file", "read-only"];
const ASKS_FOR_SETTING: [&str; 12] = [
    "required",
    "missing",
    "must ",
    "please ",
    "provide",
    "specif",
    "not set",
    "config",
    "credential",
    "token",
    "api key",
    "authenticat",
];
const REFUSES_ARGUMENT: [&str; 6] = [
    "unknown argument",
    "unknown command",
    "unexpected argument",
    "unexpected extra argument",
    "unrecognized argument",
    "too many arguments",
];
/// The host's own advice, which follows the server's words in an error.
const ADVICE: [&str; 3] = ["To allow it", "To give it", "The whole command"];

pub struct Symptoms {
    /// The error that a client would get, or the end of the server's output.
    failure: String,
    log: String,
}

impl Symptoms {
    pub fn new(error: Option<&str>, log: String) -> Self {
        let failure = match error {
            Some(error) if error.len() < QUOTED_BYTES => error.into(),
            // The quotation may be all stack frames, so the log has to give the words before them.
            _ => {
                let said = log.lines().filter_map(|line| {
                    let (_, entry) = line.split_once(" INFO ")?;
                    Some(entry.split_once(": ")?.1)
                });
                let said: Vec<_> = said.collect();
                if said.is_empty() {
                    error.unwrap_or(&log).into()
                } else {
                    said[said.len().saturating_sub(LOGGED_LINES)..].join("\n")
                }
            }
        };
        // The host logs a message of several lines as one, with its line ends escaped.
        let log = log.replace("\\n", "\n");
        Self { failure, log }
    }

    /// How the server ended, without stack frames.
    pub fn last_words(&self) -> Vec<String> {
        let lines: Vec<_> = self.own_lines().collect();
        let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
        last.iter().map(|line| format!("{line:.300}")).collect()
    }

    fn own_lines(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.failure.lines().filter(|line| {
            let line = line.trim();
            !line.is_empty()
                && !line.starts_with("at ")
                && !MissingVariable::is_report(line)
                && !ADVICE.iter().any(|advice| line.contains(advice))
        })
    }

    /// Whether both servers ended with the same words, apart from times and other numbers. The
    /// first line of an error's output may be cut anywhere, so only the end is compared.
    pub fn is_like(&self, other: &Self) -> bool {
        let ending = |symptoms: &Self| -> String {
            let lines = symptoms.own_lines().rev().take(3);
            let letters = lines.flat_map(str::chars);
            letters.filter(|c| c.is_alphabetic()).collect()
        };
        ending(self) == ending(other)
    }

    /// The blocker or the gap that the server died of.
    pub fn certain_cause(&self) -> Option<String> {
        let error = self.last_error()?;
        if let Some(start) = error.find(BLOCKER) {
            return Some(error[start..].into());
        }
        let is_gap = GAPS.iter().any(|gap| error.contains(gap));
        is_gap.then(|| format!("{:.300}", error.trim()))
    }

    pub fn is_crash(&self) -> bool {
        self.last_error().is_some_and(|error| {
            CRASHES.iter().any(|crash| error.contains(crash)) && !error.contains("fetch failed")
        })
    }

    fn last_error(&self) -> Option<&str> {
        self.own_lines().rfind(|line| {
            let mut signs = GAPS.iter().chain(&CRASHES).chain(&["Error: ", "Error ["]);
            signs.any(|sign| line.contains(sign))
        })
    }

    /// Each blocker that the server met, whether or not it could do without.
    pub fn blockers(&self) -> Vec<String> {
        let lines = self.log.lines();
        distinct(lines.filter_map(|line| Some(format!("{:.300}", &line[line.find(BLOCKER)?..]))))
    }

    /// The rules that would allow what the server tried to reach.
    pub fn denied_addresses(&self) -> Vec<String> {
        let lines = self.log.lines();
        let denials = lines.filter(|line| !line.contains("which it was not given"));
        let rules = denials.filter_map(|line| {
            let (_, rest) = line.split_once("To allow it: --net ")?;
            let word = rest.split([' ', '\\']).next()?;
            let rule = word.trim_matches('\'').parse::<NetRule>().ok()?;
            Some(rule.to_string())
        });
        distinct(rules.filter(|rule| !rule.contains(STAND_IN_HOST)))
    }

    pub fn likely_variables(&self) -> Vec<MissingVariable> {
        let said: Vec<_> = self.own_lines().collect();
        let mut lines = self.log.lines();
        let report = lines.rfind(|line| MissingVariable::is_report(line));
        let output = format!("{}\n{}", said.join("\n"), report.unwrap_or_default());
        MissingVariable::behind_stop(&output)
    }

    pub fn looked_for(&self) -> Vec<MissingVariable> {
        MissingVariable::looked_for(&self.log)
    }

    pub fn asks_for_argument(&self) -> bool {
        self.says_any(&ASKS_FOR_ARGUMENT)
    }

    pub fn asks_for_folder(&self) -> bool {
        self.says_any(&ASKS_FOR_FOLDER)
    }

    pub fn asks_for_setting(&self) -> bool {
        self.says_any(&ASKS_FOR_SETTING)
    }

    pub fn refuses_argument(&self) -> bool {
        self.says_any(&REFUSES_ARGUMENT)
    }

    fn says_any(&self, phrases: &[&str]) -> bool {
        let mut lines = self.own_lines().map(str::to_ascii_lowercase);
        lines.any(|line| phrases.iter().any(|phrase| line.contains(phrase)))
    }
}

fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<_> = texts.collect();
    texts.sort();
    texts.dedup();
    texts
}
