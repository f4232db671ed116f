//! A measured figure, and the bound that it must keep.

use std::fmt;

pub struct Target {
    work: String,
    measured: f64,
    bound: f64,
    is_floor: bool,
    /// Written straight after each number, as in `×` or ` MiB`.
    unit: &'static str,
}

impl Target {
    pub fn at_least(
        work: impl Into<String>,
        measured: f64,
        bound: f64,
        unit: &'static str,
    ) -> Self {
        Self {
            work: work.into(),
            measured,
            bound,
            is_floor: true,
            unit,
        }
    }

    pub fn at_most(work: impl Into<String>, measured: f64, bound: f64, unit: &'static str) -> Self {
        Self {
            work: work.into(),
            measured,
            bound,
            is_floor: false,
            unit,
        }
    }

    pub fn is_met(&self) -> bool {
        self.measured.is_finite()
            && if self.is_floor {
                self.measured >= self.bound
            } else {
                self.measured <= self.bound
            }
    }
}

/// A row of a Markdown table.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            work,
            measured,
            bound,
            unit,
            ..
        } = self;
        let verdict = if self.is_met() { "met" } else { "MISSED" };
        let side = if self.is_floor { "at least" } else { "at most" };
        let decimals = [100.0, 10.0, 1.0]
            .into_iter()
            .filter(|&size| measured.abs() < size)
            .count();
        write!(
            f,
            "| {verdict:<6} | {work} | {measured:.decimals$}{unit} | {side} {bound}{unit} |"
        )
    }
}
