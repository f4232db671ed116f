//! Against a real registry.

use std::{fs, os::unix::fs::PermissionsExt as _, sync::Arc};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::json;
use tokio::net::TcpStream;

use super::{
    INDEX_TYPE, MANIFEST_TYPE, descriptor, digest, manifest,
    server::{PASSWORD, Registry},
};
use crate::{
    harness::{Finished, User, files_under},
    network::peer::{Authority, Peer, assert_has},
};

#[tokio::test]
async fn a_push_has_the_wasm_layout_and_a_pull_gives_the_same_bytes() {
    let (registry, user) = (Registry::public().await, User::fresh());
    let pinned = registry.publish(&user, "1.0.0", "acme/tally:1").await;
    let bytes = fs::read(user.home.join("built.wasm")).unwrap();
    assert_eq!(
        registry.publish(&user, "1.0.0", "acme/tally").await,
        pinned,
        "the digest depends on the time"
    );

    let pushed = registry.get("acme/tally/manifests/latest").await;
    assert_eq!(
        pushed["config"]["mediaType"],
        "application/vnd.wasm.config.v0+json"
    );
    assert_eq!(pushed["layers"].as_array().unwrap().len(), 1);
    assert_eq!(pushed["layers"][0]["mediaType"], "application/wasm");
    let config = registry
        .get(&format!(
            "acme/tally/blobs/{}",
            pushed["config"]["digest"].as_str().unwrap()
        ))
        .await;
    assert_eq!(
        (&config["architecture"], &config["os"]),
        (&json!("wasm"), &json!("wasip2"))
    );
    assert_eq!(config["layerDigests"], json!([digest(&bytes)]));
    assert_has(
        &config["component"]["exports"].to_string(),
        &["vivarium:plugin/tools"],
    );
    assert_has(
        &config["component"]["imports"].to_string(),
        &["vivarium:plugin/store"],
    );

    let pulled = user
        .run(&["pull", &registry.reference("acme/tally:1")])
        .await;
    assert_eq!(pulled.success().trim(), pinned);
    assert_has(&pulled.stderr, &["Pulling oci://", "KiB"]);
    assert!(fs::read(user.home.join("tally.wasm")).unwrap() == bytes);
    user.run(&["pull", &registry.reference("acme/tally:2")])
        .await
        .assert_fails_with(&["no such artifact"]);
}

#[tokio::test]
async fn state_follows_the_repository_a_digest_pins_and_the_cache_serves_offline() {
    let (registry, user) = (Registry::public().await, User::fresh());
    let (latest, other) = (registry.reference("tally"), registry.reference("other"));
    let count = async |reference: &str| {
        user.run(&["call", reference, "increment"])
            .await
            .success()
            .trim()
            .to_owned()
    };
    let version = async |reference: &str| {
        user.run(&["inspect", reference, "--json"]).await.json()["version"].clone()
    };

    let first = registry.publish(&user, "1.0.0", "tally").await;
    assert_eq!(count(&latest).await, "1");
    registry.publish(&user, "2.0.0", "tally").await;
    assert_eq!(
        (version(&latest).await, version(&first).await),
        (json!("2.0.0"), json!("1.0.0"))
    );
    assert_eq!(
        (count(&latest).await, count(&first).await),
        ("2".into(), "3".into())
    );
    registry.publish(&user, "2.0.0", "other").await;
    assert_eq!(count(&other).await, "1");

    let never_pulled = registry.reference("tally:3");
    registry.stop().await;
    let offline = user.run(&["inspect", &latest, "--json"]).await;
    assert_eq!(offline.json()["version"], "2.0.0");
    assert_has(&offline.stderr, &["Using the cached copy", "cannot reach"]);
    assert_eq!(
        user.run(&["inspect", &first]).await.stderr,
        "",
        "a digest needs no registry"
    );
    user.run(&["inspect", &never_pulled])
        .await
        .assert_fails_with(&["cannot reach the registry"]);

    for file in files_under(&user.home.join("cache/oci/blobs"))
        .iter()
        .filter(|file| file.metadata().unwrap().len() > 9999)
    {
        fs::copy(user.build("swapped.wasm", "echo", |_, _| {}), file).unwrap();
    }
    user.run(&["inspect", &first])
        .await
        .assert_fails_with(&["cannot reach the registry"]);
}

#[tokio::test]
async fn a_private_registry_takes_dockers_credentials_from_its_file_or_its_helper() {
    let (registry, user) = (Registry::private().await, User::fresh());
    let (reference, address) = (registry.reference("tally"), &registry.address);
    let login = |password: &str| {
        let config =
            json!({"auths": {address: {"auth": STANDARD.encode(format!("reader:{password}"))}}});
        user.home
            .write(".docker/config.json", format!("\u{feff}{config}\r\n"))
    };
    user.run(&["pull", &reference])
        .await
        .assert_fails_with(&["refused access", &format!("docker login {address}")]);
    login("stale");
    user.run(&["pull", &reference])
        .await
        .assert_fails_with(&["refused access with the credentials"]);
    login(PASSWORD);
    let pinned = registry.publish(&user, "1.0.0", "tally").await;
    assert_eq!(
        user.run(&["pull", &reference]).await.success().trim(),
        pinned
    );

    let answer = json!({"Username": "reader", "Secret": PASSWORD});
    let script = format!(
        "#!/bin/sh\nread -r server\n[ \"$1 $server\" = 'get {address}' ] && echo '{answer}'\n"
    );
    let helper = user.home.write("bin/docker-credential-test", script);
    fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).unwrap();
    for config in [
        json!({"credsStore": "test", "auths": {address: {}}}),
        json!({"credHelpers": {address: "test"}}),
    ] {
        user.home.write(".docker/config.json", config.to_string());
        Finished::of(
            user.command(&["pull", &reference])
                .env("PATH", user.home.join("bin")),
        )
        .await
        .success();
        user.run(&["pull", &reference])
            .await
            .assert_fails_with(&["cannot run the helper"]);
    }
    user.home.write(".docker/config.json", "{");
    user.run(&["pull", &reference])
        .await
        .assert_fails_with(&["config.json is not a valid"]);
}

#[tokio::test]
async fn the_component_is_found_among_several_layers_and_behind_an_index() {
    let (registry, user) = (Registry::public().await, User::fresh());
    let bytes = user.build_counter("built.wasm", "1.0.0");
    registry.put_blob("mixed", "", b"{}").await;
    let notes = registry
        .put_blob("mixed", "application/yaml", b"permissions: []")
        .await;
    let component = registry.put_blob("mixed", "application/wasm", &bytes).await;
    let second = registry
        .put_blob("mixed", "application/wasm", b"not the entry point")
        .await;
    let layered = manifest(&[notes.clone(), component, second]);
    registry.put_manifest("mixed", "layers", &layered).await;
    let mut entry = descriptor(MANIFEST_TYPE, layered.as_bytes());
    entry["platform"] = json!({"architecture": "wasm", "os": "wasip2"});
    let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [entry]});
    registry
        .put_manifest("mixed", "index", &index.to_string())
        .await;
    for tag in ["index", "layers"] {
        user.run(&[
            "pull",
            &registry.reference(&format!("mixed:{tag}")),
            "-o",
            tag,
        ])
        .await
        .success();
        assert!(fs::read(user.home.join(tag)).unwrap() == bytes);
    }
    registry
        .put_manifest("mixed", "none", &manifest(&[notes]))
        .await;
    user.run(&["pull", &registry.reference("mixed:none")])
        .await
        .assert_fails_with(&["no WebAssembly", "application/yaml"]);
}

#[tokio::test]
async fn a_push_and_a_pull_go_through_a_proxy_that_has_its_own_authority() {
    let (registry, user) = (Registry::public().await, User::fresh());
    let (proxy, authority) = (
        Peer::start(),
        Arc::new(Authority::for_name("registry.test")),
    );
    let (url, certificate, inside) = (
        proxy.url.clone(),
        authority.file(),
        registry.address.clone(),
    );
    // Only the proxy knows this name.
    tokio::spawn(async move {
        loop {
            let (mut line, authority, inside) =
                (proxy.accept().await, authority.clone(), inside.clone());
            tokio::spawn(async move {
                assert!(line.head().await.starts_with("CONNECT registry.test:443 "));
                line.write("HTTP/1.1 200 Connection established\r\n\r\n")
                    .await;
                let mut inside = TcpStream::connect(inside).await?;
                tokio::io::copy_bidirectional(&mut line.secure(&authority).await?.0, &mut inside)
                    .await
            });
        }
    });
    let bytes = user.build_counter("built.wasm", "1.0.0");
    let (push, pull) = (
        ["push", "built.wasm", "oci://registry.test/tally"],
        ["pull", "oci://registry.test/tally"],
    );
    Finished::of(user.command(&pull).env("HTTPS_PROXY", &url))
        .await
        .assert_fails_with(&["SSL_CERT_FILE"]);
    for args in [&push[..], &pull] {
        Finished::of(
            user.command(args)
                .env("HTTPS_PROXY", &url)
                .env("SSL_CERT_FILE", &certificate),
        )
        .await
        .success();
    }
    assert!(fs::read(user.home.join("tally.wasm")).unwrap() == bytes);
}
