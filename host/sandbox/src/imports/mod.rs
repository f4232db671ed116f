//! What a guest may call, one module for each imported interface. Each function checks, then acts.

pub(crate) mod ask;
pub(crate) mod attachment;
pub(crate) mod blobs;
mod call;
pub(crate) mod changes;
pub(crate) mod channels;
pub(crate) mod config;
mod events;
pub(crate) mod filesystem;
pub(crate) mod http;
pub(crate) mod inference;
pub(crate) mod locks;
pub(crate) mod network;
pub(crate) mod offering;
pub(crate) mod requests;
mod settings;
pub(crate) mod sockets;
mod store;
pub(crate) mod timers;

use serde::Serialize;
use vivarium_policy::{Destination, Handler};
use vivarium_store::{Due, JobKind, NewJob};

use crate::{Failure, guest::Guest};

impl Guest {
    /// Makes a job that will reach this handler on behalf of the call's caller. Its body is stored
    /// as JSON.
    fn job(
        &mut self,
        kind: JobKind,
        name: Option<String>,
        handler: &Handler,
        body: &impl Serialize,
        due: Due,
    ) -> NewJob {
        NewJob {
            kind,
            name: name.unwrap_or_else(vivarium_store::random_id),
            feature_set: handler.feature_set.as_deref().unwrap_or_default().into(),
            owner: self.call().caller.as_deref().cloned(),
            body: vivarium_protocol::json::to_string(body).into_bytes(),
            due,
            keep_if_same: false,
        }
    }

    /// Refuses now an address that the host would refuse to dial later.
    fn check_url(&mut self, url: &str) -> Result<(), Failure> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Failure::invalid(format!("{url:.200} is not an address: {cause}"))
        };
        let parsed = url.parse().map_err(|error| invalid(&error))?;
        let destination = Destination::of(&parsed).map_err(|error| invalid(&error))?;
        self.call()
            .permit
            .require_destination(&destination)
            .map_err(|denial| self.refuse(denial))
    }
}
