//! Who may dial a host.

use serde_json::json;

use crate::harness::{Agent, Http, Run};

#[tokio::test]
async fn addresses_share_a_path_and_hold_no_token() {
    let host = Run::plugin("echo").listen().await;
    assert!(
        host.ws.starts_with("ws://127.0.0.1:") && host.ws.ends_with("/t/local/echo"),
        "{}",
        host.ws
    );
    assert_eq!(host.http, host.ws.replacen("ws", "http", 1));
    assert!(
        host.token.len() >= 22,
        "{:?} is too short to hold 128 bits",
        host.token
    );
}

#[tokio::test]
async fn token_may_come_in_a_header() {
    let host = Run::plugin("echo").listen().await;
    let agent = Agent::dial(
        &host.ws,
        &[("Authorization", &format!("Bearer {}", host.token))],
    )
    .await
    .unwrap();
    assert_eq!(
        agent
            .join(&[])
            .await
            .call("echo", json!({"text": "in"}))
            .await
            .text(),
        "in"
    );
}

#[tokio::test]
async fn upgrade_without_the_right_token_gets_401() {
    let host = Run::plugin("echo").listen().await;
    assert_eq!(Agent::dial(&host.ws, &[]).await.err(), Some(401));
    assert_eq!(
        Agent::dial(&host.ws, &[("Authorization", "Bearer wrong")])
            .await
            .err(),
        Some(401)
    );
    for wrong in ["", "wrong", &host.token[1..], &format!("{}x", host.token)] {
        assert_eq!(
            Agent::dial(&format!("{}?token={wrong}", host.ws), &[])
                .await
                .err(),
            Some(401),
            "{wrong:?}"
        );
    }
}

#[tokio::test]
async fn http_without_the_right_token_gets_401() {
    let host = Run::plugin("echo").listen().await;
    for wrong in ["", "wrong"] {
        let (_, response) = Http::new(&host.http, wrong)
            .start("tools/list", json!({}))
            .await;
        assert_eq!(response.status(), 401);
        assert!(
            response.headers()["www-authenticate"]
                .as_bytes()
                .starts_with(b"Bearer")
        );
    }
}

#[tokio::test]
async fn http_session_is_no_credential() {
    let host = Run::plugin("echo").listen().await;
    let mut http = host.http_session().await;
    http.headers.remove("authorization");
    assert_eq!(http.start("tools/list", json!({})).await.1.status(), 401);
}

#[tokio::test]
async fn made_token_is_kept_across_restarts() {
    let host = Run::plugin("echo").listen().await;
    let token = host.token.clone();
    assert_eq!(host.kill().await.listen().await.token, token);
    assert_ne!(
        Run::plugin("echo").listen().await.token,
        token,
        "another data folder has its own"
    );
}

#[tokio::test]
async fn given_token_is_used() {
    let host = Run::plugin("echo")
        .flags(&["--token", "a-token-of-the-operator"])
        .listen()
        .await;
    assert_eq!(host.token, "a-token-of-the-operator");
    assert_eq!(host.agent(&[]).await.tool_names().await, ["echo"]);
}

#[tokio::test]
async fn no_auth_serves_without_a_token() {
    let host = Run::plugin("echo").flags(&["--no-auth"]).listen().await;
    let agent = Agent::dial(&host.ws, &[]).await.unwrap();
    assert_eq!(agent.join(&[]).await.tool_names().await, ["echo"]);
}
