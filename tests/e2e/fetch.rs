//! The `fetch` plugin, and through it the SDK's HTTP client, against loopback servers.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{Html, Redirect};
use axum::routing::get as on_get;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::harness::{Agent, Host, Reply, Run, digest_of, get, serve_site};

struct Fetcher {
    host: Host,
    agent: Agent,
    origin: String,
}

impl Fetcher {
    /// A host that may reach only `origin`.
    async fn of(origin: String, flags: &[&str]) -> Self {
        let host = Run::plugin("fetch")
            .flags(&["--net", &origin])
            .flags(flags)
            .listen()
            .await;
        Self {
            agent: host.agent(&[]).await,
            host,
            origin,
        }
    }

    async fn with_site(site: Router) -> Self {
        Self::of(serve_site(site).await, &[]).await
    }

    async fn fetch(&mut self, path: &str) -> Reply {
        self.agent
            .call("fetch", json!({"url": format!("{}{path}", self.origin)}))
            .await
    }

    async fn follow(&self, reply: &Reply) -> reqwest::Response {
        get(
            reply.reference()["uri"].as_str().unwrap(),
            Some(&self.host.token),
        )
        .await
        .error_for_status()
        .unwrap()
    }
}

#[tokio::test]
async fn page_comes_back_as_markdown_with_links_from_where_it_was_found() {
    let page = "<style>h1{}</style><h1>Pond</h1><script>alert(1)</script><p>See <a href=newts>the <b>newts</b></a>.";
    let site = Router::new()
        .route("/old", on_get(async || Redirect::permanent("/wiki/pond")))
        .route("/wiki/pond", on_get(async move || Html(page)));
    let mut fetcher = Fetcher::with_site(site).await;
    let expected = format!(
        "# Pond\n\nSee [the **newts**]({}/wiki/newts).",
        fetcher.origin
    );
    assert_eq!(fetcher.fetch("/old#part").await.text(), expected);
}

#[tokio::test]
async fn text_is_decoded_as_declared() {
    let typed = |kind: &'static str, body: &'static [u8]| {
        on_get(async move || ([("content-type", kind)], body))
    };
    let zipped = STANDARD
        .decode("H4sIAAAAAAAAA0tOTDu8EgC1Qq2YBQAAAA==")
        .unwrap();
    let site = Router::new()
        .route(
            "/header",
            typed("Text/Plain; Charset=\"ISO-8859-1\"", b"caf\xe9"),
        )
        .route(
            "/meta",
            typed("text/html", b"<meta charset=windows-1252><p>caf\xe9"),
        )
        .route(
            "/both",
            typed(
                "text/html; charset=utf-8",
                b"<meta charset=koi8-r><p>caf\xc3\xa9",
            ),
        )
        .route(
            "/bom",
            typed("application/ld+json", b"\xef\xbb\xbfcaf\xc3\xa9"),
        )
        .route(
            "/gzip",
            on_get(async || {
                (
                    [("content-type", "text/plain"), ("content-encoding", "gzip")],
                    zipped,
                )
            }),
        );
    let mut fetcher = Fetcher::with_site(site).await;
    for path in ["/header", "/meta", "/both", "/bom", "/gzip"] {
        assert_eq!(fetcher.fetch(path).await.text(), "café", "{path}");
    }
}

#[tokio::test]
async fn binary_and_long_bodies_come_by_reference() {
    let site = Router::new()
        .route(
            "/a%20b.png",
            on_get(async || ([("content-type", "image/png")], b"\x89PNG\0")),
        )
        .route(
            "/text/{length}",
            on_get(async |Path(length): Path<usize>| "x".repeat(length)),
        )
        .route("/page", on_get(async || Html("<p>é".repeat(30_000))));
    let mut fetcher = Fetcher::with_site(site).await;

    let image = fetcher.fetch("/a%20b.png").await;
    assert_eq!(
        (&image.reference()["mimeType"], &image.reference()["name"]),
        (&json!("image/png"), &json!("a b.png"))
    );
    assert_eq!(
        fetcher.follow(&image).await.bytes().await.unwrap(),
        &b"\x89PNG\0"[..]
    );

    assert_eq!(fetcher.fetch("/text/65536").await.text().len(), 65_536);
    let long = fetcher.fetch("/text/65537").await;
    assert_eq!(
        fetcher.follow(&long).await.text().await.unwrap(),
        "x".repeat(65_537)
    );

    let page = fetcher.fetch("/page").await;
    assert!(page.text().starts_with("é\n\né") && page.text().len() < 17_000);
    assert_eq!(
        fetcher.follow(&page).await.text().await.unwrap(),
        ["é"; 30_000].join("\n\n")
    );
}

#[tokio::test]
async fn download_is_larger_than_the_plugins_memory() {
    let chunks = || (0..64_u64).map(|index| index.to_le_bytes().repeat(1 << 17));
    let body = async move || Body::from_stream(stream::iter(chunks()).map(Ok::<_, Infallible>));
    let origin = serve_site(Router::new().route("/", on_get(body))).await;
    let reply = Fetcher::of(origin, &["--limit", "memory=16MiB"])
        .await
        .fetch("/")
        .await;
    assert_eq!(
        reply.reference()["digest"],
        digest_of(chunks().fold(Sha256::new(), Digest::chain_update))
    );
}

#[tokio::test]
async fn endless_body_stops_at_max_bytes() {
    let body = async || Body::from_stream(stream::repeat(Ok::<_, Infallible>(vec![0; 65_536])));
    let origin = serve_site(Router::new().route("/", on_get(body))).await;
    let error = Fetcher::of(origin, &["--set", "max_bytes=3000000"])
        .await
        .fetch("/")
        .await
        .tool_error();
    assert!(
        error.contains("is over 3000000 bytes") && error.contains("--set max_bytes"),
        "{error}"
    );
}

#[tokio::test]
async fn page_that_cannot_be_converted_comes_back_as_its_html() {
    let formatting: String = (0..300).map(|id| format!("<b id={id}>")).collect();
    let pages = [
        ("<div>".repeat(500_000), "nest more than 400 deep"),
        (
            format!("<p>{formatting}{}", "<p>x".repeat(200_000)),
            "too complex",
        ),
        (
            format!(
                "{}<pre>{}",
                "<blockquote>".repeat(300),
                "x\n".repeat(500_000)
            ),
            "too complex",
        ),
        (
            format!(
                "<base href=/{}>{}",
                "x".repeat(100_000),
                "<a href=#>x</a>".repeat(10_000)
            ),
            "too complex",
        ),
        ("x".repeat(9 << 20), "over 8 MiB"),
    ];
    let served = pages.clone();
    let site = Router::new()
        .route(
            "/{index}",
            on_get(async move |Path(index): Path<usize>| Html(served[index].0.clone())),
        )
        .route(
            "/deepest",
            on_get(async || Html("<table><td>".repeat(99) + "bottom")),
        );
    let mut fetcher = Fetcher::with_site(site).await;
    for (index, (html, cause)) in pages.iter().enumerate() {
        let reply = fetcher.fetch(&format!("/{index}")).await;
        assert!(
            reply.text().contains(cause),
            "{index}: {:.200}",
            reply.text()
        );
        assert_eq!(
            reply.reference()["digest"],
            digest_of(Sha256::new_with_prefix(html))
        );
    }
    assert!(fetcher.fetch("/deepest").await.text().contains("bottom"));
}

#[tokio::test]
async fn each_redirect_is_checked_and_counted() {
    let forbidden = serve_site(Router::new().route("/", on_get(async || "private"))).await;
    let target = forbidden.clone();
    let hop = async |Path(left): Path<u8>| match left {
        0 => Ok("arrived"),
        _ => Err(Redirect::to(&(left - 1).to_string())),
    };
    let site = Router::new()
        .route("/hop/{left}", on_get(hop))
        .route("/away", on_get(async move || Redirect::to(&target)));
    let mut fetcher = Fetcher::with_site(site).await;
    assert_eq!(fetcher.fetch("/hop/10").await.text(), "arrived");
    assert!(
        fetcher
            .fetch("/hop/11")
            .await
            .tool_error()
            .contains("redirects more than 10 times")
    );
    let error = fetcher.fetch("/away").await.tool_error();
    assert!(
        error.contains("does not allow") && error.contains(&format!("--net {forbidden}")),
        "{error}"
    );
}

#[tokio::test]
async fn failing_status_and_bad_url_are_clear_errors() {
    let site = Router::new().fallback(async || {
        (
            StatusCode::NOT_FOUND,
            Html("<script>x</script><p>Try the index"),
        )
    });
    let mut fetcher = Fetcher::with_site(site).await;
    let expected = format!(
        "{}/x answered HTTP 404: there is no such page. It says:\nTry the index",
        fetcher.origin
    );
    assert_eq!(fetcher.fetch("/x").await.tool_error(), expected);
    let with_password = fetcher.origin.replace("//", "//me:word@");
    for (url, cause) in [
        ("pond", "is not a URL"),
        ("data:,x", "must start with http"),
        (&with_password, "password"),
    ] {
        let error = fetcher
            .agent
            .call("fetch", json!({"url": url}))
            .await
            .tool_error();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn body_that_is_cut_short_is_an_error() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut fetcher = Fetcher::of(format!("http://{}", listener.local_addr().unwrap()), &[]).await;
    let serve = async {
        let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
        while !lines.next_line().await.unwrap().unwrap().is_empty() {}
        let response =
            b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 100\r\n\r\nonly this";
        lines.into_inner().write_all(response).await.unwrap();
    };
    let (reply, ()) = tokio::join!(
        fetcher.fetch("/"),
        crate::harness::in_time("the request", serve)
    );
    assert!(
        reply.tool_error().contains("cannot download"),
        "{}",
        reply.0
    );
}
