//! Where each backend has its plugin's channels.

use vivarium_policy::{HandlerKind, Permit};
use vivarium_sandbox::DeclaredChannel;
use vivarium_store::{Result, SubscriberId, Transaction};

use crate::{
    delivery::{Descriptors, ServerChannels},
    deployment::Release,
};

/// Reads the channels that a subscriber is shown under a permit.
pub(crate) async fn channels(
    release: &Release,
    subscriber: &SubscriberId,
    permit: &Permit,
    transaction: &mut Transaction,
) -> Result<Descriptors> {
    if release.profile.is_relayed() {
        return ServerChannels::shown_to(subscriber, transaction).await;
    }
    let mut visible = Descriptors::new();
    for (id, channel) in DeclaredChannel::all(transaction).await? {
        let handler = release
            .surface
            .handler(HandlerKind::Channel, &channel.handler);
        if handler.is_some_and(|handler| permit.enables(handler.feature_set.as_deref())) {
            visible.insert(id, channel.descriptor);
        }
    }
    Ok(visible)
}
