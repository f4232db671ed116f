//! Fetching part of a blob, and what happens when its time is up.

use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::harness::{Host, Run, eventually, files_under, get, http_client};

const DIGITS: &str = "0123456789";

/// Made on a session that has ended by the time the reference is used.
async fn reference(host: &Host, text: &str, seconds: u64) -> Value {
    let mut agent = host.agent(&[]).await;
    let reference = agent
        .call("keep", json!({"text": text, "seconds": seconds}))
        .await
        .reference()
        .clone();
    agent.close().await;
    reference
}

async fn ask(host: &Host, method: Method, blob: &Value, headers: &[(&str, &str)]) -> Response {
    let request = http_client()
        .request(method, blob["uri"].as_str().unwrap())
        .bearer_auth(&host.token);
    headers
        .iter()
        .fold(request, |request, (name, value)| {
            request.header(*name, *value)
        })
        .send()
        .await
        .unwrap()
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response
        .headers()
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

#[tokio::test]
async fn one_range_is_served_and_any_other_kind_is_ignored_or_refused() {
    let host = Run::plugin("perishable").listen().await;
    let blob = reference(&host, DIGITS, 3600).await;
    for (range, status, extent, body) in [
        ("bytes=2-4", 206, "bytes 2-4/10", "234"),
        ("bytes=7-", 206, "bytes 7-9/10", "789"),
        ("Bytes=9-99", 206, "bytes 9-9/10", "9"),
        ("bytes=-2", 206, "bytes 8-9/10", "89"),
        ("bytes=-99", 206, "bytes 0-9/10", DIGITS),
        ("bytes=0-1,5-6", 200, "", DIGITS),
        ("bytes=4-2", 200, "", DIGITS),
        ("lines=1-2", 200, "", DIGITS),
    ] {
        let response = ask(&host, Method::GET, &blob, &[("range", range)]).await;
        assert_eq!(
            (
                response.status().as_u16(),
                header(&response, "content-range")
            ),
            (status, extent),
            "{range}"
        );
        assert_eq!(response.text().await.unwrap(), body, "{range}");
    }
    let empty = reference(&host, "", 3600).await;
    for (blob, range, extent) in [
        (&blob, "bytes=10-", "bytes */10"),
        (&blob, "bytes=-0", "bytes */10"),
        (&empty, "bytes=0-", "bytes */0"),
    ] {
        let response = ask(&host, Method::GET, blob, &[("range", range)]).await;
        assert_eq!(
            (
                response.status().as_u16(),
                header(&response, "content-range")
            ),
            (416, extent),
            "{range}"
        );
    }
    assert_eq!(
        ask(&host, Method::GET, &empty, &[("range", "bytes=-1")])
            .await
            .status(),
        200
    );
}

#[tokio::test]
async fn a_download_resumes_after_a_reconnect_only_if_its_tag_still_matches() {
    let host = Run::plugin("perishable").listen().await;
    let blob = reference(&host, DIGITS, 3600).await;
    let head = ask(&host, Method::HEAD, &blob, &[]).await;
    let etag = header(&head, "etag");
    assert_eq!(
        (
            header(&head, "content-length"),
            header(&head, "accept-ranges")
        ),
        ("10", "bytes")
    );
    assert_eq!(etag, blob["digest"].to_string());

    let _reconnected = host.agent(&[]).await;
    for (condition, body) in [
        (etag, "6789"),
        ("\"other\"", DIGITS),
        (&format!("W/{etag}"), DIGITS),
    ] {
        let response = ask(
            &host,
            Method::GET,
            &blob,
            &[("range", "bytes=6-"), ("if-range", condition)],
        )
        .await;
        assert_eq!(response.text().await.unwrap(), body, "{condition}");
    }
    assert_eq!(
        ask(&host, Method::GET, &blob, &[("if-none-match", etag)])
            .await
            .status(),
        304
    );
    assert_eq!(
        http_client()
            .head(blob["uri"].as_str().unwrap())
            .send()
            .await
            .unwrap()
            .status(),
        401
    );
}

#[tokio::test]
async fn an_expired_blob_is_not_found_and_its_file_is_removed() {
    let run = Run::plugin("perishable");
    let host = run.listen().await;
    let (brief, lasting) = (
        reference(&host, "brief", 1).await,
        reference(&host, "lasting", 3600).await,
    );
    assert!(brief["expiresAt"].as_str().unwrap() < lasting["expiresAt"].as_str().unwrap());
    eventually("the expiry", async || {
        get(brief["uri"].as_str().unwrap(), Some(&host.token))
            .await
            .status()
            == 404
    })
    .await;

    // A host sweeps soon after it starts.
    let _host = host.terminate().await.listen().await;
    let is_stored = |text: &str| {
        files_under(run.data())
            .iter()
            .any(|file| std::fs::read(file).is_ok_and(|bytes| bytes == text.as_bytes()))
    };
    eventually("the sweep", async || !is_stored("brief")).await;
    assert!(is_stored("lasting"));
}
