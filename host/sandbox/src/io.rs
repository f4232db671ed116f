//! The tasks that do a call's I/O, and what they have to report.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{DeploymentContext, call::MAX_REFUSALS};

/// The tasks that work for one call. The call has not ended until they have.
#[derive(Default)]
pub(crate) struct Io {
    tasks: Option<(TaskTracker, CancellationToken)>,
    refusals: Option<Refusals>,
    are_refusals_shared: bool,
}

impl Io {
    /// The call's tasks must run on this tracker, and stop when this token is cancelled.
    pub fn tasks(&mut self) -> &(TaskTracker, CancellationToken) {
        self.tasks.get_or_insert_with(Default::default)
    }

    pub fn refusals(&mut self) -> Refusals {
        self.refusals.get_or_insert_default().clone()
    }

    /// Takes what the tasks have reported, unless someone else reads that.
    pub fn take_refusals(&mut self) -> Vec<String> {
        if !self.are_refusals_shared
            && let Some(refusals) = self.refusals.take()
        {
            return refusals.take();
        }
        Vec::new()
    }

    /// Sends all of the call's refusals to a list that is read while the call runs.
    pub fn share_refusals(&mut self, refusals: Refusals) {
        self.refusals = Some(refusals);
        self.are_refusals_shared = true;
    }

    pub fn shared_refusals(&self) -> Option<Refusals> {
        if self.are_refusals_shared {
            self.refusals.clone()
        } else {
            None
        }
    }

    /// Runs work that cannot be taken back halfway, even if the call is stopped.
    pub fn run_to_completion<T: Send + 'static>(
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

/// What went wrong in a call's tasks, which cannot reach the call itself. These join the call's own
/// refusals at its end.
#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<Vec<String>>>);

impl Refusals {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.0.lock())
    }

    /// Keeps and logs a refusal, unless the same one is kept already.
    pub fn add(&self, context: &DeploymentContext, text: String) {
        let mut refusals = self.0.lock();
        if !refusals.contains(&text) {
            context.log_refusal(&text);
            if refusals.len() < MAX_REFUSALS {
                refusals.push(text);
            }
        }
    }
}
