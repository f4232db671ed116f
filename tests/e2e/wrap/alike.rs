//! Node's built-in modules, which must give a wrapped server what they give under Node. Each script
//! in `tests/wrapped/alike` exports what it found.

use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use super::loading::{ask, loader};
use crate::harness::{Finished, Folder, checkout, command, program};

const PRINT_EXPORTS: &str = "console.log(JSON.stringify({ ...(await import(process.argv[1])) }))";

async fn assert_as_under_node(script: &str, variables: &[(&str, &str)]) {
    let scripts = checkout().join("tests/wrapped/alike");
    let scripts = scripts.canonicalize().unwrap();
    let (script, scratch) = (scripts.join(script), Folder::empty());
    let mut node = command(program("node"));
    node.env_clear()
        .env("TZ", "UTC")
        .env("SCRATCH", scratch.path().canonicalize().unwrap())
        .envs(variables.iter().copied())
        .args(["--input-type=module", "--eval", PRINT_EXPORTS]);
    let expected = Finished::of(node.arg(&script)).await.json();
    let expected = expected.as_object().unwrap();
    assert!(!expected.is_empty());

    let scratch = Folder::empty();
    let dir = scratch.path().canonicalize().unwrap();
    let mut run = loader().flags(&[
        &format!("--dir={}", scripts.display()),
        &format!("--dir={}:rw", dir.display()),
        &format!("--env=SCRATCH={}", dir.display()),
    ]);
    for (name, value) in variables {
        run = run.flags(&[&format!("--env={name}={value}")]);
    }
    let seen: Value = ask(&mut *run.stdio().await, "import", json!({"name": script})).await;
    for (name, expected) in expected {
        assert_eq!(&seen[name], expected, "{name}");
    }
}

fn rsa_key() -> String {
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    key.serialize_pem()
}

#[tokio::test]
async fn rsa_and_the_other_keys_work() {
    assert_as_under_node("crypto.js", &[("RSA_KEY", &rsa_key())]).await;
}

#[tokio::test]
async fn web_crypto_works() {
    assert_as_under_node("subtle.js", &[("RSA_KEY", &rsa_key())]).await;
}

#[tokio::test]
async fn every_format_of_zlib_works() {
    assert_as_under_node("zlib.js", &[]).await;
}

#[tokio::test]
async fn dates_follow_tz_and_intl_knows_zones_and_locales() {
    for zone in ["UTC", "America/New_York"] {
        assert_as_under_node("intl.js", &[("TZ", zone)]).await;
    }
}

#[tokio::test]
async fn sqlite_keeps_and_locks_a_file() {
    assert_as_under_node("sqlite.js", &[]).await;
}

#[tokio::test]
async fn files_have_their_true_modes() {
    assert_as_under_node("files.js", &[]).await;
}

#[tokio::test]
async fn ticks_keep_their_order_and_atomics_work() {
    assert_as_under_node("turns.js", &[]).await;
}

#[tokio::test]
async fn a_server_may_bring_webassembly_of_its_own() {
    assert_as_under_node("webassembly.js", &[]).await;
}
