//! Large incoming messages count towards `memory`.

use futures_util::{SinkExt as _, StreamExt as _};
use hmac::{Hmac, Mac as _};
use reqwest::Method;
use serde_json::json;
use sha2::Sha256;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};
use tokio_tungstenite::{connect_async, tungstenite::Message};

use super::{OVERLOADED, assert_has, client, in_use, serve, set_quota};
use crate::harness::{Served, eventually, http_client, in_time};

const MIB: usize = 1 << 20;

/// Sends all but the last byte of a POST. The host holds the rest until the connection is dropped.
async fn unfinished_post(served: &Served, path: &str, header: &str, size: usize) -> TcpStream {
    let address = served.url.strip_prefix("http://").unwrap();
    let head = format!(
        "POST /t/{path} HTTP/1.1\r\nHost: {address}\r\n{header}\r\nContent-Length: {size}\r\n\r\n"
    );
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream
        .write_all(&[head.as_bytes(), &vec![b' '; size - 1]].concat())
        .await
        .unwrap();
    stream
}

async fn memory_comes_to(served: &Served, mebibytes: usize) {
    let is_there =
        async || (in_use(served, "memory").await as f64 / MIB as f64).round() as usize == mebibytes;
    eventually(&format!("{mebibytes} MiB in use"), is_there).await;
}

fn ping(size: usize) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"padding": "x".repeat(size)}})
        .to_string()
}

#[tokio::test]
async fn arriving_messages_share_the_quota_and_small_ones_always_pass() {
    let served = serve(&[], &[("quiet/echo", "echo")]).await;
    served.deploy("acme/echo", "echo", json!({})).await;
    served
        .api(
            Method::PUT,
            "tenants/acme/ceiling",
            json!({"limit": {"handshake-time": "90s"}}),
        )
        .await;
    served
        .api(
            Method::PUT,
            &Served::path("acme/echo"),
            json!({"policy": {"limit": {"handshake-time": "90s"}}}),
        )
        .await;
    set_quota(&served, "memory=8MiB").await;
    let post = async |place: &str, size| {
        let request = http_client()
            .post(served.http(place))
            .bearer_auth(&served.admin_token);
        request
            .body(ping(size))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    let url = format!(
        "{}?token={}",
        served.http("acme/echo").replacen("http", "ws", 1),
        served.admin_token
    );
    let (mut socket, _) = connect_async(url).await.unwrap();
    let mut exchange = async |message: Message| {
        socket.send(message).await.unwrap();
        in_time("an answer", socket.next()).await.unwrap().unwrap()
    };

    // Neither many messages nor many pings add up, and the largest message stays counted.
    for size in [MIB, 3 * MIB, MIB, 3 * MIB, 3 * MIB] {
        assert_has(exchange(ping(size).into()).await, "result");
    }
    memory_comes_to(&served, 3).await;
    let bearer = format!("Authorization: Bearer {}", served.admin_token);
    let hoarder = unfinished_post(&served, "acme/echo", &bearer, 5 * MIB - 100_000).await;
    memory_comes_to(&served, 8).await;

    assert_has(post("acme/echo", 200_000).await, "quota memory=8MiB");
    for (place, size) in [("acme/echo", 10_000), ("quiet/echo", 9 * MIB)] {
        assert_has(post(place, size).await, "Send `initialize` first");
    }
    let mut chatty = connect_async(
        served.http("acme/echo").replacen("http", "ws", 1) + "?token=" + &served.admin_token,
    )
    .await
    .unwrap()
    .0;
    for _ in 0..2000 {
        chatty
            .send(Message::Ping(vec![0; 125].into()))
            .await
            .unwrap();
        assert!(
            in_time("a pong", chatty.next())
                .await
                .unwrap()
                .unwrap()
                .is_pong()
        );
    }
    let Message::Close(Some(frame)) = exchange(ping(3 * MIB + 200_000).into()).await else {
        panic!("it stayed open")
    };
    assert_eq!(
        (frame.code.into(), &*frame.reason),
        (1013_u16, "Reached the tenant's quota memory")
    );
    drop((hoarder, socket));
    memory_comes_to(&served, 0).await;
}

#[tokio::test]
async fn requests_count_while_they_wait() {
    let served = serve(&[], &[("acme/glutton", "glutton")]).await;
    set_quota(&served, "memory=32MiB").await;
    let mut agent = client(&served, "acme/glutton").await;
    let sleep = json!({"name": "sleep", "arguments": {"milliseconds": 60_000}});
    let mut large = sleep.clone();
    large["_meta"] = json!({"padding": "x".repeat(2 * MIB)});
    for _ in 0..16 {
        agent.start("tools/call", sleep.clone()).await;
    }
    for _ in 0..16 {
        agent.start("tools/call", large.clone()).await;
    }
    let refusal = agent
        .take("a refusal", |frame| frame["error"]["code"] == OVERLOADED)
        .await;
    assert_has(refusal, "quota memory=32MiB");
}

#[tokio::test]
async fn strangers_at_a_signed_webhook_spend_no_quota_and_keep_no_delivery_out() {
    const KEY: &str = "signing key";
    let served = serve(&[], &[]).await;
    let limit = json!({"limit": {"handshake-time": "90s"}});
    served
        .api(Method::PUT, "tenants/acme/ceiling", limit.clone())
        .await;
    served.deploy("acme/relay", "relay", limit).await;
    served
        .api(
            Method::PUT,
            "tenants/acme/deployments/relay/secrets/signing",
            json!({"value": KEY}),
        )
        .await;
    let _agent = served
        .agent("acme/relay", &served.admin_token, &["relay.signed"])
        .await;
    let sign = |key: &str, body: &[u8]| {
        let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes())
            .unwrap()
            .chain_update(body)
            .finalize()
            .into_bytes();
        format!("sha256={}", hex::encode(mac))
    };
    let deliver = async |key: &str, size| {
        let body = vec![b'x'; size];
        let signature = sign(key, &body);
        let request = http_client()
            .post(format!("{}/hook/hex", served.http("acme/relay")))
            .body(body);
        request
            .header("x-signature", signature)
            .send()
            .await
            .unwrap()
            .status()
    };

    let signed = format!("X-Signature: {}", sign(KEY, &vec![b' '; 16 * MIB]));
    let mut oldest = unfinished_post(&served, "acme/relay/hook/hex", &signed, 16 * MIB).await;
    let (forged, mut strangers) = (
        format!("X-Signature: sha256={}", "0".repeat(64)),
        Vec::new(),
    );
    for _ in 0..6 {
        strangers.push(unfinished_post(&served, "acme/relay/hook/hex", &forged, 16 * MIB).await);
    }
    assert!(deliver(KEY, 20_000).await.is_success());
    assert_eq!(deliver("another key", 20_000).await, 401);
    assert!(in_use(&served, "memory").await < 16 * MIB as u64);

    oldest.write_all(b" ").await.unwrap();
    let mut status = [0; 12];
    in_time("an answer", oldest.read_exact(&mut status))
        .await
        .unwrap();
    assert_eq!(&status, b"HTTP/1.1 429", "the room is unbounded");
}
