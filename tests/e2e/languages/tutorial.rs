//! Follows `docs/plugins/tutorial-LANGUAGE.md`.
//!
//! A fenced block marked `file=PATH` replaces that file of the project, and `append=PATH` adds to
//! it. The project is then built once, and the blocks marked `sh test` run in it.

use std::fs;

use super::project::Project;
use crate::harness::checkout;

/// The last word of each fenced block's opening line, and its text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = page
        .split("\n```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'));
    fenced.map(|(info, text)| (info.split(' ').next_back().unwrap_or_default(), text))
}

/// Writes a page's files into the project, and gives its test commands.
pub fn apply<'a>(project: &Project, page: &'a str) -> Vec<&'a str> {
    let mut tests = Vec::new();
    for (mark, text) in blocks(page) {
        match mark.split_once('=') {
            Some(("file", file)) => project.write(file, &format!("{text}\n")),
            Some(("append", file)) => {
                project.write(file, &format!("{}\n{text}\n", project.read(file)))
            }
            _ if mark == "test" => tests.push(text),
            _ => {}
        }
    }
    tests
}

pub async fn new_project_builds_answers_and_passes_its_tests(language: &str) {
    let page = fs::read_to_string(checkout().join(format!("docs/plugins/tutorial-{language}.md")))
        .unwrap();
    assert!(page.contains(&format!("vivarium new greeter --lang {language}")));
    let project = Project::new("greeter", language).await;
    assert!(project.read(".gitignore").contains(".vivarium"));
    let tests = apply(&project, &page);
    // The page on webhooks goes on from the Rust tutorial.
    if language == "rust" {
        let sequel = fs::read_to_string(checkout().join("docs/plugins/webhooks.md")).unwrap();
        apply(&project, &sequel);
    }

    // As after a clone.
    fs::remove_dir_all(project.dir.join(".vivarium")).unwrap();
    project.shell("vivarium build").await.success();
    let called = project
        .shell(r#"vivarium call greeter.wasm greet '{"name": "Åsa"}' --data "$DATA""#)
        .await;
    assert!(called.success().contains("Åsa"), "{called:?}");
    assert!(
        !called.stderr.contains("Compiling"),
        "building should have compiled it: {called:?}"
    );

    assert!(!tests.is_empty(), "the tutorial runs no tests");
    project
        .shell(&format!(
            "export VIVARIUM_PLUGIN=\"$PWD/greeter.wasm\"\n{}",
            tests.join("\n")
        ))
        .await
        .success();
}
