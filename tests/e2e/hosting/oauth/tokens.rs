//! What an access token opens, and when it stops.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{COUNTER, RULES, Stage, challenge, now};
use crate::harness::{Agent, LATEST_HANDSHAKE, Served, eventually, get, http_client};

impl Stage {
    async fn socket(&self, token: &str) -> Agent {
        let url = self.host.http(COUNTER).replacen("http", "ws", 1);
        let mut agent = Agent::dial(&url, &[("authorization", &format!("Bearer {token}"))])
            .await
            .unwrap();
        agent.initialize(LATEST_HANDSHAKE).await;
        agent
    }
}

#[tokio::test]
async fn token_is_checked_for_signature_issuer_times_and_audience() {
    let stage = Stage::new("").await;
    let claims = stage.claims(json!({}));
    for alg in ["RS256", "PS256", "ES256", "EdDSA"] {
        let token = stage.sign(json!({"claims": claims, "alg": alg})).await;
        assert_eq!(stage.knock(COUNTER, &token).await.status(), 200, "{alg}");
    }
    let encoded = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let mut wrong = vec![
        (
            format!("{}.{}.", encoded(&json!({"alg": "none"})), encoded(&claims)),
            "public-key signature",
        ),
        (
            stage.sign(json!({"claims": claims, "alg": "HS256"})).await,
            "public-key signature",
        ),
        (
            stage
                .sign(json!({"claims": claims, "stranger": true}))
                .await,
            "no key of the provider",
        ),
    ];
    let origin = &stage.host.url;
    for (changes, why) in [
        (
            json!({"iss": format!("{}/other", stage.issuer)}),
            "another issuer",
        ),
        (json!({"iss": null}), "another issuer"),
        (json!({"exp": now() - 1}), "expired"),
        (json!({"exp": null}), "expired"),
        (json!({"nbf": now() + 300}), "not valid yet"),
        (json!({"sub": null}), "no usable sub"),
        (json!({"cnf": {"jkt": "thumbprint"}}), "bound to a key"),
        (json!({"aud": null}), "audience"),
        (json!({"aud": "console"}), "audience"),
        (
            json!({"aud": "https://other.invalid/t/acme/counter"}),
            "audience",
        ),
        (json!({"aud": format!("{origin}/t/acme/count")}), "audience"),
        (json!({"aud": format!("{origin}/t/globex")}), "audience"),
        (json!({"aud": format!("{origin}/elsewhere")}), "audience"),
    ] {
        wrong.push((stage.token(changes).await, why));
    }
    for (token, why) in wrong {
        let response = stage.knock(COUNTER, &token).await;
        let challenge = challenge(&response);
        assert_eq!(response.status(), 401, "{why}");
        assert!(
            challenge.contains(r#"error="invalid_token""#) && challenge.contains(why),
            "{why}: {challenge}"
        );
    }

    // The host's name is its own, whatever a request says.
    let named = origin.replace("127.0.0.1", "localhost");
    let request = http_client()
        .get(format!("{origin}/api/tenants"))
        .header("host", &named["http://".len()..]);
    assert_eq!(
        request
            .bearer_auth(stage.token(json!({"aud": named})).await)
            .send()
            .await
            .unwrap()
            .status(),
        401
    );
}

#[tokio::test]
async fn claims_audience_and_scope_each_narrow_what_it_opens() {
    let stage = Stage::new("").await;
    stage.host.tenant("globex", json!({})).await;
    let places = [COUNTER, "acme/other", "globex/counter"];
    for place in &places[1..] {
        stage.host.deploy(place, "counter", json!({})).await;
    }
    let (url, all, staff) = (
        |place| stage.host.http(place),
        "vivarium:admin",
        json!({"groups": ["a", "platform"]}),
    );
    let reads = [
        Served::path(COUNTER) + "/logs",
        "tenants/acme/tokens".into(),
        "tokens".into(),
    ];
    // Calling each place; then reading what a viewer may, an admin, and the operator.
    for (changes, expected) in [
        (json!({}), [200, 200, 403, 403, 403, 403]),
        (json!({"scope": all}), [200, 200, 403, 403, 403, 403]),
        (
            json!({"scope": null, "scp": ["vivarium:call"]}),
            [200, 200, 403, 403, 403, 403],
        ),
        (json!({"scope": null, "roles": "admin"}), [403; 6]),
        (json!({"scope": all, "roles": "owner"}), [403; 6]),
        (
            json!({"scope": all, "roles": "viewer"}),
            [403, 403, 403, 200, 403, 403],
        ),
        (
            json!({"scope": all, "roles": ["viewer", "caller"]}),
            [200, 200, 403, 200, 403, 403],
        ),
        (
            json!({"scope": all, "roles": "admin"}),
            [200, 200, 403, 200, 200, 403],
        ),
        (
            json!({"scope": "vivarium:view", "roles": "admin"}),
            [403, 403, 403, 200, 403, 403],
        ),
        (
            json!({"org": ["globex", "acme"]}),
            [200, 200, 200, 403, 403, 403],
        ),
        (
            json!({"aud": [url(COUNTER), "other"]}),
            [200, 401, 401, 403, 401, 401],
        ),
        (
            json!({"aud": url("globex")}),
            [401, 401, 403, 401, 401, 401],
        ),
        (json!({"scope": all, "realm": staff}), [200; 6]),
        (
            json!({"scope": all, "realm": staff, "aud": url("acme/")}),
            [200, 200, 401, 200, 200, 401],
        ),
    ] {
        let (token, mut statuses) = (stage.token(changes.clone()).await, Vec::new());
        for place in places {
            statuses.push(stage.knock(place, &token).await.status().as_u16());
        }
        for path in &reads {
            statuses.push(
                stage
                    .host
                    .ask(&token, Method::GET, path, Value::Null)
                    .await
                    .0,
            );
        }
        assert_eq!(statuses, expected, "{changes}");
    }

    let viewing = stage
        .token(json!({"scope": "vivarium:view", "roles": "admin"}))
        .await;
    let listing = get(
        &format!("{}/api/tenants/acme/tokens", stage.host.url),
        Some(&viewing),
    )
    .await;
    for (response, scope) in [
        (stage.knock(COUNTER, &viewing).await, "call"),
        (listing, "admin"),
    ] {
        let wanted = format!(r#"scope="vivarium:{scope}", error="insufficient_scope""#);
        assert!(challenge(&response).contains(&wanted), "{response:?}");
    }
    let caller = stage.token(json!({})).await;
    let mut answers = Vec::new();
    for place in ["globex/counter", "globex/missing", "nobody/missing"] {
        let response = stage.knock(place, &caller).await;
        answers.push((
            response.status(),
            challenge(&response).to_owned(),
            response.text().await.unwrap(),
        ));
    }
    assert!(
        answers.iter().all(|answer| *answer == answers[0]),
        "{answers:?}"
    );
}

#[tokio::test]
async fn a_viewer_who_is_also_a_caller_has_both_roles_in_the_console_and_the_api() {
    let stage = Stage::new("").await;
    let (host, token) = (
        &stage.host,
        stage
            .token(json!({"scope": "vivarium:admin", "roles": ["viewer", "caller"]}))
            .await,
    );
    let visitor = host.sign_in(&token).await;
    let [activity, tools] =
        ["activity", "tools"].map(|tab| format!("/console/t/acme/d/counter/{tab}"));
    for (page, link) in [(&activity, &tools), (&tools, &activity)] {
        let response = host
            .visit(&visitor, Method::GET, page)
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), 200, "{page}");
        assert!(response.text().await.unwrap().contains(link), "{page}");
    }
    for (caller, status) in [("oauth:ada", 404), ("oauth:grace", 403)] {
        let secret = format!("{}/secrets/absent?caller={caller}", Served::path(COUNTER));
        assert_eq!(
            host.ask(&token, Method::DELETE, &secret, Value::Null)
                .await
                .0,
            status,
            "{caller}"
        );
    }
}

#[tokio::test]
async fn token_in_a_query_opens_nothing() {
    let stage = Stage::new("").await;
    let token = stage.token(json!({})).await;
    for place in [COUNTER, "acme"] {
        assert_eq!(stage.host.dial(place, &token).await.err(), Some(401));
        assert_eq!(
            stage
                .knock(&format!("{place}?access_token={token}&token={token}"), "")
                .await
                .status(),
            401
        );
    }
    let hook = format!("{}/hook/any", stage.host.http(COUNTER));
    assert_eq!(
        http_client()
            .post(format!("{hook}?token={token}"))
            .send()
            .await
            .unwrap()
            .status(),
        401
    );
    assert_eq!(
        http_client()
            .post(hook)
            .bearer_auth(&token)
            .send()
            .await
            .unwrap()
            .status(),
        404
    );
}

#[tokio::test]
async fn expiry_and_changed_rules_close_a_websocket() {
    let stage = Stage::new("").await;
    let mut lasting = stage
        .socket(&stage.token(json!({"sub": "grace"})).await)
        .await;
    let expiry = now() + 5;
    stage
        .socket(&stage.token(json!({"exp": expiry})).await)
        .await
        .wait_for_close()
        .await;
    assert!(now() >= expiry);

    stage.host.process.signal(Signal::HUP);
    stage
        .host
        .process
        .wait_for_log("Read the configuration again")
        .await;
    assert_eq!(lasting.call("increment", json!({})).await.text(), "1");

    let table = format!(
        "[oauth]\nissuer = '{}'\naudiences = ['viv']\nignore-scopes = true\n{RULES}",
        stage.issuer
    );
    stage.host.serve.home.write("etc/vivarium.toml", table);
    stage.host.process.signal(Signal::HUP);
    lasting.wait_for_close().await;
    assert_eq!(
        stage
            .knock(
                COUNTER,
                &stage.token(json!({"aud": "viv", "scope": null})).await
            )
            .await
            .status(),
        200
    );
}

#[tokio::test]
async fn keys_are_cached_follow_a_rotation_and_outlast_the_provider() {
    let mut stage = Stage::new("").await;
    let old = stage.token(json!({})).await;
    let began = std::time::Instant::now();
    assert_eq!(stage.knock(COUNTER, &old).await.status(), 200);
    stage.control("rotate", json!({})).await;
    assert_eq!(stage.knock(COUNTER, &old).await.status(), 200);
    assert_eq!(stage.control("fetches", json!({})).await, 1);

    let new = stage.token(json!({})).await;
    eventually("the new key", async || {
        stage.knock(COUNTER, &new).await.status() == 200
    })
    .await;
    for _ in 0..20 {
        assert_eq!(stage.knock(COUNTER, &old).await.status(), 401);
    }
    let fetches = stage.control("fetches", json!({})).await.as_u64().unwrap();
    assert!(
        (2..=1 + began.elapsed().as_secs() / 5).contains(&fetches),
        "{fetches} fetches"
    );

    stage.provider.signal(Signal::KILL);
    eventually("the provider's end", async || !stage.provider.is_running()).await;
    assert_eq!(stage.knock(COUNTER, &new).await.status(), 200);

    stage.host = stage.host.stop(Signal::TERM).await.start().await;
    assert_eq!(stage.knock(COUNTER, &new).await.status(), 503);
    stage
        .host
        .process
        .wait_for_log("Cannot get the OAuth provider's keys")
        .await;
    assert_eq!(
        stage.knock(COUNTER, &stage.host.admin_token).await.status(),
        200
    );
}
