//! `tcp://` rules, and a native plugin's use of `wasi:sockets` under them.

use std::path::PathBuf;

use serde_json::json;
use tokio::io::AsyncWriteExt as _;

use super::{
    NET,
    peer::{Peer, assert_has},
    smuggler,
};
use crate::harness::{Agent, Finished, Run, Serve, User, eventually};

/// The smuggler, with a manifest that asks for every TCP address too.
fn tcp_smuggler(user: &User) -> PathBuf {
    user.build("smuggler.wasm", "smuggler", |manifest, _| {
        let asks = "needs.net = [";
        assert!(manifest.contains(asks));
        *manifest = manifest.replace(asks, &format!("{asks}\"tcp://*:*\", "));
    })
}

fn under(user: &User, rules: &[&str]) -> Run {
    // Without a rule for HTTP, the feature set that has the network would be off.
    let run = Run::file(tcp_smuggler(user)).flags(&["--net", "https://unused.invalid"]);
    let add = |run: Run, rule: &&str| run.flags(&["--net", rule]);
    rules.iter().fold(run, add)
}

pub fn at(host: &str, peer: &Peer) -> String {
    format!("{host}:{}", peer.port)
}

async fn refusal(agent: &mut Agent, address: &str) -> String {
    let reply = agent.call("converse", json!({"address": address})).await;
    reply.tool_error()
}

/// Has a line go each way, and sees the connection reset when the call has ended.
async fn converse(agent: &mut Agent, address: &str, peer: &Peer) {
    let call = agent
        .start_call("converse", json!({"address": address}))
        .await;
    let mut line = peer.accept().await;
    assert_eq!(line.read_through("\n").await, "hello\n");
    line.write("welcome\n").await;
    assert_eq!(agent.reply(call).await.text(), "welcome\n");
    assert_eq!(line.until_reset().await, "");
}

#[tokio::test]
async fn a_rule_opens_one_port_for_the_length_of_a_call_and_no_http() {
    let (user, peer, other) = (User::fresh(), Peer::start(), Peer::start());
    let address = at("localhost", &peer);
    let mut host = under(&user, &[&format!("tcp://{address}")]).stdio().await;
    converse(&mut host, &address, &peer).await;

    let second = at("localhost", &other);
    let flag = format!("--net tcp://{second}");
    assert_has(&refusal(&mut host, &second).await, &[&flag]);
    let url = format!("http://{address}");
    let sent = host.call("send", json!({"url": url})).await;
    assert_has(&sent.tool_error(), &[&format!("--net {url}")]);
    peer.assert_not_dialled();
    other.assert_not_dialled();
}

#[tokio::test]
async fn no_other_rule_opens_tcp_in_a_policy_or_in_a_manifest() {
    let (user, peer) = (User::fresh(), Peer::start());
    let address = at("127.0.0.1", &peer);
    let rule = format!("tcp://{address}");
    let others = [
        "*",
        "127.0.0.0/8",
        &address,
        &peer.url,
        "tcp://unused.invalid:1",
    ];
    let mut host = under(&user, &others).stdio().await;
    assert_has(
        &refusal(&mut host, &address).await,
        &[&format!("--net {rule}")],
    );

    let mut host = smuggler(&["*", &rule]).stdio().await;
    let line = format!("needs.net = [\"{rule}\"]");
    assert_has(&refusal(&mut host, &address).await, &[&line]);
    peer.assert_not_dialled();
}

#[tokio::test]
async fn a_private_address_needs_a_tcp_rule_that_names_it() {
    let (user, peer) = (User::fresh(), Peer::start());
    let mut host = under(&user, &["tcp://*:*", "127.0.0.0/8"]).stdio().await;
    let flag = format!("--net tcp://{}", at("127.0.0.1", &peer));
    for name in ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        let refused = refusal(&mut host, &at(name, &peer)).await;
        assert_has(&refused, &["is not a public address", &flag]);
    }
    peer.assert_not_dialled();
}

#[tokio::test]
async fn a_name_that_no_rule_has_is_not_looked_up() {
    let (user, peer) = (User::fresh(), Peer::start());
    let rule = format!("tcp://{}", at("127.0.0.1", &peer));
    let mut host = under(&user, &[&rule]).stdio().await;
    let refused = refusal(&mut host, &at("localhost", &peer)).await;
    assert_has(&refused, &["may not look up localhost"]);
    peer.assert_not_dialled();
}

#[tokio::test]
async fn connections_count_as_outbound_requests() {
    let (user, peer) = (User::fresh(), Peer::start());
    let address = at("127.0.0.1", &peer);
    let run = under(&user, &[&format!("tcp://{address}")]);
    let mut host = run.flags(&["--limit", "outbound-rate=1"]).stdio().await;
    converse(&mut host, &address, &peer).await;
    assert_has(&refusal(&mut host, &address).await, &["outbound-rate=1"]);
    peer.assert_not_dialled();
}

#[tokio::test]
async fn a_narrowed_grant_resets_a_connection_before_its_receipt() {
    let (user, peer) = (User::fresh(), Peer::start());
    let address = at("127.0.0.1", &peer);
    let host = under(&user, &[&format!("tcp://{address}")]).listen().await;
    let mut agent = host.agent(&[NET]).await;
    let call = agent
        .start_call("converse", json!({"address": address}))
        .await;
    let mut line = peer.accept().await;
    line.read_through("\n").await;
    agent.enable(&[]).await;
    // A connection that the host had yet to reset would take this.
    assert!(line.0.write_all(b"late\n").await.is_err());
    assert!(agent.reply(call).await.failed());
    assert_has(&refusal(&mut agent, &address).await, &["is not enabled"]);
}

#[tokio::test]
async fn tcp_counts_as_sending_for_a_plugin_that_observes() {
    let user = User::fresh();
    let file = user.build("parrot.wasm", "parrot", |manifest, _| {
        *manifest += "\n[features.watch]\ndescription = \"Reads along\"\n\
            uses = [\"contextHooks.beforeInference.observe\"]\n\
            [needs]\nnet = [\"tcp://unused.invalid:1\"]\n";
    });
    let run = Run::file(file).flags(&["--net", "tcp://unused.invalid:1"]);
    let host = run.stdio().await;
    host.process.wait_for_log("--allow observe-and-send").await;
}

#[tokio::test]
async fn a_ceiling_needs_a_tcp_rule_of_its_own_and_a_connection_is_audited() {
    let (served, peer) = (Serve::fresh().start().await, Peer::start());
    let address = at("127.0.0.1", &peer);
    let rule = format!("tcp://{address}");
    served
        .tenant("acme", json!({"net": ["*", "127.0.0.0/8"]}))
        .await;
    served.deploy_open("acme/parrot", "parrot", json!({})).await;
    let deploy = ["deploy", "acme/parrot", "--net", &rule];
    let above = Finished::of(&mut served.command(&deploy)).await;
    above.assert_fails_with(&["ceiling", &rule]);

    let raise = ["tenant", "set", "acme", "--net", "+tcp://127.0.0.0/8:*"];
    for command in [&raise[..], &deploy] {
        Finished::of(&mut served.command(command)).await.success();
    }
    let ceiling = &served.get("tenants/acme").await["ceiling"];
    assert_eq!(
        ceiling["net"],
        json!(["*", "127.0.0.0/8", "tcp://127.0.0.0/8:*"])
    );
    let mut agent = served
        .client("acme", &served.token("acme", json!({"name": "ann"})).await)
        .await;
    let tools = agent.tool_names().await;
    let dial = tools.iter().find(|name| name.ends_with("dial")).unwrap();
    assert_eq!(
        agent.call(dial, json!({"authority": address})).await.text(),
        "open"
    );
    eventually("the connection's audit entry", async || {
        let page = served.get("tenants/acme/audit?action=connection").await;
        page["entries"][0]["subject"] == rule
    })
    .await;
}
