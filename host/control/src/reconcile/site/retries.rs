//! When a site that could not follow its plan tries again.

use std::time::Duration;

use vivarium_protocol::Digest;

use crate::{Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Retries {
    /// The number of failures in a row.
    failures: u32,
    /// The pause that a failed compile has just asked for, which takes the place of the usual one.
    compiler_pause: Option<Duration>,
    /// An upgrade that cannot compile, and why.
    uncompilable: Option<(Digest, String)>,
}

impl Retries {
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Fails as the compiler did before, so that each later change to the deployment does not run
    /// it again.
    pub fn require_compilable(&self, plugin: &Digest) -> Result<()> {
        match &self.uncompilable {
            Some((uncompilable, why)) if uncompilable == plugin => Err(Error::invalid(why)),
            _ => Ok(()),
        }
    }

    /// Records a failed compile. With no pause, the plugin is not compiled again.
    pub fn note_failed_compile(&mut self, plugin: Digest, why: String, pause: Option<Duration>) {
        self.compiler_pause = pause;
        self.uncompilable = pause.is_none().then_some((plugin, why));
    }

    /// Lets any plugin be compiled again, since a deployment that stops may start under other
    /// limits.
    pub fn forget_compiles(&mut self) {
        self.uncompilable = None;
    }

    /// Counts an attempt, and says when to make the next. There is no next one after a success, or
    /// if only a change can help.
    pub fn pause_after(&mut self, failure: Option<&Error>) -> Option<Duration> {
        let Some(failure) = failure else {
            *self = Self::default();
            return None;
        };
        let pause = self.compiler_pause.take().unwrap_or(backoff(self.failures));
        self.failures = self.failures.saturating_add(1);
        is_transient(failure).then_some(pause)
    }
}

/// The pause after a failure that followed `earlier` others: one second, doubling to half a minute.
pub(super) fn backoff(earlier: u32) -> Duration {
    LONGEST_PAUSE.min(Duration::from_secs(1 << earlier.min(8)))
}

fn is_transient(failure: &Error) -> bool {
    match failure {
        Error::Store(vivarium_store::Error::Closed) => false,
        Error::Store(_) | Error::Host(_) | Error::Unavailable(_) => true,
        _ => false,
    }
}
