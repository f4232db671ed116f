//! A change holds only for what its sender saw, and undoes nobody else's.

mod commands;

use std::sync::{Arc, Mutex};

use axum::{Router, body::to_bytes, extract::Request, response::Response};
use reqwest::Method;
use serde_json::{Value, json};

use super::{acme, assert_refused, put};
use crate::harness::{
    Finished, Folder, Serve, Served, User, eventually, http_client, plugin, serve_site,
};

const APP: &str = "acme/app";
const PATH: &str = "tenants/acme/deployments/app";

async fn etag(served: &Served, path: &str) -> String {
    let request = http_client()
        .get(format!("{}/api/{path}", served.url))
        .bearer_auth(&served.admin_token);
    request
        .send()
        .await
        .unwrap()
        .headers()
        .get("etag")
        .expect("there is no ETag")
        .to_str()
        .unwrap()
        .into()
}

/// Gives the status.
async fn send_if(
    served: &Served,
    (name, value): (&str, &str),
    method: Method,
    path: &str,
    body: Value,
) -> u16 {
    let request = http_client()
        .request(method, format!("{}/api/{path}", served.url))
        .bearer_auth(&served.admin_token);
    request
        .header(name, value)
        .json(&body)
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

/// A host that runs the counter, and the digest of an upgrade that needs more.
async fn with_upgrade() -> (Served, String) {
    let ((served, _), user) = (
        acme(&Serve::fresh(), json!({"net": ["*"]})).await,
        User::fresh(),
    );
    served.deploy(APP, "counter", json!({})).await;
    let more = user.build("more.wasm", "counter", |manifest, _| {
        *manifest = manifest.replace("0.1.0", "0.3.0") + "[needs]\nenv = ['MORE']\n";
    });
    let digest = served.upload("acme", &more).await;
    (served, digest)
}

#[tokio::test]
async fn a_write_with_an_old_etag_is_refused_and_one_with_none_goes_ahead() {
    let (served, _) = with_upgrade().await;
    let blocked = json!({"blocked": [format!("sha256:{}", "0".repeat(64))]});
    for (read, write, body) in [
        (PATH, PATH, json!({"policy": {"args": ["first"]}})),
        (
            "tenants/acme",
            "tenants/acme/ceiling",
            json!({"quota": {"deployments": "3"}}),
        ),
        ("rules", "rules", blocked),
    ] {
        let put_if = async |tags: &str, body| {
            send_if(&served, ("if-match", tags), Method::PUT, write, body).await
        };
        let (old, other) = (
            etag(&served, read).await,
            if read == PATH {
                json!({"policy": {}})
            } else {
                json!({})
            },
        );
        assert_eq!(put_if(&old, body.clone()).await, 200, "{write}");
        let new = etag(&served, read).await;
        for stale in [&*old, "", "\"made-up\""] {
            assert_eq!(put_if(stale, other.clone()).await, 412, "{write} {stale}");
        }
        assert_eq!(
            send_if(
                &served,
                ("if-none-match", "*"),
                Method::PUT,
                write,
                other.clone()
            )
            .await,
            412
        );
        assert_eq!(etag(&served, read).await, new, "{write}");
        assert_eq!(
            put_if(&format!("{old}, W/{new}"), body.clone()).await,
            200,
            "{write}"
        );
        assert_eq!(put_if("*", body).await, 200, "{write}");
        served.api(Method::PUT, write, other).await;
    }
    for path in [PATH, "tenants/acme"] {
        assert_eq!(
            send_if(
                &served,
                ("if-match", "\"made-up\""),
                Method::DELETE,
                path,
                Value::Null
            )
            .await,
            412
        );
        let current = etag(&served, path).await;
        assert_eq!(
            send_if(
                &served,
                ("if-match", &current),
                Method::DELETE,
                path,
                Value::Null
            )
            .await,
            204
        );
    }
}

#[tokio::test]
async fn a_verdict_or_a_rollback_holds_only_for_what_was_read() {
    let (served, upgrade) = with_upgrade().await;
    let propose = async |net: &[&str]| {
        served
            .api(
                Method::PUT,
                PATH,
                json!({"plugin": upgrade, "policy": {"net": net}}),
            )
            .await["pending"]
            .clone()
    };
    let at = |verb: &str| format!("{PATH}/{verb}");
    let seen = propose(&[]).await;
    let wider = propose(&["*"]).await;
    // A client that sends no If-Match is safe too, since the digest covers the policy.
    for digest in [&seen["digest"], &json!(upgrade)] {
        let stale = served
            .ask(
                &served.admin_token,
                Method::POST,
                &at("approve"),
                json!({"digest": digest}),
            )
            .await;
        assert_refused(stale, 400, "nothing waits");
    }
    assert_eq!(
        (&wider["proposal"]["by"], &wider["proposal"]["adds"]),
        (&json!("operator:admin"), &json!(["address: *"]))
    );

    let old = etag(&served, PATH).await;
    let verdict = json!({"digest": propose(&[]).await["digest"]});
    for verb in ["approve", "reject"] {
        assert_eq!(
            send_if(
                &served,
                ("if-match", &old),
                Method::POST,
                &at(verb),
                verdict.clone()
            )
            .await,
            412
        );
    }
    let run = async |args: &[&str]| Finished::of(&mut served.command(args)).await;
    run(&["deployment", "reject", APP])
        .await
        .assert_fails_with(&["operator:admin", "MORE", "--yes"]);
    run(&[
        "deployment",
        "reject",
        APP,
        "--only",
        wider["digest"].as_str().unwrap(),
    ])
    .await
    .assert_fails_with(&["no upgrade"]);
    let view = run(&["deployment", "reject", APP, "--yes", "--json"])
        .await
        .json();
    assert_eq!(
        (&view["version"], &view["pending"]),
        (&json!("0.1.0"), &Value::Null)
    );
    assert_eq!(
        served
            .get("tenants/acme/audit?action=deployment.reject")
            .await["entries"][0]["subject"],
        upgrade
    );

    served
        .api(
            Method::POST,
            &at("approve"),
            json!({"digest": propose(&[]).await["digest"]}),
        )
        .await;
    let seen = etag(&served, PATH).await;
    for status in [200, 412] {
        assert_eq!(
            send_if(
                &served,
                ("if-match", &seen),
                Method::POST,
                &at("rollback"),
                Value::Null
            )
            .await,
            status
        );
    }
}

#[tokio::test]
async fn an_open_upgrade_that_stops_narrowing_where_a_secret_goes_waits() {
    let ((served, _), user) = (acme(&Serve::fresh(), json!({})).await, User::fresh());
    let deploy = async |needs: &str| {
        let file = user.build("open.wasm", "counter", |manifest, _| {
            *manifest = format!("open = true\n{manifest}{needs}")
        });
        served
            .api(
                Method::PUT,
                PATH,
                json!({"plugin": served.upload("acme", &file).await}),
            )
            .await
    };
    deploy("[needs.secrets.key]\nto = ['https://site.example']\nin = 'header:authorization'\n")
        .await;
    for wider in ["", "[needs.secrets.key]\nin = 'header:authorization'\n"] {
        let pending = deploy(wider).await["pending"].to_string();
        assert!(
            pending.contains("secret key to each single host"),
            "{pending}"
        );
    }
}

#[tokio::test]
async fn what_the_ceiling_took_back_may_stay_in_a_policy_but_not_grow() {
    let folder = Folder::empty();
    let ceiling = json!({"dir": {"docs": {"path": folder.path()}}, "net": ["*"], "limit": {"memory": "512MiB"}});
    let (served, admin) = acme(&Serve::fresh(), ceiling.clone()).await;
    let policy = json!({"dir": ["root=docs"], "net": ["*"], "limit": {"memory": "512MiB"}});
    served.deploy(APP, "burrower", policy).await;
    served
        .api(Method::PUT, "tenants/acme/ceiling", json!({}))
        .await;
    let view =
        Finished::of(&mut served.command(&["deploy", APP, "--limit", "cpu-time=1s", "--json"]))
            .await
            .json();
    assert_eq!(
        (
            &view["policy"]["dir"],
            view["above_ceiling"].as_array().unwrap().len()
        ),
        (&json!(["root=docs"]), 3)
    );
    for wider in [
        json!({"dir": ["root=docs:rw"]}),
        json!({"net": ["example.org"]}),
        json!({"limit": {"memory": "1GiB"}}),
    ] {
        assert_refused(
            put(&served, &admin, APP, json!({"policy": wider})).await,
            403,
            "ceiling does not allow",
        );
    }
    // The folder may come back, so it cannot stay with a plugin that could not take it.
    let counter = served.upload("acme", &plugin("counter")).await;
    assert_refused(
        put(
            &served,
            &admin,
            APP,
            json!({"plugin": counter, "approve": true}),
        )
        .await,
        400,
        "no folder named",
    );
    served
        .api(Method::PUT, "tenants/acme/ceiling", ceiling)
        .await;
    served
        .client(APP, &admin)
        .await
        .call("list", json!({}))
        .await
        .text();
}

#[tokio::test]
async fn a_name_that_is_given_twice_is_refused_and_a_flag_replaces_it_in_any_case() {
    let (served, admin) = acme(&Serve::fresh(), json!({"quota": {"memory": "1GiB"}})).await;
    for body in [
        r#"{"limit": {"memory": "1MiB", "Memory": "2MiB"}}"#,
        r#"{"quota": {"cpu": "1", "cpu": "2"}}"#,
    ] {
        let request = http_client()
            .put(format!("{}/api/tenants/acme/ceiling", served.url))
            .body(body);
        let answer = request
            .bearer_auth(&served.admin_token)
            .send()
            .await
            .unwrap();
        assert_refused(
            (answer.status().as_u16(), answer.json().await.unwrap()),
            400,
            "given twice",
        );
    }
    served.deploy(APP, "counter", json!({})).await;
    let twice = json!({"policy": {"limit": {"memory": "32MiB", "MEMORY": "64MiB"}}});
    assert_refused(put(&served, &admin, APP, twice).await, 400, "given twice");
    let set = Finished::of(&mut served.command(&[
        "tenant",
        "set",
        "acme",
        "--quota",
        "MEMORY=2GiB",
        "--json",
    ]))
    .await;
    assert_eq!(set.json()["ceiling"]["quota"], json!({"MEMORY": "2GiB"}));
}

#[tokio::test]
async fn an_expired_token_is_marked_and_cannot_be_rotated() {
    let (served, admin) = acme(&Serve::fresh(), json!({})).await;
    let lapsed = served
        .token("acme", json!({"name": "lapsed", "expires": "1s"}))
        .await;
    eventually("the token to expire", async || {
        served.ask(&lapsed, Method::GET, "me", Value::Null).await.0 == 401
    })
    .await;
    assert_refused(
        served
            .ask(
                &admin,
                Method::POST,
                "tenants/acme/tokens/lapsed/rotate",
                Value::Null,
            )
            .await,
        400,
        "expired",
    );
    let listed = Finished::of(&mut served.command(&["token", "list", "acme"])).await;
    assert_eq!(
        listed.success().matches("(expired)").count(),
        1,
        "{listed:?}"
    );
}
