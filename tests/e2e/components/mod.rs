//! Components that only export functions.

mod values;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Finished, Folder, Run, plugin};

/// The guest as another host's toolchain would leave it: a section of an unknown name is no
/// manifest.
fn without_manifest(folder: &Folder) -> PathBuf {
    let mut bytes = std::fs::read(plugin("atlas")).unwrap();
    for name in [&b"vivarium:manifest"[..], b"vivarium:surface"] {
        let start = bytes
            .windows(name.len())
            .rposition(|window| window == name)
            .unwrap();
        bytes[start] = b'x';
    }
    folder.write("atlas.wasm", bytes)
}

/// A component that exports `get`, which returns its number, from each of these interfaces.
fn of_interfaces(folder: &Folder, imports: &str, interfaces: &[&str]) -> Run {
    let export = |(number, name): (usize, &&str)| {
        format!(
            r#"(core module $m{number} (func (export "f") (result i32) i32.const {number}))
            (core instance $c{number} (instantiate $m{number}))
            (func $f{number} (result u8) (canon lift (core func $c{number} "f")))
            (instance $i{number} (export "get" (func $f{number})))
            (export "{name}" (instance $i{number}))"#
        )
    };
    let exports: String = interfaces.iter().enumerate().map(export).collect();
    Run::file(folder.write(
        "made.wasm",
        wat::parse_str(format!("(component {imports} {exports})")).unwrap(),
    ))
}

#[tokio::test]
async fn exports_are_tools_with_names_descriptions_and_schemas_from_the_wit() {
    let mut host = Run::plugin("atlas").stdio().await;
    let listed = host.request("tools/list", json!({})).await;
    let long = "route-planner_find-every-way-that-passes-no-corner-twic_e338a60d";
    let names = [
        "gazetteer_get",
        "mirror_reflect",
        "mirror_spell",
        "read-file",
        long,
        "route-planner_get",
    ];
    assert_eq!(
        listed.tool_names(),
        [
            &names[..],
            &["route-planner_shortest-path", "setting", "spin", "zeros"]
        ]
        .concat()
    );
    let tool = |name: &str| {
        listed.result()["tools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["name"] == name)
            .unwrap()
    };
    assert_eq!(tool("read-file")["description"], "Reads a file.");
    assert_eq!(
        tool("gazetteer_get")["description"],
        "Calls acme:geo/gazetteer#get"
    );
    let path = tool("route-planner_shortest-path");
    assert_eq!(
        path["description"],
        "Finds the corners of the shortest way along the grid."
    );
    let start = &path["inputSchema"]["properties"]["start"];
    let x = json!({"type": "integer", "minimum": i32::MIN, "maximum": i32::MAX, "description": "Metres east of the origin."});
    assert_eq!(
        (&start["description"], &start["properties"]["x"]),
        (&json!("A place on the map."), &x)
    );
    assert_eq!(
        &path["outputSchema"]["properties"]["result"]["items"],
        start
    );

    for (tool, text) in [
        ("gazetteer_get", "a place"),
        ("route-planner_get", "a route"),
        (long, "7"),
    ] {
        assert_eq!(host.call(tool, json!({})).await.text(), text);
    }
    let (home, away) = (json!({"x": 0, "y": 0}), json!({"x": 2, "y": -3}));
    let found = host
        .call(
            "route-planner_shortest-path",
            json!({"start": home, "end": away}),
        )
        .await;
    assert_eq!(
        found.result()["structuredContent"],
        json!({"result": [home, {"x": 2, "y": 0}, away]})
    );
    let stuck = host
        .call(
            "route-planner_shortest-path",
            json!({"start": home, "end": home}),
        )
        .await;
    assert_eq!(stuck.tool_error(), "nowhere-to-go");
}

#[tokio::test]
async fn interfaces_of_one_name_in_other_packages_or_versions_are_all_callable() {
    let folder = Folder::empty();
    let mut host = of_interfaces(
        &folder,
        "",
        &["a:b/kv@1.0.0", "a:b/kv@2.0.0", "c:d/kv", "kv"],
    )
    .stdio()
    .await;
    let mut answers = Vec::new();
    for name in host.tool_names().await {
        assert!(name.starts_with("kv_get_"), "{name}");
        answers.push(host.call(&name, json!({})).await.text());
    }
    answers.sort();
    assert_eq!(answers, ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn component_without_a_manifest_gets_what_the_flags_give_within_the_limits() {
    let folder = Folder::with(&[("maps/a.txt", "a map"), ("secret.txt", "not given")]);
    let flags = [
        "--env",
        "UNITS=metric",
        "--limit",
        "cpu-time=200ms",
        "--limit",
        "result-size=64KiB",
    ];
    let run = Run::file(without_manifest(&folder))
        .dir("maps", &folder.join("maps"))
        .flags(&flags);
    let mut host = run.stdio().await;
    assert!(
        host.call("spin", json!({}))
            .await
            .tool_error()
            .contains("cpu-time")
    );
    assert!(
        host.call("zeros", json!({"count": 100_000}))
            .await
            .tool_error()
            .contains("result-size")
    );
    assert_eq!(
        host.call("read-file", json!({"path": "/maps/a.txt"}))
            .await
            .text(),
        "a map"
    );
    assert!(
        host.call("read-file", json!({"path": "/maps/../secret.txt"}))
            .await
            .tool_error()
            .contains("cannot read")
    );
    for (key, value) in [("UNITS", json!("metric")), ("PATH", Value::Null)] {
        assert_eq!(
            host.call("setting", json!({"key": key})).await.result()["structuredContent"]["result"],
            value
        );
    }
    // Its needs are the operator's own flags, so a new flag waits for no approval.
    let wider = run.flags(&["--net", "https://example.com"]);
    assert_eq!(
        Finished::of(&mut wider.command("approve", &["--json"]))
            .await
            .json()["changes"],
        json!([])
    );
}

#[tokio::test]
async fn inspect_shows_imports_and_why_an_export_is_not_a_tool() {
    let folder = Folder::empty();
    let shown =
        Finished::of(&mut Run::file(without_manifest(&folder)).command("inspect", &[])).await;
    for text in [
        "no manifest",
        "wasi:filesystem: files",
        "acme:geo/gazetteer@1.2.0#advance: it takes or gives a resource",
    ] {
        assert!(shown.success().contains(text), "{}", shown.stdout);
    }
    assert!(!shown.stdout.contains("wasi:http"), "{}", shown.stdout);
}

#[tokio::test]
async fn import_that_the_host_lacks_is_named_with_a_way_out() {
    let folder = Folder::empty();
    let run = of_interfaces(
        &folder,
        r#"(import "acme:db/query@1.0.0" (instance (export "run" (func))))"#,
        &["kv"],
    );
    let called = Finished::of(&mut run.command("call", &["kv_get"])).await;
    called.assert_fails_with(&["acme:db/query@1.0.0", "wac plug"]);
}

#[tokio::test]
async fn types_that_double_at_each_level_are_left_out_and_not_written_out() {
    let levels: String = (1..=16)
        .map(|n| format!("(type $t{n} (tuple $t{0} $t{0}))", n - 1))
        .collect();
    let text = format!(
        r#"(component (type $t0 (tuple u8)) {levels}
            (core module $m (memory (export "m") 1) (func (export "f") (result i32) i32.const 0))
            (core instance $c (instantiate $m))
            (func (export "vast") (result $t16) (canon lift (core func $c "f") (memory (core memory $c "m")))))"#
    );
    let folder = Folder::empty();
    let run = Run::file(folder.write("vast.wasm", wat::parse_str(text).unwrap()));
    let report = Finished::of(&mut run.command("inspect", &["--json"]))
        .await
        .json();
    assert_eq!(
        report["leftOut"],
        json!([{"export": "vast", "reason": "the component's schemas would take more than 4 MiB"}])
    );
}
