//! The supervisors on this host that serve a lasting subscriber, and so may become its resident.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use vivarium_store::SubscriberId;

use crate::backend::relay::supervisor::Supervisor;

/// The newest supervisor comes last. Sessions join and residents begin under one lock, so neither
/// starts a server that the other has.
#[derive(Default)]
pub(super) struct Roster(Mutex<Vec<Weak<Supervisor>>>);

impl Roster {
    /// Gives the resident that has been lent to the session of `own`, or else `own`.
    pub fn join(&self, own: &Arc<Supervisor>) -> Arc<Supervisor> {
        let (mut all, client) = (self.0.lock(), own.attachment.client());
        let mut supervisors = all.iter().filter_map(Weak::upgrade);
        if let Some(lent) = supervisors.find(|it| it.attachment.lend(&client)) {
            if let Some(server) = lent.running() {
                server.meet_client();
            }
            return lent;
        }
        all.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(own));
        all.push(Arc::downgrade(own));
        own.clone()
    }

    /// The supervisors of open sessions that are not residents, newest first.
    pub fn copies(&self) -> Vec<Arc<Supervisor>> {
        copies(&self.0.lock()).collect()
    }

    /// The subscriber's newest copy whose session is new or in use. Few HTTP clients end their
    /// sessions, so an idle one may have been left long ago.
    pub fn contender(&self, subscriber: Option<&SubscriberId>) -> Option<Arc<Supervisor>> {
        copies(&self.0.lock()).find(|copy| {
            let client = copy.attachment.client();
            copy.attachment.subscriber().as_ref() == subscriber
                && (client.is_new() || !client.binding.agent.is_idle())
        })
    }

    /// Has `settle` make a resident of the subscriber's newest copy, or of a supervisor of its own
    /// if it is given none.
    pub fn promote(
        &self,
        subscriber: Option<&SubscriberId>,
        settle: impl FnOnce(Option<Arc<Supervisor>>) -> Arc<Supervisor>,
    ) -> Arc<Supervisor> {
        let mut all = self.0.lock();
        let copy = copies(&all).find(|copy| copy.attachment.subscriber().as_ref() == subscriber);
        let is_listed = copy.is_some();
        let supervisor = settle(copy);
        if !is_listed {
            all.retain(|it| it.strong_count() > 0);
            all.push(Arc::downgrade(&supervisor));
        }
        supervisor
    }
}

fn copies(all: &[Weak<Supervisor>]) -> impl Iterator<Item = Arc<Supervisor>> {
    let supervisors = all.iter().rev().filter_map(Weak::upgrade);
    supervisors.filter(|it| !it.attachment.is_kept() && !it.attachment.client().is_closed())
}
