//! A cancellation token that every call can afford to check.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio_util::sync::CancellationToken;

/// Asking a token whether it is cancelled takes its lock, for which a deployment's calls would
/// contend. This answers from a flag.
#[derive(Default)]
pub(crate) struct StopSignal {
    is_raised: AtomicBool,
    token: CancellationToken,
}

impl StopSignal {
    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
        self.token.cancel();
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(SeqCst)
    }

    /// A token that is cancelled when the signal is raised. Do not cancel it yourself.
    pub fn token(&self) -> &CancellationToken {
        &self.token
    }
}
