//! A remote server's secrets and headers.

use axum::{http::StatusCode, response::IntoResponse as _};
use serde_json::json;

use super::{echo, failure, mock::Mock};
use crate::{
    harness::{Finished, Run},
    network::peer::assert_has,
};

pub const KEY: &str = "k3y-of-the-operator";

pub fn with_key(run: Run, key: &str) -> Run {
    let flags = ["--secret=token=env:KEY", "--allow=plain-http-secrets"];
    run.env("KEY", key).flags(&flags)
}

#[tokio::test]
async fn a_secret_is_a_bearer_token_and_its_echo_reaches_no_agent() {
    let tell = |seen: &super::mock::Seen| {
        let telling = || seen.say(seen.header("authorization").split_once(' ').unwrap().1);
        seen.is("tools/call").then(telling)
    };
    let mock = Mock::with(tell).await;
    for (key, sent) in [
        (KEY, &*format!("Bearer {KEY}")),
        ("Basic YTpi", "Basic YTpi"),
    ] {
        let host = with_key(mock.run(), key).listen().await;
        let told = host.http_session().await.call("echo", json!({})).await;
        assert!(told.text().starts_with("vivarium-secret-") && !host.process.log().contains(key));
        let call = mock.all("tools/call").pop().unwrap();
        assert_eq!(call.header("authorization"), sent);
        assert!(!format!("{:?}", mock.seen()).contains(&host.token));
    }
}

#[tokio::test]
async fn a_secret_goes_only_where_it_is_placed_and_headers_go_with_it() {
    let mock = Mock::plain().await;
    let run = with_key(Run::file(format!("{}?team=a", mock.url())), KEY).flags(&[
        "--secret-in=token=header:X-Key",
        "--secret-in=token=query:key",
        "--header=X-Toolsets: repos, issues",
        "--header=X-Mode=a:b",
    ]);
    assert_eq!(echo(&mut *run.stdio().await, "a").await.text(), "a");
    let call = mock.all("tools/call").pop().unwrap();
    let headers = ["authorization", "x-key", "x-toolsets", "x-mode"].map(|it| call.header(it));
    assert_eq!(headers, ["", KEY, "repos, issues", "a:b"]);
    assert_eq!(call.uri.query().unwrap(), format!("team=a&key={KEY}"));
}

#[tokio::test]
async fn a_missing_or_unsafe_credential_is_told_with_its_cure() {
    let mock = Mock::with(|_| Some(StatusCode::UNAUTHORIZED.into_response())).await;
    let keyed = Run::file(format!("{}/{KEY}/mcp?k={KEY}", mock.origin));
    let refused = echo(&mut *keyed.stdio().await, "a").await;
    let cure = "--secret token=env:VARIABLE";
    assert_has(failure(&refused), &["401", "vivarium run ", cure]);
    assert!(!failure(&refused).contains(KEY), "{}", refused.0);

    let plain = mock.run().env("KEY", KEY).flags(&["--secret=t=env:KEY"]);
    let refused = echo(&mut *plain.stdio().await, "a").await;
    assert_has(failure(&refused), &["--allow plain-http-secrets"]);
    let seen = mock.seen();
    assert!(seen.iter().all(|it| it.header("authorization").is_empty()));

    let two = with_key(mock.run(), KEY).flags(&["--secret=other=env:KEY"]);
    let refused = echo(&mut *two.stdio().await, "a").await;
    assert_has(failure(&refused), &["--secret-in token=header:NAME"]);
}

#[tokio::test]
async fn a_flag_that_cannot_apply_is_refused() {
    let mock = Mock::plain().await;
    for (flag, told) in [
        ("--header=Authorization: Bearer k3y", "as a secret"),
        ("--header=Mcp-Session-Id=k3y", "only the host sets"),
        ("--header=X-A=k3y\r\nHost: b", "one line of ASCII"),
        ("--secret-in=token=json:key", "header:NAME or query:KEY"),
        ("--env=A=k3y", "takes no variable"),
    ] {
        let finished = Finished::of(&mut mock.run().command("run", &["--stdio", flag])).await;
        finished.assert_fails_with(&[told]);
        assert!(!finished.stderr.contains("k3y"), "{finished:?}");
    }
    let mut local = Run::plugin("counter").command("run", &["--stdio", "--header=A=b"]);
    let finished = Finished::of(&mut local).await;
    finished.assert_fails_with(&["--header is for a remote server"]);
    assert!(mock.seen().is_empty());
}
