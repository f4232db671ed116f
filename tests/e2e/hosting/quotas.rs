//! Quotas, fair shares and usage.

mod kept;
mod messages;
mod neighbours;
mod unread;
mod uploads;

use std::time::Instant;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};

use crate::harness::{
    Agent, Finished, Http, LATEST_HANDSHAKE, Serve, Served, eventually, in_time, plugin,
};

const OVERLOADED: i64 = 1429;

/// Each place is `TENANT/NAME`, with its guest.
async fn serve(flags: &[&str], places: &[(&str, &str)]) -> Served {
    let served = Serve::fresh().flags(flags).start().await;
    for tenant in ["acme", "quiet"] {
        served.tenant(tenant, json!({})).await;
    }
    for (place, guest) in places {
        served.deploy(place, guest, json!({})).await;
    }
    served
}

async fn set_quota(served: &Served, quota: &str) {
    Finished::of(&mut served.command(&["tenant", "set", "acme", "--quota", quota]))
        .await
        .success();
}

async fn client(served: &Served, place: &str) -> Agent {
    served.client(place, &served.admin_token).await
}

async fn in_use(served: &Served, quota: &str) -> u64 {
    let quotas = served.get("tenants/acme/quotas").await;
    quotas
        .as_array()
        .unwrap()
        .iter()
        .find(|view| view["name"] == quota)
        .unwrap()["used"]
        .as_u64()
        .unwrap()
}

fn sum(rows: &Value, deployment: &str, column: &str) -> u64 {
    let own = rows
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["deployment"] == deployment);
    own.map(|row| row[column].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    assert!(
        text.to_string().contains(part),
        "no {part:?} in {}",
        text.to_string()
    );
}

#[tokio::test]
async fn a_tenant_that_spins_and_floods_fails_no_call_of_another() {
    let places = [
        ("acme/a", "glutton"),
        ("acme/b", "glutton"),
        ("acme/c", "glutton"),
        ("quiet/counter", "counter"),
    ];
    // Its 24 calls at once would take every slot.
    let served = serve(&["--instances", "8"], &places).await;
    let mut noisy = Vec::new();
    for (place, _) in &places[..3] {
        noisy.push(client(&served, place).await);
    }
    let mut quiet = client(&served, "quiet/counter").await;
    for count in 1..=30 {
        for agent in &mut noisy {
            for _ in 0..20 {
                agent.start_call("spin", json!({})).await;
            }
        }
        if count == 1 {
            eventually("the spinning to begin", async || {
                in_use(&served, "instances").await == 4
            })
            .await;
        }
        assert_eq!(
            quiet.call("increment", json!({})).await.text(),
            count.to_string()
        );
    }
    noisy[2]
        .take("a refusal", |frame| {
            frame.to_string().contains("share of the host's instances")
        })
        .await;
}

#[tokio::test]
async fn idle_instances_give_way_across_deployments_and_tenants() {
    let places = [
        ("acme/a", "counter"),
        ("acme/b", "counter"),
        ("acme/c", "counter"),
        ("quiet/d", "counter"),
    ];
    let served = serve(&["--instances", "2"], &places).await;
    for (place, _) in places {
        assert_eq!(
            client(&served, place)
                .await
                .call("increment", json!({}))
                .await
                .text(),
            "1"
        );
    }
    assert_eq!(in_use(&served, "instances").await, 1);
}

#[tokio::test]
async fn past_a_quota_the_refusal_names_it_and_raising_it_takes_effect_at_once() {
    let served = serve(&[], &[("acme/a", "glutton"), ("acme/b", "glutton")]).await;
    let (mut a, mut b) = (
        client(&served, "acme/a").await,
        client(&served, "acme/b").await,
    );
    let wrong =
        Finished::of(&mut served.command(&["tenant", "set", "acme", "--quota", "disk=1"])).await;
    wrong.assert_fails_with(&["there is no quota", "storage"]);

    set_quota(&served, "deployments=2").await;
    let third = json!({"plugin": served.upload("acme", &plugin("glutton")).await});
    let (status, body) = served
        .ask(
            &served.admin_token,
            Method::PUT,
            &Served::path("acme/c"),
            third,
        )
        .await;
    assert_eq!(status, 429);
    assert_has(body, "quota deployments=2");

    set_quota(&served, "connections=2").await;
    assert_eq!(
        served.dial("acme/a", &served.admin_token).await.err(),
        Some(429)
    );
    set_quota(&served, "connections=3").await;
    client(&served, "acme/a").await.close().await;
    eventually("the session to be given back", async || {
        in_use(&served, "connections").await == 2
    })
    .await;

    set_quota(&served, "memory=16MiB").await;
    assert_has(
        a.call("hoard_memory", json!({})).await.tool_error(),
        "quota memory=16MiB",
    );
    assert_eq!(in_use(&served, "memory").await, 0);

    set_quota(&served, "instances=1").await;
    a.start_call("spin", json!({})).await;
    eventually("the call to begin", async || {
        in_use(&served, "instances").await == 1
    })
    .await;
    assert_has(b.call("mark", json!({})).await.0, "quota instances=1");
    set_quota(&served, "instances=2").await;
    assert_eq!(b.call("mark", json!({})).await.text(), "none");

    set_quota(&served, "cpu=1").await;
    eventually("the CPU to run out", async || {
        b.call("mark", json!({})).await.failed()
    })
    .await;
    assert_has(
        b.call("mark", json!({})).await.error(OVERLOADED),
        "quota cpu=1",
    );
    set_quota(&served, "cpu=400").await;
    assert_eq!(b.call("mark", json!({})).await.text(), "none");
}

#[tokio::test]
async fn past_the_request_rate_http_is_refused_and_a_websocket_is_slowed() {
    let served = serve(&[], &[("acme/a", "counter"), ("quiet/a", "counter")]).await;
    let mut agent = client(&served, "acme/a").await;
    let mut http = Http::new(&served.http("acme/a"), &served.admin_token);
    http.initialize(LATEST_HANDSHAKE).await;
    set_quota(&served, "request-rate=2").await;
    let refusal = in_time("a refusal", async {
        loop {
            let (_, response) = http.start("ping", json!({})).await;
            if response.status() == 429 {
                return response;
            }
        }
    });
    let refusal = refusal.await;
    assert_eq!(refusal.headers()["retry-after"], "1");
    assert_has(refusal.text().await.unwrap(), "quota request-rate=2");
    client(&served, "quiet/a")
        .await
        .call("read", json!({}))
        .await
        .text();

    let began = Instant::now();
    for _ in 0..5 {
        assert_eq!(agent.call("read", json!({})).await.text(), "0");
    }
    assert!(
        began.elapsed().as_secs() >= 1,
        "five requests at two a second took {:?}",
        began.elapsed()
    );
    assert_eq!(
        sum(&served.get("tenants/acme/usage").await, "", "refused"),
        1
    );
}

#[tokio::test]
async fn storage_is_counted_across_deployments_and_refuses_only_growth() {
    let served = serve(&[], &[("acme/a", "counter"), ("acme/b", "counter")]).await;
    let files = in_use(&served, "storage").await;
    assert_eq!(files, plugin("counter").metadata().unwrap().len());
    set_quota(&served, &format!("storage={}", files + 150_000)).await;
    let (mut a, mut b) = (
        client(&served, "acme/a").await,
        client(&served, "acme/b").await,
    );
    let large = json!({"key": "k", "value": "x".repeat(100_000)});
    a.call("put", large.clone()).await.text();
    assert_has(
        b.call("put", large.clone()).await.tool_error(),
        "storage: at most",
    );
    a.call("put", large.clone()).await.text();
    a.call("put", json!({"key": "k", "value": ""})).await.text();
    b.call("put", large).await.text();

    let deploy = Finished::of(&mut served.command(&[
        "deploy",
        "acme/c",
        plugin("glutton").to_str().unwrap(),
    ]))
    .await;
    deploy.assert_fails_with(&["quota storage="]);
}

#[tokio::test]
async fn usage_adds_up_across_hosts_and_restarts_and_goes_into_the_last_bill() {
    let first = serve(&[], &[("acme/a", "counter"), ("quiet/a", "counter")]).await;
    let second = first.serve.start().await;
    for served in [&first, &second] {
        let mut agent = served
            .agent("acme/a", &served.admin_token, &["counter.events"])
            .await;
        agent
            .call("put", json!({"key": "k", "value": "x".repeat(5000)}))
            .await
            .text();
        agent
            .call("announce", json!({"text": "hello"}))
            .await
            .text();
        agent
            .call("put_then_fail", json!({"key": "k", "value": ""}))
            .await
            .tool_error();
    }
    second.stop(Signal::TERM).await;
    let served = first.stop(Signal::TERM).await.start().await;

    let rows = served.get("tenants/acme/usage?step=month").await;
    assert_eq!(
        ["calls", "errors", "events"].map(|column| sum(&rows, "a", column)),
        [6, 2, 2],
        "{rows}"
    );
    assert!(
        sum(&rows, "a", "cpu_micros") > 0 && sum(&rows, "a", "stored_bytes") > 5000,
        "{rows}"
    );
    assert!(
        sum(&rows, "", "stored_bytes") >= plugin("counter").metadata().unwrap().len(),
        "{rows}"
    );
    assert_eq!(served.get("usage?until=2001-01-01").await, json!([]));

    let csv = Finished::of(&mut served.command(&["usage", "acme/a", "--csv"])).await;
    assert!(csv.success().starts_with(
        "start,tenant,deployment,calls,errors,refused,cpu_micros,events,stored_bytes\n"
    ));
    assert_has(csv.success(), "T00:00:00Z,acme,a,");
    assert_has(
        Finished::of(&mut served.command(&["usage"]))
            .await
            .success(),
        "acme/a",
    );
    assert_has(
        Finished::of(&mut served.command(&["usage", "acme", "--quotas"]))
            .await
            .success(),
        "1 of 100",
    );

    served
        .api(Method::DELETE, "tenants/acme", Value::Null)
        .await;
    let rows = served.get("usage").await;
    assert!(
        rows.as_array()
            .unwrap()
            .iter()
            .all(|row| row["tenant"] == "quiet"),
        "{rows}"
    );
    let audit = served.get("audit?action=tenant.delete").await;
    let bill: Value =
        serde_json::from_str(audit["entries"][0]["detail"].as_str().unwrap()).unwrap();
    assert_eq!(
        bill["usage"]
            .as_array()
            .unwrap()
            .iter()
            .map(|month| month["calls"].as_u64().unwrap())
            .sum::<u64>(),
        6
    );
}
