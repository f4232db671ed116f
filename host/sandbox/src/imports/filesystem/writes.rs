//! One instance's changes to its folders, and waiting for room for them.

use std::sync::{Arc, atomic::AtomicBool};

use futures_util::{FutureExt as _, future::BoxFuture};
use parking_lot::Mutex;
use rustix::io::Errno;
use vivarium_policy::{LimitReached, Quota};
use vivarium_quota::Account;
use vivarium_store::Error;

use super::{
    Problem,
    growth::{Growth, Need, Promise},
};

/// What an instance has done to its folders in this call. Streams add to it too, since they cannot
/// reach the call.
pub(super) struct Writes {
    /// This is `None` if no folder is writable.
    pub growth: Option<Arc<Growth>>,
    /// The refusals for a change that the limit, or the tenant's quota, has no room for.
    limit: LimitReached,
    quota: LimitReached,
    pub has_changed: AtomicBool,
    /// Why a stream could not write, until the call has been told.
    pub refusal: Mutex<Option<LimitReached>>,
}

impl Writes {
    pub fn new(growth: Option<Arc<Growth>>, limit: LimitReached, account: &Account) -> Self {
        Self {
            growth,
            limit,
            quota: Quota::Storage.reached(account.quota(Quota::Storage)),
            has_changed: false.into(),
            refusal: Mutex::default(),
        }
    }

    /// Runs a change again until the room that it needs has been reserved, or refused.
    pub async fn with_room<T: Send>(
        &self,
        mut change: impl FnMut() -> Result<T, Problem> + Send,
    ) -> Result<T, Problem> {
        let mut done = change();
        while let Err(Problem::Unreserved(need)) = done {
            let _room = self.make_room(need).await?;
            done = change();
        }
        done
    }

    /// Reserves room for a change. This begins at once, whether or not the future is polled.
    pub fn make_room(&self, need: Need) -> BoxFuture<'static, Result<Promise, Problem>> {
        let making = self.growth.as_ref().map(|growth| growth.make_room(need));
        let (limit, quota) = (self.limit, self.quota);
        let made = async move {
            let making = making.ok_or(Errno::ROFS)?;
            match making.await.unwrap_or(Err(Error::Closed)) {
                Ok(room) => room.ok_or(Problem::Limit(limit)),
                Err(Error::Limit(_)) => Err(Problem::Limit(quota)),
                Err(Error::Full) => Err(Errno::NOSPC.into()),
                Err(error) => {
                    tracing::error!("Cannot count a write to a folder: {error}");
                    Err(Errno::IO.into())
                }
            }
        };
        made.boxed()
    }
}
