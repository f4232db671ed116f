//! What waiting requests, sessions and running calls keep counts towards `memory`.

use reqwest::Method;
use serde_json::{Value, json};

use super::{OVERLOADED, assert_has, client, in_use, serve, set_quota};
use crate::harness::{Agent, Http, LATEST_HANDSHAKE, Puppet, eventually, http_client};

const MIB: usize = 1 << 20;

/// JSON that takes about forty times its length once it is parsed.
pub(super) fn dense(length: usize) -> Value {
    vec![0; length / 2].into()
}

pub(super) fn missing_resource(base: &str, number: usize) -> String {
    format!("{base}note://missing/{number}/{}", "x".repeat(8000))
}

/// Sends a ping behind the requests so far, and gives the first of them that was refused.
async fn refusal(agent: &mut Agent) -> Value {
    agent.barrier().await;
    let refusal = agent
        .inbox()
        .iter()
        .find(|frame| frame["error"]["code"] == OVERLOADED);
    refusal.expect("nothing was refused").clone()
}

#[tokio::test]
async fn small_requests_count_by_what_they_take_once_parsed() {
    let served = serve(&[], &[("acme/glutton", "glutton")]).await;
    set_quota(&served, "memory=32MiB").await;
    let mut agent = served
        .agent("acme/glutton", &served.admin_token, &["glutton.events"])
        .await;
    let sleep = json!({"name": "sleep", "arguments": {"milliseconds": 60_000}, "_meta": {"padding": dense(15_000)}});
    for _ in 0..80 {
        agent.start("tools/call", sleep.clone()).await;
    }
    assert_has(refusal(&mut agent).await, "quota memory=32MiB");

    // With no room at all, the agent can still take its grant away.
    set_quota(&served, "memory=1MiB").await;
    agent
        .request("featureSets/update", json!({"effectiveCapabilities": []}))
        .await
        .result();
    eventually("the stopped calls to give their memory back", async || {
        in_use(&served, "memory").await == 0
    })
    .await;
}

#[tokio::test]
async fn a_message_that_would_parse_into_more_than_the_quota_is_refused() {
    let served = serve(&[], &[("acme/echo", "echo")]).await;
    set_quota(&served, "memory=16MiB").await;
    let mut agent = client(&served, "acme/echo").await;
    let reply = agent
        .request("ping", json!({"_meta": {"padding": dense(MIB)}}))
        .await;
    assert_has(reply.error(OVERLOADED), "quota memory=16MiB");
    assert_eq!(
        agent
            .call("echo", json!({"text": "still open"}))
            .await
            .text(),
        "still open"
    );
}

#[tokio::test]
async fn a_client_that_pipelines_more_than_the_quota_is_slowed_and_not_refused() {
    let served = serve(&[], &[("acme/glutton", "glutton")]).await;
    set_quota(&served, "memory=32MiB").await;
    let mut agent = client(&served, "acme/glutton").await;
    agent.call("mark", json!({})).await.text();
    let params = json!({"name": "sleep", "arguments": {"milliseconds": 200}, "_meta": {"padding": "x".repeat(MIB / 4)}});
    let mut ids = Vec::new();
    for _ in 0..160 {
        ids.push(agent.start("tools/call", params.clone()).await);
    }
    for id in ids {
        assert_eq!(agent.reply(id).await.text(), "awake");
    }
}

#[tokio::test]
async fn each_sessions_and_each_callers_copy_of_a_policy_counts() {
    let served = serve(&[], &[]).await;
    let env: serde_json::Map<_, _> = (0..4000)
        .map(|number| (format!("V_{number:040}"), "".into()))
        .collect();
    served
        .deploy_open("acme/shared", "counter", json!({"env": env}))
        .await;
    served
        .deploy_open(
            "acme/apart",
            "counter",
            json!({"env": env, "isolate": "caller"}),
        )
        .await;
    set_quota(&served, "memory=4MiB").await;
    let mut agents = Vec::new();
    for _ in 0..4 {
        agents.push(
            served
                .agent("acme/shared", &served.admin_token, &["counter.events"])
                .await,
        );
    }
    assert!(in_use(&served, "memory").await > 2 << 20);

    let token = served.token("acme", json!({"name": "ann"})).await;
    let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "ann", "version": "1"}}});
    let request = http_client()
        .post(served.http("acme/apart"))
        .bearer_auth(token)
        .json(&initialize);
    let refusal = request
        .header("accept", "application/json, text/event-stream")
        .send()
        .await
        .unwrap();
    assert_eq!(refusal.status(), 429);
    assert!(refusal.text().await.unwrap().contains("quota memory=4MiB"));

    set_quota(&served, "memory=1MiB").await;
    let grant =
        json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": ["counter.events"]});
    // Its own copy is counted already, so a full quota does not take an agent's grant away.
    agents[0]
        .request("featureSets/update", grant)
        .await
        .result();
    drop(agents);
    eventually("the copies to go", async || {
        in_use(&served, "memory").await == 0
    })
    .await;
}

#[tokio::test]
async fn subscriptions_count_until_their_session_ends() {
    let served = serve(&[], &[("acme/echo", "echo")]).await;
    set_quota(&served, "memory=1MiB").await;
    // At the tenant's endpoint an address is kept even if it names no deployment.
    for (place, base) in [
        ("acme/echo", ""),
        ("acme", "vivarium://echo/"),
        ("acme", "vivarium://nobody/"),
    ] {
        let mut agent = client(&served, place).await;
        for number in 0..150 {
            let id = agent
                .start(
                    "resources/subscribe",
                    json!({"uri": missing_resource(base, number)}),
                )
                .await;
            let reply = agent.reply(id).await;
            if reply.0["error"]["code"] == OVERLOADED {
                assert_has(reply.0, "quota memory=1MiB");
                break;
            }
            assert!(
                number < 149,
                "subscriptions at {place} took more than the quota"
            );
        }
        agent
            .request(
                "resources/unsubscribe",
                json!({"uri": missing_resource(base, 0)}),
            )
            .await;
        agent.close().await;
        eventually("the memory to be given back", async || {
            in_use(&served, "memory").await == 0
        })
        .await;
    }
}

#[tokio::test]
async fn listens_count_for_as_long_as_they_are_open() {
    let served = serve(&[], &[("acme/echo", "echo")]).await;
    set_quota(&served, "memory=2MiB").await;
    let mut agent = served.dial("acme/echo", &served.admin_token).await.unwrap();
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let uris: Vec<_> = (0..16).map(|number| missing_resource("", number)).collect();
    let listen = json!({"notifications": {"resourceSubscriptions": uris}, "_meta": meta});
    for count in 0.. {
        agent.start("subscriptions/listen", listen.clone()).await;
        let answer = agent
            .take("an acknowledgement or a refusal", |_| true)
            .await;
        if answer["error"]["code"] == OVERLOADED {
            assert_has(answer, "quota memory=2MiB");
            break;
        }
        assert!(count < 8, "listens took more than the quota");
    }
    agent.close().await;
    eventually("the memory to be given back", async || {
        in_use(&served, "memory").await == 0
    })
    .await;
}

#[tokio::test]
async fn large_client_capabilities_count_for_as_long_as_their_session() {
    let served = serve(&[], &[("acme/echo", "echo")]).await;
    let mut agent = served.dial("acme/echo", &served.admin_token).await.unwrap();
    agent
        .initialize_with(
            LATEST_HANDSHAKE,
            json!({"roots": {"padding": dense(15_000)}}),
        )
        .await;
    assert!(in_use(&served, "memory").await > MIB as u64 / 2);
    agent.close().await;
    eventually("the memory to be given back", async || {
        in_use(&served, "memory").await == 0
    })
    .await;
}

#[tokio::test]
async fn uncommitted_writes_count_while_their_call_runs() {
    let served = serve(&[], &[]).await;
    let limit = json!({"limit": {"event-rate": "100000", "cpu-time": "1m"}});
    served
        .api(Method::PUT, "tenants/acme/ceiling", limit.clone())
        .await;
    served.deploy("acme/glutton", "glutton", limit).await;
    let mut agent = client(&served, "acme/glutton").await;
    agent.call("mark", json!({})).await.text();
    let quota = in_use(&served, "memory").await + MIB as u64 / 2;
    set_quota(&served, &format!("memory={quota}")).await;
    assert_has(
        agent.call("flood_events", json!({})).await.tool_error(),
        "quota memory=",
    );
    assert_eq!(in_use(&served, "memory").await, 0);
}

#[tokio::test]
async fn cancelled_requests_count_until_their_server_has_read_them() {
    let served = serve(&[], &[("acme/parrot", "parrot")]).await;
    set_quota(&served, "memory=16MiB").await;
    let mut agent = client(&served, "acme/parrot").await;
    agent.call("echo", json!({"text": "ready"})).await.text();
    agent.start_call("hang", json!({})).await;
    for _ in 0..20 {
        let id = agent
            .start_call("echo", json!({"text": "x".repeat(MIB)}))
            .await;
        agent
            .notify("notifications/cancelled", json!({"requestId": id}))
            .await;
        agent.barrier().await;
    }
    assert_has(refusal(&mut agent).await, "quota memory=16MiB");
    agent.close().await;
    eventually("the memory to be given back", async || {
        in_use(&served, "memory").await == 0
    })
    .await;
}

#[tokio::test]
async fn a_servers_answer_that_would_parse_into_more_than_the_quota_fails_only_its_call() {
    let served = serve(&[], &[("acme/parrot", "parrot")]).await;
    set_quota(&served, "memory=16MiB").await;
    let mut agent = client(&served, "acme/parrot").await;
    let content = json!([{"type": "text", "text": "dense", "_meta": {"padding": dense(MIB / 2)}}]);
    let answer = json!({"jsonrpc": "2.0", "id": "$ID", "result": {"content": content}}).to_string();
    let reply = agent
        .call("say", json!({"lines": [answer], "answer": false}))
        .await;
    assert_has(reply.error(OVERLOADED), "quota memory=16MiB");
    assert_has(agent.call("heard", json!({})).await.text(), "dense");
}

#[tokio::test]
async fn a_large_http_head_counts_for_as_long_as_its_connection() {
    let served = serve(&[], &[("acme/echo", "echo")]).await;
    let mut http = Http::new(&served.http("acme/echo"), &served.admin_token);
    http.headers
        .insert("x-padding", "x".repeat(300_000).parse().unwrap());
    http.initialize(LATEST_HANDSHAKE).await;
    assert!(in_use(&served, "memory").await > 300_000);
    drop(http);
    eventually("the memory to be given back", async || {
        in_use(&served, "memory").await == 0
    })
    .await;
}

#[tokio::test]
async fn a_plugins_socket_is_closed_by_a_message_that_the_quota_cannot_hold() {
    let (served, mut peer) = (serve(&[], &[]).await, Puppet::start().await);
    served
        .api(
            Method::PUT,
            "tenants/acme/ceiling",
            json!({"net": [peer.origin]}),
        )
        .await;
    served
        .deploy(
            "acme/relay",
            "relay",
            json!({"net": [peer.origin], "set": {"server": peer.origin}}),
        )
        .await;
    set_quota(&served, "memory=8MiB").await;
    let mut agent = served
        .agent(
            "acme/relay",
            &served.admin_token,
            &["relay.calls", "relay.net"],
        )
        .await;
    agent
        .call("open", json!({"url": peer.ws("/")}))
        .await
        .text();
    let mut line = peer.line().await;
    assert_has(agent.accept_push().await.text(), "opened");

    // Its write may fail, since the host hangs up in the middle.
    tokio::spawn(async move { line.say("x".repeat(15 * MIB)).await });
    assert_has(agent.accept_push().await.text(), "quota memory=8MiB");
}
