//! Bodies stream, and end with their call.

use serde_json::{Value, json};

use super::{
    NET,
    peer::{Line, OK, Peer, assert_has, response},
    smuggler,
};
use crate::harness::Agent;

/// Starts `abandon`, and lets it go on once its first bytes have arrived.
async fn start_upload(
    agent: &mut Agent,
    [peer, cue]: &[Peer; 2],
    headers: Value,
    how: &str,
) -> (u64, Line) {
    let call = agent
        .start_call(
            "abandon",
            json!({"url": peer.url, "headers": headers, "cue": cue.url, "how": how}),
        )
        .await;
    let mut line = peer.accept().await;
    line.head().await;
    line.read_through("012345678").await;
    cue.serve(OK).await;
    (call, line)
}

#[tokio::test]
async fn an_unfinished_upload_looks_broken_even_if_every_declared_byte_was_written() {
    let peers = [Peer::start(), Peer::start()];
    let mut host = smuggler(&[&peers[0].url, &peers[1].url]).stdio().await;
    for how in ["drop", "return", "trap"] {
        for (headers, rest) in [(json!({}), "9\r\n"), (json!({"content-length": "10"}), "")] {
            let (call, line) = start_upload(&mut host, &peers, headers, how).await;
            host.reply(call).await;
            assert_eq!(line.until_reset().await, rest, "{how}");
        }
    }
}

#[tokio::test]
async fn a_narrowing_grant_breaks_an_upload_and_closes_the_network() {
    let peers = [Peer::start(), Peer::start()];
    let host = smuggler(&[&peers[0].url, &peers[1].url]).listen().await;
    let mut agent = host.agent(&[NET]).await;
    let (call, mut line) = start_upload(&mut agent, &peers, json!({}), "writing").await;
    line.read_through("....\r\n").await;

    agent.enable(&[]).await;
    // A socket that the host had yet to close would take this.
    let written = tokio::io::AsyncWriteExt::write_all(&mut line.0, b"H").await;
    assert!(written.is_err(), "the connection outlived the receipt");
    let mut rest = Vec::new();
    let _ = tokio::io::AsyncReadExt::read_to_end(&mut line.0, &mut rest).await;
    assert!(!rest.ends_with(b"0\r\n\r\n"));
    assert_has(
        &agent.reply(call).await.0.to_string(),
        &["lost a permission"],
    );

    assert_has(
        &agent
            .call("send", json!({"url": peers[0].url}))
            .await
            .tool_error(),
        &["enable smuggler.net"],
    );
    peers[0].assert_not_dialled();
}

#[tokio::test]
async fn a_response_streams_in_and_its_handle_dies_with_the_call() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url]).stdio().await;
    let call = host.start_call("hold", json!({"url": peer.url})).await;
    let mut line = peer.accept().await;
    line.request().await;
    line.write("HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nfirst")
        .await;
    assert_eq!(host.reply(call).await.text(), "first");
    line.until_reset().await;
    assert_has(
        &host.call("read_held", json!({})).await.tool_error(),
        &["has ended"],
    );
}

#[tokio::test]
async fn large_bodies_pass_whole_and_a_cut_one_is_an_error() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url]).stdio().await;
    let body: String = (0..100_000).map(|number| format!("{number} ")).collect();
    let length = body.len().to_string();
    let request = json!({"url": peer.url, "method": "POST", "headers": {"content-length": length}, "body": body});
    let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{body}");
    let (seen, reply) = peer.exchange(&mut host, request, &answer).await;
    assert!(seen.ends_with(&body) && response(&reply)["body"] == body);

    let (_, reply) = peer
        .exchange(&mut host, json!({"url": peer.url}), &OK[..OK.len() - 1])
        .await;
    assert_has(&reply.tool_error(), &["broke after \"o\""]);
}
