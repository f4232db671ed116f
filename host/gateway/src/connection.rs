//! Whom a connection counts against, on a host that has tenants.

use std::sync::Arc;

use axum::{body::HttpBody as _, http::request::Parts, response::Response};
use parking_lot::Mutex;
use vivarium_policy::{LimitReached, Limits};
use vivarium_quota::{Account, ConnectionSlot, Held};

use crate::{metered::StreamMeter, unauthenticated::Unauthenticated};

/// The counts of one connection. Each of its requests carries this as an extension.
pub(crate) struct Connection {
    state: Mutex<State>,
    meter: Arc<StreamMeter>,
}

struct State {
    /// This is `None` once a request has shown a credential.
    unauthenticated: Option<Unauthenticated>,
    slot: Option<ConnectionSlot>,
    /// The largest head of a request stays counted, since the HTTP library keeps its buffer.
    head: Option<Held>,
    /// The tenant whose admin API or console the latest request was for.
    administered: Option<Arc<Account>>,
}

impl Connection {
    pub fn new(unauthenticated: Unauthenticated) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                unauthenticated: Some(unauthenticated),
                slot: None,
                head: None,
                administered: None,
            }),
            meter: Arc::default(),
        })
    }

    /// Returns `None` where the host has no tenants.
    pub fn of(request: &Parts) -> Option<&Self> {
        request.extensions.get::<Arc<Self>>().map(Arc::as_ref)
    }

    pub fn meter(&self) -> &Arc<StreamMeter> {
        &self.meter
    }

    /// Makes the connection wait for its client for as long as these limits say.
    pub fn apply_limits(&self, limits: &Limits) {
        self.meter.apply_limits(limits);
    }

    pub fn mark_authenticated(&self) {
        self.state.lock().unauthenticated = None;
    }

    pub fn is_counted_for(&self, account: &Account) -> bool {
        let state = self.state.lock();
        state
            .slot
            .as_ref()
            .is_some_and(|slot| slot.is_of(&account.traffic))
    }

    /// Counts the connection, and the head of this request, against a tenant. Behind a proxy one
    /// connection carries many tenants' requests, and counts for the latest.
    pub fn count_for(&self, account: &Account, request: &Parts) -> Result<(), LimitReached> {
        let is_counted = self.is_counted_for(account);
        let mut state = self.state.lock();
        if !is_counted {
            state.slot = Some(account.traffic.take_connection()?);
            state.head = None;
            state.unauthenticated = None;
        }
        let bytes = head_bytes(request);
        if bytes <= Held::FREE {
            return Ok(());
        }
        // The library's buffer grows by doubling.
        state
            .head
            .get_or_insert_with(|| account.hold())
            .cover(2 * bytes)
    }

    /// Counts the connection among a tenant's admin connections, if there is room among them.
    pub fn count_for_admin(&self, account: &Account) {
        if let Some(slot) = account.admin.take_connection() {
            let mut state = self.state.lock();
            state.slot = Some(slot);
            state.unauthenticated = None;
        }
    }

    /// Notes the tenant whose admin API or console the current request is for, if any.
    pub fn set_administered(&self, account: Option<Arc<Account>>) {
        self.state.lock().administered = account;
    }

    /// Returns the tenant that this response counts against, if it is a large admin answer.
    pub fn take_administered(&self, response: &Response) -> Option<Arc<Account>> {
        if response.body().size_hint().exact()? <= Held::FREE as u64 {
            return None;
        }
        self.state.lock().administered.take()
    }
}

fn head_bytes(request: &Parts) -> usize {
    let target = request
        .uri
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    let headers = request
        .headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len());
    target + headers.sum::<usize>()
}
