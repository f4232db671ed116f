//! Native modules in wrapped Python servers.

use std::path::Path;

use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use super::{failure, probe, run};
use crate::{
    harness::{Agent, Folder, Run, checkout, command, program},
    network::peer::assert_has,
    wrap::wrap_command,
};

/// Calls `use` in a module of a folder under `tests/wrapped`.
async fn under_cpython(folder: &str, module: &str, arguments: &[&str]) -> Value {
    let call =
        format!("import json, sys, {module}; print(json.dumps({module}.use(*sys.argv[1:])))");
    let mut python = command(program("mcp-python"));
    python.args(["-B", "-c", &call]).args(arguments);
    python.current_dir(checkout().join("tests/wrapped").join(folder));
    let output = python.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn native_modules_give_what_they_give_under_cpython() {
    let mut host = probe().stdio().await;
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let key = key.serialize_pem();
    for package in ["pydantic", "rpds", "cryptography"] {
        let expected = under_cpython("python-probe/probe", "natives", &[package, &key]).await;
        let code = format!("out = natives.use({package:?}, {key:?})");
        assert_eq!(run(&mut host, &code).await, expected, "{package}");
    }
}

#[tokio::test]
async fn what_cannot_work_fails_by_name_and_a_library_falls_back() {
    let mut host = probe().stdio().await;
    let parsed = run(&mut host, "out = yaml.safe_load('legs: 4')").await;
    assert_eq!(parsed, json!({"legs": 4}));
    for (code, cause) in [
        (
            "import yaml._yaml",
            "ModuleNotFoundError: yaml._yaml is native code",
        ),
        (
            "from cryptography.hazmat.primitives.asymmetric import ec\n\
             ec.generate_private_key(ec.SECP256R1())",
            "UnsupportedAlgorithm: ec.generate_private_key is",
        ),
    ] {
        assert_has(&failure(&mut host, code).await, &[cause]);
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

async fn results(agent: &mut Agent, tool: &str) -> Value {
    let reply = agent.call(tool, json!({})).await;
    assert!(!reply.failed(), "{}", reply.result());
    reply.result()["structuredContent"]["results"].clone()
}

async fn first_draw(plugin: &Path) -> Value {
    let mut host = Run::file(plugin).stdio().await;
    results(&mut host, "draw").await
}

#[tokio::test]
#[ignore = "builds lxml, regex and Pillow, and wraps another server; `make soak` runs it"]
async fn packages_that_need_a_compiler_work_in_a_server_that_pins_older_releases() {
    let (source, folder) = (checkout().join("tests/wrapped/pictures"), Folder::empty());
    let mut wrap = wrap_command(source.to_str().unwrap(), &folder, &[]);
    let output = wrap.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let plugin = folder.join("server.wasm");

    let mut host = Run::file(&plugin).stdio().await;
    let computed = results(&mut host, "compute").await;
    assert_eq!(computed, json!([[2.0, 3.0], [6.0, 2.0], [1, 3], 47]));
    let painted = results(&mut host, "paint").await;
    let pixels = json!([[0, 0, 255], [255, 0, 0]]);
    assert_eq!(painted, json!([pixels, "encoder jpeg not available"]));
    let expected = under_cpython("pictures", "documents", &[]).await;
    assert_eq!(results(&mut host, "parse").await, expected);
    // Each instance begins with the same memory.
    assert_ne!(first_draw(&plugin).await, first_draw(&plugin).await);
}
