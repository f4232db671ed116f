//! Connections are kept for reuse, and servers are read as they really behave.

use std::convert::Infallible;

use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt as _;

use super::{
    NET,
    peer::{Authority, Line, OK, Peer, assert_has, response},
    smuggler,
};
use crate::harness::{Agent, Serve, in_time};

/// States that the connection may be idle for longer than any test waits.
const KEPT: &str = "HTTP/1.1 200 OK\r\nkeep-alive: timeout=600\r\ncontent-length: 2\r\n\r\nok";

/// Has a request sent, and answers it on a new connection, which stays open.
async fn first_request(peer: &Peer, agent: &mut Agent) -> Line {
    let call = agent.start_call("send", json!({"url": peer.url})).await;
    let mut line = peer.accept().await;
    line.request().await;
    line.write(KEPT).await;
    assert_eq!(response(&agent.reply(call).await)["body"], "ok");
    line
}

async fn assert_closed_unused(mut line: Line) {
    let mut rest = Vec::new();
    let end = in_time("the connection to end", line.0.read_to_end(&mut rest)).await;
    assert_eq!(end.unwrap(), 0);
}

fn post(url: &str, body: &str) -> Value {
    let headers = json!({"content-length": body.len().to_string()});
    json!({"url": url, "method": "POST", "headers": headers, "body": body})
}

#[tokio::test]
async fn a_connection_is_reused_until_a_narrowing_closes_it() {
    let peer = Peer::start();
    let host = smuggler(&[&peer.url]).listen().await;
    let mut agent = host.agent(&[NET]).await;
    let mut line = first_request(&peer, &mut agent).await;
    let call = agent.start_call("send", post(&peer.url, "again")).await;
    assert!(line.request().await.ends_with("again"));
    line.write(KEPT).await;
    agent.reply(call).await.text();
    peer.assert_not_dialled();

    agent.enable(&[]).await;
    agent.enable(&[NET]).await;
    first_request(&peer, &mut agent).await;
    assert_closed_unused(line).await;
}

#[tokio::test]
async fn two_tenants_share_no_connection() {
    let (peer, served) = (Peer::start(), Serve::fresh().start().await);
    let mut lines = Vec::new();
    for tenant in ["acme", "globex"] {
        let (place, policy) = (format!("{tenant}/smuggler"), json!({"net": [peer.url]}));
        served.tenant(tenant, policy.clone()).await;
        served.deploy(&place, "smuggler", policy).await;
        let token = served.token(tenant, json!({"name": "ann"})).await;
        let mut agent = served.client(&place, &token).await;
        lines.push(first_request(&peer, &mut agent).await);
    }
    served.stop(rustix::process::Signal::KILL).await;
    for mut line in lines {
        assert_eq!(line.0.read(&mut [0]).await.unwrap_or(0), 0);
    }
}

#[tokio::test]
async fn only_a_request_with_no_effect_is_repeated_when_a_kept_connection_breaks() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url]).stdio().await;
    let mut line = first_request(&peer, &mut host).await;
    let call = host.start_call("send", json!({"url": peer.url})).await;
    line.request().await;
    drop(line);
    peer.serve(OK).await;
    assert_eq!(response(&host.reply(call).await)["body"], "ok");

    let mut line = first_request(&peer, &mut host).await;
    let call = host.start_call("send", post(&peer.url, "pay")).await;
    line.request().await;
    drop(line);
    assert_has(&host.reply(call).await.tool_error(), &["No answer from"]);
    peer.assert_not_dialled();
}

#[tokio::test]
async fn http2_is_spoken_where_the_server_offers_it() {
    let (peer, authority) = (Peer::start(), Authority::generate().offering("h2"));
    let url = format!("https://localhost:{}", peer.port);
    let run = smuggler(&[&url]).env("SSL_CERT_FILE", authority.file());
    let mut host = run.stdio().await;
    let describe = service_fn(async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await;
        let body = String::from_utf8(body.unwrap().into()).unwrap();
        let text = format!("{:?} {} {body}", head.version, head.uri);
        Ok::<_, Infallible>(Response::new(text))
    });
    let serving = async {
        let line = peer.accept().await.secure(&authority).await.unwrap();
        let builder = http2::Builder::new(TokioExecutor::new());
        builder
            .serve_connection(TokioIo::new(line.0), describe)
            .await
    };
    let asking = async {
        for body in ["short".into(), "long ".repeat(500_000), "last".to_owned()] {
            let reply = host.call("send", post(&format!("{url}/a?b"), &body)).await;
            assert!(response(&reply)["body"] == format!("HTTP/2.0 {url}/a?b {body}"));
        }
    };
    tokio::select! {
        ended = serving => panic!("the connection ended: {ended:?}"),
        () = asking => peer.assert_not_dialled(),
    }
}

#[tokio::test]
async fn an_http2_body_of_many_small_frames_arrives_whole() {
    let (peer, authority) = (Peer::start(), Authority::generate().offering("h2"));
    let url = format!("https://localhost:{}", peer.port);
    let run = smuggler(&[&url]).env("SSL_CERT_FILE", authority.file());
    let mut host = run.stdio().await;
    let trickle = service_fn(async |_: Request<Incoming>| {
        let pieces = futures_util::stream::iter((0..10_000).map(|_| Ok::<_, Infallible>("tick ")));
        Ok::<_, Infallible>(Response::new(axum::body::Body::from_stream(pieces)))
    });
    let call = host.start_call("send", json!({"url": url})).await;
    let line = peer.accept().await.secure(&authority).await.unwrap();
    let builder = http2::Builder::new(TokioExecutor::new());
    let serving = builder.serve_connection(TokioIo::new(line.0), trickle);
    tokio::select! {
        reply = host.reply(call) => assert!(response(&reply)["body"] == "tick ".repeat(10_000)),
        ended = serving => panic!("the connection ended: {ended:?}"),
    }
}

#[tokio::test]
async fn a_body_may_end_with_a_bare_close_unless_it_stated_its_length() {
    let (peer, authority) = (Peer::start(), Authority::generate());
    let url = format!("https://localhost:{}", peer.port);
    let run = smuggler(&[&url]).env("SSL_CERT_FILE", authority.file());
    let mut host = run.stdio().await;
    for (head, is_whole) in [("", true), ("content-length: 9\r\n", false)] {
        let call = host.start_call("send", json!({"url": url})).await;
        let line = peer.accept().await.secure(&authority).await.unwrap();
        line.serve(&format!("HTTP/1.1 200 OK\r\n{head}\r\nall"))
            .await;
        let reply = host.reply(call).await;
        if is_whole {
            assert_eq!(response(&reply)["body"], "all");
        } else {
            assert_has(&reply.tool_error(), &["broke after"]);
        }
    }
}

#[tokio::test]
async fn a_response_may_have_hundreds_of_headers() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url]).stdio().await;
    let headers = String::from_iter((0..500).map(|n| format!("x-{n}: v\r\n")));
    let answer = OK.replacen("\r\n", &format!("\r\n{headers}"), 1);
    let (_, reply) = peer
        .exchange(&mut host, json!({"url": peer.url}), &answer)
        .await;
    assert_has(&reply.text(), &["x-0", "x-499"]);
}
