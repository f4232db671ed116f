use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Enclosure, Level, call::MAX_REFUSALS};

/// The tasks that work for one call. The call has not ended until they have.
#[derive(Default)]
pub(crate) struct Io {
    tasks: Option<(TaskTracker, CancellationToken)>,
    notes: Option<Notes>,
    are_notes_shared: bool,
}

impl Io {
    /// For tasks that must run on the tracker, and stop when the token is cancelled.
    pub fn tasks(&mut self) -> &(TaskTracker, CancellationToken) {
        self.tasks.get_or_insert_with(Default::default)
    }

    pub fn notes(&mut self) -> Notes {
        self.notes.get_or_insert_default().clone()
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        self.notes
            .take_if(|_| !self.are_notes_shared)
            .map(|notes| notes.take())
            .unwrap_or_default()
    }

    /// For a call whose refusals are read while it runs. All of them go here.
    pub fn share_notes(&mut self, notes: Notes) {
        (self.notes, self.are_notes_shared) = (Some(notes), true);
    }

    pub fn shared_notes(&self) -> Option<Notes> {
        self.notes.clone().filter(|_| self.are_notes_shared)
    }

    /// Runs work that cannot be taken back halfway, even if the call is stopped.
    pub fn see_through<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tasks().0.spawn(work)
    }

    pub async fn end(&mut self) {
        if let Some((tracker, cancel)) = self.tasks.take() {
            cancel.cancel();
            tracker.close();
            tracker.wait().await;
        }
    }
}

/// What went wrong in a call's tasks, which cannot reach the call itself. It joins the call's
/// refusals at the end.
#[derive(Clone, Default)]
pub struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.0.lock())
    }

    /// Also logs it, if it is news.
    pub fn add(&self, enclosure: &Enclosure, text: String) {
        let mut notes = self.0.lock();
        if !notes.contains(&text) {
            enclosure.log(Level::Warning, &text);
            if notes.len() < MAX_REFUSALS {
                notes.push(text);
            }
        }
    }
}
