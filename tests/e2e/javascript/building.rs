//! What `vivarium build` says to an author, and what it leaves out of a plugin.

use std::fs;

use crate::harness::{Finished, Folder, binary, checkout};
use crate::languages::project::Project;

/// With no packages to install, and no TypeScript.
async fn plain_project() -> Project {
    let project = Project::new("plain", "ts").await;
    fs::remove_file(project.dir.join("src/index.ts")).unwrap();
    project.write(
        "package.json",
        "\u{feff}{\r\n  \"main\": \"index.js\"\r\n}\r\n",
    );
    project.write("plugin.toml", "name = \"plain\"\nversion = \"0.1.0\"\n");
    project
}

#[tokio::test]
async fn each_mistake_is_explained_where_it_is() {
    let project = plain_project().await;
    project
        .shell("vivarium build")
        .await
        .assert_fails_with(&["no entry point", "src/index.ts"]);
    for (code, words) in [
        (
            "\nimport 'node:fs';",
            [
                "src/index.js:2",
                "\"node:fs\" is part of Node",
                "vivarium wrap",
            ],
        ),
        (
            "import 'left-out';",
            ["src/index.js:1", "left-out", "npm install"],
        ),
        (
            "import { tool } from 'vivarium-sdk';\ntool('a', { input: {} }, () => '');",
            ["src/index.js:2", "\"a\"", "object"],
        ),
        (
            "await 1;",
            ["src/index.js:1", "top level", "inside a handler"],
        ),
        (
            "\n\nconst key = crypto.randomUUID();",
            [
                "src/index.js:3",
                "crypto works only inside a handler",
                "built",
            ],
        ),
    ] {
        project.write("src/index.js", code);
        project
            .shell("vivarium build")
            .await
            .assert_fails_with(&words);
    }
    let nowhere = Folder::empty();
    let without_node = Finished::of(
        project
            .command(binary())
            .arg("build")
            .env("PATH", nowhere.path()),
    )
    .await;
    without_node.assert_fails_with(&["Node.js 20", "install"]);
}

#[test]
fn plugin_holds_nothing_of_the_machine_that_built_it() {
    let plugin = fs::read(crate::harness::plugin("workbench-js")).unwrap();
    let plugin = String::from_utf8_lossy(&plugin);
    assert!(plugin.contains("src/probes.js"));
    // The Makefile builds it with VIVARIUM_CACHE set to the last.
    for private in [
        &format!("{}/", checkout().display()),
        "guests/workbench-js",
        "VIVARIUM_CACHE",
        "test-cache",
    ] {
        assert!(!plugin.contains(private), "{private}");
    }
}

#[tokio::test]
async fn packed_sdk_installs_with_its_types_and_its_test_client() {
    let project = Project::new("packed", "ts").await;
    project.write("package.json", r#"{"type": "module"}"#);
    let tools = checkout().join("tests/clients/node_modules");
    let install = format!(
        "npm install --offline --no-audit \"./$(npm pack --silent '{}')\"; ln -s '{}/zod' node_modules",
        checkout().join("sdk/js").display(),
        tools.display()
    );
    project.shell(&install).await.success();
    let imported = project
        .shell("node -e 'import(\"vivarium-sdk/testing\").then(m => console.log(typeof m.start))'");
    assert_eq!(imported.await.success().trim(), "function");

    project.write(
        "src/wrong.ts",
        "import { tool } from 'vivarium-sdk';\nimport { start } from 'vivarium-sdk/testing';\nimport * as z from 'zod';\n\
         tool('a', { input: z.object({ n: z.number() }) }, ({ n }) => n.trim());\n(await start()).fireTimer(1);\n",
    );
    let checked = project
        .shell(&format!("'{}/.bin/tsc' --pretty false", tools.display()))
        .await;
    let places: Vec<_> = checked
        .stdout
        .lines()
        .filter_map(|line| line.split(',').next())
        .collect();
    assert_eq!(places, ["src/wrong.ts(4", "src/wrong.ts(5"], "{checked:?}");
}
