//! `add`, and addresses that are wrong.

use reqwest::Method;
use serde_json::{Value, json};

use super::{echo, failure, mock::Mock};
use crate::{
    harness::{Agent, Finished, LATEST_HANDSHAKE, Process, Run, Serve, User, command},
    network::peer::assert_has,
};

/// Adds the server to Cursor, and gives the arguments of its entry.
async fn add(user: &User, mock: &Mock) -> Vec<String> {
    let mut add = user.command(&["add", &mock.url(), "--client=cursor", "--name=far", "--yes"]);
    add.args(["--secret=token=env:KEY", "--allow=plain-http-secrets"]);
    let added = Finished::of(add.arg("--header=X-Team: a").env("KEY", "k3y-0123")).await;
    assert_has(added.success(), &[&mock.url()]);
    let file = user.home.read(".cursor/mcp.json");
    assert!(!file.contains("k3y-0123"));
    let file: Value = serde_json::from_str(&file).unwrap();
    serde_json::from_value(file["mcpServers"]["far"]["args"].clone()).unwrap()
}

#[tokio::test]
async fn an_added_server_starts_from_the_clients_entry() {
    let (user, mock) = (User::fresh(), Mock::plain().await);
    let args = add(&user, &mock).await;
    let mut process = Process::spawn(command(crate::harness::binary()).args(args));
    let mut agent = Agent::on_pipes(process.take_stdin(), process.take_stdout());
    agent.initialize(LATEST_HANDSHAKE).await;
    assert_eq!(echo(&mut agent, "a").await.text(), "a");
    let call = &mock.all("tools/call")[0];
    let headers = ["authorization", "x-team"].map(|name| call.header(name));
    assert_eq!(headers, ["Bearer k3y-0123", "a"]);
}

#[tokio::test]
async fn a_file_that_holds_an_address_is_allowed_nothing() {
    let (user, mock) = (User::fresh(), Mock::plain().await);
    let copy = add(&user, &mock).await.remove(1);
    let before = mock.seen().len();
    let refused = echo(&mut *Run::file(&copy).stdio().await, "a").await;
    assert_has(failure(&refused), &["may not reach", "--net"]);

    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({"net": [mock.origin]})).await;
    let deployed = Finished::of(&mut served.command(&["deploy", "acme/far", &copy])).await;
    deployed.assert_fails_with(&["Deploy that URL instead"]);
    let listed = served.api(Method::GET, "tenants/acme/deployments", Value::Null);
    assert_eq!((listed.await, mock.seen().len()), (json!([]), before));
}

#[tokio::test]
async fn a_wrong_address_is_told_why() {
    for (url, told) in [
        ("https://ann:k3y@far.invalid/mcp", "--secret"),
        ("https:///mcp", "names no host"),
        ("mcpl://far.invalid/a/../b", "`..` segment"),
        ("ftp://far.invalid/mcp", "starts with https://"),
    ] {
        let finished = Finished::of(&mut Run::file(url).command("run", &["--stdio"])).await;
        finished.assert_fails_with(&[told]);
        assert!(!finished.stderr.contains("k3y"), "{finished:?}");
    }
    let missing = |_: &_| {
        Some(axum::response::IntoResponse::into_response(
            reqwest::StatusCode::NOT_FOUND,
        ))
    };
    let (user, mock) = (User::fresh(), Mock::with(missing).await);
    let added = user
        .run(&["add", &mock.url(), "--client=cursor", "--yes"])
        .await;
    added.assert_fails_with(&["404", "check the address", "Nothing was added"]);
}
