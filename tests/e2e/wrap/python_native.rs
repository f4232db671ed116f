//! Native modules in wrapped Python servers.

use std::path::Path;

use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use super::{made, wrap_command};
use crate::harness::{Agent, Folder, Run, checkout, command, program};

async fn results(agent: &mut Agent, tool: &str, arguments: Value) -> Value {
    let reply = agent.call(tool, arguments).await;
    assert!(!reply.failed(), "{}", reply.result());
    reply.result()["structuredContent"]["results"].clone()
}

async fn in_the_probe(agent: &mut Agent, package: &str, key: &str) -> Value {
    results(agent, "use", json!({"package": package, "key": key})).await
}

async fn under_cpython(package: &str, key: &str) -> Value {
    const CALL: &str = "import json, natives, sys; print(json.dumps(natives.use(*sys.argv[1:])))";
    let mut python = command(program("mcp-python"));
    python
        .args(["-B", "-c", CALL, package, key])
        .current_dir(checkout().join("tests/wrapped/python-probe/probe"));
    let output = python.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["results"].take()
}

#[tokio::test]
async fn native_modules_give_what_they_give_under_cpython() {
    let mut host = Run::file(&made("python-probe.wasm")).stdio().await;
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let key = key.serialize_pem();
    for package in ["pydantic", "rpds", "regex", "lxml", "cryptography"] {
        let expected = under_cpython(package, &key).await;
        assert_ne!(expected, json!([]), "{package}");
        let seen = in_the_probe(&mut host, package, &key).await;
        assert_eq!(seen, expected, "{package}");
    }
}

#[tokio::test]
async fn what_cannot_work_fails_by_name_and_a_library_falls_back() {
    let mut host = Run::file(&made("python-probe.wasm")).stdio().await;
    let seen = in_the_probe(&mut host, "the_missing", "").await;
    assert_eq!(seen[0], json!({"legs": 4}));
    for (failure, start) in [
        (&seen[1], "ModuleNotFoundError: yaml._yaml is native code"),
        (&seen[2], "UnsupportedAlgorithm: ec.generate_private_key is"),
    ] {
        assert!(failure.as_str().unwrap().starts_with(start), "{failure}");
    }
}

#[tokio::test]
async fn wheels_for_emscripten_are_converted_or_refused_with_a_reason() {
    let mut pytest = command(program("pytest"));
    pytest
        .args(["-q", "-p", "no:cacheprovider"])
        .current_dir(checkout().join("tests/wrapped/native"))
        .env("PYTHONPATH", checkout().join("host/package/wrap/python"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let output = pytest.output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

async fn first_draw(plugin: &Path) -> Value {
    let mut host = Run::file(plugin).stdio().await;
    results(&mut host, "draw", json!({})).await
}

#[tokio::test]
#[ignore = "builds Pillow and wraps another server; `make soak` runs it"]
async fn numpy_and_pillow_work_in_a_server_that_pins_older_releases() {
    let (source, folder) = (checkout().join("tests/wrapped/pictures"), Folder::empty());
    let mut wrap = wrap_command(source.to_str().unwrap(), &folder, &[]);
    let output = wrap.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let plugin = folder.join("server.wasm");

    let mut host = Run::file(&plugin).stdio().await;
    let computed = results(&mut host, "compute", json!({})).await;
    assert_eq!(computed, json!([[2.0, 3.0], [6.0, 2.0], [1, 3], 47]));
    let painted = results(&mut host, "paint", json!({})).await;
    let pixels = json!([[0, 0, 255], [255, 0, 0]]);
    assert_eq!(painted, json!([pixels, "encoder jpeg not available"]));
    // Each instance begins with the same memory.
    assert_ne!(first_draw(&plugin).await, first_draw(&plugin).await);
}
