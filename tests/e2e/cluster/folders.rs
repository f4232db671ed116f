//! A deployment with folders runs on one machine.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use vivarium_backends::{Postgres, S3};

use super::holders::{holder, next_holder};
use crate::harness::{
    Cluster, Finished, Folder, Http, LATEST_HANDSHAKE, LEDGER, MACHINES, Run, Served, eventually,
    http_client,
};

const FILES: &str = "acme/files";
const BOOKS: &str = "acme/ledger";

/// The machine that every host takes a deployment's to be.
async fn machine(cluster: &Cluster, place: &str, is_wanted: impl Fn(usize) -> bool) -> usize {
    let mut agreed = None;
    eventually("the hosts to agree on a machine", async || {
        let mut seen = Vec::new();
        for host in cluster.hosts() {
            let view = host.get(&Served::path(place)).await;
            seen.push(MACHINES.iter().position(|name| view["machine"] == *name));
        }
        seen.dedup();
        agreed = seen[0].filter(|machine| seen.len() == 1 && is_wanted(*machine));
        agreed.is_some()
    })
    .await;
    agreed.unwrap()
}

async fn with_folder(folder: &Folder) -> (Cluster, String) {
    let cluster = Cluster::start(3).await;
    let ceiling = json!({"dir": {"docs": {"path": folder.path(), "write": true}}});
    cluster
        .host(0)
        .api(Method::PUT, "tenants/acme/ceiling", ceiling)
        .await;
    let token = cluster.token("agent").await;
    (cluster, token)
}

#[tokio::test]
async fn other_machines_refuse_its_requests_and_the_balancer_passes_them_on() {
    let folder = Folder::empty();
    let (cluster, token) = with_folder(&folder).await;
    cluster
        .deploy(FILES, "files", json!({"dir": ["root=docs:rw"]}))
        .await;
    let pinned = machine(&cluster, FILES, |_| true).await;

    for place in [FILES, "acme"] {
        let refusal = Http::new(&cluster.host((pinned + 1) % 3).http(place), &token)
            .post("{}")
            .send()
            .await
            .unwrap();
        assert_eq!(
            (
                refusal.status().as_u16(),
                refusal.headers()["vivarium-machine"].to_str().unwrap()
            ),
            (421, MACHINES[pinned])
        );
        assert!(
            refusal
                .text()
                .await
                .unwrap()
                .contains("vivarium deployment pin")
        );
    }
    // Larger than what nginx reads at once.
    let content = "x".repeat(300_000);
    for turn in 0..12 {
        let mut session = Http::new(&cluster.http(FILES), &token);
        session.initialize(LATEST_HANDSHAKE).await;
        session
            .call(
                "write_file",
                json!({"path": turn.to_string(), "content": content}),
            )
            .await
            .text();
        assert_eq!(folder.read(&turn.to_string()), content);
        let mut agent = cluster.dial("acme", &token).await.unwrap();
        agent.initialize(LATEST_HANDSHAKE).await;
        assert!(
            agent
                .tool_names()
                .await
                .iter()
                .any(|name| name.ends_with("read_file"))
        );
    }
    let served = cluster.served(" /t/acme");
    assert!(
        served[pinned] > 0 && served[pinned] == served.iter().sum::<usize>(),
        "{served:?}"
    );

    let pin = json!({"machine": "unheard-of"});
    let admin = cluster
        .host(0)
        .token("acme", json!({"name": "admin", "role": "admin"}))
        .await;
    let path = format!("{}/machine", Served::path(FILES));
    assert_eq!(
        cluster
            .host(0)
            .ask(&admin, Method::PUT, &path, pin.clone())
            .await
            .0,
        403
    );
    cluster.host(0).api(Method::PUT, &path, pin).await;
    eventually("the balancer to say what it lacks", async || {
        let response = Http::new(&cluster.http(FILES), &token)
            .post("{}")
            .send()
            .await
            .unwrap();
        response.status() == 421
            && response
                .text()
                .await
                .unwrap()
                .contains("unheard-of. Add that")
    })
    .await;

    cluster
        .host(0)
        .api(Method::DELETE, &Served::path(FILES), Value::Null)
        .await;
    assert_eq!(
        cluster.sql("SELECT count(*) FROM records WHERE kind = 'machine'"),
        "0"
    );
}

#[tokio::test]
async fn its_background_work_stays_on_the_machine_until_the_operator_moves_it() {
    let folder = Folder::empty();
    let (mut cluster, token) = with_folder(&folder).await;
    cluster
        .deploy(BOOKS, "ledger", json!({"dir": ["archive=docs"]}))
        .await;
    let pinned = machine(&cluster, BOOKS, |_| true).await;
    let mut agent = cluster
        .dial(BOOKS, &token)
        .await
        .unwrap()
        .join(LEDGER)
        .await;
    agent
        .call("repeat", json!({"name": "beacon", "every_ms": 200}))
        .await
        .text();
    assert_eq!(holder(&cluster, "beacon").await, pinned);
    for id in 0..12 {
        let hook = http_client()
            .post(format!("{}/hook/post", cluster.http(BOOKS)))
            .bearer_auth(&token);
        assert_eq!(
            hook.body(id.to_string()).send().await.unwrap().status(),
            200
        );
    }
    eventually("the balancer's log", async || {
        cluster.served("/hook/post")[pinned] == 12
    })
    .await;

    // A tenant's next one joins it, whichever host takes the request.
    let other = (pinned + 1) % 3;
    cluster
        .host(other)
        .deploy("acme/second", "ledger", json!({"dir": ["archive=docs"]}))
        .await;
    assert_eq!(machine(&cluster, "acme/second", |_| true).await, pinned);

    // By the time that a lease has been cleared away, any host that wanted it would have it.
    cluster.stop(pinned, Signal::KILL).await;
    eventually("the lease to go", async || {
        cluster.sql("SELECT count(*) FROM leases") == "0"
    })
    .await;
    assert!(
        cluster
            .hosts()
            .all(|host| !host.process.log().contains("beacon"))
    );

    let name = MACHINES[other].to_uppercase();
    let shown =
        Finished::of(
            &mut cluster
                .host(other)
                .command(&["deployment", "pin", BOOKS, &name]),
        )
        .await;
    assert!(shown.success().contains(MACHINES[other]));
    assert_eq!(next_holder(&cluster, "beacon", pinned).await, other);
    machine(&cluster, BOOKS, |machine| machine == other).await;
    cluster
        .dial(BOOKS, &token)
        .await
        .unwrap()
        .join(LEDGER)
        .await
        .call("post", json!({"id": "moved"}))
        .await
        .text();
}

#[tokio::test]
async fn run_keeps_a_plugin_with_folders_on_the_first_machine() {
    let (folder, database, blobs) = (
        Folder::empty(),
        Postgres::shared().database(),
        S3::shared().place(),
    );
    let flags = [
        "--database",
        &database,
        "--blobs",
        &blobs,
        "--dir",
        &format!("root={}", folder.path().display()),
    ];
    let on = |machine: &str| {
        Run::plugin("files")
            .flags(&flags)
            .flags(&["--machine", machine])
    };
    on("one").stdio().await.close().await.0.success();
    let elsewhere = on("two");
    let refused = Finished::of(&mut elsewhere.command("run", &["--stdio"])).await;
    refused.assert_fails_with(&["only on the machine one", "--machine one"]);
    on("One").stdio().await.close().await.0.success();
}
