//! A host acts only on tokens and policies that it has read within the last second.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use vivarium_backends::Postgres;

use super::roamer::Roamer;
use crate::{
    harness::{
        Books, Cluster, LATEST_HANDSHAKE, LEDGER, Serve, Served, eventually, get, http_client,
    },
    mcp::client::tool_call,
};

/// The promise itself, and so no guess at how long something takes.
const A_SECOND: Duration = Duration::from_secs(1);
const PLACE: &str = "acme/ledger";

/// The statuses of a call, a webhook, a blob and the admin API, all asked for at once.
async fn statuses(cluster: &Cluster, host: usize, token: &str, blob: &str) -> [u16; 4] {
    let (client, served) = (Roamer::new(cluster, PLACE, token), cluster.host(host));
    let hook = http_client()
        .post(served.http(&format!("{PLACE}/hook/post")))
        .bearer_auth(token);
    let blob = served.http(&format!("{PLACE}/blobs/{blob}"));
    let (call, hook, blob, (api, _)) = tokio::join!(
        client.start_alone(host, "tools/call", tool_call("nap", json!({"ms": 0}))),
        hook.body(format!("hook-{:?}", std::time::Instant::now()))
            .send(),
        get(&blob, Some(token)),
        served.ask(token, Method::GET, "tenants/acme/deployments", Value::Null),
    );
    [
        call.status().as_u16(),
        hook.unwrap().status().as_u16(),
        blob.status().as_u16(),
        api,
    ]
}

/// With a subscriber that wants the webhook, and the id of a blob.
async fn stock(cluster: &Cluster) -> (String, String) {
    cluster.deploy(PLACE, "ledger", json!({})).await;
    let token = cluster.token("keeper").await;
    let mut agent = cluster.host(0).agent(PLACE, &token, LEDGER).await;
    agent
        .call("post", json!({"id": "first", "blob_bytes": 9}))
        .await
        .text();
    (
        token,
        Books::audit(&mut agent).await.credits["first"]["blob"]
            .as_str()
            .unwrap()
            .into(),
    )
}

#[tokio::test]
async fn a_revocation_or_a_policy_holds_everywhere_in_a_second_even_on_a_host_that_slept_through_it()
 {
    let cluster = Cluster::start(3).await;
    let ((owner, blob), token) = (stock(&cluster).await, cluster.token("guest").await);
    cluster.deploy("acme/almanac", "almanac", json!({})).await;
    let mut socket = cluster.host(2).agent(PLACE, &token, LEDGER).await;
    for host in [1, 2] {
        assert_eq!(statuses(&cluster, host, &token, &blob).await, [200; 4]);
    }
    let almanac = Roamer::new(&cluster, "acme/almanac", &owner);
    let may_add = async |host| {
        !almanac
            .call_alone(host, "sum", json!({"a": 1, "b": 2}))
            .await
            .failed()
    };
    assert!(may_add(2).await);

    cluster.signal(2, Signal::STOP);
    let first = cluster.host(0);
    first
        .api(Method::DELETE, "tenants/acme/tokens/guest", Value::Null)
        .await;
    first
        .deploy("acme/almanac", "almanac", json!({"tool": ["jot"]}))
        .await;
    tokio::time::sleep(A_SECOND).await;
    assert_eq!(
        (statuses(&cluster, 1, &token, &blob).await, may_add(1).await),
        ([401; 4], false)
    );

    // These wait in the sleeping host's sockets, and are the first that it sees.
    socket.start_call("post", json!({"id": "revoked"})).await;
    let waking = async {
        statuses(&cluster, 1, &owner, &blob).await;
        cluster.signal(2, Signal::CONT);
    };
    let (refused, may_add, ()) =
        tokio::join!(statuses(&cluster, 2, &token, &blob), may_add(2), waking);
    assert_eq!((refused, may_add), ([401; 4], false));
    socket.wait_for_close().await;
    let books = Books::audit(&mut cluster.host(2).client(PLACE, &owner).await).await;
    assert!(!books.ids.contains(&"revoked".into()));
}

#[tokio::test]
async fn a_host_that_cannot_read_the_database_serves_nothing_until_it_can() {
    let cluster = Cluster::with_own_postgres(1).await;
    let (token, blob) = stock(&cluster).await;
    let (idle, mut busy) = (
        cluster.host(0).client(PLACE, &token).await,
        cluster.host(0).client(PLACE, &token).await,
    );
    let session = Roamer::new(&cluster, PLACE, &token)
        .initialize(0, LATEST_HANDSHAKE, json!({}))
        .await;
    let stream = session.listen(0).await;
    let probe = async |path| {
        get(&format!("{}/{path}", cluster.host(0).url), None)
            .await
            .status()
            .as_u16()
    };

    cluster.with_postgres(Postgres::stop).await;
    tokio::time::sleep(A_SECOND).await;
    // This tool needs no database.
    busy.start_call("nap", json!({"ms": 7})).await;
    let (refused, in_session) = tokio::join!(statuses(&cluster, 0, &token, &blob), session.ping(0));
    assert_eq!((refused, in_session), ([503; 4], 503));
    assert_eq!([probe("healthz").await, probe("readyz").await], [200, 503]);
    tokio::join!(idle.wait_for_close(), busy.wait_for_close(), stream.rest());

    cluster.with_postgres(Postgres::resume).await;
    eventually("readiness", async || probe("readyz").await == 200).await;
    assert_eq!(
        (
            statuses(&cluster, 0, &token, &blob).await,
            session.ping(0).await
        ),
        ([200; 4], 200)
    );
    let log = cluster.host(0).process.log();
    assert!(log.contains("napping for 0 ms") && !log.contains("napping for 7 ms"));
}

#[tokio::test]
async fn a_lone_host_that_wakes_refuses_nothing() {
    let served: Served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy(PLACE, "ledger", json!({})).await;
    let token = served.token("acme", json!({"name": "keeper"})).await;
    let mut agent = served.agent(PLACE, &token, LEDGER).await;
    served.process.signal(Signal::STOP);
    let call = agent.start_call("post", json!({"id": "a"})).await;
    let asking = join_all(
        ["readyz", "api/tenants/acme/deployments"].map(async |path| {
            get(&format!("{}/{path}", served.url), Some(&token))
                .await
                .status()
                .as_u16()
        }),
    );
    let waking = async {
        tokio::time::sleep(A_SECOND * 3 / 2).await;
        served.process.signal(Signal::CONT);
    };
    assert_eq!(tokio::join!(asking, waking).0, [200, 200]);
    assert_eq!(agent.reply(call).await.text(), "1");
}
