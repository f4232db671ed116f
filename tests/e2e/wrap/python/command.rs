//! What `vivarium wrap` does with a Python server, and says of it.

use std::fs;

use crate::{
    harness::{Finished, Folder, checkout, vivarium},
    network::peer::assert_has,
    wrap::{wrap, wrap_command},
};

const PROJECT: &str = "[project]\nname = \"plain\"\nversion = \"1\"\n";

/// Gives what `wrap` said. A snapshot can take longer than the tests' usual deadline.
async fn wrap_at_length(server: &str, into: &Folder, flags: &[&str]) -> (bool, String) {
    let output = wrap_command(server, into, flags).output().await.unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    (output.status.success(), said)
}

#[tokio::test]
async fn wrapping_again_reuses_the_snapshot_and_gives_a_verdict_and_notices() {
    let (source, into) = (
        checkout().join("tests/wrapped/python-probe"),
        Folder::empty(),
    );
    let library = format!("--with={}", source.join("library").display());
    let source = source.to_str().unwrap();
    // A dependency may have had a release since `make` wrapped the probe.
    let (mut worked, mut said) = wrap_at_length(source, &into, &[&library]).await;
    if worked && !said.contains("Reusing") {
        (worked, said) = wrap_at_length(source, &into, &[&library]).await;
    }
    assert!(worked, "{said}");
    assert_has(
        &said,
        &[
            "Reusing the snapshot",
            "It starts, and lists 2 tools",
            "may want a subprocess (in python-probe)",
        ],
    );
    let mut inspect = vivarium(&["inspect", "server.wasm"]);
    let inspected = Finished::of(inspect.current_dir(into.path())).await;
    assert!(
        !inspected.success().contains("not supplied"),
        "{inspected:?}"
    );
    let plugin = fs::read(into.join("server.wasm")).unwrap();
    let plugin = String::from_utf8_lossy(&plugin);
    let (_, notices) = plugin.rsplit_once("vivarium:notices").unwrap();
    let (notices, _) = notices.split_once("vivarium:attachment").unwrap();
    for holder in [
        "Python Software Foundation",
        "Samuel Colvin",
        "Ingy döt Net",
    ] {
        assert!(notices.contains(holder), "{holder}");
    }
}

#[tokio::test]
async fn installing_runs_none_of_a_projects_code() {
    let outside = Folder::empty();
    let trace = format!("open({:?}, 'w')", outside.join("ran"));
    let backend = "[build-system]\nrequires = []\nbuild-backend = \"backend\"\n\
        backend-path = [\".\"]\n";
    let folder = Folder::with(&[
        ("pyproject.toml", &format!("{PROJECT}{backend}")),
        ("plain/__init__.py", &trace),
        ("backend.py", &trace),
        ("setup.py", &trace),
        ("sitecustomize.py", &trace),
    ]);
    // The program is chosen once everything is installed.
    let said = ["it has no program", "--bin MODULE"];
    wrap(&folder, &[]).await.assert_fails_with(&said);
    assert!(!outside.join("ran").exists());
}

#[tokio::test]
async fn a_lock_file_gives_the_installer_no_option() {
    let lock = "[[package]]\nname = \"six\"\nversion = \"1.17.0\\n--no-binary six\"\n";
    let project = format!("{PROJECT}dependencies = [\"six\"]");
    let files = [("pyproject.toml", &*project), ("plain.py", "")];
    for name in ["uv.lock", "poetry.lock"] {
        let folder = Folder::with(&files);
        folder.write(name, lock);
        let cause = format!("{name} is invalid");
        wrap(&folder, &[]).await.assert_fails_with(&[&cause]);
    }
}

#[tokio::test]
async fn a_project_that_cannot_be_wrapped_is_told_why() {
    let scripts = "[project.scripts]\none = \"plain:one\"\ntwo = \"plain:two\"";
    let from_git = "dependencies = [\"far @ git+https://unused.invalid/far\"]";
    for (more, flags, cause) in [
        (
            "dependencies = \"six\"",
            &[][..],
            "pyproject.toml is invalid",
        ),
        (from_git, &[], "far is not from the package index"),
        (scripts, &[], "Choose one with --bin: one, two"),
        (
            scripts,
            &["--bin=three"],
            "no program or module named three",
        ),
        (
            "",
            &["--with=six six"],
            "'six six' is not a valid dependency",
        ),
        ("", &["--with=./absent"], "absent"),
        (
            "[tool.poetry]\npackages = [{include = \".env\"}]",
            &[],
            "no dot-file is taken",
        ),
    ] {
        let project = format!("{PROJECT}{more}");
        let folder = Folder::with(&[("pyproject.toml", &project), ("plain.py", "")]);
        wrap(&folder, flags).await.assert_fails_with(&[cause]);
        assert!(!folder.join("server.wasm").exists());
    }
}

#[tokio::test]
async fn a_name_that_no_index_has_is_not_found() {
    let (index, into) = (Folder::empty(), Folder::empty());
    let mut wrap = wrap_command("pypi:nothing", &into, &[]);
    let wrapped = Finished::of(wrap.env("UV_DEFAULT_INDEX", index.path())).await;
    wrapped.assert_fails_with(&["nothing was not found in the package index"]);
}

#[tokio::test]
#[ignore = "takes another snapshot; `make soak` runs it"]
async fn a_server_that_dies_of_native_code_is_refused_with_the_cause() {
    let more = "dependencies = [\"psutil==7.0.0\"]\nscripts.plain = \"plain:main\"";
    let project = format!("{PROJECT}{more}");
    let folder = Folder::with(&[("pyproject.toml", &project), ("plain.py", "import psutil")]);
    let (worked, said) = wrap_at_length(".", &folder, &[]).await;
    assert!(!worked && !folder.join("server.wasm").exists(), "{said}");
    assert_has(&said, &["cannot start in the sandbox", "psutil"]);
}
