use futures_util::{SinkExt as _, StreamExt as _};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};
use tokio_tungstenite::{connect_async, tungstenite::Message};

use crate::harness::{Agent, Host, Http, Run, eventually, in_time};

fn echo(limit: &str) -> Run {
    Run::plugin("echo").flags(&["--limit", limit])
}

fn ping(padding: Value) -> String {
    json!({"jsonrpc": "2.0", "id": "padded", "method": "ping", "params": {"padding": padding}})
        .to_string()
}

/// Opens a WebSocket, sends this if anything, and gives the reason for which the host closes it.
async fn close_reason(host: &Host, text: Option<String>) -> String {
    let (mut socket, _) = connect_async(format!("{}?token={}", host.ws, host.token))
        .await
        .unwrap();
    if let Some(text) = text {
        socket.send(Message::text(text)).await.unwrap();
    }
    match in_time("the close frame", socket.next()).await {
        Some(Ok(Message::Close(Some(frame)))) => frame.reason.to_string(),
        other => panic!("expected a close frame: {other:?}"),
    }
}

async fn error_on_stdio(run: &Run, message: &str) -> String {
    let mut host = run.stdio().await;
    host.send_text(message).await;
    let error = host
        .take("the error", |frame| frame.get("error").is_some())
        .await;
    host.barrier().await;
    error.to_string()
}

#[tokio::test]
async fn large_message_is_refused_on_every_transport() {
    let (run, message) = (echo("message-size=4KiB"), ping("x".repeat(5000).into()));
    assert!(
        error_on_stdio(&run, &message)
            .await
            .contains("message-size=4KiB")
    );
    let host = run.listen().await;
    assert!(
        close_reason(&host, Some(message.clone()))
            .await
            .contains("message-size=4KiB")
    );
    let response = host
        .http_session()
        .await
        .post(message)
        .send()
        .await
        .unwrap();
    assert_eq!(response.status(), 413);
    assert!(response.text().await.unwrap().contains("message-size=4KiB"));
}

#[tokio::test]
async fn refusal_reaches_a_client_that_sends_its_whole_body_before_it_reads() {
    let host = echo("message-size=4KiB").listen().await;
    let [_, _, address, path] = host.http.splitn(4, '/').collect::<Vec<_>>()[..] else {
        panic!("{}", host.http)
    };
    // More than the sockets' buffers hold.
    let body = vec![b' '; 15 << 20];
    for (token, rest, status) in [
        ("wrong", "", 401),
        (&host.token, "", 413),
        (&host.token, "/hook/none", 404),
    ] {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let headers = format!(
            "Host: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
            body.len()
        );
        stream
            .write_all(format!("POST /{path}{rest} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
            .await
            .unwrap();
        stream.write_all(&body).await.unwrap();
        let mut answer = [0; 12];
        in_time("the refusal", stream.read_exact(&mut answer))
            .await
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&answer),
            format!("HTTP/1.1 {status}")
        );
    }
}

#[tokio::test]
async fn deep_message_is_refused() {
    let (run, message) = (
        echo("json-depth=10"),
        ping((0..9).fold(json!(0), |inner, _| json!([inner]))),
    );
    let error = error_on_stdio(&run, &message).await;
    assert!(error.contains("json-depth"), "{error}");
    let host = run.listen().await;
    let response = host
        .http_session()
        .await
        .post(message)
        .send()
        .await
        .unwrap();
    assert!(
        Http::reply(response, None).await.0["error"]
            .to_string()
            .contains("json-depth")
    );
}

#[tokio::test]
async fn connections_that_never_finish_their_handshake_are_closed() {
    let host = echo("handshake-time=1s").listen().await;
    let address = host.http.split('/').nth(2).unwrap();
    let stall = async |sent: &[u8]| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(sent).await.unwrap();
        in_time("the host to hang up", stream.read_to_end(&mut Vec::new()))
            .await
            .unwrap();
    };
    let (reason, (), ()) = tokio::join!(
        close_reason(&host, None),
        stall(b""),
        stall(b"POST / HTTP/1.1\r\nHost: ")
    );
    assert!(reason.contains("handshake-time=1s"), "{reason}");
}

#[tokio::test]
async fn sessions_past_the_limit_are_refused_until_one_ends() {
    let host = echo("sessions=1").listen().await;
    let first = host.agent(&[]).await;
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}});
    let (_, response) = Http::new(&host.http, &host.token)
        .start("initialize", hello)
        .await;
    let status = response.status().as_u16();
    assert!(response.text().await.unwrap().contains("sessions=1"));
    let url = format!("{}?token={}", host.ws, host.token);
    assert_eq!(Agent::dial(&url, &[]).await.err(), Some(status));
    first.close().await;
    eventually("room for a session", async || {
        Agent::dial(&url, &[]).await.is_ok()
    })
    .await;
}
