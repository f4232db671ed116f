//! What may be sent, where, and how often.

use serde_json::json;

use super::{
    NET,
    peer::{OK, Peer, assert_has, header, response},
    smuggler,
};

#[tokio::test]
async fn an_allowed_request_arrives_as_it_was_checked() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url]).stdio().await;
    let url = format!("http://0x7f.1:{}/a/../b?c=d", peer.port);
    let request =
        json!({"method": "PUT", "url": url, "headers": {"x-note": "hi"}, "body": "hello"});
    let (seen, reply) = peer.exchange(&mut host, request, OK).await;

    assert!(
        seen.starts_with("PUT /b?c=d HTTP/1.1\r\n") && seen.ends_with("5\r\nhello\r\n0\r\n\r\n"),
        "{seen}"
    );
    assert_eq!(
        (header(&seen, "host"), header(&seen, "x-note")),
        (peer.url.strip_prefix("http://"), Some("hi"))
    );
    assert_eq!(
        response(&reply),
        json!({"status": 200, "headers": {"content-length": "2"}, "body": "ok", "trailers": null})
    );

    let (seen, _) = peer
        .exchange(&mut host, json!({"method": "POST", "url": peer.url}), OK)
        .await;
    assert_eq!(header(&seen, "content-length"), Some("0"));
}

#[tokio::test]
async fn a_denial_names_the_address_and_the_flag_to_the_agent_and_the_log() {
    let (allowed, other) = (Peer::start(), Peer::start());
    let mut host = smuggler(&[&allowed.url]).stdio().await;
    let flag = format!("--net {}", other.url);
    assert_has(
        &host
            .call("send", json!({"url": other.url}))
            .await
            .tool_error(),
        &["HttpRequestDenied", &flag],
    );
    host.process.wait_for_log(&flag).await;
    other.assert_not_dialled();
}

#[tokio::test]
async fn an_allowed_name_that_resolves_to_loopback_is_never_dialled() {
    let peer = Peer::start();
    let host = smuggler(&["*"]).listen().await;
    let mut agent = host.agent(&[NET]).await;
    let denial = ["is not a public address", "--net "];
    for name in [
        "localhost",
        "LOCALHOST",
        "127.0.0.1",
        "2130706433",
        "[::ffff:127.0.0.1]",
    ] {
        let url = format!("http://{name}:{}/", peer.port);
        assert_has(
            &agent.call("send", json!({"url": url})).await.tool_error(),
            &denial,
        );
    }
    agent
        .call(
            "queue",
            json!({"url": format!("http://localhost:{}/", peer.port)}),
        )
        .await
        .text();
    assert_has(&agent.accept_push().await.text(), &denial);
    agent
        .call(
            "dial",
            json!({"url": format!("ws://localhost:{}/", peer.port)}),
        )
        .await
        .text();
    assert_has(&agent.accept_push().await.text(), &denial);
    peer.assert_not_dialled();
}

#[tokio::test]
async fn a_name_is_dialled_at_the_address_that_a_rule_names() {
    let peer = Peer::start();
    let mut host = smuggler(&["*", &peer.url]).stdio().await;
    let (seen, reply) = peer
        .exchange(
            &mut host,
            json!({"url": format!("http://localhost:{}", peer.port)}),
            OK,
        )
        .await;
    assert_eq!(
        header(&seen, "host"),
        Some(&*format!("localhost:{}", peer.port))
    );
    assert_eq!(response(&reply)["body"], "ok");
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_gives_no_way_to_its_target() {
    let (allowed, other) = (Peer::start(), Peer::start());
    let mut host = smuggler(&[&allowed.url]).stdio().await;
    let redirect = format!(
        "HTTP/1.1 307 Moved\r\nlocation: {}/\r\ncontent-length: 0\r\n\r\n",
        other.url
    );
    let moved = response(
        &allowed
            .exchange(&mut host, json!({"url": allowed.url}), &redirect)
            .await
            .1,
    );
    assert_eq!(moved["status"], 307);
    assert_has(
        &host
            .call("send", json!({"url": moved["headers"]["location"]}))
            .await
            .tool_error(),
        &["--net"],
    );
    other.assert_not_dialled();
}

#[tokio::test]
async fn a_request_that_could_be_read_two_ways_is_refused() {
    let (peer, other) = (Peer::start(), Peer::start());
    let host = smuggler(&[&peer.url]).listen().await;
    let mut agent = host.agent(&[NET]).await;
    for (user, place) in [(peer.port, other.port), (other.port, peer.port)] {
        let url = format!("http://127.0.0.1:{user}@127.0.0.1:{place}/");
        assert_has(
            &agent.call("send", json!({"url": url})).await.tool_error(),
            &["user name"],
        );
    }
    for method in ["TRACE", "trace", "CONNECT"] {
        assert_has(
            &agent
                .call("send", json!({"url": peer.url, "method": method}))
                .await
                .tool_error(),
            &["may not send"],
        );
    }
    assert_has(
        &agent
            .call("send", json!({"url": peer.url, "method": "X".repeat(65)}))
            .await
            .tool_error(),
        &["bad method"],
    );
    let long = "x".repeat(40_000);
    assert_has(
        &agent
            .call("send", json!({"url": format!("{}/{long}", peer.url)}))
            .await
            .tool_error(),
        &["bad path"],
    );
    let url = format!("http://{long}@127.0.0.1:{}", peer.port);
    assert_has(
        &agent.call("send", json!({"url": url})).await.tool_error(),
        &["bad authority"],
    );
    let huge = json!({"url": peer.url, "headers": {"x-big": long}});
    assert_has(
        &agent.call("send", huge).await.tool_error(),
        &["size of fields exceeds limit"],
    );
    for name in [
        "Host",
        "upgrade",
        "connection",
        "transfer-encoding",
        "te",
        "proxy-authorization",
    ] {
        let request = json!({"url": peer.url, "headers": {name: "x"}});
        assert_has(
            &agent.call("send", request.clone()).await.tool_error(),
            &["Forbidden"],
        );
        assert_has(
            &agent.call("queue", request).await.tool_error(),
            &["Only the host sets the header"],
        );
    }
    peer.assert_not_dialled();
    other.assert_not_dialled();
}

#[tokio::test]
async fn requests_past_the_rate_are_refused_by_name() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url])
        .flags(&["--limit", "outbound-rate=1"])
        .stdio()
        .await;
    let error = host
        .call("crowd", json!({"url": peer.url, "count": 2}))
        .await;
    assert_has(&error.tool_error(), &["--limit outbound-rate="]);
}

#[tokio::test]
async fn open_requests_are_limited_and_free_again_after_their_call() {
    let peer = Peer::start();
    let mut host = smuggler(&[&peer.url])
        .flags(&["--limit", "open-requests=2"])
        .stdio()
        .await;
    let error = host
        .call("crowd", json!({"url": peer.url, "count": 3}))
        .await;
    assert_has(
        &error.tool_error(),
        &["ConnectionLimitReached", "--limit open-requests="],
    );

    let call = host
        .start_call(
            "crowd",
            json!({"url": format!("{}/again", peer.url), "count": 2}),
        )
        .await;
    let reply =
        tokio::select! { reply = host.reply(call) => reply, never = peer.serve_all() => never };
    assert_eq!(reply.text(), "200");
}

#[tokio::test]
async fn a_host_sent_request_reads_no_more_than_message_size() {
    let peer = Peer::start();
    let host = smuggler(&[&peer.url])
        .flags(&["--limit", "message-size=4KiB"])
        .listen()
        .await;
    let mut agent = host.agent(&[NET]).await;
    agent.call("queue", json!({"url": peer.url})).await.text();
    peer.serve(&format!(
        "HTTP/1.1 200 OK\r\ncontent-length: 4097\r\n\r\n{}",
        "x".repeat(4097)
    ))
    .await;
    assert_has(
        &agent.accept_push().await.text(),
        &["--limit message-size="],
    );
}
