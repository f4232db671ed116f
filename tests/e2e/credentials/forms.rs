//! A secret in a field of a form.

use serde_json::json;

use super::{holding, placeholder};
use crate::{
    harness::User,
    network::peer::{OK, Peer},
};

#[tokio::test]
async fn only_the_declared_field_is_swapped_and_another_is_logged_with_its_cure() {
    let (user, peer) = (User::fresh(), Peer::start());
    let run = holding(&user, "a&b=c d/é", &peer.url, "'form:client_secret'");
    let mut host = run.stdio().await;
    let token = placeholder(&mut host).await;
    let body = format!("a=1+2&client_secret={token}&client_secret={token}&password={token}");
    for (kind, first) in [
        (
            "application/x-www-form-urlencoded; charset=UTF-8",
            "a%26b%3Dc%20d%2F%C3%A9",
        ),
        ("text/plain", &token),
    ] {
        let headers = json!({"content-type": kind, "content-length": body.len().to_string()});
        let request = json!({"url": peer.url, "method": "POST", "headers": headers, "body": body});
        let (seen, _) = peer.exchange(&mut host, request, OK).await;
        assert!(seen.ends_with(&body.replacen(&token, first, 1)), "{seen}");
    }
    host.process.wait_for_log(r#"in = "form:password""#).await;

    let queued =
        json!({"url": peer.url, "method": "POST", "body": format!(r#"{{"key": "{token}"}}"#)});
    host.call("queue", queued).await.text();
    assert!(peer.serve(OK).await.contains(&token));
    host.process.wait_for_log(r#"in = "json:key""#).await;
}
