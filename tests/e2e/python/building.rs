//! Builds that fail.

use crate::languages::project::Project;

#[tokio::test]
async fn a_project_that_cannot_be_built_is_told_why() {
    let project = Project::new("broken", "python").await;
    let without_python = project.shell(r#"PATH=/nowhere "$VIVARIUM" build"#).await;
    without_python.assert_fails_with(&["needs Python 3.10", "To install it:"]);

    project.write("pyproject.toml", "[project]\ndependencies = \"six\"\n");
    project
        .shell("vivarium build")
        .await
        .assert_fails_with(&["pyproject.toml is invalid", "line 2"]);
    project.write(
        "pyproject.toml",
        "\u{feff}[project]\r\ndependencies = [\"six six\"]\r\n",
    );
    project
        .shell("vivarium build")
        .await
        .assert_fails_with(&["'six six' is not a valid dependency"]);

    project.write("pyproject.toml", "[project]\ndependencies = [\"pyyaml\"]\n");
    project.write("src/main.py", "import json\nimport yaml._yaml\n");
    let native = project.shell("vivarium build").await;
    native.assert_fails_with(&[
        "File \"src/main.py\", line 2",
        "import yaml",
        "yaml._yaml is native code",
        "pure Python",
    ]);
    assert!(!native.stderr.contains("vivarium_entry"), "{native:?}");
}
