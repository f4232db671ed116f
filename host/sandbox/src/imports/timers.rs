use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use serde::{Deserialize, Serialize};
use vivarium_policy::{HandlerKind, Name};
use vivarium_store::{Due, JobKind, Millis, NewJob};

use crate::{
    Failure,
    bindings::timers::{self, Schedule},
    guest::Guest,
};

const MIN_PERIOD_MS: u64 = 100;
const CENTURY_MS: u64 = 100 * 366 * 86_400_000;
const MAX_PAYLOAD_BYTES: usize = 64 * 1024;
const MAX_CRON_BYTES: usize = 256;

/// The stored body of a timer.
#[derive(Serialize, Deserialize)]
pub struct TimerJob {
    pub handler: Name,
    pub payload: String,
    repeat: Option<Repeat>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Repeat {
    Every(u64),
    Cron { expression: String, zone: String },
}

impl TimerJob {
    /// Returns the firing after the one that was due at `due`. Those that were missed are skipped.
    pub fn next(&self, due: Millis, now: Millis) -> Result<Option<Due>, Failure> {
        self.repeat
            .as_ref()
            .map(|repeat| repeat.next(due, now))
            .transpose()
    }
}

impl Repeat {
    fn next(&self, due: Millis, now: Millis) -> Result<Due, Failure> {
        match self {
            Self::Every(period) => {
                let late = u64::try_from(now - due)
                    .ok()
                    .filter(|late| late < period)
                    .unwrap_or(0);
                Ok(Due::In(Duration::from_millis(period - late)))
            }
            Self::Cron { expression, zone } => {
                let invalid = |cause: &dyn std::fmt::Display| {
                    Failure::invalid(format!(
                        "Bad cron schedule `{expression}` in {zone}: {cause}"
                    ))
                };
                let parser = CronParser::builder()
                    .seconds(Seconds::Optional)
                    .year(Year::Disallowed)
                    .build();
                let cron = parser.parse(expression).map_err(|error| invalid(&error))?;
                let after = jiff::Timestamp::from_second(now.max(due) / 1000)
                    .and_then(|time| time.in_tz(zone))
                    .map_err(|error| invalid(&error))?;
                let next = cron
                    .find_next_occurrence(&after, false)
                    .map_err(|error| invalid(&error))?;
                Ok(Due::At(next.timestamp().as_millisecond()))
            }
        }
    }
}

impl timers::Host for Guest {
    fn set(&mut self, timer: timers::Timer) -> Result<String, Failure> {
        let handler = self.handler(HandlerKind::Timer, &timer.handler)?;
        if timer.payload.len() > MAX_PAYLOAD_BYTES {
            return Err(Failure::invalid(format!(
                "A timer's payload has at most {MAX_PAYLOAD_BYTES} bytes"
            )));
        }
        let now = self.call().scope.now();
        let repeating = |repeat: Repeat| repeat.next(now, now).map(|due| (due, Some(repeat)));
        let (due, repeat) = match timer.schedule {
            Schedule::After(millis @ ..=CENTURY_MS) => (Due::At(now + millis as Millis), None),
            Schedule::At(millis) if millis <= CENTURY_MS + now.unsigned_abs() => {
                (Due::At(millis as Millis), None)
            }
            Schedule::Every(period @ MIN_PERIOD_MS..=CENTURY_MS) => {
                repeating(Repeat::Every(period))?
            }
            Schedule::Cron(cron) if cron.expression.len() + cron.zone.len() <= MAX_CRON_BYTES => {
                repeating(Repeat::Cron {
                    expression: cron.expression,
                    zone: cron.zone,
                })?
            }
            Schedule::Cron(_) => {
                return Err(Failure::invalid(format!(
                    "A cron schedule has at most {MAX_CRON_BYTES} bytes"
                )));
            }
            _ => {
                return Err(Failure::invalid(format!(
                    "A timer is due within a century, and repeats at most every {MIN_PERIOD_MS} ms"
                )));
            }
        };
        let keep_if_same = repeat.is_some();
        let body = TimerJob {
            handler: handler.name.clone(),
            payload: timer.payload,
            repeat,
        };
        let job = NewJob {
            keep_if_same,
            ..self.job(JobKind::Timer, timer.name, &handler, &body, due)
        };
        let name = job.name.clone();
        self.call().transaction.put_job(job)?;
        Ok(name)
    }

    fn cancel(&mut self, name: String) -> Result<(), Failure> {
        Ok(self.call().transaction.cancel_job(JobKind::Timer, &name)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(time: &str) -> Millis {
        time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn a_repeat_keeps_its_beat_and_skips_what_it_missed() {
        let wait = |now| match Repeat::Every(1000).next(5000, now) {
            Ok(Due::In(wait)) => wait.as_millis(),
            _ => panic!("not relative"),
        };
        assert_eq!([wait(5030), wait(9500), wait(0)], [970, 1000, 1000]);
    }

    #[test]
    fn cron_follows_its_zone_across_a_change_of_offset() {
        let daily = Repeat::Cron {
            expression: "0 9 * * *".into(),
            zone: "Europe/Paris".into(),
        };
        let due = millis("2026-03-28T08:00:00Z");
        assert!(
            matches!(daily.next(due, due + 20), Ok(Due::At(next)) if next == millis("2026-03-29T07:00:00Z"))
        );
    }
}
