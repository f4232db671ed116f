//! TLS, and networks whose only way out is a proxy with its own certificate authority.

use serde_json::json;

use super::{
    NET,
    peer::{Authority, OK, Peer, assert_has, header, response},
    smuggler,
};

const TUNNEL: &str = "HTTP/1.1 200 Connection established\r\n\r\n";
const CREDENTIALS: Option<&str> = Some("Basic YWRhOnNlc0BtZQ==");

fn with_credentials(proxy: &Peer) -> String {
    format!("http://ada:ses%40me@127.0.0.1:{}", proxy.port)
}

#[tokio::test]
async fn tls_goes_through_a_proxy_that_has_its_own_authority() {
    let (proxy, origin, authority) = (Peer::start(), Peer::start(), Authority::generate());
    let url = format!("https://localhost:{}", origin.port);
    let run = smuggler(&[&url])
        .env("HTTPS_PROXY", with_credentials(&proxy))
        .env("SSL_CERT_FILE", authority.file());
    let mut host = run.stdio().await;
    let call = host
        .start_call("send", json!({"url": format!("{url}/inside")}))
        .await;

    let mut line = proxy.accept().await;
    let connect = line.head().await;
    assert!(
        connect.starts_with(&format!("CONNECT localhost:{} HTTP/1.1\r\n", origin.port)),
        "{connect}"
    );
    assert_eq!(header(&connect, "proxy-authorization"), CREDENTIALS);
    line.write(TUNNEL).await;
    let inside = line.secure(&authority).await.unwrap().serve(OK).await;
    assert!(
        inside.starts_with("GET /inside ") && header(&inside, "proxy-authorization").is_none(),
        "{inside}"
    );
    assert_eq!(response(&host.reply(call).await)["body"], "ok");

    let refusal = "HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n";
    let error = proxy
        .exchange(&mut host, json!({"url": url}), refusal)
        .await
        .1
        .tool_error();
    assert!(error.contains("407") && !error.contains("ada"), "{error}");
    origin.assert_not_dialled();
}

#[tokio::test]
async fn plain_http_is_forwarded_a_socket_is_tunnelled_and_no_proxy_is_heeded() {
    let (proxy, origin) = (Peer::start(), Peer::start());
    let by_name = format!("http://localhost:{}", origin.port);
    let run = smuggler(&[&origin.url, &by_name])
        .env("http_proxy", with_credentials(&proxy))
        .env("NO_PROXY", "localhost");
    let host = run.listen().await;
    let mut agent = host.agent(&[NET]).await;

    let (seen, _) = proxy
        .exchange(
            &mut agent,
            json!({"url": format!("{}/a?b", origin.url)}),
            OK,
        )
        .await;
    assert!(
        seen.starts_with(&format!("GET {}/a?b HTTP/1.1\r\n", origin.url)),
        "{seen}"
    );
    assert_eq!(header(&seen, "proxy-authorization"), CREDENTIALS);

    agent
        .call(
            "dial",
            json!({"url": format!("ws://127.0.0.1:{}/", origin.port)}),
        )
        .await
        .text();
    let mut line = proxy.accept().await;
    assert_has(
        &line.head().await,
        &[&format!("CONNECT 127.0.0.1:{} ", origin.port)],
    );
    line.write(TUNNEL).await;
    let _socket = tokio_tungstenite::accept_async(line.0).await.unwrap();
    assert_eq!(agent.accept_push().await.text(), "opened");
    origin.assert_not_dialled();

    let (seen, _) = origin
        .exchange(&mut agent, json!({"url": by_name}), OK)
        .await;
    assert!(
        seen.starts_with("GET / ") && header(&seen, "proxy-authorization").is_none(),
        "{seen}"
    );
    proxy.assert_not_dialled();
}

#[tokio::test]
async fn a_proxy_is_no_way_to_loopback() {
    let (proxy, origin) = (Peer::start(), Peer::start());
    let mut host = smuggler(&["*"]).env("ALL_PROXY", &proxy.url).stdio().await;
    for name in ["127.0.0.1", "localhost", "localhost.", "app.localhost"] {
        let url = format!("http://{name}:{}/", origin.port);
        assert_has(
            &host.call("send", json!({"url": url})).await.tool_error(),
            &["is not a public address"],
        );
    }
    proxy.assert_not_dialled();
    origin.assert_not_dialled();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_proxy_is_no_way_to_a_private_address_by_its_name() {
    use crate::harness::{Finished, Folder, checkout, command};

    let (proxy, folder) = (Peer::start(), Folder::empty());
    let (library, source) = (
        folder.join("resolver.so"),
        checkout().join("tests/e2e/network/resolver.c"),
    );
    Finished::of(
        command("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source]),
    )
    .await
    .success();
    let start = async |rules| {
        smuggler(rules)
            .env("ALL_PROXY", &proxy.url)
            .env("LD_PRELOAD", &library)
            .stdio()
            .await
    };
    let inside = json!({"url": "http://inside.test/"});

    let mut host = start(&["*"]).await;
    assert_has(
        &host.call("send", inside.clone()).await.tool_error(),
        &["127.0.0.1", "is not a public address"],
    );
    proxy.assert_not_dialled();
    let (seen, _) = proxy
        .exchange(
            &mut host,
            json!({"url": "http://known-to-the-proxy.test/"}),
            OK,
        )
        .await;
    assert!(
        seen.starts_with("GET http://known-to-the-proxy.test/ "),
        "{seen}"
    );
    let mut host = start(&["*", "127.0.0.0/8"]).await;
    let (seen, _) = proxy.exchange(&mut host, inside, OK).await;
    assert!(seen.starts_with("GET http://inside.test/ "), "{seen}");
}

#[tokio::test]
async fn a_certificate_from_another_authority_or_for_another_name_is_refused() {
    let (peer, trusted, stranger) = (Peer::start(), Authority::generate(), Authority::generate());
    let mut host = smuggler(&["localhost", "127.0.0.1"])
        .env("SSL_CERT_FILE", trusted.file())
        .stdio()
        .await;
    for (name, authority) in [("localhost", &stranger), ("127.0.0.1", &trusted)] {
        let call = host
            .start_call(
                "send",
                json!({"url": format!("https://{name}:{}/", peer.port)}),
            )
            .await;
        assert!(peer.accept().await.secure(authority).await.is_err());
        assert_has(
            &host.reply(call).await.tool_error(),
            &["TlsCertificateError", "SSL_CERT_FILE"],
        );
    }
}
