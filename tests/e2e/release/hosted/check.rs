//! Finds all that `fill` stored, and has the released plugin do the work that was left waiting.

use hmac::{Hmac, Mac as _};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::Sha256;

use super::{DIARY, Release, SETS, SHOP_KEY, SIGNING_KEY, configured};
use crate::{
    harness::{Agent, Puppet, Serve, Served, get, http_client},
    release::{assert_keeps, text},
};

pub async fn whole(release: &Release, serve: Serve) {
    let (facts, mut proxy) = (release.facts("hosted"), Puppet::start().await);
    let host = configured(release, serve)
        .env("HTTP_PROXY", &proxy.origin)
        .start()
        .await;
    assert_eq!(host.admin_token, facts["tokens"]["admin"]);
    for (path, then) in facts["views"].as_object().unwrap() {
        assert_keeps(&host.get(path).await, then, path);
    }
    let mut agent = host
        .agent(DIARY, text(&facts["tokens"]["laptop"]), SETS)
        .await;
    backlog(&mut agent, &facts).await;
    waiting_work(&mut agent, &mut proxy).await;
    state(&mut agent, &facts).await;
    other_exports(&host, &mut agent).await;
    others(&host, &facts["tokens"]).await;
}

async fn backlog(agent: &mut Agent, facts: &Value) {
    let push = agent.accept_push().await;
    assert_eq!(
        (push.event_id(), &*push.text()),
        (text(&facts["event"]), "undelivered")
    );
    assert!(push.has_tag("heirloom:news"));
    let blob = get(
        text(&push.params["payload"]["content"][1]["uri"]),
        facts["tokens"]["laptop"].as_str(),
    )
    .await;
    assert_eq!(blob.text().await.unwrap(), "undelivered");

    let registration = agent.next("channels/register").await;
    assert_eq!(registration["params"]["channels"][0]["label"], "Hall");
    agent
        .answer(
            &registration["id"],
            json!({"results": [{"id": "room:hall", "accepted": true}]}),
        )
        .await;
    let incoming = agent.next("channels/incoming").await;
    let message = &incoming["params"]["messages"][0];
    assert_eq!(message["content"][0]["text"], "Dinner is served");
    agent
        .answer(
            &incoming["id"],
            json!({"results": [{"messageId": message["messageId"], "accepted": true}]}),
        )
        .await;
}

async fn waiting_work(agent: &mut Agent, proxy: &mut Puppet) {
    let order = proxy.visit().await;
    assert_eq!(order.head.uri, "http://shop.invalid/orders");
    assert_eq!(
        (order.head.headers["x-key"].to_str().unwrap(), &*order.body),
        (SHOP_KEY, &b"tea"[..])
    );
    order.answer(200, "on its way");
    assert_eq!(agent.accept_push().await.text(), "tea: on its way");

    let request = agent.next("inference/request").await;
    agent
        .answer(
            &request["id"],
            json!({"content": "Because.", "model": "any", "finishReason": "end_turn"}),
        )
        .await;
    assert_eq!(agent.accept_push().await.text(), "Why? Because.");

    agent.enable(&[SETS, &["heirloom.alarms"]].concat()).await;
    let mut rung = [
        agent.accept_push().await,
        agent.accept_push().await,
        agent.accept_push().await,
    ]
    .map(|p| p.text());
    rung.sort();
    assert_eq!(rung, ["rang cron", "rang every", "rang once"]);
}

async fn state(agent: &mut Agent, facts: &Value) {
    assert_eq!(
        agent.call("get", json!({"key": "näme"})).await.text(),
        "Ada ✒"
    );
    let tools = agent.tool_names().await.join(" ");
    assert!(
        tools.contains("leave") && !tools.contains("retire"),
        "{tools}"
    );
    assert_eq!(agent.call("notes", json!({})).await.text(), "b=2");
    for (index, notes) in [(0, "a=1"), (2, "b=2"), (1, "a=1 b=2")] {
        let params = json!({"featureSet": "heirloom.notes", "checkpoint": facts["checkpoints"][index]["checkpoint"]});
        assert_eq!(
            agent.request("state/rollback", params).await.result()["success"],
            true
        );
        assert_eq!(agent.call("notes", json!({})).await.text(), notes);
    }
}

async fn other_exports(host: &Served, agent: &mut Agent) {
    let motto = agent
        .request("resources/read", json!({"uri": "heirloom://motto"}))
        .await;
    assert_eq!(motto.result()["contents"][0]["text"], "Waste nothing");
    let toast = agent
        .request(
            "prompts/get",
            json!({"name": "toast", "arguments": {"name": "Ada"}}),
        )
        .await;
    assert_eq!(
        toast.result()["messages"][0]["content"]["text"],
        "Drink to Ada"
    );
    let hooked = agent
        .request("context/beforeInference", json!({"inferenceId": "1"}))
        .await;
    assert_eq!(
        hooked.result()["contextInjections"][0]["content"][0]["text"],
        "Waste nothing"
    );

    let mac = Hmac::<Sha256>::new_from_slice(SIGNING_KEY.as_bytes())
        .unwrap()
        .chain_update("a parcel")
        .finalize();
    let delivery = http_client()
        .post(format!("{}/hook/delivery", host.http(DIARY)))
        .body("a parcel");
    let delivery = delivery.header(
        "x-signature",
        format!("sha256={}", hex::encode(mac.into_bytes())),
    );
    assert_eq!(
        delivery.send().await.unwrap().text().await.unwrap(),
        "took a parcel"
    );
}

async fn others(host: &Served, tokens: &Value) {
    for (place, token, kept) in [
        ("acme/private", text(&tokens["ada"]), "acme/private"),
        ("acme/private", text(&tokens["laptop"]), "nothing"),
        ("acme/declared", "the-clerk's-token", "acme/declared"),
    ] {
        assert_eq!(
            host.client(place, token)
                .await
                .call("get", json!({"key": "place"}))
                .await
                .text(),
            kept
        );
    }
    for (place, token) in [
        (DIARY, "ada"),
        (DIARY, "globex"),
        ("globex/sums", "revoked"),
    ] {
        assert_eq!(
            host.dial(place, text(&tokens[token])).await.err(),
            Some(401),
            "{token} at {place}"
        );
    }
    // The earlier plugin is still in the history.
    host.api(
        Method::POST,
        &format!("{}/rollback", Served::path(DIARY)),
        Value::Null,
    )
    .await;
    for (place, token) in [("globex/sums", "globex"), (DIARY, "laptop")] {
        let sum = host
            .client(place, text(&tokens[token]))
            .await
            .call("add", json!({"a": 2, "b": 3}))
            .await;
        assert!(sum.text().contains('5'), "{sum:?}");
    }
}
