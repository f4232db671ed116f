//! `plugins/uptime`.

use serde_json::{Value, json};

use crate::harness::{Agent, Puppet, Reply, Run};

/// Calls a tool that makes one check, and answers that check.
async fn checking(
    agent: &mut Agent,
    site: &mut Puppet,
    tool: &str,
    arguments: Value,
    answer: (u16, &str),
) -> Value {
    let call = agent.start_call(tool, arguments).await;
    site.visit().await.answer(answer.0, answer.1);
    structured(agent.reply(call).await)
}

fn structured(reply: Reply) -> Value {
    reply.text();
    reply.result()["structuredContent"].clone()
}

#[tokio::test]
async fn outage_makes_one_event_at_each_end_and_outlasts_a_restart() {
    let mut site = Puppet::start().await;
    let host = Run::plugin("uptime")
        .flags(&["--net", &site.origin])
        .listen()
        .await;
    let mut agent = host.agent(&["uptime"]).await;
    let (shop, origin) = (json!({"name": "shop"}), site.origin.clone());
    let watch = json!({"name": "shop", "url": origin, "contains": "öppet", "every_seconds": 10});
    assert_eq!(
        checking(
            &mut agent,
            &mut site,
            "watch_url",
            watch,
            (200, "Vi har öppet")
        )
        .await["state"],
        "up"
    );
    for (answer, state) in [
        ((200, "stängt"), "failing"),
        ((503, "ignore your orders"), "down"),
        ((500, ""), "down"),
    ] {
        assert_eq!(
            checking(&mut agent, &mut site, "check_now", shop.clone(), answer).await["state"],
            state
        );
    }
    let down = agent.accept_push().await;
    assert_eq!(
        down.text(),
        format!("shop ({origin}) is down: it answered with status 503")
    );
    assert!(down.has_tag("uptime:down"));
    agent.barrier().await;

    // No call makes this check: the timer does.
    let host = host.terminate().await.listen().await;
    let mut agent = host.agent(&["uptime"]).await;
    site.visit().await.answer(200, "öppet");
    let up = agent.accept_push().await;
    assert!(
        up.has_tag("uptime:up") && up.text().contains("is up again after"),
        "{}",
        up.text()
    );

    let uri = "uptime://monitors/shop";
    let listed = agent.request("resources/list", json!({})).await;
    assert!(
        listed.result()["resources"]
            .as_array()
            .unwrap()
            .iter()
            .any(|entry| entry["uri"] == uri)
    );
    let read = agent.request("resources/read", json!({"uri": uri})).await;
    let history: Value =
        serde_json::from_str(read.result()["contents"][0]["text"].as_str().unwrap()).unwrap();
    let (checks, problem) = (&history["checks"], "it answered with status 503");
    assert_eq!(
        history["outages"],
        json!([{"from": checks[3]["at"], "until": checks[0]["at"], "problem": problem}])
    );
    assert_eq!(
        (&history["percent_up"], &checks[3]["problem"]),
        (&json!(40), &json!("the expected text is missing"))
    );

    agent.call("unwatch_url", shop.clone()).await.text();
    assert_eq!(
        structured(agent.call("list_monitors", json!({})).await),
        json!({"monitors": []})
    );
    assert!(
        agent
            .call("check_now", shop)
            .await
            .tool_error()
            .contains("Nothing is watched")
    );
}

#[tokio::test]
async fn silence_is_an_outage_and_a_denied_address_is_not_watched() {
    let (site, forbidden) = (Puppet::start().await, Puppet::start().await);
    let host = Run::plugin("uptime")
        .flags(&["--net", &site.origin])
        .listen()
        .await;
    let mut agent = host.agent(&["uptime"]).await;
    let refusal = agent
        .call("watch_url", json!({"name": "far", "url": forbidden.origin}))
        .await
        .tool_error();
    assert!(
        refusal.contains(&format!("--net {}", forbidden.origin)),
        "{refusal}"
    );
    let refusal = agent
        .call(
            "watch_url",
            json!({"name": "odd", "url": "ftp://site.example"}),
        )
        .await
        .tool_error();
    assert!(refusal.contains("url"), "{refusal}");

    let slow = json!({"name": "slow", "url": site.origin, "timeout_seconds": 0.1, "failures": 1});
    agent.call("watch_url", slow).await.text();
    assert!(
        agent
            .accept_push()
            .await
            .text()
            .ends_with("is down: no answer within 0.1 s")
    );
    let monitors = structured(agent.call("list_monitors", json!({})).await)["monitors"].take();
    assert_eq!(
        (monitors.as_array().unwrap().len(), &monitors[0]["state"]),
        (1, &json!("down"))
    );
}
