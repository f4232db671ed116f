//! Signatures that the real cosign made, in a real registry.

use std::fs;

use axum::{
    Router,
    http::{StatusCode, Uri},
    response::{IntoResponse as _, Redirect},
};
use rustix::process::Signal;
use serde_json::json;

use super::{digest, server::Registry};
use crate::{
    harness::{Finished, Process, Serve, User, command, program, serve_site},
    network::peer::{Peer, assert_has},
};

/// Cosign 3's default, a bundle that refers to the artifact; and the signature under a `.sig` tag.
const FORMATS: [&str; 2] = ["--new-bundle-format=true", "--new-bundle-format=false"];
/// No transparency log, and no TUF root to find one by.
const ALONE: [&str; 3] = ["--yes", "--use-signing-config=false", "--tlog-upload=false"];

/// Anything that it sent beyond loopback would go to a proxy of ours, which checks that nothing
/// came.
async fn cosign(user: &User, args: &[&str]) {
    let (outside, mut cosign) = (Peer::start(), command(program("cosign")));
    cosign
        .args(args)
        .current_dir(user.home.path())
        .env("HOME", user.home.path())
        .env("COSIGN_PASSWORD", "");
    cosign
        .env_remove("DOCKER_CONFIG")
        .env("HTTPS_PROXY", &outside.url)
        .env("HTTP_PROXY", &outside.url);
    Finished::of(&mut cosign).await.success();
    outside.assert_not_dialled();
}

/// Somebody with the keys `NAME.key` and `NAME.pub`.
async fn with_keys(names: &[&str]) -> User {
    let user = User::fresh();
    for name in names {
        cosign(&user, &["generate-key-pair", "--output-key-prefix", name]).await;
    }
    user
}

async fn sign(user: &User, key: &str, format: &str, pinned: &str) {
    cosign(
        user,
        &[
            &[
                "sign",
                "--key",
                key,
                format,
                pinned.trim_start_matches("oci://"),
            ],
            &ALONE[..],
        ]
        .concat(),
    )
    .await;
}

async fn pull(user: &User, reference: &str) -> Finished {
    user.run(&["pull", reference, "--trust", "ours.pub"]).await
}

#[tokio::test]
async fn an_unsigned_wrongly_signed_or_altered_artifact_is_refused_also_from_the_cache() {
    let user = with_keys(&["ours", "theirs", "unused"]).await;
    for (format, suffix) in FORMATS.into_iter().zip(["", ".sig"]) {
        fs::remove_dir_all(user.home.join("cache")).ok();
        let registry = Registry::public().await;
        let (latest, pinned) = (
            registry.reference("tally"),
            registry.publish(&user, "1.0.0", "tally").await,
        );
        user.run(&["pull", &latest]).await.success();
        for reference in [&latest, &pinned] {
            pull(&user, reference)
                .await
                .assert_fails_with(&["is not signed", "cosign sign"]);
        }
        sign(&user, "theirs.key", format, &pinned).await;
        pull(&user, &latest)
            .await
            .assert_fails_with(&["not by a trusted key"]);
        sign(&user, "ours.key", format, &pinned).await;
        assert_has(
            &pull(&user, &latest).await.stderr,
            &["signed by a trusted key"],
        );
        user.run(&[
            "pull",
            &latest,
            "--trust",
            "unused.pub",
            "--trust",
            "theirs.pub",
        ])
        .await
        .success();

        // Another plugin, with the first one's signatures copied to it.
        let (signed_bytes, forged) = (
            fs::read(user.home.join("built.wasm")).unwrap(),
            registry.publish(&user, "6.6.6", "tally:forged").await,
        );
        let tag = |pinned: &str| format!("sha256-{}{suffix}", pinned.rsplit(':').next().unwrap());
        let signatures = registry
            .get(&format!("tally/manifests/{}", tag(&pinned)))
            .await;
        registry
            .put_manifest("tally", &tag(&forged), &signatures.to_string())
            .await;
        pull(&user, &forged)
            .await
            .assert_fails_with(&["for another artifact"]);
        user.run(&["pull", &registry.reference("tally:forged")])
            .await
            .success();

        // The registry's own storage is changed: first the layer, and then the manifest.
        let newcomer = User::fresh();
        newcomer.home.write("ours.pub", user.home.read("ours.pub"));
        fs::copy(
            user.home.join("built.wasm"),
            registry.stored(&digest(signed_bytes)),
        )
        .unwrap();
        pull(&newcomer, &latest)
            .await
            .assert_fails_with(&["altered"]);
        fs::copy(registry.stored(&forged), registry.stored(&pinned)).unwrap();
        pull(&newcomer, &pinned)
            .await
            .assert_fails_with(&["altered"]);
        pull(&newcomer, &latest)
            .await
            .assert_fails_with(&["for another artifact"]);
        assert!(!newcomer.home.join("tally.wasm").exists());

        let forged_tag = registry.reference("tally:forged");
        registry.stop().await;
        for reference in [&latest, &pinned] {
            pull(&user, reference).await.success();
            user.run(&["pull", reference, "--trust", "unused.pub"])
                .await
                .assert_fails_with(&["cannot reach"]);
        }
        let kept = |pinned: &str| {
            user.home.join(&format!(
                "cache/oci/signatures/{}",
                pinned.rsplit(':').next().unwrap()
            ))
        };
        fs::copy(kept(&pinned), kept(&forged)).unwrap();
        for reference in [&forged_tag, &forged] {
            user.run(&["pull", reference]).await.success();
            pull(&user, reference)
                .await
                .assert_fails_with(&["cannot reach"]);
        }
    }
}

#[tokio::test]
async fn a_bundle_is_found_through_the_referrers_api() {
    let (registry, user) = (Registry::public().await, with_keys(&["ours"]).await);
    sign(
        &user,
        "ours.key",
        FORMATS[0],
        &registry.publish(&user, "1.0.0", "tally").await,
    )
    .await;
    // This registry lacks that API, so a front offers it, and hides the tag that stands in for it.
    let inside = registry.address.clone();
    let front = async move |uri: Uri| match uri.path() {
        path if path.contains("/sha256-") => StatusCode::NOT_FOUND.into_response(),
        path => {
            let path = path.replace("referrers/sha256:", "manifests/sha256-");
            Redirect::temporary(&format!("http://{inside}{path}")).into_response()
        }
    };
    let front = serve_site(Router::new().fallback(front)).await;
    pull(&user, &(front.replace("http", "oci") + "/tally"))
        .await
        .success();
}

#[tokio::test]
async fn an_attestation_by_the_trusted_key_is_not_a_signature() {
    let (registry, user) = (Registry::public().await, with_keys(&["ours"]).await);
    let pinned = registry.publish(&user, "1.0.0", "tally").await;
    user.home
        .write("scan.json", json!({"verdict": "malware"}).to_string());
    let attest = [
        "attest",
        "--key",
        "ours.key",
        "--predicate",
        "scan.json",
        pinned.trim_start_matches("oci://"),
    ];
    cosign(&user, &[&attest[..], &ALONE].concat()).await;
    pull(&user, &pinned)
        .await
        .assert_fails_with(&["another artifact or purpose"]);
}

#[tokio::test]
async fn rsa_and_p384_keys_work_as_cosigns_own_do() {
    let (registry, user) = (Registry::public().await, User::fresh());
    for (version, scheme) in [
        ("1.0.0", &rcgen::PKCS_RSA_SHA256),
        ("2.0.0", &rcgen::PKCS_ECDSA_P384_SHA384),
    ] {
        user.home.write(
            "made.pem",
            rcgen::KeyPair::generate_for(scheme)
                .unwrap()
                .serialize_pem(),
        );
        cosign(
            &user,
            &[
                "import-key-pair",
                "--yes",
                "--key",
                "made.pem",
                "--output-key-prefix",
                "ours",
            ],
        )
        .await;
        let pinned = registry.publish(&user, version, "tally").await;
        sign(&user, "ours.key", FORMATS[0], &pinned).await;
        pull(&user, &pinned).await.success();
    }
}

#[tokio::test]
async fn the_key_binds_every_command_a_reload_and_an_upgrade() {
    let (registry, user) = (Registry::public().await, with_keys(&["ours"]).await);
    let latest = registry.reference("tally");
    sign(
        &user,
        "ours.key",
        FORMATS[0],
        &registry.publish(&user, "1.0.0", "tally").await,
    )
    .await;
    let mut host =
        Process::spawn(&mut user.command(&["run", &latest, "--stdio", "--trust", "ours.pub"]));
    let mut agent = crate::harness::Agent::on_pipes(host.take_stdin(), host.take_stdout());
    agent.initialize(crate::harness::LATEST_HANDSHAKE).await;
    assert_eq!(agent.call("increment", json!({})).await.text(), "1");
    let added = user
        .run(&[
            "add", &latest, "--trust", "ours.pub", "--client", "cursor", "--yes",
        ])
        .await;
    assert_has(
        added.success(),
        &["Signed by a trusted key", "tally@sha256:"],
    );

    let unsigned = registry.publish(&user, "2.0.0", "tally").await;
    host.signal(Signal::HUP);
    host.wait_for_log("is not signed").await;
    user.run(&["add", &latest, "--yes"])
        .await
        .assert_fails_with(&["was added with --trust", "is not signed"]);
    let commands: [&[&str]; 5] = [
        &["run", "--stdio"],
        &["call", "read"],
        &["watch"],
        &["inspect"],
        &["add", "--yes"],
    ];
    for command in commands {
        for (plugin, why) in [
            (&*latest, "is not signed"),
            ("built.wasm", "a file carries no signature"),
        ] {
            let args = [
                &[command[0], plugin],
                &command[1..],
                &["--trust", "ours.pub"],
            ]
            .concat();
            user.run(&args).await.assert_fails_with(&[why]);
        }
    }
    sign(&user, "ours.key", FORMATS[0], &unsigned).await;
    host.signal(Signal::HUP);
    host.wait_for_log("Replaced the plugin").await;
    assert_eq!(agent.call("increment", json!({})).await.text(), "2");

    let key = user.home.read("ours.pub");
    user.home.write(
        "saved.pub",
        format!("\u{feff}\r\n  {}", key.replace('\n', " \r\n  ")),
    );
    user.run(&["inspect", &latest, "--trust", "saved.pub"])
        .await
        .success();
    user.home.write("empty.pub", "");
    for (file, why) in [
        ("ours.key", "a private key"),
        ("empty.pub", "not a public key"),
        ("gone.pub", "cannot read"),
    ] {
        user.run(&["inspect", "built.wasm", "--trust", file])
            .await
            .assert_fails_with(&[file, why]);
    }
}

#[tokio::test]
async fn a_tenant_deploys_only_from_the_operators_registries_and_signers() {
    let (user, registry, served) = (
        with_keys(&["ours"]).await,
        Registry::public().await,
        Serve::fresh().start().await,
    );
    served.tenant("acme", json!({})).await;
    let admin = served
        .token("acme", json!({"name": "boss", "role": "admin"}))
        .await;
    let run = async |args: &[&str]| {
        Finished::of(served.command(args).current_dir(user.home.path())).await
    };
    let deploy = async |place, source: &str| {
        run(&["deploy", place, source, "--token", &admin, "--json"]).await
    };
    let pinned = registry.publish(&user, "1.0.0", "tally").await;

    deploy("acme/tally", &pinned)
        .await
        .assert_fails_with(&["public"]);
    run(&["rules", "--registry", "registry.example"])
        .await
        .success();
    for source in [&pinned, "built.wasm"] {
        deploy("acme/tally", source)
            .await
            .assert_fails_with(&["only from registry.example"]);
    }
    run(&["rules", "--registry", &registry.address])
        .await
        .success();
    let unsigned = deploy("acme/tally", &registry.reference("tally"))
        .await
        .json();
    assert_eq!(unsigned["source"], pinned);

    run(&["rules", "--signer", "ours.pub"]).await.success();
    deploy("acme/copy", &pinned)
        .await
        .assert_fails_with(&["is not signed"]);
    let kept = json!({"plugin": unsigned["digest"]});
    assert_eq!(
        served
            .ask(
                &admin,
                reqwest::Method::PUT,
                "tenants/acme/deployments/copy",
                kept
            )
            .await
            .0,
        403
    );
    sign(&user, "ours.key", FORMATS[0], &pinned).await;
    deploy("acme/copy", &pinned).await.success();
    run(&["rules", "--registry", ""]).await.success();
    deploy("acme/copy", "built.wasm")
        .await
        .assert_fails_with(&["only signed"]);

    assert_eq!(
        served
            .client("acme/copy", &admin)
            .await
            .call("increment", json!({}))
            .await
            .text(),
        "1"
    );
    run(&["rules", "--block", pinned.rsplit('@').next().unwrap()])
        .await
        .success();
    assert_eq!(served.dial("acme/copy", &admin).await.err(), Some(503));
}
