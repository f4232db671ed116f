//! What a TCP connection never reaches, under a rule that has every port of this machine.

use reqwest::Url;
use serde_json::json;

use super::{
    peer::{Peer, assert_has},
    tcp::at,
};
use crate::harness::{Agent, Cluster, Run, User};

const EVERY_PORT: [&str; 2] = ["tcp://127.0.0.1:*", "tcp://localhost:*"];
const SPELLINGS: [&str; 3] = ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"];
const RESERVED: &str = "No rule opens the address of a host, of its store or of its proxy";

pub fn open_parrot(user: &User) -> Run {
    Run::file(user.build("parrot.wasm", "parrot", |manifest, _| {
        manifest.insert_str(0, "open = true\n");
    }))
}

fn with_every_port(user: &User) -> Run {
    open_parrot(user).flags(&["--net", EVERY_PORT[0], "--net", EVERY_PORT[1]])
}

fn port_of(url: &str) -> u16 {
    Url::parse(url).unwrap().port().unwrap()
}

async fn assert_refused(agent: &mut Agent, port: u16, reason: &str) {
    for name in SPELLINGS {
        let authority = format!("{name}:{port}");
        let reply = agent.call("dial", json!({"authority": authority})).await;
        assert_has(&reply.tool_error(), &[reason]);
    }
}

/// Shows that it is not the rules that refuse the others.
async fn assert_reaches_a_stranger(agent: &mut Agent) {
    let peer = Peer::start();
    for name in SPELLINGS {
        let reply = agent
            .call("dial", json!({"authority": at(name, &peer)}))
            .await;
        assert_eq!(reply.text(), "open");
    }
}

#[tokio::test]
async fn no_host_of_the_same_data_folder_is_reached_until_it_has_gone() {
    let user = User::fresh();
    let run = with_every_port(&user);
    let (host, neighbour) = (run.listen().await, run.listen().await);
    let mut agent = host.agent(&[]).await;
    assert_reaches_a_stranger(&mut agent).await;
    let port = port_of(&neighbour.http);
    assert_refused(&mut agent, port_of(&host.http), RESERVED).await;
    assert_refused(&mut agent, port, RESERVED).await;

    neighbour.kill().await;
    let successor = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let authority = successor.local_addr().unwrap().to_string();
    let reply = agent.call("dial", json!({"authority": authority})).await;
    assert_eq!(reply.text(), "open");
}

#[tokio::test]
async fn the_proxy_is_neither_reached_nor_used() {
    let (user, proxy) = (User::fresh(), Peer::start());
    let run =
        with_every_port(&user).env("ALL_PROXY", format!("http://{}", at("localhost", &proxy)));
    let mut host = run.stdio().await;
    assert_reaches_a_stranger(&mut host).await;
    assert_refused(&mut host, proxy.port, RESERVED).await;
    proxy.assert_not_dialled();
}

#[tokio::test]
async fn a_server_that_a_secret_goes_to_is_not_reached_under_another_name() {
    let user = User::fresh();
    for name in ["localhost", "127.0.0.1"] {
        let api = Peer::start();
        let rule = format!("https://{}", at(name, &api));
        let run = with_every_port(&user).flags(&["--net", &rule, "--secret", "KEY=env:KEY"]);
        let mut host = run.env("KEY", "k3y-kept").stdio().await;
        assert_reaches_a_stranger(&mut host).await;
        assert_refused(&mut host, api.port, "The secret KEY may be sent there").await;
        api.assert_not_dialled();
    }
}

#[tokio::test]
async fn a_tenant_reaches_no_host_of_the_cluster_nor_its_origin_database_or_bucket() {
    let cluster = Cluster::start(2).await;
    let served = cluster.host(0);
    served.tenant("wide", json!({"net": EVERY_PORT})).await;
    let policy = json!({"net": EVERY_PORT});
    served.deploy_open("wide/parrot", "parrot", policy).await;
    let token = served.token("wide", json!({"name": "ann"})).await;
    let mut agent = served.client("wide/parrot", &token).await;
    assert_reaches_a_stranger(&mut agent).await;

    let blobs = Url::parse(&cluster.blobs).unwrap();
    let (_, bucket) = blobs
        .query_pairs()
        .find(|(key, _)| key == "endpoint")
        .unwrap();
    let hosts = cluster.hosts().map(|host| &*host.url);
    for url in hosts.chain([&*cluster.url, &cluster.database, &bucket]) {
        assert_refused(&mut agent, port_of(url), RESERVED).await;
    }
}
