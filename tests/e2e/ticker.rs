//! The `ticker` plugin, against a feed in Coinbase Exchange's format.

use serde_json::{Value, json};

use crate::harness::{Agent, Host, Line, Puppet, Run, eventually};

fn following(feed: &Puppet) -> Run {
    let url = feed.ws("");
    Run::plugin("ticker").flags(&["--set", &format!("feed={url}"), "--net", &url])
}

async fn ticker() -> (Puppet, Host, Agent) {
    let feed = Puppet::start().await;
    let host = following(&feed).listen().await;
    let agent = host.agent(&["ticker"]).await;
    (feed, host, agent)
}

async fn set(agent: &mut Agent, product: &str, price: f64) -> String {
    agent
        .call("set_threshold", json!({"product": product, "price": price}))
        .await
        .text()
}

fn order(kind: &str, product: &str) -> Value {
    json!({"type": kind, "channels": [{"name": "ticker", "product_ids": [product]}]})
}

async fn subscribed(feed: &mut Puppet) -> Line {
    let mut line = feed.line().await;
    assert_eq!(line.json().await, order("subscribe", "BTC-USD"));
    line.say(order("subscriptions", "BTC-USD")).await;
    line
}

async fn tick(line: &mut Line, prices: &[&str]) {
    for price in prices {
        let time = "2026-01-05T10:00:00.123456Z";
        line.say(json!({"type": "ticker", "sequence": 7, "product_id": "BTC-USD", "price": price, "time": time})).await;
    }
}

async fn wait_for_price(agent: &mut Agent, price: f64) {
    eventually("the price", async || {
        let reply = agent
            .call("latest_price", json!({"product": "BTC-USD"}))
            .await;
        reply.result()["structuredContent"]["price"] == price
    })
    .await;
}

async fn thresholds(agent: &mut Agent) -> Value {
    agent.call("list_thresholds", json!({})).await.result()["structuredContent"]["thresholds"]
        .clone()
}

#[tokio::test]
async fn each_crossing_is_told_once_across_reconnects_and_restarts() {
    let (mut feed, host, mut agent) = ticker().await;
    set(&mut agent, "btc-usd", 100.0).await;
    let mut line = subscribed(&mut feed).await;
    tick(&mut line, &["99", "NaN", "100.50", "101"]).await;
    let push = agent.accept_push().await;
    assert_eq!(push.text(), "BTC-USD rose past 100, to 100.5 (threshold 1)");
    assert!(
        push.has_tag("ticker:above") && push.has_tag("ticker:product=BTC-USD"),
        "{push:?}"
    );
    drop(line);

    let mut line = subscribed(&mut feed).await;
    tick(&mut line, &["102", "98"]).await;
    let push = agent.accept_push().await;
    assert!(
        push.has_tag("ticker:below") && push.params["origin"]["price"] == 98.0,
        "{push:?}"
    );
    agent.close().await;
    let host = host.terminate().await.listen().await;

    let mut line = subscribed(&mut feed).await;
    tick(&mut line, &["103", "104", "97"]).await;
    let mut agent = host.agent(&["ticker"]).await;
    for price in [103.0, 97.0] {
        assert_eq!(agent.accept_push().await.params["origin"]["price"], price);
    }
}

#[tokio::test]
async fn the_feed_follows_the_thresholds() {
    let (mut feed, _host, mut agent) = ticker().await;
    set(&mut agent, "BTC-USD", 100.0).await;
    let mut line = subscribed(&mut feed).await;
    tick(&mut line, &["90"]).await;
    wait_for_price(&mut agent, 90.0).await;
    assert_eq!(
        set(&mut agent, "BTC-USD", 100.0).await,
        "Threshold 1 watches BTC-USD at 100; it is at 90"
    );
    assert!(
        agent
            .call("set_threshold", json!({"product": "BTC-USD", "price": -1}))
            .await
            .failed()
    );

    set(&mut agent, "NOPE-USD", 5.0).await;
    assert_eq!(line.json().await, order("subscribe", "NOPE-USD"));
    line.say(json!({"type": "error", "message": "Failed to subscribe", "reason": "NOPE-USD is not a valid product"}))
        .await;
    assert!(agent.accept_push().await.has_tag("ticker:rejected"));
    assert_eq!(line.json().await, order("unsubscribe", "NOPE-USD"));
    let expected =
        json!([{"id": 1, "product": "BTC-USD", "price": 100.0, "margin": 0.0, "side": "below"}]);
    assert_eq!(thresholds(&mut agent).await, expected);

    agent
        .call("remove_threshold", json!({"id": 1}))
        .await
        .text();
    assert!(matches!(
        line.hear().await,
        Some(axum::extract::ws::Message::Close(_))
    ));
    assert!(
        agent
            .call("remove_threshold", json!({"id": 1}))
            .await
            .tool_error()
            .contains("no threshold 1")
    );
    assert_eq!(thresholds(&mut agent).await, json!([]));
}

#[tokio::test]
async fn ticks_that_cross_nothing_are_saved_together_later() {
    let mut feed = Puppet::start().await;
    let run = following(&feed);
    let host = run.listen().await;
    let mut agent = host.agent(&["ticker"]).await;
    set(&mut agent, "BTC-USD", 5000.0).await;
    let mut line = subscribed(&mut feed).await;
    for price in 1..=500 {
        tick(&mut line, &[&price.to_string()]).await;
    }
    wait_for_price(&mut agent, 500.0).await;

    let database = rusqlite::Connection::open(run.data().join("store.sqlite")).unwrap();
    let number = |sql| {
        database
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    eventually("the timer that saves prices", async || {
        number("SELECT count(*) FROM jobs") == 0
    })
    .await;
    let commits = number("SELECT version FROM scopes");
    assert!(commits < 30, "{commits} commits");
    let host = host.kill().await.listen().await;
    wait_for_price(&mut host.agent(&["ticker"]).await, 500.0).await;
}
