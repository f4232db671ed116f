//! Hands a remote server's messages to the host, within its limits and at a bounded pace.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use vivarium_policy::{Limit, LimitReached};
use vivarium_quota::Held;
use vivarium_sandbox::server::{Purpose, ServerOutput};

use crate::backend::relay::link::Link;

/// A guest's flood is paid for with its own CPU time, but a remote server's is not. So one link
/// reads only this many units a second, beside what its own requests have earned.
const UNITS_A_SECOND: usize = 2000;
/// A message is a unit, and so is each of these in its size.
const UNIT_BYTES: usize = 16 << 10;
/// What one request to the server earns, which is enough for its answer.
const EARNED_UNITS: usize = 4;

pub(super) struct Output {
    link: Arc<Link>,
    sender: mpsc::Sender<ServerOutput>,
    /// When the present second ends, and the bytes that have been read in it.
    pace: Mutex<(Instant, usize)>,
}

impl Output {
    pub fn new(link: &Arc<Link>, sender: mpsc::Sender<ServerOutput>) -> Self {
        Self {
            link: link.clone(),
            sender,
            pace: Mutex::new((Instant::now(), 0)),
        }
    }

    pub fn note_sent(&self, purpose: Purpose) {
        if let Purpose::Request(_) = purpose {
            let (_, read) = &mut *self.pace.lock();
            *read = read.saturating_sub(EARNED_UNITS * UNIT_BYTES);
        }
    }

    pub fn note_read(&self, bytes: usize) {
        let ((until, read), now) = (&mut *self.pace.lock(), Instant::now());
        if now >= *until {
            (*until, *read) = (now + Duration::from_secs(1), 0);
        }
        *read += bytes;
    }

    /// Waits until the server may be read again.
    pub async fn keep_pace(&self) {
        let (until, read) = *self.pace.lock();
        if read > UNITS_A_SECOND * UNIT_BYTES {
            sleep_until(until).await;
        }
    }

    /// Counts a message that has come this far. While the tenant has no room, the server is kept
    /// waiting for a time.
    pub async fn make_room(&self, held: &mut Held, bytes: usize) -> Result<(), LimitReached> {
        let limits = self.link.permit().limits();
        if bytes > limits.size(Limit::ResultSize) {
            return Err(limits.reached(Limit::ResultSize));
        }
        let patience = limits.time(Limit::HandshakeTime);
        held.cover_within(bytes, patience).await
    }

    /// Waits until the host can take a message. It is safe to cancel.
    pub async fn reserve(&self) -> Slot<'_> {
        self.keep_pace().await;
        Slot(self, self.sender.reserve().await.ok())
    }

    /// Fails a request, unless it has been answered.
    pub async fn fail(&self, id: u64, why: String) {
        let _ = self.sender.send(ServerOutput::Ended(id, why)).await;
    }
}

/// Room for one message. It has no permit once the host has stopped reading.
pub(super) struct Slot<'a>(&'a Output, Option<mpsc::Permit<'a, ServerOutput>>);

impl Slot<'_> {
    /// `during` is the request on whose response the message came.
    pub fn send(self, text: String, during: Option<u64>) {
        let Self(output, Some(permit)) = self else {
            return;
        };
        output.note_read(UNIT_BYTES);
        let limits = output.link.permit().limits();
        permit.send(if text.len() > limits.size(Limit::ResultSize) {
            ServerOutput::TooLarge(text, limits.reached(Limit::ResultSize))
        } else {
            let held = output.link.account().owe(text.len());
            ServerOutput::Message { text, during, held }
        });
    }
}
