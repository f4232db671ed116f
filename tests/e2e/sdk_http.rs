//! Uploads, timeouts and bounds of the Rust SDK's HTTP client. `fetch.rs` covers downloads and
//! redirects.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::{get, put};
use futures_util::{StreamExt, future, stream};
use serde_json::json;

use crate::harness::{Run, serve_site};

#[tokio::test]
async fn upload_streams_more_than_the_guest_could_hold_and_stops_when_refused() {
    let count = async |body: Body| {
        body.into_data_stream()
            .fold(0, async |total, chunk| total + chunk.unwrap().len())
            .await
            .to_string()
    };
    // It keeps the connection open and reads nothing.
    let refuse = async |body: Body| {
        tokio::spawn(async move {
            let _unread = body;
            future::pending::<()>().await
        });
        (StatusCode::PAYLOAD_TOO_LARGE, "no")
    };
    let origin = serve_site(
        Router::new()
            .route("/count", put(count))
            .route("/refuse", put(refuse)),
    )
    .await;
    let host = Run::plugin("courier")
        .flags(&["--net", &origin, "--limit", "memory=16MiB"])
        .listen()
        .await;
    let mut agent = host.agent(&[]).await;
    for (path, bytes, expected) in [
        ("count", 20_000_000_u64, "200 20000000"),
        ("count", 0, "200 0"),
        ("refuse", 1 << 40, "413 no"),
    ] {
        let reply = agent
            .call(
                "upload",
                json!({"url": format!("{origin}/{path}"), "bytes": bytes}),
            )
            .await;
        assert_eq!(reply.text(), expected);
    }
}

#[tokio::test]
async fn each_way_of_failing_has_its_kind() {
    let stalled = async || {
        Body::from_stream(stream::iter([Ok::<_, Infallible>("a")]).chain(stream::pending()))
    };
    let site = Router::new()
        .route("/silent", get(future::pending::<()>))
        .route("/stalled", get(stalled))
        .route("/moved", get(async || Redirect::to("/long")))
        .route("/long", get(async || "elevenbytes"));
    let (origin, forbidden) = (serve_site(site).await, serve_site(Router::new()).await);
    let host = Run::plugin("courier")
        .flags(&["--net", &origin])
        .listen()
        .await;
    let mut agent = host.agent(&[]).await;
    for (arguments, kind, cause) in [
        (
            json!({"url": format!("{origin}/silent"), "idle_ms": 100}),
            "Unavailable:",
            "silent for 100ms",
        ),
        (
            json!({"url": format!("{origin}/stalled"), "timeout_ms": 300}),
            "Unavailable:",
            "timed out after 300ms",
        ),
        (
            json!({"url": format!("{origin}/long")}),
            "Limit:",
            "over the 10 bytes",
        ),
        (json!({"url": forbidden}), "Denied:", "does not allow"),
        (json!({"url": format!("{origin}/moved")}), "Ok", "303"),
    ] {
        let outcome = agent.call("get", arguments).await.text();
        assert!(
            outcome.contains(kind) && outcome.contains(cause),
            "{outcome}"
        );
    }
}
