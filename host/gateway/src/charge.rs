//! Charging a request to its tenant, once its credential has been checked.

use std::{sync::Arc, time::Duration};

use axum::http::{Method, StatusCode, header, request::Parts};
use serde::de::IgnoredAny;
use vivarium_control::{Control, Principal, Right};
use vivarium_policy::LimitReached;
use vivarium_quota::Account;

use crate::{Failure, connection::Connection, session_table::SessionTable};

/// A refusal is held back for this long, so that a client which tries again at once cannot keep a
/// thread busy.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);
const MAX_COUNTED_IN_BATCH: usize = 256;

/// Charges an agent's request, or a webhook's delivery, to `request-rate` and `connections`. An
/// idle session among `sessions` gives way if the tenant has no other room.
pub(crate) async fn charge_agent(
    request: &Parts,
    account: &Arc<Account>,
    sessions: &SessionTable,
) -> Result<(), LimitReached> {
    let Some(connection) = Connection::of(request) else {
        return Ok(());
    };
    connection.set_administered(None);
    let mut charged = account.traffic.charge_request();
    // A WebSocket is counted as its session.
    if charged.is_ok() && !request.headers.contains_key(header::SEC_WEBSOCKET_KEY) {
        if !account.traffic.has_room_for_connection() && !connection.is_counted_for(account) {
            sessions.evict_any(account);
        }
        charged = connection.count_for(account, request);
    }
    match charged {
        Ok(()) => account.traffic.pace_http().await,
        Err(_) => tokio::time::sleep(REFUSAL_DELAY).await,
    }
    charged
}

/// Charges a request to the admin API or the console. A tenant is slowed there, and is refused only
/// if it does not wait for its answers.
pub async fn charge_admin(
    request: &Parts,
    control: &Control,
    who: &Principal,
) -> Result<(), Failure> {
    let Some(connection) = Connection::of(request) else {
        return Ok(());
    };
    let Some(tenant) = &who.tenant else {
        connection.mark_authenticated();
        return Ok(());
    };
    let Ok(account) = control.account(tenant) else {
        return Ok(());
    };
    connection.count_for_admin(&account);
    let is_admin = who.may(Right::Manage, Some(tenant), None);
    let wait = account.admin.enqueue(is_admin);
    if wait != Some(Duration::ZERO) {
        tokio::time::sleep(wait.unwrap_or(REFUSAL_DELAY)).await;
    }
    // Whoever leaves answers unread must not keep an admin from revoking their token.
    if request.method != Method::DELETE && !account.admin.has_room_for_answer(is_admin) {
        let message = "too many of the tenant's answers have not been read; try again";
        return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    connection.set_administered(Some(account));
    if wait.is_none() {
        let message = "too many of the tenant's requests are waiting; try again";
        return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    Ok(())
}

/// Returns how many requests a message counts as: one, or one for each item of a batch.
pub(crate) fn requests_in(message: &[u8]) -> usize {
    if message.trim_ascii_start().starts_with(b"[")
        && let Ok(batch) = serde_json::from_slice::<Vec<IgnoredAny>>(message)
    {
        return batch.len().clamp(1, MAX_COUNTED_IN_BATCH);
    }
    1
}
