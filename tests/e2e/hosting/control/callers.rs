//! `isolate = "caller"`.

use hmac::{Hmac, Mac as _};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::Sha256;

use super::{acme, assert_refused, probe, put, reaching, secret_sent, set_secret};
use crate::harness::{
    Cluster, Http, LATEST_HANDSHAKE, Puppet, Serve, Served, User, eventually, get, http_client,
};

const DIARY: &str = "acme/diary";
const EVENTS: &[&str] = &["polyglot.events"];

async fn two_callers(served: &Served) -> (String, String) {
    (
        served.token("acme", json!({"name": "ann"})).await,
        served.token("acme", json!({"name": "bob"})).await,
    )
}

#[tokio::test]
async fn each_caller_has_its_own_state_events_and_blobs() {
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    served
        .deploy(DIARY, "polyglot-rust", json!({"isolate": "caller"}))
        .await;
    let (ann_token, bob_token) = two_callers(&served).await;
    let (mut ann, mut bob) = (
        served.agent(DIARY, &ann_token, EVENTS).await,
        served.agent(DIARY, &bob_token, EVENTS).await,
    );

    ann.call("put", json!({"key": "mood", "value": "sunny"}))
        .await
        .text();
    assert_eq!(
        bob.call("get", json!({"key": "mood"})).await.text(),
        "nothing"
    );
    for agent in [&mut ann, &mut bob] {
        assert_eq!(
            agent.call("count", json!({})).await.text(),
            "1",
            "they share an instance"
        );
    }
    for (agent, text) in [(&mut ann, "from ann"), (&mut bob, "from bob")] {
        agent.call("announce", json!({"text": text})).await.text();
        assert_eq!(agent.accept_push().await.text(), text);
    }
    let attached = ann.call("attach", json!({"text": "private"})).await;
    let uri = attached.reference()["uri"].as_str().unwrap();
    assert_eq!(
        get(uri, Some(&ann_token)).await.text().await.unwrap(),
        "private"
    );
    assert_eq!(get(uri, Some(&bob_token)).await.status(), 404);
    let blob = json!({"id": attached.result()["content"][1]["text"]});
    assert_eq!(ann.call("detach", blob.clone()).await.text(), "private");
    assert!(bob.call("detach", blob).await.failed());

    let rotated = served
        .api(Method::POST, "tenants/acme/tokens/ann/rotate", Value::Null)
        .await;
    let served = served.stop(Signal::KILL).await.start().await;
    let mut ann = served
        .client(DIARY, rotated["token"].as_str().unwrap())
        .await;
    assert_eq!(
        ann.call("get", json!({"key": "mood"})).await.text(),
        "sunny"
    );
}

#[tokio::test]
async fn a_callers_timer_fires_after_a_restart_before_it_returns() {
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    served
        .deploy("acme/bell", "relay", json!({"isolate": "caller"}))
        .await;
    let (ann, bob) = two_callers(&served).await;
    served
        .agent("acme/bell", &bob, &["relay.timers"])
        .await
        .close()
        .await;
    let mut agent = served.agent("acme/bell", &ann, &["relay.timers"]).await;
    agent
        .call("every", json!({"name": "tick", "millis": 300}))
        .await
        .text();

    let served = served.stop(Signal::KILL).await.start().await;
    let events = format!("{}/events?caller=", Served::path("acme/bell"));
    let after = served.get(&format!("{events}ann")).await["next"].clone();
    let later = served
        .get(&format!("{events}ann&after={after}&wait=true"))
        .await;
    assert!(
        later["events"][0]["text"]
            .as_str()
            .unwrap()
            .contains("tick"),
        "{later}"
    );
    assert_eq!(
        served.get(&format!("{events}bob")).await["events"],
        json!([])
    );
}

#[tokio::test]
async fn a_caller_keeps_its_own_secret_and_falls_back_on_the_deployments() {
    let mut site = Puppet::start().await;
    let (ceiling, mut policy) = reaching(&site);
    let (served, admin) = acme(&Serve::fresh(), ceiling).await;
    served
        .deploy("acme/shared", "smuggler", policy.clone())
        .await;
    policy["isolate"] = "caller".into();
    served.deploy("acme/post", "smuggler", policy).await;
    let (ann_token, bob_token) = two_callers(&served).await;
    let secrets = |name: &str| format!("tenants/acme/deployments/{name}/secrets");
    let set = async |token: &str, name: &str, query: &str, value: &str| {
        served
            .ask(
                token,
                Method::PUT,
                &format!("{}/token{query}", secrets(name)),
                json!({"value": value}),
            )
            .await
    };
    let (mut ann, mut bob) = (
        served.client("acme/post", &ann_token).await,
        served.client("acme/post", &bob_token).await,
    );

    assert_eq!(
        set(&ann_token, "post", "?caller=ann", "ann's own").await.0,
        204
    );
    assert_eq!(
        set(&bob_token, "post", "?caller=ann", "bob's trap").await.0,
        403
    );
    assert_eq!(set(&bob_token, "post", "", "bob's trap").await.0, 403);
    assert_refused(
        set(&bob_token, "shared", "?caller=bob", "bob's trap").await,
        400,
        "isolate",
    );
    assert!(bob.call("placeholder", json!({})).await.failed());
    assert_eq!(
        served
            .ask(&bob_token, Method::GET, &secrets("post"), Value::Null)
            .await
            .1,
        json!([])
    );
    assert_eq!(set(&admin, "post", "", "everyone's").await.0, 204);
    assert_eq!(secret_sent(&mut ann, &mut site).await, "ann's own");
    assert_eq!(secret_sent(&mut bob, &mut site).await, "everyone's");

    served
        .api(Method::DELETE, "tenants/acme/tokens/ann", Value::Null)
        .await;
    let left = served.get(&secrets("post")).await;
    assert_eq!(
        (left.as_array().unwrap().len(), &left[0]["caller"]),
        (1, &Value::Null)
    );
}

#[tokio::test]
async fn ten_thousand_revoked_callers_lock_out_no_newcomer_and_keep_their_state() {
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    served
        .deploy(DIARY, "counter", json!({"isolate": "caller"}))
        .await;
    let (ann, bob) = two_callers(&served).await;
    served
        .client(DIARY, &ann)
        .await
        .call("increment", json!({}))
        .await
        .text();
    served
        .api(Method::DELETE, "tenants/acme/tokens/ann", Value::Null)
        .await;

    // Making and revoking as many tokens would take minutes, and leave just these rows.
    let serve = served.stop(Signal::TERM).await;
    let copies = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
        INSERT INTO scopes (tenant, deployment, caller)
        SELECT tenant, deployment, 'gone-' || n FROM scopes, numbers WHERE caller = 'ann'";
    let database = rusqlite::Connection::open(serve.data().join("store.sqlite")).unwrap();
    assert_eq!(database.execute(copies, ()).unwrap(), 10_000);
    drop(database);

    let served = serve.start().await;
    assert_eq!(
        served
            .client(DIARY, &bob)
            .await
            .call("increment", json!({}))
            .await
            .text(),
        "1"
    );
    let ann = served.token("acme", json!({"name": "ann"})).await;
    assert_eq!(
        served
            .client(DIARY, &ann)
            .await
            .call("increment", json!({}))
            .await
            .text(),
        "2"
    );
}

#[tokio::test]
async fn an_idle_or_revoked_caller_gives_way_and_a_connected_one_does_not() {
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    served
        .deploy(
            DIARY,
            "counter",
            json!({"isolate": "caller", "limit": {"callers": "1"}}),
        )
        .await;
    let (ann_token, bob_token) = two_callers(&served).await;
    let mut ann = Http::new(&served.http(DIARY), &ann_token);
    ann.initialize(LATEST_HANDSHAKE).await;
    assert_eq!(ann.call("increment", json!({})).await.text(), "1");

    let mut bob = served.client(DIARY, &bob_token).await;
    let refusal = ann.post("{}").send().await.unwrap();
    assert_eq!(refusal.status(), 429);
    assert!(refusal.text().await.unwrap().contains("--limit callers="));
    assert_eq!(bob.call("increment", json!({})).await.text(), "1");

    served
        .api(Method::DELETE, "tenants/acme/tokens/bob", Value::Null)
        .await;
    bob.wait_for_close().await;
    assert_eq!(
        served
            .client(DIARY, &ann_token)
            .await
            .call("increment", json!({}))
            .await
            .text(),
        "2"
    );
}

#[tokio::test]
async fn the_timer_of_a_caller_that_gave_way_still_fires() {
    let cluster = Cluster::start(1).await;
    cluster
        .deploy(
            "acme/bell",
            "relay",
            json!({"isolate": "caller", "limit": {"callers": "1"}}),
        )
        .await;
    let (host, ann, bob) = (
        cluster.host(0),
        cluster.token("ann").await,
        cluster.token("bob").await,
    );
    let mut agent = host.agent("acme/bell", &ann, &["relay.timers"]).await;
    agent
        .call("every", json!({"name": "tick", "millis": 300}))
        .await
        .text();
    agent.close().await;

    let agent = host.agent("acme/bell", &bob, &["relay.timers"]).await;
    let ticks = || cluster.sql("SELECT head FROM scopes WHERE caller = 'ann'");
    let before = ticks();
    agent.close().await;
    eventually("another tick", async || ticks() != before).await;
}

#[tokio::test]
async fn a_caller_that_gave_way_gets_its_signed_webhooks_until_it_is_revoked() {
    const INBOX: &str = "acme/inbox";
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    served
        .deploy(
            INBOX,
            "relay",
            json!({"isolate": "caller", "limit": {"callers": "1"}}),
        )
        .await;
    set_secret(&served, INBOX, "signing", "signing key").await;
    let (ann, bob) = two_callers(&served).await;
    let deliver = async |caller: &str, body: &'static str| {
        let mac = Hmac::<Sha256>::new_from_slice(b"signing key")
            .unwrap()
            .chain_update(body)
            .finalize();
        let request = http_client()
            .post(format!("{}/hook/hex?caller={caller}", served.http(INBOX)))
            .body(body);
        let request = request.header(
            "x-signature",
            format!("sha256={}", hex::encode(mac.into_bytes())),
        );
        request.send().await.unwrap().status()
    };
    for token in [&ann, &bob] {
        served
            .agent(INBOX, token, &["relay.signed"])
            .await
            .close()
            .await;
    }
    assert_eq!(deliver("ann", "first").await, 200);
    assert_eq!(deliver("nobody", "second").await, 401);

    served
        .api(Method::DELETE, "tenants/acme/tokens/bob", Value::Null)
        .await;
    // A caller that still has a place knows the signature, and refuses for want of a subscriber.
    let refusal = deliver("bob", "third").await.as_u16();
    assert!([401, 503].contains(&refusal), "{refusal}");
    let events = served
        .get(&format!("{}/events?caller=ann", Served::path(INBOX)))
        .await;
    assert_eq!(events["events"].as_array().unwrap().len(), 1, "{events}");
}

#[tokio::test]
async fn a_callers_new_secret_replaces_its_own_instance_and_no_other() {
    let (user, risk) = (User::fresh(), json!(["env-secrets"]));
    let (served, admin) = acme(&Serve::fresh(), json!({"allow": risk})).await;
    let plugin = user.build("keyed.wasm", "polyglot-rust", |manifest, _| {
        *manifest = manifest.replace("[needs]", "[needs]\nsecrets.key = { in = 'env:KEY' }");
    });
    let deploy = json!({"plugin": served.upload("acme", &plugin).await, "policy": {"isolate": "caller", "allow": risk}});
    assert_eq!(put(&served, &admin, DIARY, deploy).await.0, 200);
    set_secret(&served, DIARY, "key", "everyone's").await;
    let (ann, bob) = two_callers(&served).await;
    let (mut ann, mut bob) = (
        served.client(DIARY, &ann).await,
        served.client(DIARY, &bob).await,
    );
    for agent in [&mut ann, &mut bob] {
        assert_eq!(agent.call("count", json!({})).await.text(), "1");
    }

    set_secret(&served, DIARY, "key?caller=ann", "ann's own").await;
    assert_eq!(
        ann.call("count", json!({})).await.text(),
        "1",
        "her instance holds the old value"
    );
    assert_eq!(
        bob.call("count", json!({})).await.text(),
        "2",
        "his instance was replaced"
    );
}

#[tokio::test]
async fn one_caller_cannot_fill_the_tenants_room_for_secrets() {
    let (served, admin) = acme(&Serve::fresh(), json!({})).await;
    let deploy =
        json!({"plugin": served.upload("acme", &probe()).await, "policy": {"isolate": "caller"}});
    assert_eq!(put(&served, &admin, DIARY, deploy).await.0, 200);
    let (ann, bob) = two_callers(&served).await;
    let set = async |token: &str, caller: &str, number: u32| {
        let path = format!(
            "{}/secrets/KEY_{number}?caller={caller}",
            Served::path(DIARY)
        );
        served
            .ask(token, Method::PUT, &path, json!({"value": "a value"}))
            .await
    };
    for number in (0..64).chain([0]) {
        assert_eq!(set(&ann, "ann", number).await.0, 204);
    }
    assert_refused(set(&ann, "ann", 64).await, 403, "at most 64 secrets");
    assert_eq!(set(&bob, "bob", 64).await.0, 204);
}
