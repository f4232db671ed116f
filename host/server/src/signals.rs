//! The signals that stop a host, and the one that reloads it.

use std::{
    io::{self, IsTerminal as _},
    process::ExitCode,
};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Listens for Ctrl-C and for SIGTERM.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for either signal, and returns the status by which shells report it.
    pub async fn next(&mut self) -> ExitCode {
        tokio::select! {
            _ = self.interrupt.recv() => ExitCode::from(130),
            _ = self.terminate.recv() => ExitCode::from(143),
        }
    }
}

/// Listens for SIGHUP.
pub(crate) struct Hangups {
    signal: Signal,
    had_terminal: bool,
}

impl Hangups {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            signal: signal(SignalKind::hangup())?,
            had_terminal: io::stderr().is_terminal(),
        })
    }

    /// Waits for the signal. Returns true if it asks for a reload, and false if it says that the
    /// terminal has gone.
    pub async fn next(&mut self) -> bool {
        self.signal.recv().await.is_some() && self.had_terminal == io::stderr().is_terminal()
    }
}
