//! Two levels of authority, and a third for one deployment.

use reqwest::Method;
use serde_json::{Value, json};

use super::{acme, assert_refused, put, reaching};
use crate::harness::{Folder, Puppet, Serve, Served};

#[tokio::test]
async fn a_tenant_stays_under_its_ceiling_and_learns_no_path() {
    let (serve, folder) = (
        Serve::fresh(),
        Folder::with(&[("shared/a.txt", "ferns"), ("private/b.txt", "moss")]),
    );
    let (shared, marker) = (
        folder.join("shared"),
        folder.path().file_name().unwrap().to_str().unwrap(),
    );
    let ceiling = json!({"dir": {"docs": {"path": shared}}, "net": ["*.example.com"], "limit": {"memory": "64MiB"}});
    let (served, admin) = acme(&serve, ceiling).await;
    served.deploy("acme/dig", "burrower", json!({})).await;
    for (policy, cause) in [
        (
            json!({"dir": [format!("root={}", shared.display())]}),
            "names no path",
        ),
        (
            json!({"dir": ["root=docs/../private"]}),
            "its folders are: docs",
        ),
        (
            json!({"dir": ["root=docs:rw"]}),
            "writing to the folder docs",
        ),
        (json!({"net": ["*"]}), "the address"),
        (json!({"net": ["example.org"]}), "example.org"),
        (json!({"net": [served.url]}), "the address"),
        (json!({"allow": ["env-secrets"]}), "env-secrets"),
        (json!({"limit": {"MEMORY": "65MiB"}}), "memory above 64MiB"),
        (json!({"limit": {"cpu-time": "11s"}}), "cpu-time above 10s"),
    ] {
        assert_refused(
            put(&served, &admin, "acme/dig", json!({"policy": policy})).await,
            403,
            cause,
        );
    }
    for source in [crate::harness::plugin("counter"), "file:///".into()] {
        assert_refused(
            put(&served, &admin, "acme/dig", json!({"plugin": source})).await,
            400,
            "oci://",
        );
    }
    // Not even the operator can share the host's own data.
    let own = json!({"dir": {"all": {"path": serve.home.path()}}});
    assert_eq!(
        served
            .ask(
                &served.admin_token,
                Method::PUT,
                "tenants/acme/ceiling",
                own
            )
            .await
            .0,
        400
    );

    let (status, unnamed) = put(
        &served,
        &admin,
        "acme/dig",
        json!({"policy": {"dir": ["docs"]}}),
    )
    .await;
    assert_eq!(status, 400);
    let policy = json!({"dir": ["root=docs"], "net": ["https://api.example.com"]});
    let (_, view) = put(&served, &admin, "acme/dig", json!({"policy": policy})).await;
    let mut agent = served.client("acme/dig", &admin).await;
    agent.call("list", json!({})).await.text();
    let denial = agent
        .call("rewrite", json!({"bytes": 1, "rounds": 1}))
        .await
        .tool_error();
    assert!(denial.contains("--dir root=docs:rw"), "{denial}");
    std::fs::remove_dir_all(&shared).unwrap();
    let gone = agent.call("list", json!({})).await;
    assert!(gone.failed());
    let mut told = format!("{unnamed} {view} {denial} {gone:?} {:?}", agent.inbox());
    let at = |rest| format!("tenants/acme{rest}");
    let reads = [
        "",
        "/deployments",
        "/audit",
        "/deployments/dig/logs",
        "/deployments/dig/denials",
    ]
    .map(at);
    for path in reads.iter().map(String::as_str).chain(["tenants"]) {
        let (status, answer) = served.ask(&admin, Method::GET, path, Value::Null).await;
        assert_eq!(status, 200, "{path}: {answer}");
        told += &answer.to_string();
    }
    assert!(!told.contains(marker), "{told}");
    assert!(
        served
            .get("tenants/acme")
            .await
            .to_string()
            .contains(marker)
    );
}

#[tokio::test]
async fn a_lowered_ceiling_stops_a_running_call_and_a_raised_one_gives_back() {
    let mut site = Puppet::start().await;
    let (ceiling, policy) = reaching(&site);
    let (served, admin) = acme(&Serve::fresh(), ceiling.clone()).await;
    served.deploy("acme/post", "smuggler", policy).await;
    let (mut agent, send) = (
        served.client("acme/post", &admin).await,
        json!({"url": site.origin}),
    );
    let call = agent.start_call("send", send.clone()).await;
    let mut visit = site.visit().await;
    served
        .api(Method::PUT, "tenants/acme/ceiling", json!({}))
        .await;
    visit.wait_for_abort().await;
    assert!(agent.reply(call).await.failed());
    assert!(
        agent
            .call("send", send.clone())
            .await
            .tool_error()
            .contains("may not reach")
    );
    site.assert_no_visit();
    assert!(
        served.get(&Served::path("acme/post")).await["above_ceiling"]
            .to_string()
            .contains(&site.origin)
    );

    served
        .api(Method::PUT, "tenants/acme/ceiling", ceiling)
        .await;
    let call = agent.start_call("send", send).await;
    site.visit().await.answer(200, "again");
    assert!(agent.reply(call).await.text().contains("again"));

    // A limit is fixed for as long as a deployment runs, so a lower one restarts it.
    served
        .api(
            Method::PUT,
            "tenants/acme/ceiling",
            json!({"limit": {"message-size": "1KiB"}}),
        )
        .await;
    agent.wait_for_close().await;
    let large = crate::harness::Http::new(&served.http("acme/post"), &admin).post(" ".repeat(2048));
    assert_eq!(large.send().await.unwrap().status(), 413);
}

#[tokio::test]
async fn a_plugin_that_holds_the_admin_token_cannot_use_it() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({"net": [served.url]})).await;
    served
        .deploy("acme/post", "smuggler", json!({"net": [served.url]}))
        .await;
    let mut agent = served
        .agent("acme/post", &served.admin_token, &["smuggler.net"])
        .await;
    let bearer = format!("Bearer {}", served.admin_token);
    let request = |headers| json!({"url": format!("{}/api/tenants", served.url), "method": "POST", "headers": headers, "body": r#"{"name": "mine"}"#});
    for headers in [
        json!({"authorization": bearer}),
        json!({"authorization": bearer, "vivarium-plugin": ""}),
    ] {
        let answer = agent.call("send", request(headers.clone())).await.text();
        assert!(
            answer.contains("a plugin may not use the admin API"),
            "{answer}"
        );
        agent.call("queue", request(headers)).await.text();
        assert!(
            agent
                .accept_push()
                .await
                .text()
                .contains("a plugin may not use the admin API")
        );
    }
    assert_eq!(served.get("tenants").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_deployments_admin_stays_inside_it() {
    let folder = Folder::empty();
    let ceiling = json!({"dir": {"docs": {"path": folder.path(), "write": true}}, "net": ["*"], "allow": ["changes"]});
    let (served, _) = acme(&Serve::fresh(), ceiling).await;
    let digest = served
        .deploy("acme/dig", "burrower", json!({"dir": ["root=docs"]}))
        .await["digest"]
        .clone();
    let own = served
        .token(
            "acme",
            json!({"name": "ci", "role": "admin", "deployment": "dig"}),
        )
        .await;
    for wider in [
        json!({"dir": ["root=docs:rw"]}),
        json!({"net": ["*"]}),
        json!({"allow": ["changes"]}),
    ] {
        assert_refused(
            put(&served, &own, "acme/dig", json!({"policy": wider})).await,
            403,
            "admin of the tenant",
        );
    }
    assert_eq!(
        put(&served, &own, "acme/other", json!({"plugin": digest}))
            .await
            .0,
        403
    );
    for new in [
        json!({"name": "wide", "role": "admin"}),
        json!({"name": "boss", "deployment": "dig"}),
    ] {
        assert_refused(
            served
                .ask(&own, Method::POST, "tenants/acme/tokens", new)
                .await,
            403,
            "may not",
        );
    }
    let policy = json!({"dir": ["root=docs"], "limit": {"memory": "32MiB"}});
    assert_eq!(
        put(
            &served,
            &own,
            "acme/dig",
            json!({"plugin": digest, "policy": policy})
        )
        .await
        .0,
        200
    );
    assert_eq!(
        served
            .ask(&own, Method::DELETE, &Served::path("acme/dig"), Value::Null)
            .await
            .0,
        204
    );
    assert_eq!(
        put(&served, &own, "acme/dig", json!({"plugin": digest}))
            .await
            .0,
        401
    );
}
