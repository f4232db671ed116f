//! What the servers of one deployment, and those of one host, have in common.

use std::{
    convert::Infallible,
    future::ready,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use tokio::sync::Semaphore;
use vivarium_policy::Limit;
use vivarium_store::Scratch;

use super::{
    home::Home,
    slots::{Holders, ServerSlots},
};
use crate::{deployment::Context, sharing::WeakMap};

pub(crate) struct HostServers {
    scratch: Arc<Scratch>,
    by_tenant: WeakMap<String, Holders>,
}

pub(crate) struct Servers {
    pub(super) slots: ServerSlots,
    pub(super) home: Home,
    /// Has a permit for each request that may be open to a remote server.
    pub(super) remote_calls: Arc<Semaphore>,
    are_always_asked: AtomicBool,
}

impl HostServers {
    pub fn new(data: &Path) -> Self {
        Self {
            scratch: Scratch::open(data),
            by_tenant: WeakMap::default(),
        }
    }

    pub async fn of_deployment(&self, tenant: &str, context: &Arc<Context>) -> Servers {
        let fresh = ready(Ok::<_, Infallible>(Arc::default()));
        let Ok(of_tenant) = self.by_tenant.get_or_make(tenant.into(), fresh).await;
        Servers {
            slots: ServerSlots::new(&context.limits, of_tenant),
            home: Home::new(context, &self.scratch),
            remote_calls: Arc::new(Semaphore::new(context.limits.size(Limit::Instances))),
            are_always_asked: AtomicBool::new(false),
        }
    }
}

impl Servers {
    /// Has no handshake or list answered from the store.
    pub fn ask_always(&self) {
        self.are_always_asked.store(true, SeqCst);
    }

    pub(super) fn are_always_asked(&self) -> bool {
        self.are_always_asked.load(SeqCst)
    }
}
