//! Roles, expiry, rotation and revocation.

use reqwest::Method;
use serde_json::{Value, json};

use super::{acme, assert_refused, is_stored_in, put};
use crate::harness::{Http, LATEST_HANDSHAKE, Serve, Served, eventually, http_client, in_time};

const TALLY: &str = "acme/tally";
const EVENTS: &[&str] = &["counter.events"];

async fn host() -> (Served, String) {
    let (served, admin) = acme(&Serve::fresh(), json!({})).await;
    served.deploy(TALLY, "counter", json!({})).await;
    (served, admin)
}

async fn session(served: &Served, token: &str) -> Http {
    let mut http = Http::new(&served.http(TALLY), token);
    http.initialize(LATEST_HANDSHAKE).await;
    http
}

/// The status that this token gets with that session's id.
async fn borrow(served: &Served, session: &Http, token: &str) -> u16 {
    let mut other = Http::new(&served.http(TALLY), token);
    other
        .headers
        .insert("mcp-session-id", session.headers["mcp-session-id"].clone());
    other.start("ping", Value::Null).await.1.status().as_u16()
}

#[tokio::test]
async fn a_token_does_what_its_role_says_and_is_stored_only_as_a_hash() {
    let (served, admin) = host().await;
    let viewer = served
        .token("acme", json!({"name": "watcher", "role": "viewer"}))
        .await;
    let caller = served.token("acme", json!({"name": "laptop"})).await;
    assert_eq!(served.dial(TALLY, &viewer).await.err(), Some(403));
    for (token, sees_policy) in [(&viewer, true), (&caller, false)] {
        let (_, view) = served
            .ask(token, Method::GET, &Served::path(TALLY), Value::Null)
            .await;
        assert_eq!(
            (&view["name"], view["policy"].is_object()),
            (&json!("tally"), sees_policy)
        );
        assert_eq!(
            put(&served, token, TALLY, json!({"policy": {}})).await.0,
            403
        );
        assert_eq!(
            served
                .ask(token, Method::GET, "tenants/acme/tokens", Value::Null)
                .await
                .0,
            403
        );
    }

    let http = session(&served, &caller).await;
    for (token, status) in [
        (&*caller, 200),
        ("", 401),
        (&*admin, 404),
        (&*served.admin_token, 404),
    ] {
        assert_eq!(
            borrow(&served, &http, token).await,
            status,
            "a session's id is no credential"
        );
    }

    for (new, status, cause) in [
        (json!({"name": "laptop"}), 409, "already exists"),
        (json!({"name": "owner"}), 400, "the host's own"),
        (json!({"name": "host"}), 400, "the host's own"),
        (json!({"name": "operator:admin"}), 400, "not a name"),
        (
            json!({"name": "late", "expires": "2020-01-01T00:00:00Z"}),
            400,
            "a time to come",
        ),
        (
            json!({"name": "lost", "deployment": "absent"}),
            404,
            "absent",
        ),
    ] {
        assert_refused(
            served
                .ask(&admin, Method::POST, "tenants/acme/tokens", new)
                .await,
            status,
            cause,
        );
    }

    let told = format!(
        "{} {}",
        served.get("tenants/acme/tokens").await,
        served.process.log()
    );
    assert!(is_stored_in(&served.serve.data(), "watcher"));
    for token in [&admin, &viewer, &caller, &served.admin_token] {
        assert!(!is_stored_in(&served.serve.data(), &token[4..]) && !told.contains(&token[4..]));
    }
}

#[tokio::test]
async fn rotation_keeps_the_cursor_and_revocation_and_expiry_close_sessions() {
    let (served, admin) = host().await;
    let old = served.token("acme", json!({"name": "laptop"})).await;
    let (mut agent, mut other) = (
        served.agent(TALLY, &old, EVENTS).await,
        served.client(TALLY, &admin).await,
    );
    let mut announce =
        async |text: &str| other.call("announce", json!({"text": text})).await.text();
    announce("seen").await;
    agent.accept_push().await;
    agent.barrier().await;

    let rotated = served
        .api(
            Method::POST,
            "tenants/acme/tokens/laptop/rotate",
            Value::Null,
        )
        .await;
    let new = rotated["token"].as_str().unwrap();
    agent.wait_for_close().await;
    assert_eq!(served.dial(TALLY, &old).await.err(), Some(401));
    announce("missed").await;
    // Once another has read it, only a kept cursor still leads to it.
    served
        .agent(TALLY, &admin, EVENTS)
        .await
        .accept_push()
        .await;
    let mut agent = served.agent(TALLY, new, EVENTS).await;
    assert_eq!(agent.next_push().await.text(), "missed");

    let http = session(&served, new).await;
    let stream = http_client()
        .get(served.http(TALLY))
        .headers(http.headers.clone())
        .send()
        .await
        .unwrap();
    assert_eq!(stream.status(), 200);
    served
        .api(Method::DELETE, "tenants/acme/tokens/laptop", Value::Null)
        .await;
    agent.wait_for_close().await;
    in_time("the stream to end", stream.text()).await.unwrap();
    assert_eq!(borrow(&served, &http, new).await, 401);

    let audience = async || {
        served
            .get(&format!("{}/sessions", Served::path(TALLY)))
            .await
            .to_string()
    };
    eventually("its subscriber to lapse", async || {
        !audience().await.contains("laptop")
    })
    .await;
    let heir = served.token("acme", json!({"name": "laptop"})).await;
    assert_eq!(borrow(&served, &http, &heir).await, 404);

    // A slow machine may need a longer life to connect within it.
    for seconds in [1, 8, 60] {
        let brief = served
            .token(
                "acme",
                json!({"name": format!("for{seconds}"), "expires": format!("{seconds}s")}),
            )
            .await;
        if let Ok(agent) = served.dial(TALLY, &brief).await {
            agent.wait_for_close().await;
            return assert_eq!(served.dial(TALLY, &brief).await.err(), Some(401));
        }
    }
    panic!("no token that expires was let in");
}
