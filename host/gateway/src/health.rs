//! What a supervisor or a load balancer asks. These need no token, take any `Host`, and tell
//! nothing about tenants.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{RawQuery, State},
    http::StatusCode,
};
use utoipa_axum::routes;
use vivarium_control::Control;

use crate::{Routes, listener::Shared};

const STORE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(alive)).routes(routes!(ready))
}

/// Answers as long as the process does.
#[utoipa::path(get, path = "/healthz")]
async fn alive() -> &'static str {
    "ok\n"
}

/// Whether to send this host work.
#[utoipa::path(get, path = "/readyz", params(
    ("exclude" = Option<String>, Query, description = "With `disk`, a full disk does not count. That suits a balancer which is the operator's only way to the hosts"),
))]
async fn ready(
    State(shared): State<Arc<Shared>>,
    RawQuery(query): RawQuery,
) -> (StatusCode, &'static str) {
    let minds_disk =
        !query.is_some_and(|query| query.split('&').any(|pair| pair == "exclude=disk"));
    if !shared.drain.is_ready() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if !can_read(&shared.control).await {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the store cannot be read\n",
        )
    } else if minds_disk && is_full(&shared.control).await {
        (StatusCode::SERVICE_UNAVAILABLE, "the disk is full\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn can_read(control: &Control) -> bool {
    let store = control.store();
    let reading = async {
        store.records_since(i64::MAX).await.is_ok() && store.freshness().require().await.is_ok()
    };
    tokio::time::timeout(STORE_PATIENCE, reading).await == Ok(true)
}

/// The answer takes long only while PostgreSQL is being tried for room, after it has had none.
async fn is_full(control: &Control) -> bool {
    tokio::time::timeout(STORE_PATIENCE, control.store().is_full())
        .await
        .unwrap_or(true)
}
