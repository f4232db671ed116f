//! AWS Signature Version 4, checked by AWS's own signer for JavaScript.

use serde_json::{Value, json};

use super::{holding, send};
use crate::{
    harness::{Script, User},
    network::peer::Peer,
};

const KEY: &str = "wJalr/K7MDENG+bPxRfiCY-made-up";

#[tokio::test]
async fn a_secret_that_signing_would_take_apart_is_refused() {
    let (user, api) = (User::fresh(), Peer::start());
    let places = "'sigv4', 'header:authorization'";
    let run = holding(&user, "first-half/second-half", &api.url, places);
    let mut host = run.stdio().await;
    let token = super::placeholder(&mut host).await;
    let headers = json!({"authorization": format!("AWS4-HMAC-SHA256 Credential={token}/s3")});
    let reply = host
        .call("send", json!({"url": api.url, "headers": headers}))
        .await;
    assert!(reply.failed(), "{}", reply.0);
    api.assert_not_dialled();
}

#[tokio::test]
async fn the_host_signs_what_a_plugin_asks_it_to_and_the_key_goes_nowhere() {
    let aws = Script::node("aws-mock.js", &[KEY]).await;
    let user = User::fresh();
    let mut host = holding(&user, KEY, &aws.origin, "'sigv4'").stdio().await;
    let short =
        |service: &str| format!("AWS4-HMAC-SHA256 Credential=AKIDTEST/eu-north-1/{service}");
    let as_an_sdk_writes = "AWS4-HMAC-SHA256 Credential=AKIDTEST/20200101/eu-north-1/sqs/aws4_request, \
        SignedHeaders=content-type;host;range;x-amz-date, Signature=00";
    for (authorization, target, body, hash) in [
        (&*short("sqs"), "/", Some("Grüße"), None),
        (
            &short("lambda"),
            "/fn/a%3Ab//c%20d/?b=2&a=x%20y&a=1&empty",
            None,
            None,
        ),
        (
            &short("s3"),
            "/bucket/a%20b//%C3%A9~%2B",
            Some("stored"),
            None,
        ),
        (
            &short("s3"),
            "/bucket/big",
            Some("streamed"),
            Some("UNSIGNED-PAYLOAD"),
        ),
        (as_an_sdk_writes, "/?Action=List", Some("{}"), None),
    ] {
        let mut headers =
            json!({"authorization": authorization, "content-type": "a/b", "x-amz-meta": "a   b"});
        if let Some(hash) = hash {
            headers["x-amz-content-sha256"] = hash.into();
        }
        let (url, method) = (
            format!("{}{target}", aws.origin),
            body.map_or("GET", |_| "PUT"),
        );
        let request = json!({"url": url, "method": method, "headers": headers, "body": body});
        let answer = send(&mut host, request).await;
        assert_eq!(answer["status"], 200, "{target}: {answer}");
        let seen: Value = serde_json::from_str(answer["body"].as_str().unwrap()).unwrap();
        assert_eq!(seen["body"], body.unwrap_or_default());
    }

    let token = super::placeholder(&mut host).await;
    let bare = json!({"url": aws.origin, "headers": {"authorization": token}});
    assert!(
        host.call("send", bare)
            .await
            .tool_error()
            .contains("may not send the secret")
    );
    let mut wrong = holding(&user, "another key", &aws.origin, "'sigv4'")
        .stdio()
        .await;
    let request = json!({"url": aws.origin, "headers": {"authorization": short("sqs")}});
    assert_eq!(send(&mut wrong, request).await["status"], 403);
}
