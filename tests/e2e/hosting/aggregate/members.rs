//! Which deployments a session holds, as they come, go and fail.

use serde_json::json;

use super::{Farm, STATELESS, Transport, follow, listed};
use crate::{
    harness::{LATEST_HANDSHAKE, eventually},
    mcp::client::tool_call,
};

#[tokio::test]
async fn a_token_gets_only_its_own_deployments_and_state() {
    let farm = Farm::of(&[("open", "counter")]).await;
    farm.deploy("apart", "counter", json!({"isolate": "caller"}))
        .await;
    let token = async |new| farm.served.token("farm", new).await;
    let mut narrow = farm
        .served
        .client(
            "farm",
            &token(json!({"name": "n", "deployment": "apart"})).await,
        )
        .await;
    let mut wide = farm.served.client("farm", &farm.token).await;
    assert!(wide.tool_names().await.contains(&"open__read".into()));
    let mut names = narrow.tool_names().await;
    assert_eq!(names.pop().unwrap(), "read_events");
    assert!(
        !names.is_empty() && names.iter().all(|name| name.starts_with("apart__")),
        "{names:?}"
    );
    assert!(
        !narrow.server.to_string().contains("open"),
        "{}",
        narrow.server
    );
    let hidden = narrow
        .call("open__read", json!({}))
        .await
        .error(-32602)
        .to_string();
    assert_eq!(
        hidden.replace("open", "none"),
        narrow
            .call("none__read", json!({}))
            .await
            .error(-32602)
            .to_string()
    );

    assert_eq!(wide.call("apart__increment", json!({})).await.text(), "1");
    assert_eq!(narrow.call("apart__read", json!({})).await.text(), "0");
    assert_eq!(
        farm.served
            .client("farm/apart", &farm.token)
            .await
            .call("read", json!({}))
            .await
            .text(),
        "1"
    );

    farm.served.tenant("mill", json!({})).await;
    let foreign = farm.served.token("mill", json!({"name": "miller"})).await;
    for (place, token) in [("farm", ""), ("farm", &*foreign), ("nowhere", &foreign)] {
        assert_eq!(farm.served.dial(place, token).await.err(), Some(401));
    }
    assert_eq!(
        farm.served
            .dial("farm", &token(json!({"name": "v", "role": "viewer"})).await)
            .await
            .err(),
        Some(403)
    );
    assert_eq!(
        farm.served
            .dial("nowhere", &farm.served.admin_token)
            .await
            .err(),
        Some(404)
    );
    assert!(
        farm.served
            .client("mill", &foreign)
            .await
            .tool_names()
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn a_session_follows_deployments_that_come_restart_upgrade_and_go() {
    let farm = Farm::of(&[("steady", "counter")]).await;
    for pair in [
        (LATEST_HANDSHAKE, Transport::Http),
        (STATELESS, Transport::Socket),
    ] {
        let (mut client, uri) = (
            farm.client(pair, json!({})).await,
            "vivarium://steady/events",
        );
        follow(&mut client, uri).await;
        farm.deploy("guest", "almanac", json!({})).await;
        client.next("notifications/tools/list_changed").await;
        assert!(
            listed(&mut client, "tools/list", "tools", "name")
                .await
                .contains(&"guest__hide".into())
        );
        client
            .call("guest__hide", json!({"names": ["sum"]}))
            .await
            .text();
        client.next("notifications/tools/list_changed").await;

        // A call whose deployment goes is answered, since the connection stays.
        let mut wait = tool_call("guest__wait", json!({"name": "never"}));
        wait["_meta"] = json!({"progressToken": 1});
        let id = client.start("tools/call", wait).await;
        client.next("notifications/progress").await;
        farm.remove("guest").await;
        assert!(client.reply(id).await.failed());
        client.next("notifications/tools/list_changed").await;
        assert!(
            listed(&mut client, "tools/list", "tools", "name")
                .await
                .iter()
                .all(|name| name.starts_with("steady__") || name == "read_events")
        );

        farm.restart(
            "steady",
            "counter",
            if client.is_stateless() { 2 } else { 3 },
        )
        .await;
        let is_heard = async || {
            client
                .call("steady__announce", json!({"text": "still here"}))
                .await
                .text();
            client.heard("notifications/resources/updated")[0]["uri"] == uri
        };
        eventually("the subscription to outlast the restart", is_heard).await;
    }
}

#[tokio::test]
async fn a_broken_crashing_or_stuck_deployment_costs_the_others_nothing() {
    let farm = Farm::of(&[
        ("steady", "counter"),
        ("stuck", "parrot"),
        ("crashing", "parrot"),
    ])
    .await;
    farm.deploy("broken", "parrot", json!({"args": ["broken"]}))
        .await;
    let mut agent = farm.served.client("farm", &farm.token).await;
    eventually("the server to start", async || {
        agent.tool_names().await.contains(&"stuck__echo".into())
    })
    .await;
    assert!(agent.call("crashing__crash", json!({})).await.failed());
    assert!(agent.call("broken__echo", json!({})).await.failed());

    let stuck = agent.start_call("stuck__hang", json!({})).await;
    for count in ["1", "2"] {
        let names = agent.tool_names().await;
        assert!(
            names.contains(&"steady__read".into()) && names.contains(&"stuck__echo".into()),
            "{names:?}"
        );
        assert_eq!(
            agent.call("steady__increment", json!({})).await.text(),
            count
        );
    }
    assert!(
        agent.inbox().iter().all(|frame| frame["id"] != stuck),
        "{:?}",
        agent.inbox()
    );
}
