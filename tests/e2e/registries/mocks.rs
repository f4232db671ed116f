//! What hosted registries do and `docker-registry` does not, and what no registry should.

use std::{collections::HashMap, convert::Infallible, fs};

use axum::{
    Form, Json, Router,
    body::Body,
    extract::Query,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse as _, Redirect},
    routing::get,
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::json;
use vivarium_package::{Fetcher, Source, TrustedKeys};

use super::{descriptor, manifest};
use crate::{
    harness::{Finished, User, serve_site},
    network::peer::{Peer, assert_has},
};

fn reference(origin: &str, rest: &str) -> String {
    format!("{}/{rest}", origin.replace("http://", "oci://"))
}

fn challenge(realm: &str) -> axum::response::Response {
    let header = format!(r#"Bearer realm="{realm}",service="mock, inc",scope="repository:a:pull""#);
    (StatusCode::UNAUTHORIZED, [("www-authenticate", header)]).into_response()
}

#[tokio::test]
async fn a_login_is_traded_for_a_token_which_a_redirect_does_not_carry_along() {
    type Fields = HashMap<String, String>;
    let user = User::fresh();
    let bytes = user.build_counter("built.wasm", "1.0.0");
    let listing = manifest(&[descriptor("application/wasm", &bytes)]);
    let token = |is_known: bool, fields: &Fields| {
        assert_eq!(
            (&*fields["scope"], &*fields["service"]),
            ("repository:a:pull", "mock, inc")
        );
        if is_known {
            Ok(Json(json!({"access_token": "pass"})))
        } else {
            Err(StatusCode::UNAUTHORIZED)
        }
    };
    let by_password = async move |headers: HeaderMap, Query(fields): Query<Fields>| {
        token(
            headers
                .get("authorization")
                .is_some_and(|given| given == "Basic YTpi"),
            &fields,
        )
    };
    let by_refresh =
        async move |Form(fields): Form<Fields>| token(fields["refresh_token"] == "again", &fields);
    let blob = async move |headers: HeaderMap| {
        if headers.contains_key("authorization") {
            Vec::new()
        } else {
            bytes
        }
    };
    let elsewhere = serve_site(
        Router::new()
            .route("/token", get(by_password).post(by_refresh))
            .route("/blob", get(blob)),
    )
    .await;
    let answer =
        async move |uri: axum::http::Uri, headers: HeaderMap| match headers.get("authorization") {
            Some(given) if given == "Bearer pass" && uri.path().contains("/manifests/") => {
                listing.into_response()
            }
            Some(given) if given == "Bearer pass" => {
                Redirect::temporary(&format!("{elsewhere}/blob")).into_response()
            }
            _ => challenge(&format!("{elsewhere}/token")),
        };
    let origin = serve_site(Router::new().fallback(answer)).await;
    let reference = reference(&origin, "a");

    user.run(&["pull", &reference])
        .await
        .assert_fails_with(&["docker login"]);
    for login in [
        json!({"auth": STANDARD.encode("a:b")}),
        json!({"identitytoken": "again"}),
    ] {
        user.home.write(
            ".docker/config.json",
            json!({"auths": {origin.trim_start_matches("http://"): login}}).to_string(),
        );
        fs::remove_dir_all(user.home.join("cache")).ok();
        user.run(&["pull", &reference]).await.success();
        assert!(
            fs::read(user.home.join("a.wasm")).unwrap()
                == fs::read(user.home.join("built.wasm")).unwrap()
        );
    }
}

#[tokio::test]
async fn answers_past_the_limits_are_refused() {
    let endless = async || {
        Body::from_stream(futures_util::stream::repeat(Ok::<_, Infallible>(
            vec![b' '; 1 << 16],
        )))
    };
    let listing = |size: i64, digest: &str| {
        let listing =
            manifest(&[json!({"mediaType": "application/wasm", "size": size, "digest": digest})]);
        get(async move || listing)
    };
    let site = Router::new()
        .route("/v2/a/manifests/huge", listing(1 << 40, &super::digest("")))
        .route("/v2/a/manifests/lying", listing(1000, &super::digest("")))
        .route("/v2/a/manifests/path", listing(1000, "sha256:../../x"))
        .route("/v2/a/manifests/page", get(async || "<html>"))
        .route(
            "/v2/a/manifests/loop",
            get(async || Redirect::temporary("loop")),
        )
        .fallback(endless);
    let (origin, user) = (serve_site(site).await, User::fresh());
    for (tag, why) in [
        ("endless", "limit of 4 MiB"),
        ("huge", "limit of 256 MiB"),
        ("lying", "does not match its digest"),
        ("path", "not SHA-256"),
        ("page", "not an OCI manifest"),
        ("loop", "too many redirects"),
    ] {
        user.run(&["pull", &reference(&origin, &format!("a:{tag}"))])
            .await
            .assert_fails_with(&[why]);
    }
}

#[tokio::test]
async fn plain_http_is_only_for_loopback() {
    // A listener of ours, under a name that is not loopback by its spelling.
    let (plain, user) = (Peer::start(), User::fresh());
    let url = format!("http://plain.localhost:{}/", plain.port);
    let (realm, target) = (url.clone(), url);
    let site = Router::new()
        .route(
            "/v2/a/manifests/login",
            get(async move || challenge(&realm)),
        )
        .route(
            "/v2/a/manifests/moved",
            get(async move || Redirect::temporary(&target)),
        );
    let origin = serve_site(site).await;
    for tag in ["a:login", "a:moved"] {
        user.run(&["pull", &reference(&origin, tag)])
            .await
            .assert_fails_with(&["plain.localhost", "without TLS"]);
    }
    plain.assert_not_dialled();
}

#[tokio::test]
async fn a_tenant_cannot_name_a_registry_on_loopback() {
    let registry = Peer::start();
    for host in ["127.0.0.1", "localhost"] {
        let source = Source::parse(format!("oci://{host}:{}/a", registry.port)).unwrap();
        let loading = tokio::spawn(async move {
            Fetcher::for_tenant()
                .load(&source, &TrustedKeys::default())
                .await
        });
        assert_has(
            &loading.await.unwrap().unwrap_err().to_string(),
            &["is not a public address"],
        );
    }
    registry.assert_not_dialled();
}

#[tokio::test]
async fn a_bad_reference_is_explained() {
    let (registry, user) = (Peer::start(), User::fresh());
    let at = |rest: &str| reference(&registry.url, rest);
    for (reference, why) in [
        ("oci://acme/tally".into(), "names no registry"),
        ("tally.wasm".into(), "begins with oci://"),
        (at("Tally"), "lower case"),
        (
            at(&format!("a@sha256:{}", "A".repeat(64))),
            "64 lower-case hex",
        ),
    ] {
        let mut pull = user.command(&["pull", &reference]);
        Finished::of(pull.env("HTTPS_PROXY", &registry.url))
            .await
            .assert_fails_with(&[why]);
    }
    user.build_counter("built.wasm", "1.0.0");
    user.run(&[
        "push",
        "built.wasm",
        &at(&format!("a@{}", super::digest(""))),
    ])
    .await
    .assert_fails_with(&["needs a tag"]);
    registry.assert_not_dialled();
}
