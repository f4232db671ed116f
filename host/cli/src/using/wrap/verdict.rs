//! Tells a server that cannot work from one that only wants a setting, by experiment: it is started
//! again with stand-ins for what it seems to want, for as long as that gets it further.

use std::fmt;

use anyhow::Result;
use vivarium_runtime::MissingVariable;

use super::{
    symptoms::Symptoms,
    trial::{Outcome, StandIns, Trial},
};

const MAX_ROUNDS: usize = 5;

pub struct Verdict {
    /// What it said with nothing allowed, if it did not start then.
    first_words: Option<Vec<String>>,
    /// The stand-ins that got it further.
    given: StandIns,
    /// How far it got with them.
    last: Outcome,
}

impl Verdict {
    pub async fn reach(trial: &Trial) -> Result<Self> {
        let given = StandIns::default();
        let last = trial.start(&given).await?;
        let mut verdict = Self {
            first_words: last.tools.is_none().then(|| last.symptoms.last_words()),
            given,
            last,
        };
        for _ in 0..MAX_ROUNDS {
            if verdict.last.tools.is_some() || !verdict.get_further(trial).await? {
                break;
            }
        }
        Ok(verdict)
    }

    async fn get_further(&mut self, trial: &Trial) -> Result<bool> {
        for given in self.experiments() {
            let tried = trial.start(&given).await?;
            let symptoms = &tried.symptoms;
            if tried.tools.is_some()
                || !(symptoms.is_like(&self.last.symptoms) || symptoms.refuses_argument())
            {
                (self.given, self.last) = (given, tried);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What to try next, the likeliest first.
    fn experiments(&self) -> Vec<StandIns> {
        let symptoms = &self.last.symptoms;
        let mut guesses = vec![symptoms.likely_variables()];
        if symptoms.is_crash() {
            guesses.push(symptoms.looked_for().pop().into_iter().collect());
        }
        guesses.dedup();
        let mut experiments = Vec::new();
        for mut variables in guesses {
            variables.retain(|variable| !self.given.variables.contains(variable));
            if !variables.is_empty() {
                let mut given = self.given.clone();
                given.variables.extend(variables);
                experiments.push(given);
            }
        }
        if !self.given.has_argument && symptoms.certain_cause().is_none() {
            experiments.push(StandIns {
                has_argument: true,
                ..self.given.clone()
            });
        }
        experiments
    }

    /// Why the server cannot work, if it cannot.
    pub fn failure(&self) -> Option<Vec<String>> {
        let symptoms = &self.last.symptoms;
        if self.last.tools.is_some() {
            return None;
        }
        if let Some(cause) = symptoms.certain_cause() {
            // A library may hide a blocker behind an error of its own.
            let mut blockers = symptoms.blockers();
            blockers.retain(|blocker| !cause.contains(blocker.trim_end()));
            return Some([vec![cause], blockers].concat());
        }
        // A stand-in is no real value, so what follows from one proves nothing.
        let has_stand_ins = self.given.has_argument || !self.given.variables.is_empty();
        if has_stand_ins || !symptoms.is_crash() && asks_for_something(symptoms) {
            return None;
        }
        let mut lines = vec!["It stops, and no variable or argument changes that:".into()];
        let words = symptoms.last_words();
        let mut blockers = symptoms.blockers();
        blockers.retain(|blocker| !words.iter().any(|line| line.contains(blocker)));
        lines.extend(blockers.into_iter().chain(words));
        Some(lines)
    }

    /// The flags that give the server what it wants, and what follows them on a command line.
    pub fn cure(&self) -> (Vec<[String; 2]>, Vec<String>) {
        let variables = self.given.variables.iter();
        let mut flags: Vec<_> = variables.map(MissingVariable::flag).collect();
        let (symptoms, has_stopped) = (&self.last.symptoms, self.last.tools.is_none());
        if has_stopped {
            let denied = symptoms.denied_addresses().into_iter();
            flags.extend(denied.map(|rule| ["--net".into(), rule]));
            if symptoms.asks_for_folder() && !self.given.has_argument {
                flags.push(["--dir".into(), "PATH:rw".into()]);
            }
        }
        let mut args = Vec::new();
        if self.given.has_argument
            || has_stopped && flags.is_empty() && symptoms.asks_for_argument()
        {
            args = vec!["--".into(), "ARGUMENTS".into()];
        }
        (flags, args)
    }

    fn stand_ins(&self) -> String {
        let variables = self.given.variables.iter().map(MissingVariable::name);
        let argument = self.given.has_argument.then_some("an argument");
        variables.chain(argument).collect::<Vec<_>>().join(", ")
    }
}

fn asks_for_something(symptoms: &Symptoms) -> bool {
    symptoms.asks_for_argument()
        || symptoms.asks_for_folder()
        || symptoms.asks_for_setting()
        || !symptoms.denied_addresses().is_empty()
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(words) = &self.first_words {
            f.write_str("It did not start with nothing allowed, and said:")?;
            for line in words {
                write!(f, "\n  {line}")?;
            }
            f.write_str("\n")?;
        }
        let (symptoms, stand_ins) = (&self.last.symptoms, self.stand_ins());
        let Some(tools) = self.last.tools else {
            if !stand_ins.is_empty() {
                write!(f, "It gets further with {stand_ins}. ")?;
            }
            return f.write_str("Only your own settings can show whether it works");
        };
        let plural = if tools == 1 { "" } else { "s" };
        if stand_ins.is_empty() {
            write!(f, "It starts, and lists {tools} tool{plural}")?;
        } else {
            write!(
                f,
                "With {stand_ins} it starts, and lists {tools} tool{plural}"
            )?;
        }
        for blocker in symptoms.blockers() {
            write!(f, "\nnote: {blocker}")?;
        }
        for rule in symptoms.denied_addresses() {
            write!(f, "\nnote: as it started, it tried to reach {rule}")?;
        }
        let mut keys = symptoms.looked_for();
        keys.retain(MissingVariable::is_secret);
        for key in keys {
            let (name, flag) = (key.name(), key.flag().join(" "));
            write!(f, "\nnote: it looked for {name}. To give it:  {flag}")?;
        }
        Ok(())
    }
}
