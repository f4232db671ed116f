//! What particular providers need, and tokens that are no JWTs.

use reqwest::Url;
use serde_json::json;

use super::{COUNTER, Stage, challenge, node};
use crate::harness::{Finished, get};

const CLIENT: &str = "client-id = 'console'\nclient-secret = 'env:CLIENT_SECRET'";
const VIEWER: &str = "[tokens.viewer]\nvalue = 'env:VIEWER'\nrole = 'viewer'";

#[tokio::test]
async fn scopes_take_a_prefix_and_the_console_the_parameters_that_are_set() {
    let table = "scope-prefix = 'api://app/'\nextra-scopes = ['profile']\n\
        parameters = { resource = '', prompt = 'login' }";
    let stage = Stage::new(&format!("{CLIENT}\n{table}")).await;
    let refusal = stage.knock(COUNTER, "").await;
    assert!(challenge(&refusal).ends_with(r#"scope="api://app/vivarium:call""#));
    for scope in ["vivarium:call", "api://app/vivarium:call"] {
        let token = stage.token(json!({"scope": null, "scp": scope})).await;
        assert_eq!(stage.knock(COUNTER, &token).await.status(), 200);
    }

    let sent = get(&format!("{}/console/oauth", stage.host.url), None).await;
    let url = Url::parse(sent.headers()["location"].to_str().unwrap()).unwrap();
    let asked = |name: &str| Some(url.query_pairs().find(|it| it.0 == name)?.1.into_owned());
    let ours = "api://app/vivarium:view api://app/vivarium:call api://app/vivarium:admin";
    assert_eq!(asked("scope").unwrap(), format!("openid {ours} profile"));
    assert_eq!(
        (asked("resource"), asked("prompt")),
        (None, Some("login".into()))
    );
}

#[tokio::test]
async fn an_opaque_token_is_introspected_once_and_opens_only_its_audience() {
    let stage = Stage::new(&format!("{CLIENT}\nintrospect = true\n{VIEWER}")).await;
    stage.host.deploy("acme/other", "counter", json!({})).await;
    let client = json!({
        "client_id": "console", "client_secret": "a secret: 100%+",
        "redirect_uris": ["http://127.0.0.1/back"],
    });
    stage.control("register", client).await;
    stage.control("opaque", json!({})).await;
    let url = stage.host.http(COUNTER);
    let report = Finished::of(node("sign-in.js").args(["ada", "agent", &url])).await;
    let report = report.json();
    assert_eq!(report["result"]["content"][0]["text"], "1");
    let token = report["token"].as_str().unwrap();
    assert!(!token.contains('.'), "{token}");

    assert_eq!(stage.knock("acme/other", token).await.status(), 401);
    let unknown = stage.knock(COUNTER, "made-up").await;
    assert!(challenge(&unknown).contains("not active"));
    assert_eq!(stage.knock(COUNTER, "viv_mistyped").await.status(), 401);
    assert_eq!(stage.knock(COUNTER, "a-viewers-own").await.status(), 403);
    assert_eq!(stage.control("introspections", json!({})).await, 2);
}
