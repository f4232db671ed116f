//! Whose copy of a relayed server each callback gets its events from.

use vivarium_policy::Grant;
use vivarium_store::{Result, SubscriberId};

use super::{Callbacks, delivery_id, subscription::Subscription};

impl Callbacks {
    /// Leaves in `grants` the subscribers that need a server of their own, so that no callback gets
    /// the same news from two. A subscription shares its client's server. The delivery has one only
    /// while none of the callers that it names has a grant that `takes_events`.
    pub(crate) async fn keep_sources(
        &self,
        grants: &mut Vec<(Option<SubscriberId>, Grant)>,
        takes_events: impl Fn(&Grant) -> bool,
    ) -> Result<()> {
        for callback in self.shared.context.scope.callbacks().await? {
            if let Some(Subscription { key, .. }) = Subscription::of(&callback) {
                grants.retain(|(id, _)| id.as_ref() != Some(&callback.id));
                let client = Some(SubscriberId {
                    identity: key.identity,
                    name: key.subscriber,
                });
                if grants.iter().all(|(id, _)| *id != client) {
                    grants.push((client, Grant::Plain));
                }
            }
        }
        let (spec, delivery) = (self.spec(), delivery_id());
        let needs_its_own = spec.delivery.target().is_some_and(|target| {
            let is_named = |id: &SubscriberId| *id != delivery && target.names(&id.identity);
            let mut grants = grants.iter();
            !grants.any(|(id, grant)| id.as_ref().is_some_and(is_named) && takes_events(grant))
        });
        grants.retain(|(id, _)| needs_its_own || id.as_ref() != Some(&delivery));
        Ok(())
    }
}
