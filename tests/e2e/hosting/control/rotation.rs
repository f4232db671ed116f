//! A secret's new value, or its removal, reaches whatever was handed the old one.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{acme, key_held, probe, put, set_secret};
use crate::harness::{Folder, Puppet, Run, Serve, Served};

const NODE: &str = "acme/node";

#[tokio::test]
async fn a_running_wrapped_server_gets_its_callers_new_secret_and_loses_a_removed_one() {
    let risk = json!(["env-secrets"]);
    let (served, admin) = acme(&Serve::fresh(), json!({"allow": risk})).await;
    let policy = json!({"allow": risk, "isolate": "caller"});
    put(
        &served,
        &admin,
        NODE,
        json!({"plugin": served.upload("acme", &probe()).await, "policy": policy}),
    )
    .await;
    let ann = served.token("acme", json!({"name": "ann"})).await;
    let (mut ann, mut boss) = (
        served.client(NODE, &ann).await,
        served.client(NODE, &admin).await,
    );
    for value in ["first-value", "second-value"] {
        set_secret(&served, NODE, "API_KEY", value).await;
        assert_eq!(
            (key_held(&mut ann).await, key_held(&mut boss).await),
            (json!(value), json!(value))
        );
    }
    set_secret(&served, NODE, "API_KEY?caller=ann", "her-value").await;
    assert_eq!(
        (key_held(&mut ann).await, key_held(&mut boss).await),
        (json!("her-value"), json!("second-value"))
    );

    let secret = format!("{}/secrets/API_KEY", Served::path(NODE));
    served
        .api(Method::DELETE, &format!("{secret}?caller=ann"), Value::Null)
        .await;
    assert_eq!(key_held(&mut ann).await, "second-value");
    served.api(Method::DELETE, &secret, Value::Null).await;
    assert_eq!(key_held(&mut ann).await, Value::Null);
}

#[tokio::test]
async fn a_wrapped_server_at_a_tenants_endpoint_gets_the_new_value_of_a_declared_secret() {
    let policy = "allow = ['env-secrets']\nsecret.API_KEY = 'file:key'";
    let serve = Serve::fresh().config(&format!(
        "[tenants.acme.deployments.node]\nplugin = {:?}\n{policy}",
        probe()
    ));
    serve.home.write("etc/key", "first-value");
    let served = serve.start().await;
    let (mut direct, mut whole) = (
        served.client(NODE, &served.admin_token).await,
        served.client("acme", &served.admin_token).await,
    );
    let facts = whole
        .tool_names()
        .await
        .into_iter()
        .find(|name| name.ends_with("facts"))
        .unwrap();
    assert_eq!(key_held(&mut direct).await, "first-value");

    serve.home.write("etc/key", "second-value");
    served.process.signal(Signal::HUP);
    served
        .process
        .wait_for_log("Read the configuration again")
        .await;
    assert_eq!(key_held(&mut direct).await, "second-value");
    assert!(
        whole
            .call(&facts, json!({}))
            .await
            .text()
            .contains("second-value")
    );
}

#[tokio::test]
async fn run_reads_its_secret_files_again_on_a_hangup() {
    let folder = Folder::empty();
    let secret = format!(
        "API_KEY=file:{}",
        folder.write("key", "first-value").display()
    );
    let host = Run::file(probe())
        .flags(&["--allow", "env-secrets", "--secret", &secret])
        .listen()
        .await;
    let mut client = host.http_session().await;
    assert!(
        client
            .call("facts", json!({}))
            .await
            .text()
            .contains("first-value")
    );
    folder.write("key", "second-value");
    host.process.signal(Signal::HUP);
    host.process
        .wait_for_log("The plugin has not changed")
        .await;
    assert!(
        client
            .call("facts", json!({}))
            .await
            .text()
            .contains("second-value")
    );
}

#[tokio::test]
async fn a_socket_that_carried_a_secret_ends_when_that_secret_changes() {
    const LINE: &str = "acme/line";
    let mut site = Puppet::start().await;
    let ceiling = json!({"net": [site.origin], "allow": ["plain-http-secrets"]});
    let (served, admin) = acme(&Serve::fresh(), ceiling.clone()).await;
    let mut policy = ceiling;
    policy["set"] = json!({"server": site.origin});
    served.deploy(LINE, "relay", policy).await;
    set_secret(&served, LINE, "token", "first-value").await;
    set_secret(&served, LINE, "signing", "first-signing-key").await;
    let mut agent = served
        .agent(LINE, &admin, &["relay.calls", "relay.net", "relay.token"])
        .await;
    let sign_in = json!({"token": agent.call("token", json!({})).await.text()}).to_string();
    agent
        .call("open", json!({"url": site.ws("/"), "texts": [sign_in]}))
        .await
        .text();
    let mut line = site.line().await;
    assert_eq!(line.json().await["token"], "first-value");
    assert!(agent.accept_push().await.text().contains("opened"));

    set_secret(&served, LINE, "signing", "second-signing-key").await;
    line.say("still here").await;
    assert!(agent.accept_push().await.text().contains("still here"));

    set_secret(&served, LINE, "token", "second-value").await;
    agent
        .call("send", json!({"texts": ["under the old value"]}))
        .await
        .text();
    assert_eq!(line.hear().await, None);
    assert!(agent.accept_push().await.text().contains("has changed"));
    agent
        .call("open", json!({"url": site.ws("/"), "texts": [sign_in]}))
        .await
        .text();
    assert_eq!(site.line().await.json().await["token"], "second-value");
}
