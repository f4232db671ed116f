//! Keys that the host signs JWTs with, and trades for tokens.

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use super::{holding, placeholder, send};
use crate::{
    harness::{Finished, Script, User},
    network::peer::{Peer, assert_has},
};

const BEARER: &str = "'header:Authorization'";

/// What the mock says of the token that the guest's placeholder became, on two requests.
async fn claims_behind(mock: &Script, grant: Value) -> Value {
    let user = User::fresh();
    let saved = format!("\u{feff}{grant:#}\r\n");
    let run = holding(&user, &saved, &mock.origin, BEARER).env("VIVARIUM_LOG", "debug");
    let mut host = run.stdio().await;
    let token = placeholder(&mut host).await;
    let headers = json!({"authorization": format!("Bearer {token}")});
    let request = json!({"url": format!("{}/whoami", mock.origin), "headers": headers});
    let first = send(&mut host, request.clone()).await;
    assert_eq!(first["status"], 200, "{first}");
    assert_eq!(send(&mut host, request).await["body"], first["body"]);
    let seen: Value = serde_json::from_str(first["body"].as_str().unwrap()).unwrap();
    assert_eq!(seen["token"], token);
    assert!(!host.process.log().contains("issued-"));
    seen["claims"].clone()
}

#[tokio::test]
async fn a_service_account_an_app_and_a_client_each_get_one_token_for_their_key() {
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let mock = Script::node("jwt-mock.js", &["RS256", &key.public_key_pem()]).await;
    let (pem, token_url) = (key.serialize_pem(), format!("{}/token", mock.origin));
    let account = json!({
        "type": "service_account", "project_id": "p", "private_key_id": "1", "private_key": pem,
        "client_email": "keeper@p.invalid", "token_uri": token_url, "scope": "sheets",
    });
    let claims = claims_behind(&mock, account).await;
    assert_eq!(
        [&claims["iss"], &claims["scope"], &claims["aud"]],
        ["keeper@p.invalid", "sheets", &token_url]
    );

    let app = json!({
        "grant": "github_app", "app_id": 12, "installation_id": 34, "api_url": mock.origin,
        "private_key": pem.replace('\n', "\r\n"),
    });
    let claims = claims_behind(&mock, app).await;
    assert_eq!(
        [&claims["iss"], &claims["at"]],
        ["12", "/app/installations/34/access_tokens"]
    );

    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
    let mock = Script::node("jwt-mock.js", &["ES256", &key.public_key_pem()]).await;
    let client = json!({
        "grant": "client_credentials", "token_url": format!("{}/token", mock.origin),
        "client_id": "robot", "private_key": key.serialize_pem(),
    });
    assert_eq!(claims_behind(&mock, client).await["sub"], "robot");
}

#[tokio::test]
async fn a_provider_needs_a_rule_and_its_refusal_is_told_without_the_grant() {
    let (user, api, provider) = (User::fresh(), Peer::start(), Peer::start());
    let start = async |token_url: &str| {
        let grant = json!({
            "grant": "client_credentials", "token_url": token_url, "client_auth": "post",
            "client_id": "robot", "client_secret": "s3cret-0123",
        });
        let mut host = holding(&user, &grant.to_string(), &api.url, BEARER)
            .stdio()
            .await;
        let headers = json!({"authorization": placeholder(&mut host).await});
        let call = host
            .start_call("send", json!({"url": api.url, "headers": headers}))
            .await;
        (host, call)
    };
    let elsewhere = format!("http://localhost:{}", provider.port);
    let (mut host, call) = start(&elsewhere).await;
    let cure = format!("--net {elsewhere}");
    assert_has(
        &host.reply(call).await.tool_error(),
        &["may not get a token", &cure],
    );
    provider.assert_not_dialled();

    let (mut host, call) = start(&provider.url).await;
    let body = r#"{"error": "invalid_client", "error_description": "s3cret-0123 is wrong"}"#;
    let refusal = format!(
        "HTTP/1.1 401 No\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let asked = provider.serve(&refusal).await;
    assert!(
        asked.ends_with("&client_id=robot&client_secret=s3cret-0123"),
        "{asked}"
    );
    let told = host.reply(call).await.tool_error();
    assert_has(&told, &["No token for the secret token", "invalid_client"]);
    assert!(!told.contains("s3cret"), "{told}");
    api.assert_not_dialled();
}

#[tokio::test]
async fn json_that_is_no_grant_is_sent_as_it_is() {
    let (user, api, value) = (User::fresh(), Peer::start(), r#"{"grant":"read"}"#);
    let mut host = holding(&user, value, &api.url, BEARER).stdio().await;
    let headers = json!({"authorization": placeholder(&mut host).await});
    let call = host
        .start_call("send", json!({"url": api.url, "headers": headers}))
        .await;
    assert_has(&api.serve("HTTP/1.1 204 Fine\r\n\r\n").await, &[value]);
    assert!(!host.reply(call).await.failed());
}

#[tokio::test]
async fn one_refresh_token_gives_each_scope_its_own_access_token() {
    let (user, api, provider) = (User::fresh(), Peer::start(), Peer::start());
    let run = holding(&user, "", &api.url, BEARER);
    for (scope, spent, next) in [("wide", "first", "second"), ("narrow", "second", "third")] {
        let grant = json!({
            "grant": "refresh_token", "token_url": provider.url,
            "refresh_token": "refresh-first", "scope": scope,
        });
        let mut host = run.clone().env("SECRET", grant.to_string()).stdio().await;
        let headers = json!({"authorization": placeholder(&mut host).await});
        let call = host
            .start_call("send", json!({"url": api.url, "headers": headers}))
            .await;
        let body = json!({
            "access_token": format!("access-{scope}"), "refresh_token": format!("refresh-{next}"),
        })
        .to_string();
        let issued = format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        assert_has(
            &provider.serve(&issued).await,
            &[&format!("refresh-{spent}")],
        );
        let seen = api.serve("HTTP/1.1 204 Fine\r\n\r\n").await;
        assert_has(&seen, &[&format!("access-{scope}")]);
        assert!(!host.reply(call).await.failed());
    }
}

#[tokio::test]
async fn a_grant_with_a_mistake_is_refused_at_once_and_not_quoted() {
    let (user, url) = (User::fresh(), "https://id.invalid/token");
    let slip = format!(r#"{{"token_url": "{url}", "client_secret": "s3cret",}}"#);
    let mistakes = [
        (
            json!({"grant": "password", "token_url": url}),
            "client_credentials",
        ),
        (
            json!({"grant": "refresh_token", "token_url": url}),
            "`refresh_token` is missing",
        ),
        (
            json!({"grant": "refresh_token", "token_url": "s3cret"}),
            "`token_url` is no URL",
        ),
        (
            json!({"grant": "refresh_token", "token_url": url, "refersh": "s3cret"}),
            "refersh",
        ),
        (
            json!({"grant": "jwt_bearer", "token_url": url, "issuer": "a", "private_key": "s3cret"}),
            "in PEM",
        ),
    ]
    .map(|(grant, told)| (grant.to_string(), told));
    for (grant, told) in mistakes.into_iter().chain([(slip, "trailing comma")]) {
        let run = holding(&user, &grant, url, BEARER);
        let finished = Finished::of(&mut run.command("run", &["--stdio"])).await;
        finished.assert_fails_with(&["--secret token", told]);
        assert!(!finished.stderr.contains("s3cret"), "{finished:?}");
    }
}
