//! Hosts take turns to have locks in a server's home. A turn begins with all that the others have
//! saved and ends with a save, so a database there is used as it would be on one disk.

use std::{sync::Weak, time::Duration};

use vivarium_sandbox::LockGate;
use vivarium_store::{Lease, Scope, Take};

use super::home::WorkingCopy;

const LEASE: &str = "home";
/// How often a host asks whether the turn is free.
const RETRY: Duration = Duration::from_millis(20);
/// A turn lasts this long past its last lock, so that a run of statements needs only one.
const QUIET: Duration = Duration::from_millis(100);

struct Turn<'a>(&'a Scope, Lease);

pub(super) async fn take_turns(copy: Weak<WorkingCopy>, scope: Scope, gate: LockGate) {
    loop {
        gate.wanted().await;
        if let Ok(Some(lease)) = scope.acquire(LEASE, Take::IfFree).await {
            let _turn = Turn(&scope, lease);
            let is_current = match copy.upgrade() {
                Some(copy) => copy.catch_up().await.is_ok(),
                None => return,
            };
            if is_current {
                gate.open_until_quiet(QUIET).await;
            }
            if let Some(copy) = copy.upgrade() {
                copy.save_rest().await;
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.release(&self.1);
    }
}
