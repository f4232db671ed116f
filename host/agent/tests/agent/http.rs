use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::any,
};
use futures_util::{StreamExt as _, stream};
use serde_json::{Value, json};
use tokio::sync::watch;
use vivarium_agent::{Agent, Error, Options};
use vivarium_protocol::object;

use crate::script::{NextEvent as _, mcpl_server, progress, push, result, serve, soon, with_token};

/// What the server has received, in a word each.
type Log = Arc<watch::Sender<Vec<String>>>;

fn events(body: impl Into<Body>) -> Response {
    ([("content-type", "text/event-stream")], body.into()).into_response()
}

async fn endpoint(
    State(log): State<Log>,
    method: Method,
    headers: HeaderMap,
    body: String,
) -> Response {
    if headers
        .get("authorization")
        .is_none_or(|value| value != "Bearer s3cret")
    {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let message: Value = serde_json::from_str(&body).unwrap_or_default();
    let what = message["method"].as_str().unwrap_or(method.as_str());
    let json = |answer| {
        (
            [
                ("content-type", "application/json; charset=utf-8"),
                ("mcp-session-id", "s1"),
            ],
            result(&message, answer).to_string(),
        )
    };
    if what != "initialize" {
        assert_eq!(
            [&headers["mcp-session-id"], &headers["mcp-protocol-version"]],
            ["s1", "2025-06-18"]
        );
    }
    log.send_modify(|log| log.push(what.into()));
    match (
        what,
        headers.get("last-event-id").map(|id| id.to_str().unwrap()),
    ) {
        ("initialize", _) => json(mcpl_server()).into_response(),
        ("featureSets/update", _) => json(json!({"accepted": true})).into_response(),
        ("tools/call", _) => events(format!(
            ": hello\r\nid: 0\r\ndata:\r\n\r\ndata: {}\r\n\r\nevent: message\ndata: {}\n\n",
            progress(&message),
            result(&message, json!({"content": [], "isError": true}))
        )),
        ("unanswered", _) => events(": goodbye\n\n"),
        ("forgotten", _) => StatusCode::NOT_FOUND.into_response(),
        // This event leaves before the receipt does.
        ("GET", None) => events(format!(
            "id: 7\nretry: 1\ndata: {}\n\n",
            push(1, "news", "first")
        )),
        ("GET", Some("7")) => {
            let event = Ok::<_, Infallible>(format!("data: {}\n\n", push(2, "news", "resumed")));
            events(Body::from_stream(
                stream::iter([event]).chain(stream::pending()),
            ))
        }
        _ => StatusCode::ACCEPTED.into_response(),
    }
}

async fn server() -> (String, Log) {
    let log = Log::default();
    let routes = Router::new()
        .route("/mcp", any(endpoint))
        .route("/moved", any(Redirect::temporary("/mcp")));
    (serve(routes.with_state(log.clone())).await, log)
}

async fn connect(url: String, options: Options) -> Result<Agent, Error> {
    soon(Agent::connect(&url.parse().unwrap(), options)).await
}

#[tokio::test]
async fn a_session_streams_answers_resumes_its_events_and_is_deleted() {
    let (authority, log) = server().await;
    let agent = connect(format!("http://{authority}/mcp"), with_token())
        .await
        .unwrap();
    let mut steps = 0;
    assert!(
        agent
            .call_tool("t", object! {}, |_| steps += 1)
            .await
            .unwrap()
            .is_error
    );
    assert_eq!(steps, 1);
    assert_eq!(soon(agent.next_event()).await.unwrap().id, "first");
    assert_eq!(soon(agent.next_event()).await.unwrap().id, "resumed");
    agent.close().await;
    let log = log.borrow().clone();
    assert_eq!(log[..3], ["initialize", "notifications/initialized", "GET"]);
    assert_eq!(
        log.iter().filter(|what| *what == "POST").count(),
        2,
        "both events are acknowledged"
    );
    assert_eq!(log.last().unwrap(), "DELETE");
}

#[tokio::test]
async fn a_request_that_will_never_be_answered_fails_at_once() {
    let agent = connect(format!("http://{}/mcp", server().await.0), with_token())
        .await
        .unwrap();
    for (method, why) in [
        ("unanswered", "before it answered"),
        ("forgotten", "ended the session"),
        ("other", "neither"),
    ] {
        let error = agent
            .request(method, json!({}))
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[tokio::test]
async fn a_failure_to_dial_names_its_cause_on_both_transports() {
    let (authority, log) = server().await;
    let unlistened = tokio::net::TcpSocket::new_v4().unwrap();
    unlistened.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = unlistened.local_addr().unwrap();
    for scheme in ["ws", "http"] {
        for (rest, options, why) in [
            (
                format!("{closed}/?token=hidden"),
                Options::default(),
                "connection refused",
            ),
            (
                format!("{authority}/mcp"),
                Options::default(),
                "needs a token (HTTP 401)",
            ),
            (
                format!("{authority}/mcp?token=hidden"),
                Options::default(),
                "refused the token (HTTP 401)",
            ),
            (format!("{authority}/nope"), with_token(), "HTTP 404"),
            (format!("{authority}/moved"), with_token(), "not followed"),
        ] {
            let error = connect(format!("{scheme}://{rest}"), options)
                .await
                .err()
                .unwrap()
                .to_string();
            assert!(
                error.contains(why) && !error.contains("hidden"),
                "{scheme}://{rest}: {error}"
            );
        }
    }
    assert!(log.borrow().is_empty());
}
