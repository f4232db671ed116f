//! From a first refusal to a token, and setting it all up.

use reqwest::Method;
use serde_json::{Value, json};

use super::{COUNTER, Stage, challenge, node};
use crate::harness::{Finished, Serve, get, http_client};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

#[tokio::test]
async fn official_client_finds_the_provider_registers_and_calls() {
    let stage = Stage::new("").await;
    stage.host.deploy("acme/other", "counter", json!({})).await;
    let url = stage.host.http(COUNTER);
    let report = Finished::of(node("sign-in.js").args(["ada", "agent", &url]))
        .await
        .json();
    assert_eq!(report["result"]["content"][0]["text"], "1");
    let asked = ["resource", "scope", "code_challenge_method"]
        .map(|name| report["asked"][name].as_str().unwrap());
    assert_eq!(asked, [&*url, "vivarium:call", "S256"]);

    // Its user is an admin of the whole tenant, but gave the client only this deployment, to call.
    let token = report["token"].as_str().unwrap();
    assert_eq!(stage.knock("acme/other", token).await.status(), 401);
    assert_eq!(
        stage
            .host
            .ask(
                token,
                Method::DELETE,
                "tenants/acme/deployments/counter",
                Value::Null
            )
            .await
            .0,
        403
    );

    let report = Finished::of(node("sign-in.js").args(["ada", "agent", &stage.host.http("acme")]))
        .await
        .json();
    assert_eq!(report["asked"]["resource"], stage.host.http("acme"));
    assert_eq!(report["result"]["content"][0]["text"], "2");
}

#[tokio::test]
async fn refusal_leads_to_metadata_that_is_the_same_whatever_exists() {
    let stage = Stage::new("").await;
    let origin = &stage.host.url;
    for place in [COUNTER, "acme/missing", "nobody/counter", "acme", "nobody"] {
        let (response, metadata) = (
            stage.knock(place, "").await,
            format!("{origin}{WELL_KNOWN}/t/{place}"),
        );
        assert_eq!(response.status(), 401);
        assert_eq!(
            challenge(&response),
            format!(r#"Bearer resource_metadata="{metadata}", scope="vivarium:call""#)
        );
        let expected = json!({
            "resource": stage.host.http(place), "authorization_servers": [stage.issuer],
            "bearer_methods_supported": ["header"], "scopes_supported": ["vivarium:call"],
        });
        assert_eq!(
            get(&metadata, None).await.json::<Value>().await.unwrap(),
            expected
        );
    }
    let whole: Value = get(&format!("{origin}{WELL_KNOWN}"), None)
        .await
        .json()
        .await
        .unwrap();
    assert_eq!(whole["resource"], **origin);
    assert_eq!(
        whole["scopes_supported"],
        json!(["vivarium:view", "vivarium:call", "vivarium:admin"])
    );

    let malformed = http_client()
        .get(stage.host.http(COUNTER))
        .header("authorization", "Bearer")
        .send()
        .await
        .unwrap();
    assert_eq!(malformed.status(), 400);
    assert!(challenge(&malformed).contains(r#"error="invalid_request""#));
    assert_eq!(stage.control("fetches", json!({})).await, 0);
}

#[tokio::test]
async fn console_signs_in_through_the_provider() {
    let stage = Stage::new("client-id = 'console'\nclient-secret = 'env:CLIENT_SECRET'").await;
    let console = format!("{}/console", stage.host.url);
    let callback = format!("{console}/oauth/callback");
    let client = json!({"client_id": "console", "client_secret": "a secret: 100%+", "redirect_uris": [callback]});
    stage.control("register", client).await;
    assert!(
        get(&console, None)
            .await
            .text()
            .await
            .unwrap()
            .contains(r#"href="/console/oauth""#)
    );

    let come_back = async |user: &str| {
        let start = format!("{console}/oauth");
        let report = Finished::of(node("sign-in.js").args([user, "page", &start, &callback]))
            .await
            .json();
        let cookies = report["cookies"].as_object().unwrap().iter();
        let cookies: Vec<_> = cookies
            .map(|(name, value)| format!("{name}={}", value.as_str().unwrap()))
            .collect();
        (
            report["url"].as_str().unwrap().to_owned(),
            cookies.join("; "),
        )
    };
    let visit = async |url: &str, cookies: &str| {
        http_client()
            .get(url)
            .header("cookie", cookies)
            .send()
            .await
            .unwrap()
    };
    let refused = async |url: &str, cookies: &str, why: &str| {
        let response = visit(url, cookies).await;
        assert!(response.status().is_client_error(), "{why}: {response:?}");
        assert!(response.text().await.unwrap().contains(why), "{why}");
    };

    let ((url, cookies), (other_url, other_cookies)) =
        (come_back("ada").await, come_back("nobody").await);
    refused(&url, "", "not begun in this browser").await;
    refused(&url, &other_cookies, "not begun in this browser").await;
    refused(
        &url.replace("iss=http", "iss=https"),
        &cookies,
        "from another provider",
    )
    .await;
    refused(&other_url, &other_cookies, "has no role on this host").await;

    let response = visit(&url, &cookies).await;
    let set = response.headers().get_all("set-cookie").iter();
    let session: Vec<_> = set
        .map(|cookie| cookie.to_str().unwrap().split(';').next().unwrap())
        .collect();
    let mut page = visit(&console, &session.join("; ")).await;
    if let Some(next) = page.headers().get("location") {
        page = visit(
            &format!("{}{}", stage.host.url, next.to_str().unwrap()),
            &session.join("; "),
        )
        .await;
    }
    assert_eq!(page.status(), 200);
    let page = page.text().await.unwrap();
    assert!(
        page.contains("oauth:ada") && page.contains("counter"),
        "{page}"
    );
    refused(&url, &cookies, "invalid_grant").await;
}

#[tokio::test]
async fn mistakes_in_the_table_are_named() {
    let rule = |rule: &str| format!("issuer = 'https://id.invalid'\n[[oauth.rule]]\n{rule}");
    for (table, message) in [
        (
            "issuer = 'http://id.invalid'".into(),
            "must be an https:// URL",
        ),
        (
            "issuer = 'https://id.invalid'".into(),
            "it would admit nobody",
        ),
        (
            "issuer = 'https://id.invalid'\nintrospect = true".into(),
            "needs a client-id and a client-secret",
        ),
        (
            "issuer = 'https://id.invalid'\nparameters.state = 'a'".into(),
            "only the host sets `state`",
        ),
        (rule("role = 'admin'"), "rule 1: give one of `tenant`"),
        (rule("tenant = 'acme'"), "rule 1: give one of `role`"),
        (
            rule("operator = true\nrole = 'admin'"),
            "every user of the provider an operator",
        ),
        (rule("tenant = 'acme'\nrole = 'admin'\nwhne = {}"), "whne"),
    ] {
        let serve = Serve::fresh().config(&format!("[oauth]\n{table}"));
        Finished::of(&mut serve.command())
            .await
            .assert_fails_with(&[message]);
    }
}
