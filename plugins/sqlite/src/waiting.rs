//! Waiting for other programs' locks.

use std::{
    thread,
    time::{Duration, Instant},
};

use vivarium_sdk::{Context as _, Error, ErrorKind, Result, settings};

/// Short, since a busy writer leaves only short gaps.
const PAUSE: Duration = Duration::from_millis(2);

/// How long to wait for one lock.
#[derive(Clone, Copy)]
pub struct Timeout(Duration);

impl Timeout {
    pub fn from_settings() -> Result<Self> {
        Ok(Self(
            Duration::try_from_secs_f64(settings::parse("wait_seconds")?)
                .context("The setting `wait_seconds`")?,
        ))
    }

    /// Tries until there is a result. None if the time runs out first.
    pub fn retry<T>(self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let mut first_failure = None;
        loop {
            if let Some(made) = attempt()? {
                return Ok(Some(made));
            }
            // The first attempt does not count, since a long read may have been spoilt by another program's arrival.
            if first_failure.get_or_insert_with(Instant::now).elapsed() > self.0 {
                return Ok(None);
            }
            thread::sleep(PAUSE * 5);
        }
    }

    /// For SQLite, which passes the number of times that it has waited for this lock, and waits again on true.
    pub fn busy_handler(self) -> impl FnMut(i32) -> bool + Send + 'static {
        let mut began = Instant::now();
        move |times| {
            if times == 0 {
                began = Instant::now();
            }
            thread::sleep(PAUSE);
            began.elapsed() <= self.0
        }
    }
}

pub fn busy() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "Another program is using the database. Try again when it has finished",
    )
}
