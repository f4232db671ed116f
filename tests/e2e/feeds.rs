//! The `feeds` plugin, under `vivarium harness` so that each poll happens when a test says.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use serde_json::{Value, json};

use crate::harness::{Rehearsal, Reply, plugin, serve_site, vivarium};

#[derive(Default)]
struct Served {
    status: u16,
    content_type: &'static str,
    body: Vec<u8>,
    version: u32,
    unchanged: u32,
}

type Shared = Arc<Mutex<Served>>;

async fn feed(State(served): State<Shared>, headers: HeaderMap) -> Response {
    let mut served = served.lock().unwrap();
    let etag = format!("\"{}\"", served.version);
    if headers
        .get("if-none-match")
        .is_some_and(|sent| *sent == *etag)
    {
        served.unchanged += 1;
        return StatusCode::NOT_MODIFIED.into_response();
    }
    let headers = [
        ("etag", &*etag),
        ("content-type", served.content_type),
        ("retry-after", "36000"),
    ];
    (
        StatusCode::from_u16(served.status).unwrap(),
        headers,
        served.body.clone(),
    )
        .into_response()
}

struct Reader {
    host: Rehearsal,
    served: Shared,
    site: String,
}

impl Reader {
    async fn start() -> Self {
        let served = Shared::default();
        let page = Html(
            r#"<!DOCTYPE html><link rel="alternate" type="application/rss+xml" href="/feed">"#,
        );
        let routes = Router::new()
            .route("/feed", get(feed))
            .route("/", get(page));
        let site = serve_site(
            routes
                .route("/old", get(Redirect::permanent("/feed")))
                .with_state(served.clone()),
        )
        .await;
        let host = Rehearsal::start(vivarium(&["harness", "--net", &site]).arg(plugin("feeds")));
        Self { host, served, site }
    }

    fn serve(&self, status: u16, content_type: &'static str, body: impl Into<Vec<u8>>) {
        let mut served = self.served.lock().unwrap();
        *served = Served {
            status,
            content_type,
            body: body.into(),
            version: served.version + 1,
            ..*served
        };
    }

    /// Each item is an id and a title, which also makes its link.
    fn serve_items(&self, items: &[(&str, &str)]) {
        let item = |(id, title): &(&str, &str)| {
            format!(
                "<item><guid isPermaLink='false'>{id}</guid><title>{title}</title><link>/{title}</link></item>"
            )
        };
        self.serve(
            200,
            "application/rss+xml",
            rss(&items.iter().map(item).collect::<String>()),
        );
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        Reply(
            json!({"result": self.host.ok(json!({"op": "call", "tool": tool, "arguments": arguments})).await}),
        )
    }

    async fn data(&mut self, tool: &str, arguments: Value) -> Value {
        let reply = self.call(tool, arguments).await;
        assert!(!reply.failed(), "{}", reply.0);
        reply.result()["structuredContent"].clone()
    }

    async fn subscribe(&mut self, path: &str) -> Value {
        self.data("subscribe", json!({"url": format!("{}{path}", self.site)}))
            .await["feed"]
            .take()
    }

    async fn poll(&mut self) {
        self.host.ok(json!({"op": "fire_timer"})).await;
    }

    async fn due(&mut self) -> Vec<u64> {
        let timers = self.host.ok(json!({"op": "timers"})).await;
        timers
            .as_array()
            .unwrap()
            .iter()
            .map(|timer| timer["due"].as_u64().unwrap())
            .collect()
    }

    /// Events come in order, so one that should not have been sent would come first.
    async fn expect(&mut self, tag: &str, start: &str) {
        let event = self.host.event().await;
        assert!(
            event["tags"].as_array().unwrap().contains(&json!(tag)),
            "{event}"
        );
        assert!(
            event["text"].as_str().unwrap().starts_with(start),
            "{event}"
        );
    }
}

fn rss(items: &str) -> String {
    format!("<rss version='2.0'><channel><title>News</title>{items}</channel></rss>")
}

#[tokio::test]
async fn each_new_entry_is_announced_once_and_the_backlog_never() {
    let mut reader = Reader::start().await;
    reader.serve_items(&[("2", "two"), ("1", "one")]);
    let feed = reader.subscribe("/old").await;
    assert_eq!(feed["url"], format!("{}/feed", reader.site));
    reader.poll().await;
    assert_eq!(reader.served.lock().unwrap().unchanged, 1);

    // One is edited and one drops out. Subscribing again, by way of the page, must not swallow the
    // new ones.
    reader.serve_items(&[
        ("4", "four"),
        ("3", "three"),
        ("3", "three"),
        ("2", "two-edited"),
    ]);
    assert_eq!(reader.subscribe("/").await["id"], feed["id"]);
    reader.poll().await;
    reader
        .expect(
            "feeds:entry",
            &format!("News: three\n{}/three", reader.site),
        )
        .await;
    reader.expect("feeds:entry", "News: four").await;

    // One has a new id and one returns.
    reader.serve_items(&[("5", "five"), ("40", "four"), ("3", "three"), ("1", "one")]);
    reader.poll().await;
    reader.expect("feeds:entry", "News: five").await;

    let names: Vec<_> = (0..2000).map(|number| format!("n{number}")).collect();
    reader.serve_items(
        &names
            .iter()
            .map(|name| (&**name, &**name))
            .collect::<Vec<_>>(),
    );
    reader.poll().await;
    for name in names[..10].iter().rev() {
        reader
            .expect("feeds:entry", &format!("News: {name}\n"))
            .await;
    }
    reader.expect("feeds:more", "News has 240 more").await;

    assert_eq!(
        reader
            .call("unsubscribe", json!({"feed": feed["id"]}))
            .await
            .text(),
        "Unsubscribed from News"
    );
    assert_eq!(
        reader.data("list_feeds", json!({})).await,
        json!({"feeds": []})
    );
    assert!(reader.due().await.is_empty());
}

#[tokio::test]
async fn a_failing_feed_is_reported_once_and_recovers_and_a_gone_one_ends() {
    let mut reader = Reader::start().await;
    reader.serve_items(&[("1", "one")]);
    reader.subscribe("/feed").await;
    let usual = reader.due().await[0];
    for (status, body) in [
        (200, "<html>Maintenance</html>"),
        (200, ""),
        (500, ""),
        (429, ""),
    ] {
        reader.serve(status, "text/html", body);
        reader.poll().await;
    }
    reader.expect("feeds:failing", "News cannot be read").await;
    assert!(
        reader.data("list_feeds", json!({})).await["feeds"][0]["error"]
            .as_str()
            .unwrap()
            .contains("429")
    );
    assert!(
        reader.due().await[0] - usual >= 9 * 3_600_000,
        "Retry-After asks for ten hours"
    );

    reader.serve_items(&[("2", "two"), ("1", "one")]);
    reader.poll().await;
    reader.expect("feeds:entry", "News: two").await;
    assert_eq!(
        reader.data("list_feeds", json!({})).await["feeds"][0]["error"],
        Value::Null
    );

    reader.serve(410, "text/plain", "");
    reader.poll().await;
    reader.expect("feeds:gone", "News is gone").await;
    assert!(reader.due().await.is_empty());
}

#[tokio::test]
async fn feeds_are_read_as_publishers_really_write_them() {
    let mut reader = Reader::start().await;
    let titled = |encoding: &str, title: &[u8]| {
        let whole = format!(
            "<?xml version='1.0' encoding='{encoding}'?>{}",
            rss("<item><title>|</title></item>")
        );
        let (before, after) = whole.split_once('|').unwrap();
        [before.as_bytes(), title, after.as_bytes()].concat()
    };
    let utf8 = titled("utf-8", "Café".as_bytes());
    let utf16 = format!(
        "\u{feff}{}",
        String::from_utf8(titled("utf-16", "Café".as_bytes())).unwrap()
    );
    let atom = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><title>Old</title><updated>2020-01-01T00:00:00Z</updated></entry>\
        <entry><title type='html'>&lt;b>A&lt;/b> &amp;amp; B&lt;script>x&lt;/script></title><updated>2021-01-01T00:00:00Z</updated></entry></feed>";
    let rdf = "<rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#' xmlns='http://purl.org/rss/1.0/'>\
        <channel/><item><title>RDF</title></item></rdf:RDF>";
    let cases: [(&str, Vec<u8>, &str); 11] = [
        ("text/xml", titled("ISO-8859-1", b"Caf\xe9"), "Café"),
        ("text/html", titled("windows-1251", b"\xcc\xe8\xf0"), "Мир"),
        ("text/xml", titled("Shift_JIS", b"\x93\xfa\x96\x7b"), "日本"),
        ("text/xml", titled("utf-8", b"It\x92s"), "It’s"),
        ("text/xml; charset=ISO-8859-1", utf8.clone(), "Café"),
        ("text/xml", ["\u{feff}".as_bytes(), &utf8].concat(), "Café"),
        ("text/xml", [b"\r\n\r\n", &utf8[..]].concat(), "Café"),
        (
            "text/xml",
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "Café",
        ),
        (
            "text/xml",
            "<rss version='2.0'><channel><item><title>Q & A&nbsp;\x1b!</title></item><item><ti"
                .into(),
            "Q & A !",
        ),
        ("application/atom+xml", atom.into(), "A & B"),
        ("application/octet-stream", rdf.into(), "RDF"),
    ];
    let feed = json!({"feed": format!("{}/feed", reader.site)});
    for (content_type, body, title) in cases {
        let shown = String::from_utf8_lossy(&body).into_owned();
        reader.serve(200, content_type, body);
        assert_eq!(
            reader.data("read_feed", feed.clone()).await["entries"][0]["title"],
            title,
            "{shown}"
        );
    }

    reader.serve(200, "application/json", "{}");
    assert!(
        reader
            .call("read_feed", feed)
            .await
            .tool_error()
            .contains("not an RSS or Atom feed")
    );
    assert!(
        reader
            .call("subscribe", json!({"url": "news"}))
            .await
            .tool_error()
            .contains("must start with http")
    );
    assert!(
        reader
            .call("unsubscribe", json!({"feed": "news"}))
            .await
            .tool_error()
            .contains("no such subscription")
    );
}
