//! Streamable HTTP: sessions, streams, and who may connect.

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    sync::mpsc::unbounded_channel,
};

use super::{
    Almanac, CAPABILITIES, REVISIONS, STATELESS, VERSION,
    client::{forward, post, stateless, tool_call},
};
use crate::harness::{Agent, Finished, Http, Process, Run, http_client, in_time, vivarium};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

impl Almanac {
    pub fn http(&self) -> Http {
        Http::new(&self.host.http, &self.host.token)
    }

    async fn session(&self, revision: &str) -> Http {
        let mut http = self.http();
        http.initialize(revision).await;
        http
    }

    async fn bodiless(&self, method: Method, http: &Http) -> Response {
        http_client()
            .request(method, &self.host.http)
            .headers(http.headers.clone())
            .send()
            .await
            .unwrap()
    }
}

/// The status, and the code of the JSON-RPC error if there is one.
pub async fn outcome(request: RequestBuilder) -> (u16, Option<i64>) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let body: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap_or_default();
    (status, body["error"]["code"].as_i64())
}

#[tokio::test]
async fn session_is_needed_until_it_is_deleted_or_its_host_restarts() {
    let almanac = Almanac::start().await;
    let mut ids = Vec::new();
    for revision in &REVISIONS[..4] {
        let http = almanac.session(revision).await;
        let id = http.headers["mcp-session-id"].to_str().unwrap().to_owned();
        assert!(
            id.len() >= 32 && id.bytes().all(|byte| byte.is_ascii_graphic()) && !ids.contains(&id),
            "{id}"
        );
        ids.push(id);
        assert_eq!(outcome(http.post(PING)).await, (200, None));
        assert_eq!(almanac.bodiless(Method::DELETE, &http).await.status(), 200);
        assert_eq!(outcome(http.post(PING)).await.0, 404);
        assert_eq!(almanac.bodiless(Method::GET, &http).await.status(), 404);
    }
    for body in [
        PING,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
    ] {
        assert_eq!(outcome(almanac.http().post(body)).await.0, 400);
    }

    let before = almanac.session("2025-11-25").await;
    let host = almanac.host.kill().await.listen().await;
    let mut after = Http::new(&host.http, &host.token);
    after.headers = before.headers;
    assert_eq!(outcome(after.post(PING)).await.0, 404);
}

#[tokio::test]
async fn version_header_may_be_absent_in_a_session_but_not_unknown() {
    let almanac = Almanac::start().await;
    for revision in &REVISIONS[..4] {
        let mut http = almanac.session(revision).await;
        http.headers.remove("mcp-protocol-version");
        let reply = http.call("sum", json!({"a": 1, "b": 1})).await;
        assert_eq!(
            reply.result().get("structuredContent").is_some(),
            *revision >= "2025-06-18"
        );
        for version in ["2099-01-01", "soon"] {
            assert_eq!(
                outcome(http.post(PING).header("mcp-protocol-version", version))
                    .await
                    .0,
                400
            );
        }
    }
}

#[tokio::test]
async fn answer_is_json_unless_something_precedes_it_and_then_a_stream_that_it_ends() {
    let almanac = Almanac::start().await;
    for revision in REVISIONS {
        let mut frame = stateless("tools/call", tool_call("report", json!({"steps": [1]})));
        let http = if revision == STATELESS {
            almanac.http()
        } else {
            frame["params"]["_meta"] = json!({});
            almanac.session(revision).await
        };
        assert_eq!(
            post(&http, &frame).send().await.unwrap().headers()["content-type"],
            "application/json"
        );

        frame["params"]["_meta"]["progressToken"] = 1.into();
        let response = post(&http, &frame).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        assert_eq!(response.headers()["x-accel-buffering"], "no");
        let body = response.text().await.unwrap();
        let data = body.lines().filter_map(|line| line.strip_prefix("data:"));
        let frames: Vec<Value> = data
            .map(|text| serde_json::from_str(text).unwrap())
            .collect();
        assert_eq!(
            (frames.len(), &frames[0]["method"], &frames[1]["id"]),
            (2, &json!("notifications/progress"), &json!(7))
        );
    }
}

#[tokio::test]
async fn notification_goes_on_one_of_two_open_streams() {
    let almanac = Almanac::start().await;
    let mut http = almanac.session("2025-11-25").await;
    let (sender, mut heard) = unbounded_channel();
    for number in 0..2 {
        let stream = almanac.bodiless(Method::GET, &http).await;
        assert_eq!(stream.headers()["content-type"], "text/event-stream");
        tokio::spawn(forward(stream, Some(number), sender.clone()));
    }
    drop(sender);
    http.request("resources/subscribe", json!({"uri": "note://notes/a"}))
        .await
        .result();
    http.call("jot", json!({"id": "a", "text": "new"}))
        .await
        .text();
    assert_eq!(
        in_time("the update", heard.recv()).await.unwrap().0["method"],
        "notifications/resources/updated"
    );
    almanac.bodiless(Method::DELETE, &http).await;
    assert_eq!(in_time("both streams to end", heard.recv()).await, None);
}

#[tokio::test]
async fn stateless_requests_have_no_session_and_errors_have_their_statuses() {
    let almanac = Almanac::start().await;
    let mut http = almanac.http();
    http.headers
        .insert("mcp-session-id", "left-over".parse().unwrap());
    http.headers.insert("last-event-id", "5".parse().unwrap());
    let list = stateless("tools/list", json!({}));
    let response = post(&http, &list).send().await.unwrap();
    assert_eq!(
        (
            response.status().as_u16(),
            response.headers().get("mcp-session-id")
        ),
        (200, None)
    );

    let with_meta = |meta| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}});
    for (frame, status, code) in [
        (stateless("nothing", json!({})), 404, -32601),
        (stateless("initialize", json!({})), 404, -32601),
        (with_meta(json!({VERSION: STATELESS})), 400, -32602),
        (
            with_meta(json!({VERSION: "2099-01-01", CAPABILITIES: {}})),
            400,
            -32022,
        ),
        (
            stateless("tools/call", tool_call("nag", json!({}))),
            400,
            -32021,
        ),
    ] {
        assert_eq!(
            outcome(post(&http, &frame)).await,
            (status, Some(code)),
            "{frame}"
        );
    }
    http.headers
        .insert("mcp-protocol-version", STATELESS.parse().unwrap());
    assert_eq!(outcome(http.post(PING)).await, (400, Some(-32602)));
    assert_eq!(
        outcome(http.post(r#"{"jsonrpc":"2.0","method":"notifications/any"}"#)).await,
        (202, None)
    );
    assert_eq!(
        outcome(http.post(r#"{"method":"notifications/any"}"#)).await,
        (400, Some(-32600))
    );
    for method in [Method::GET, Method::DELETE] {
        assert_eq!(almanac.bodiless(method, &http).await.status(), 405);
    }
}

#[tokio::test]
async fn foreign_origin_or_host_gets_403_on_every_kind_of_request() {
    let almanac = Almanac::start().await;
    let (session, list) = (
        almanac.session("2025-11-25").await,
        stateless("tools/list", json!({})),
    );
    for (name, value, status) in [
        ("origin", "https://elsewhere.example", 403),
        ("origin", "http://localhost.elsewhere.example", 403),
        ("origin", "null", 403),
        ("host", "elsewhere.example", 403),
        ("origin", "http://localhost:6274", 200),
    ] {
        let get = http_client()
            .get(&almanac.host.http)
            .headers(session.headers.clone());
        for request in [session.post(PING), post(&almanac.http(), &list), get] {
            assert_eq!(
                request.header(name, value).send().await.unwrap().status(),
                status,
                "{name}: {value}"
            );
        }
    }
    let url = format!("{}?token={}", almanac.host.ws, almanac.host.token);
    assert_eq!(
        Agent::dial(&url, &[("origin", "https://elsewhere.example")])
            .await
            .err(),
        Some(403)
    );
}

#[tokio::test]
async fn every_stateless_request_needs_the_token_in_its_header() {
    let almanac = Almanac::start().await;
    let (host, list) = (&almanac.host, stateless("tools/list", json!({})));
    assert_eq!(outcome(post(&almanac.http(), &list)).await.0, 200);
    for http in [
        Http::new(&format!("{}?token={}", host.http, host.token), ""),
        Http::new(&host.http, "another"),
    ] {
        let response = post(&http, &list).send().await.unwrap();
        assert_eq!(
            (
                response.status().as_u16(),
                response.headers()["www-authenticate"].as_bytes()
            ),
            (401, &b"Bearer"[..])
        );
    }
}

#[tokio::test]
async fn host_listens_on_loopback_unless_told_otherwise() {
    let help: String = Finished::of(&mut vivarium(&["run", "--help"]))
        .await
        .success()
        .split_whitespace()
        .collect();
    assert!(help.contains("[default:127.0.0.1:"), "{help}");
    let run = Run::plugin("echo");
    let mut process = Process::spawn(&mut run.command("run", &["--listen", "0", "--json"]));
    let line = in_time(
        "the address",
        BufReader::new(process.take_stdout()).lines().next_line(),
    )
    .await;
    assert!(line.unwrap().unwrap().contains("http://127.0.0.1:"));
}
