//! Bounds the connections that nobody answers for, without ever turning a new one away.
//!
//! A connection waits here until a request on it shows a credential, and then takes a seat of that
//! tenant. When the lobby is full, the address that has most in it loses its oldest.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use axum::{
    body::HttpBody as _,
    http::{Method, StatusCode, request::Parts},
    response::Response,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use vivarium_control::{Control, Principal, Right};
use vivarium_policy::{LimitReached, Limits};
use vivarium_runtime::{Account, ConnectionSlot, Held};

use crate::{Failure, intake::Intake};

const ROOM: usize = 1024;
/// A refusal is held back for this long, so that a client which tries again at once cannot keep a
/// thread busy.
const REBUKE: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(crate) struct Lobby(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    count: usize,
    arrivals: u64,
}

/// One connection. Each of its requests carries it as an extension.
pub(crate) struct Visit {
    lobby: Lobby,
    ticket: (IpAddr, u64),
    seat: Mutex<Option<ConnectionSlot>>,
    /// Counts its largest head, since the HTTP library keeps the buffer for that.
    head: Mutex<Option<Held>>,
    /// The tenant whose admin API or console its latest request was for.
    administered: Mutex<Option<Arc<Account>>>,
    pub intake: Arc<Intake>,
    pub dismissed: CancellationToken,
}

impl Waiting {
    fn remove(&mut self, (address, number): (IpAddr, u64)) -> Option<CancellationToken> {
        let own = self.by_address.get_mut(&address)?;
        let dismissal = own.remove(&number)?;
        if own.is_empty() {
            self.by_address.remove(&address);
        }
        self.count -= 1;
        Some(dismissal)
    }

    fn dismiss_one(&mut self) -> Option<()> {
        let oldest = |(address, own): (&IpAddr, &BTreeMap<u64, _>)| {
            Some((own.len(), *address, *own.keys().next()?))
        };
        let crowds = self.by_address.iter().filter_map(oldest);
        let (_, address, number) =
            crowds.max_by_key(|&(size, _, number)| (size, std::cmp::Reverse(number)))?;
        self.remove((address, number))
            .map(|dismissal| dismissal.cancel())
    }
}

impl Lobby {
    pub fn enter(&self, address: IpAddr) -> Arc<Visit> {
        let (mut waiting, dismissed) = (self.0.lock(), CancellationToken::new());
        if waiting.count >= ROOM {
            waiting.dismiss_one();
        }
        (waiting.count, waiting.arrivals) = (waiting.count + 1, waiting.arrivals + 1);
        let number = waiting.arrivals;
        waiting
            .by_address
            .entry(address)
            .or_default()
            .insert(number, dismissed.clone());
        Arc::new(Visit {
            lobby: self.clone(),
            ticket: (address, number),
            seat: Mutex::default(),
            head: Mutex::default(),
            administered: Mutex::default(),
            intake: Arc::default(),
            dismissed,
        })
    }
}

impl Visit {
    fn of(request: &Parts) -> Option<&Self> {
        request.extensions.get::<Arc<Self>>().map(Arc::as_ref)
    }

    fn leave_lobby(&self) {
        self.lobby.0.lock().remove(self.ticket);
    }

    /// Behind a proxy one connection carries many tenants' requests, and counts for the latest.
    fn sit(&self, account: &Arc<Account>) -> Result<(), LimitReached> {
        let mut seat = self.seat.lock();
        if !seat
            .as_ref()
            .is_some_and(|seat| seat.is_of(&account.traffic))
        {
            *seat = Some(account.traffic.take_connection()?);
            *self.head.lock() = None;
            self.leave_lobby();
        }
        Ok(())
    }

    fn count_head(&self, request: &Parts, account: &Arc<Account>) -> Result<(), LimitReached> {
        let target = request
            .uri
            .path_and_query()
            .map_or(0, |target| target.as_str().len());
        let bytes = target
            + request
                .headers
                .iter()
                .map(|(name, value)| name.as_str().len() + value.len())
                .sum::<usize>();
        if bytes <= Held::FREE {
            return Ok(());
        }
        // The buffer grows by doubling.
        self.head
            .lock()
            .get_or_insert_with(|| account.hold())
            .cover(2 * bytes)
    }

    /// The tenant whose room for admin answers this one takes, if it is large and of that kind.
    pub fn administered_by(&self, response: &Response) -> Option<Arc<Account>> {
        response
            .body()
            .size_hint()
            .exact()
            .filter(|size| *size > Held::FREE as u64)?;
        self.administered.lock().take()
    }

    /// Has the request's connection wait for its client for as long as these limits say.
    pub fn follow(request: &Parts, limits: &Limits) {
        if let Some(visit) = Self::of(request) {
            visit.intake.follow(limits);
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.leave_lobby();
    }
}

impl crate::Shared {
    /// Charges a request, whose credential has been checked, to its tenant's `request-rate` and
    /// `connections`.
    pub(crate) async fn charge(
        &self,
        request: &Parts,
        account: &Arc<Account>,
    ) -> Result<(), LimitReached> {
        let Some(visit) = Visit::of(request) else {
            return Ok(());
        };
        *visit.administered.lock() = None;
        let charged = account.traffic.charge_request().and_then(|()| {
            // A WebSocket is counted as its session.
            if request
                .headers
                .contains_key(axum::http::header::SEC_WEBSOCKET_KEY)
            {
                return Ok(());
            }
            if !account.traffic.has_room_for_connection()
                && !visit
                    .seat
                    .lock()
                    .as_ref()
                    .is_some_and(|seat| seat.is_of(&account.traffic))
            {
                self.sessions.evict_any(account);
            }
            visit.sit(account)?;
            visit.count_head(request, account)
        });
        match charged {
            Ok(()) => account.traffic.pace_http().await,
            Err(_) => tokio::time::sleep(REBUKE).await,
        }
        charged
    }
}

/// The same for the admin API and the console, where a tenant is slowed, and refused only if it
/// does not wait.
pub async fn charge_admin(
    request: &Parts,
    control: &Control,
    who: &Principal,
) -> Result<(), Failure> {
    let Some(visit) = Visit::of(request) else {
        return Ok(());
    };
    let Some(tenant) = &who.tenant else {
        visit.leave_lobby();
        return Ok(());
    };
    let Ok(account) = control.account(tenant) else {
        return Ok(());
    };
    if let Some(seat) = account.admin.take_connection() {
        *visit.seat.lock() = Some(seat);
        visit.leave_lobby();
    }
    let is_admin = who.may(Right::Manage, Some(tenant), None);
    let wait = account.admin.enqueue(is_admin);
    if wait != Some(Duration::ZERO) {
        tokio::time::sleep(wait.unwrap_or(REBUKE)).await;
    }
    // Whoever leaves answers unread must not keep an admin from revoking their token.
    if request.method != Method::DELETE && !account.admin.has_room_for_answer(is_admin) {
        let message = "too many of the tenant's answers have not been read; try again";
        return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    *visit.administered.lock() = Some(account);
    let full = || {
        Failure::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too many of the tenant's requests are waiting; try again",
        )
    };
    wait.map(drop).ok_or_else(full)
}

/// One, or the messages of a batch.
pub(crate) fn requests_in(message: &[u8]) -> usize {
    let batch = message
        .trim_ascii_start()
        .starts_with(b"[")
        .then(|| serde_json::from_slice(message).ok())
        .flatten();
    batch.map_or(1, |batch: Vec<serde::de::IgnoredAny>| {
        batch.len().clamp(1, 256)
    })
}
