//! A guest can use its secret where the manifest says, and can neither read it nor send it
//! elsewhere.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use futures_util::{SinkExt as _, StreamExt as _};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Message, protocol::CloseFrame};

use crate::{
    harness::{Agent, Host, Run, files_under, in_time},
    network::{
        NET,
        peer::{Authority, OK, Peer, assert_has, header, response},
        smuggler,
    },
};

/// Each encoding changes it, but not its two halves.
const SECRET: &str = "opensesame/\"&=+0123456789";
const IN_URL: &str = "opensesame%2F%22%26%3D%2B0123456789";
const IN_JSON: &str = "opensesame/\\\"&=+0123456789";

fn with_token(api: &str) -> Run {
    let flags = [
        "--secret",
        "token=env:SMUGGLER_TOKEN",
        "--set",
        &format!("api={api}"),
    ];
    smuggler(&["127.0.0.1", "localhost"])
        .flags(&flags)
        .env("SMUGGLER_TOKEN", SECRET)
        .env("VIVARIUM_LOG", "trace")
}

/// The host, its agent, and the placeholder.
async fn start(run: Run) -> (Host, Agent, String) {
    let host = run.listen().await;
    let mut agent = host.agent(&[NET, "smuggler.token"]).await;
    let placeholder = agent.call("placeholder", json!({})).await.text();
    (host, agent, placeholder)
}

async fn start_plain(peer: &Peer) -> (Host, Agent, String) {
    start(with_token(&peer.url).flags(&["--allow", "plain-http-secrets"])).await
}

#[track_caller]
fn assert_clean(text: &str) {
    assert!(
        !text.contains("opensesame") && !text.contains("0123456789"),
        "{text}"
    );
}

/// A request with the placeholder at every declared place, and in free text.
fn everywhere(url: &str, token: &str) -> Value {
    json!({
        "method": "POST",
        "url": format!("{url}/bot{token}/x?a=1&key={token}"),
        "headers": {"authorization": format!("Bearer {token}"), "content-type": "application/json; charset=utf-8"},
        "body": format!(r#"{{"text": "{token}", "n": 1.10, "auth": {{"token": "{token}"}}}}"#),
    })
}

#[tokio::test]
async fn a_secret_goes_over_tls_to_each_declared_place_and_stays_out_of_free_text() {
    let (peer, authority) = (Peer::start(), Authority::generate());
    let url = format!("https://localhost:{}", peer.port);
    let (_host, mut agent, token) =
        start(with_token(&url).env("SSL_CERT_FILE", authority.file())).await;
    for tool in ["send", "queue"] {
        let call = agent.start_call(tool, everywhere(&url, &token)).await;
        let seen = peer
            .accept()
            .await
            .secure(&authority)
            .await
            .unwrap()
            .serve(OK)
            .await;
        assert!(
            seen.starts_with(&format!(
                "POST /bot{IN_URL}/x?a=1&key={IN_URL} HTTP/1.1\r\n"
            )),
            "{seen}"
        );
        assert_eq!(
            header(&seen, "authorization"),
            Some(&*format!("Bearer {SECRET}"))
        );
        assert!(
            seen.ends_with(&format!(
                r#"{{"text": "{token}", "n": 1.10, "auth": {{"token": "{IN_JSON}"}}}}"#
            )),
            "{seen}"
        );
        agent.reply(call).await.text();
    }
}

#[tokio::test]
async fn an_echo_of_the_request_shows_the_guest_the_log_and_the_store_only_placeholders() {
    let peer = Peer::start();
    let (host, mut agent, token) = start_plain(&peer).await;

    let call = agent
        .start_call("send", everywhere(&peer.url, &token))
        .await;
    let mut line = peer.accept().await;
    let seen = line.request().await;
    let chunks: String = seen
        .chars()
        .map(|byte| format!("1\r\n{byte}\r\n"))
        .collect();
    let head = format!("HTTP/1.1 200 {SECRET}\r\nx-echo: {SECRET}\r\ntransfer-encoding: chunked");
    line.write(&format!(
        "{head}\r\n\r\n{chunks}0\r\nx-late: {IN_URL}\r\n\r\n"
    ))
    .await;
    let echo = response(&agent.reply(call).await);
    assert_eq!(
        echo["body"],
        [SECRET, IN_URL, IN_JSON]
            .iter()
            .fold(seen, |text, form| text.replace(form, &token))
    );
    assert_eq!(
        (&echo["headers"]["x-echo"], &echo["trailers"]["x-late"]),
        (&json!(token), &json!(token))
    );

    agent
        .call("queue", everywhere(&peer.url, &token))
        .await
        .text();
    peer.serve(&format!(
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{SECRET}",
        SECRET.len()
    ))
    .await;
    let echo: Value = serde_json::from_str(&agent.accept_push().await.text()).unwrap();
    assert_eq!(
        echo,
        json!({"body": token, "headers": {"content-length": token.len().to_string()}})
    );

    assert_clean(&host.process.log());
    let run = host.kill().await;
    for file in files_under(run.data()) {
        let bytes = std::fs::read(&file).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            !text.contains("opensesame") && !text.contains(&hex::encode("opensesame")),
            "{file:?}"
        );
    }
}

#[tokio::test]
async fn basic_credentials_are_swapped_and_redacted_even_in_a_later_response_from_another_host() {
    let (peer, other) = (Peer::start(), Peer::start());
    let (_host, mut agent, token) = start_plain(&peer).await;
    let basic = |credentials: &str| format!("Basic {}", STANDARD.encode(credentials));
    for credentials in ["u:$", "us:$", "use:$", "$:", "$"] {
        let request = json!({"url": peer.url, "headers": {"authorization": basic(&credentials.replace('$', &token))}});
        let sent = basic(&credentials.replace('$', SECRET));
        assert_eq!(
            header(
                &peer.exchange(&mut agent, request, OK).await.0,
                "authorization"
            ),
            Some(&*sent)
        );

        let stored = format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{sent}",
            sent.len()
        );
        let later = response(
            &other
                .exchange(&mut agent, json!({"url": other.url}), &stored)
                .await
                .1,
        );
        let rest = later["body"].as_str().unwrap().replace(&token, "");
        assert!(rest.len() <= "Basic dXNlOg==".len(), "{later}");
        assert_eq!(later["headers"], json!({}), "the length would be wrong");
    }
    let part =
        json!({"url": peer.url, "headers": {"authorization": basic(&format!("u:x{token}"))}});
    assert_has(
        &agent.call("send", part).await.tool_error(),
        &["whole user name or password"],
    );
}

#[tokio::test]
async fn a_placeholder_at_another_host_or_place_is_denied_with_the_way_out() {
    let (peer, other) = (Peer::start(), Peer::start());
    let (_host, mut agent, token) = start_plain(&peer).await;
    let url = &peer.url;
    for (request, way_out) in [
        (
            json!({"url": other.url, "headers": {"authorization": token}}),
            &*format!("to = [\"{}\"]", other.url),
        ),
        (
            json!({"url": format!("{}/{token}", other.url)}),
            "in = \"path\"",
        ),
        (
            json!({"url": url, "headers": {"x-note": token}}),
            "in = \"header:x-note\"",
        ),
        (
            json!({"url": url, "headers": {&token: "x"}}),
            "in = \"header:NAME\"",
        ),
        (
            json!({"url": format!("{url}/?key=1&q={token}")}),
            "in = \"query:q\"",
        ),
        (
            json!({"url": format!("{url}/?{token}")}),
            "in = \"query:KEY\"",
        ),
        (
            json!({"url": format!("{url}/%4{token}")}),
            "unfinished % escape",
        ),
    ] {
        assert_has(&agent.call("send", request).await.tool_error(), &[way_out]);
    }
    agent.enable(&[NET]).await;
    assert_has(
        &agent
            .call("send", everywhere(url, &token))
            .await
            .tool_error(),
        &["enable smuggler.token"],
    );
    peer.assert_not_dialled();
    other.assert_not_dialled();
}

#[tokio::test]
async fn a_secret_cannot_be_moved_by_making_the_server_parse_the_request_another_way() {
    let (peer, other) = (Peer::start(), Peer::start());
    let (_host, mut agent, token) = start_plain(&peer).await;
    let (seen, _) = peer
        .exchange(
            &mut agent,
            json!({"url": format!("{}/?key=x;q={token}", peer.url)}),
            OK,
        )
        .await;
    assert!(
        seen.starts_with(&format!("GET /?key=x%3Bq%3D{IN_URL} ")),
        "{seen}"
    );

    let body = json!({"a": "&text=", "auth": {"token": token}}).to_string();
    for (to, kind) in [
        (&peer, "application/x-www-form-urlencoded"),
        (&peer, "text/plain"),
        (&other, "application/json"),
    ] {
        let request = json!({"method": "POST", "url": to.url, "headers": {"content-type": kind}, "body": body});
        assert_has(&to.exchange(&mut agent, request, OK).await.0, &[&body]);
    }
}

#[tokio::test]
async fn plain_http_carries_no_secret_without_the_flag() {
    let peer = Peer::start();
    let (_host, mut agent, token) = start(with_token("127.0.0.1")).await;
    assert_has(
        &agent
            .call("send", everywhere(&peer.url, &token))
            .await
            .tool_error(),
        &["--allow plain-http-secrets"],
    );
    peer.assert_not_dialled();
}

#[tokio::test]
async fn an_echo_cannot_be_had_compressed_in_ranges_or_cut_short() {
    let peer = Peer::start();
    let (_host, mut agent, _) = start_plain(&peer).await;
    let request =
        json!({"url": peer.url, "headers": {"accept-encoding": "gzip", "range": "bytes=0-9"}});
    let (seen, _) = peer.exchange(&mut agent, request.clone(), OK).await;
    assert_eq!(
        (header(&seen, "accept-encoding"), header(&seen, "range")),
        (Some("identity"), None)
    );

    for (head, error) in [
        (
            "200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 10",
            "compressed",
        ),
        ("206 Partial\r\ncontent-length: 10", "partial"),
        ("200 OK\r\ncontent-length: 99", "broke after \"\""),
    ] {
        let (_, reply) = peer
            .exchange(
                &mut agent,
                request.clone(),
                &format!("HTTP/1.1 {head}\r\n\r\nopensesame"),
            )
            .await;
        assert_has(&reply.tool_error(), &[error]);
        assert_clean(&reply.tool_error());
    }
}

#[tokio::test]
async fn a_socket_swaps_its_declared_field_and_redacts_messages_and_the_close_reason() {
    let peer = Peer::start();
    let (host, mut agent, token) = start_plain(&peer).await;
    agent
        .call(
            "dial",
            json!({"url": format!("ws://127.0.0.1:{}/?key={token}", peer.port)}),
        )
        .await
        .text();
    let mut line = peer.accept().await;
    let handshake = tokio::io::AsyncBufReadExt::fill_buf(&mut line.0)
        .await
        .unwrap();
    assert!(handshake.starts_with(format!("GET /?key={IN_URL} ").as_bytes()));
    let mut socket = tokio_tungstenite::accept_async(line.0).await.unwrap();
    assert_eq!(agent.accept_push().await.text(), "opened");

    let frame = |secret: &str| json!({"auth": {"token": secret}, "text": token}).to_string();
    agent
        .call("say", json!({"text": frame(&token)}))
        .await
        .text();
    assert_eq!(
        in_time("the frame", socket.next()).await.unwrap().unwrap(),
        Message::text(frame(SECRET))
    );
    socket.send(Message::Ping("there?".into())).await.unwrap();
    assert_eq!(
        in_time("the pong", socket.next()).await.unwrap().unwrap(),
        Message::Pong("there?".into())
    );

    for echo in [Message::text(frame(SECRET)), Message::binary(frame(SECRET))] {
        socket.send(echo).await.unwrap();
        assert_eq!(agent.accept_push().await.text(), frame(&token));
    }
    socket
        .close(Some(CloseFrame {
            code: 4004.into(),
            reason: format!("bad {SECRET}").into(),
        }))
        .await
        .unwrap();
    assert_eq!(
        agent.accept_push().await.text(),
        format!("closed Some(4004) bad {token}")
    );
    assert!(
        in_time("the goodbye", socket.next())
            .await
            .unwrap()
            .unwrap()
            .is_close()
    );
    assert_clean(&host.process.log());
}
