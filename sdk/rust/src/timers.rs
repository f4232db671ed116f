//! Durable timers, which call an [`on_timer`](crate::on_timer) handler with their payload.
//!
//! [`after`], [`at`], [`every`] and [`cron`] set a new timer for the plugin's only timer handler, and return its
//! name. A [`Timer`] can choose the name and the handler.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::{
    Result, clock,
    export::handler,
    exports::describe::HandlerKind,
    host::timers::{self, Schedule},
};

/// The timer that is firing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fired {
    pub name: String,
    /// When it was due, which after downtime may be long ago.
    pub due: SystemTime,
}

pub fn after(delay: Duration, payload: &(impl Serialize + ?Sized)) -> Result<String> {
    Timer::after(delay).set(payload)
}

pub fn at(time: SystemTime, payload: &(impl Serialize + ?Sized)) -> Result<String> {
    Timer::at(time).set(payload)
}

/// Each call adds a timer. In `on_start`, which runs many times, use a named [`Timer`].
pub fn every(interval: Duration, payload: &(impl Serialize + ?Sized)) -> Result<String> {
    Timer::every(interval).set(payload)
}

/// Each call adds a timer. In `on_start`, which runs many times, use a named [`Timer`].
pub fn cron(expression: &str, zone: &str, payload: &(impl Serialize + ?Sized)) -> Result<String> {
    Timer::cron(expression, zone).set(payload)
}

pub fn cancel(name: &str) -> Result<()> {
    Ok(timers::cancel(name)?)
}

#[must_use = "nothing happens without `set`"]
pub struct Timer {
    schedule: Schedule,
    name: Option<String>,
    handler: Option<String>,
}

impl Timer {
    fn new(schedule: Schedule) -> Self {
        Self {
            schedule,
            name: None,
            handler: None,
        }
    }

    pub fn after(delay: Duration) -> Self {
        Self::new(Schedule::After(clock::millis(delay)))
    }

    pub fn at(time: SystemTime) -> Self {
        Self::new(Schedule::At(clock::millis_since_1970(time)))
    }

    /// The interval is at least 100 ms.
    pub fn every(interval: Duration) -> Self {
        Self::new(Schedule::Every(clock::millis(interval)))
    }

    /// Five fields from minute to weekday, or six with seconds first, in an IANA zone such as `Europe/Paris`.
    pub fn cron(expression: &str, zone: &str) -> Self {
        Self::new(Schedule::Cron(timers::CronSchedule {
            expression: expression.into(),
            zone: zone.into(),
        }))
    }

    /// Replaces the timer of this name. A repeating timer that is set again, unchanged, keeps its next firing.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Needed when the plugin has several timer handlers.
    pub fn handler(self, name: impl Into<String>) -> Self {
        Self {
            handler: Some(name.into()),
            ..self
        }
    }

    /// Sets the timer when the call commits, and returns its name. Pass `&()` for no payload.
    pub fn set(self, payload: &(impl Serialize + ?Sized)) -> Result<String> {
        Ok(timers::set(&timers::Timer {
            name: self.name,
            handler: handler::choose(&HandlerKind::Timer, self.handler.as_deref())?.into(),
            schedule: self.schedule,
            payload: serde_json::to_string(payload)?,
        })?)
    }
}
