//! The C toolchain's own behaviour, and languages that bring their own.

use std::fs;

use serde_json::json;

use super::{guest, project::Project, tutorial};
use crate::harness::{Finished, Run, binary, checkout, vivarium};

#[tokio::test]
async fn c_reads_json_however_it_is_spelled_and_frees_what_a_call_took() {
    let mut host = guest("c").flags(&["--limit", "memory=8MiB"]).stdio().await;
    let name = "\u{1}\n\\u0000 }],";
    assert_eq!(
        host.call("greet", json!({"word": "\"name\":", "name": name}))
            .await
            .text(),
        format!("\"name\":, {name}!")
    );
    assert!(
        host.call("put", json!({"key": "a\0b", "value": ""}))
            .await
            .tool_error()
            .contains("U+0000")
    );
    let total = host
        .call(
            "total",
            json!({"numbers": [9_007_199_254_740_993_i64, 2.0]}),
        )
        .await;
    assert_eq!(
        total.result()["structuredContent"]["sum"],
        9_007_199_254_740_995_i64
    );

    let large = "x".repeat(200_000);
    for _ in 0..50 {
        host.call("put", json!({"key": "large", "value": large}))
            .await
            .text();
        assert!(host.call("get", json!({"key": "large"})).await.text() == large);
    }
    // More than one page of a scan.
    let keys: Vec<_> = (0..300).map(|index| format!("k{index:03}")).collect();
    for key in &keys {
        host.call("put", json!({"key": key, "value": ""}))
            .await
            .text();
    }
    assert_eq!(
        host.call("keys", json!({"prefix": "k"})).await.text(),
        keys.join(",")
    );
}

#[tokio::test]
async fn c_project_can_use_the_rest_of_the_wit_and_hears_what_is_wrong() {
    let project = Project::new("extended", "c").await;
    let misled = Finished::of(
        project
            .command(binary())
            .arg("build")
            .env("WASI_SDK_PATH", "nowhere"),
    )
    .await;
    misled.assert_fails_with(&["WASI_SDK_PATH", "nowhere"]);

    project.write(
        "compile_flags.txt",
        "\u{feff}-Wall\r\n\r\n-Werror \r\n-DWORDS=\"two words\"\r\n",
    );
    project.write("src/more files/extra.c", "void f(void) { int idle; }");
    project
        .shell("vivarium build")
        .await
        .assert_fails_with(&["src/more files/extra.c:1", "unused variable"]);

    project.write("src/more files/extra.c", include_str!("extra.c"));
    project.shell("vivarium build").await.success();
    let mut host = Run::file(project.dir.join("extended.wasm")).stdio().await;
    let filled = host.request("prompts/get", json!({"name": "words"})).await;
    assert_eq!(filled.result()["description"], "two words");
    assert_eq!(
        host.call("escapes", json!({})).await.text(),
        "\"é€🦎\u{fffd}/\\u0009\\\"\" 1000 1"
    );
    let host = Run::file(project.dir.join("extended.wasm")).listen().await;
    assert_eq!(
        host.agent(&["greetings"]).await.accept_push().await.text(),
        "started"
    );
}

#[tokio::test]
async fn own_command_builds_the_page_on_other_languages() {
    let project = Project::new("hello", "c").await;
    tutorial::apply(
        &project,
        &fs::read_to_string(checkout().join("docs/plugins/other-languages.md")).unwrap(),
    );
    project.shell("vivarium build").await.success();
    let called = project
        .shell(r#"vivarium call hello.wasm echo '{"any": "thing"}' --data "$DATA""#)
        .await;
    assert_eq!(called.json(), json!({"any": "thing"}));

    fs::write(
        project.dir.join("empty.wasm"),
        wat::parse_str("(module)").unwrap(),
    )
    .unwrap();
    let build = async |command: &str| {
        let recipe = format!("[build]\ncommand = '{command}'\noutput = 'out'");
        project.write(
            "plugin.toml",
            &format!("name = 'again'\nversion = '1'\n{recipe}"),
        );
        project.shell("vivarium build").await
    };
    build("echo broken; exit 3")
        .await
        .assert_fails_with(&["broken", "3"]);
    build("true")
        .await
        .assert_fails_with(&["did not make out", "`output`"]);
    build("cp empty.wasm out")
        .await
        .assert_fails_with(&["does not fit the WIT", "describe"]);
    build(r#"cp "$VIVARIUM_WIT" seen.wit; cp .vivarium/build/component.wasm out"#)
        .await
        .success();
    let printed = Finished::of(&mut vivarium(&["wit"])).await;
    assert!(
        printed.success().starts_with("package vivarium:plugin@")
            && printed.stdout == project.read("seen.wit")
    );
}
