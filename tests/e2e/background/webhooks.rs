use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use hmac::{Hmac, Mac};
use reqwest::RequestBuilder;
use serde_json::json;
use sha2::Sha256;

use super::report;
use crate::harness::{Agent, Host, Run, http_client};

const HOOKS: &[&str] = &["relay.hooks", "relay.signed"];
const KEY: &str = "signing key";

fn relay() -> Run {
    Run::plugin("relay")
        .flags(&["--secret", "signing=env:KEY"])
        .env("KEY", KEY)
}

fn post(host: &Host, name: &str) -> RequestBuilder {
    http_client().post(format!("{}/hook/{name}", host.http))
}

fn deliver(host: &Host) -> RequestBuilder {
    post(host, "plain").bearer_auth(&host.token)
}

fn mac(body: &[u8]) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(KEY.as_bytes())
        .unwrap()
        .chain_update(body)
        .finalize()
        .into_bytes()
        .to_vec()
}

fn signed(host: &Host, body: &[u8]) -> RequestBuilder {
    post(host, "hex")
        .header("x-signature", format!("sha256={}", hex::encode(mac(body))))
        .body(body.to_vec())
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

/// Events come in order, so one from an earlier delivery would come first.
async fn assert_nothing_committed(host: &Host, agent: &mut Agent) {
    assert_eq!(
        status(post(host, "plain?sentinel").bearer_auth(&host.token)).await,
        200
    );
    assert_eq!(
        report(agent).await["url"],
        "/t/local/relay/hook/plain?sentinel"
    );
}

#[tokio::test]
async fn the_plugin_gets_the_exact_request_without_our_credentials() {
    let host = relay().listen().await;
    let mut agent = host.agent(HOOKS).await;
    let body: Vec<u8> = (0..=255).chain(*b"\xef\xbb\xbf\r\n").collect();
    let query = format!("a=%2f+b&token={}&c", host.token);
    let request = http_client()
        .put(format!("{}/hook/plain?{query}", host.http))
        .body(body.clone());
    let request = request
        .header("x-many", "1")
        .header("x-many", "2")
        .header("x-original-uri", format!("/?{query}"));
    let response = request
        .bearer_auth(&host.token)
        .header("cookie", "session=1")
        .send()
        .await
        .unwrap();
    assert_eq!(response.bytes().await.unwrap(), body);

    let seen = report(&mut agent).await;
    assert_eq!(
        (&seen["method"], &seen["url"]),
        (&json!("PUT"), &json!("/t/local/relay/hook/plain?a=%2f+b&c"))
    );
    let text = seen.to_string();
    assert!(text.contains(r#"["x-many","1"],["x-many","2"]"#), "{text}");
    assert!(
        !text.contains(&host.token) && !text.contains("session=1"),
        "{text}"
    );
}

#[tokio::test]
async fn a_signature_or_the_token_gets_in_through_any_tunnel() {
    let host = relay().listen().await;
    let _agent = host.agent(HOOKS).await;
    for request in [
        signed(&host, b"{}"),
        post(&host, "base64")
            .header("x-signature", BASE64_STANDARD.encode(mac(b"{}")))
            .body("{}"),
        post(&host, &format!("plain?token={}", host.token)),
        deliver(&host),
    ] {
        assert_eq!(
            status(
                request
                    .header("host", "tunnel.example")
                    .header("origin", "https://a.example")
            )
            .await,
            200
        );
    }
}

#[tokio::test]
async fn without_a_token_to_check_other_origins_stay_out() {
    let host = relay().flags(&["--no-auth"]).listen().await;
    let _agent = host.agent(HOOKS).await;
    assert_eq!(status(post(&host, "plain")).await, 200);
    assert_eq!(
        status(post(&host, "plain").header("origin", "https://a.example")).await,
        403
    );
    assert_eq!(status(post(&host, "hex")).await, 401);
}

#[tokio::test]
async fn a_stranger_gets_one_answer_whatever_exists() {
    let host = relay()
        .flags(&["--limit", "message-size=4KiB"])
        .listen()
        .await;
    let mut agent = host.agent(HOOKS).await;
    let short = format!("sha256={}", hex::encode(&mac(b"")[..16]));
    let mut answers = Vec::new();
    for request in [
        http_client().post(format!("{}-absent/hook/plain", host.http)),
        post(&host, "absent"),
        post(&host, "plain"),
        post(&host, "plain?token=wrong").body(vec![0; 5000]),
        post(&host, "hex").bearer_auth(&host.token),
        post(&host, "hex").header("x-signature", "sha256="),
        post(&host, "hex").header("x-signature", short),
        post(&host, "hex").header("x-signature", hex::encode(mac(b""))),
        signed(&host, b"{}").body("{} "),
        signed(&host, b"{}").body(vec![0; 5000]),
    ] {
        let response = request.send().await.unwrap();
        answers.push((response.status().as_u16(), response.text().await.unwrap()));
    }
    answers.dedup();
    assert!(matches!(answers[..], [(401, _)]), "{answers:?}");

    assert_eq!(
        status(post(&host, "absent").bearer_auth(&host.token)).await,
        404
    );
    for request in [
        signed(&host, &[0; 5000]),
        deliver(&host).body(vec![0; 5000]),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 413);
        assert!(response.text().await.unwrap().contains("message-size"));
    }
    assert_nothing_committed(&host, &mut agent).await;
}

#[tokio::test]
async fn a_failed_delivery_is_an_error_and_commits_nothing() {
    let host = relay().listen().await;
    let mut agent = host.agent(HOOKS).await;
    let malformed = ["101", "421", "600"].map(|status| (status, 500));
    for (outcome, expected) in [("invalid", 400), ("fail", 500), ("trap", 500)]
        .into_iter()
        .chain(malformed)
    {
        let response = deliver(&host)
            .header("x-outcome", outcome)
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), expected, "{outcome}");
        assert!(!response.text().await.unwrap().contains("private detail"));
    }
    assert_eq!(
        status(deliver(&host).header("x-answer", "bad name: 1")).await,
        500
    );
    host.process.wait_for_log("private detail").await;
    assert_nothing_committed(&host, &mut agent).await;
}

#[tokio::test]
async fn a_response_cannot_speak_for_the_origin_or_run_in_a_browser() {
    let host = relay().listen().await;
    let _agent = host.agent(HOOKS).await;
    let answer = "Content-Type: text/html|X-Hook-Secret: echo|Set-Cookie: a=1|Content-Length: 1|\
                  Transfer-Encoding: chunked|X-Accel-Redirect: /x|Access-Control-Allow-Origin: *|\
                  X-Content-Type-Options: none";
    let request = deliver(&host)
        .header("x-outcome", "202")
        .header("x-answer", answer)
        .body("<script>");
    let response = request.send().await.unwrap();
    let headers = response
        .headers()
        .iter()
        .filter(|(name, _)| *name != "date");
    let mut headers: Vec<_> = headers
        .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        .collect();
    headers.sort();
    let expected = [
        "cache-control: no-store",
        "content-disposition: attachment",
        "content-length: 8",
        "content-security-policy: sandbox; default-src 'none'",
        "content-type: text/html",
        "x-content-type-options: nosniff",
        "x-hook-secret: echo",
    ];
    assert_eq!(
        (response.status().as_u16(), headers),
        (202, expected.map(String::from).into())
    );
}

#[tokio::test]
async fn every_host_follows_the_latest_grant_at_once_and_after_a_restart() {
    let run = relay();
    let (first, second) = (run.listen().await, run.listen().await);
    assert_eq!(status(deliver(&second)).await, 200);

    let mut agent = first.agent(&[]).await;
    let refused = deliver(&second).send().await.unwrap();
    assert_eq!(
        (
            refused.status().as_u16(),
            refused.headers().contains_key("retry-after")
        ),
        (503, true)
    );
    for _ in 0..5 {
        agent.enable(&["relay.signed"]).await;
        assert_eq!(
            (
                status(signed(&second, b"")).await,
                status(deliver(&second)).await
            ),
            (200, 503)
        );
        agent.enable(&["relay.hooks"]).await;
        assert_eq!(
            (
                status(signed(&second, b"")).await,
                status(deliver(&second)).await
            ),
            (503, 200)
        );
    }
    second.kill().await;
    let host = first.kill().await.listen().await;
    assert_eq!(status(deliver(&host).body("kept")).await, 200);
    let host = host.kill().await.listen().await;
    let mut agent = host.agent(HOOKS).await;
    while report(&mut agent).await["size"] != 4 {}
}

#[tokio::test]
async fn another_subscriber_changing_its_grant_costs_no_delivery() {
    let run = relay();
    let (first, second) = (run.listen().await, run.listen().await);
    let _steady = first.agent(HOOKS).await;
    let mut fickle = first.dial_as("fickle").await.join(&[]).await;
    for round in 0..20 {
        let enabled: &[&str] = if round % 2 == 0 {
            &["relay.timers"]
        } else {
            &[]
        };
        let deliveries = join_all([&first, &second, &second].map(|host| status(deliver(host))));
        assert_eq!(tokio::join!(deliveries, fickle.enable(enabled)).0, [200; 3]);
    }
}

#[tokio::test]
async fn a_full_queue_says_to_retry_and_a_narrowing_stops_the_running_delivery() {
    let host = relay()
        .flags(&["--limit", "instances=1", "--limit", "queued-calls=1"])
        .listen()
        .await;
    let mut agent = host.agent(HOOKS).await;
    let mut deliveries: tokio::task::JoinSet<_> = (0..3)
        .map(|_| deliver(&host).header("x-outcome", "stall").send())
        .collect();
    let refused = deliveries.join_next().await.unwrap().unwrap().unwrap();
    assert_eq!(
        (
            refused.status().as_u16(),
            refused.headers().contains_key("retry-after")
        ),
        (503, true)
    );
    assert!(refused.text().await.unwrap().contains("queued-calls"));

    host.process.wait_for_log("stalling").await;
    agent.enable(&[]).await;
    assert!(
        deliveries
            .join_all()
            .await
            .into_iter()
            .all(|response| response.unwrap().status() == 503)
    );
    agent.enable(HOOKS).await;
    assert_nothing_committed(&host, &mut agent).await;
}
