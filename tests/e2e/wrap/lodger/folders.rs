//! A given folder is found however its user spells it.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::{
    harness::{Finished, Folder, Run, User, checkout},
    wrap::made,
};

#[tokio::test]
async fn a_path_into_a_given_folder_reaches_the_server_as_the_sandbox_has_it() {
    let user = User::fresh();
    let file = user.home.write("real/a.txt", "").canonicalize().unwrap();
    let real = file.parent().unwrap().to_str().unwrap();
    symlink(real, user.home.join("notes")).unwrap();
    let link = user.home.join("notes").display().to_string();
    let plugin = made("lodger.wasm");
    let ask = async |tool: &str, flags: &[&str]| -> Value {
        let mut command = user.command(&["call", plugin.to_str().unwrap(), tool]);
        // The runtime is compiled there already.
        command.env("VIVARIUM_CACHE", checkout().join("target/test-cache"));
        Finished::of(command.args(flags)).await.json()
    };

    let spellings = [
        "notes",
        &link,
        "~/notes/",
        "./notes/new.txt",
        "--root=./real/../notes",
    ];
    let others = ["--mode", "notes", "./elsewhere", ".txt", "/api"];
    let seen = ask(
        "args",
        &[&["--dir", "notes", "--"][..], &spellings, &others].concat(),
    )
    .await;
    let (new, root) = (format!("{real}/new.txt"), format!("--root={real}"));
    let slashed = format!("{real}/");
    assert_eq!(
        seen,
        json!([[real, real, &slashed, &new, &root], others].concat())
    );

    let named = ["--dir", "data=~/notes", "--env", "FILE=~/notes/a.txt"];
    assert_eq!(ask("env", &named).await["FILE"], "/data/a.txt");
}

#[tokio::test]
async fn the_filesystem_server_works_through_a_link_and_outlives_a_result_that_is_too_large() {
    let folder = Folder::with(&[("real/small.txt", "fern")]);
    folder.write("real/large.txt", "a".repeat(5 << 20));
    let link = folder.join("notes").display().to_string();
    symlink(folder.join("real"), &link).unwrap();
    let run = Run::file(made("server-filesystem.wasm")).flags(&["--dir", &link, "--", &link]);
    let mut host = run.stdio().await;
    let path = |name: &str| json!({"path": folder.join("real").join(name).canonicalize().unwrap()});
    let large = host.call("read_text_file", path("large.txt")).await;
    assert!(large.error(-32603).to_string().contains("result-size=8MiB"));
    assert_eq!(
        host.call("read_text_file", path("small.txt")).await.text(),
        "fern"
    );
    assert_eq!(
        host.close()
            .await
            .0
            .stderr
            .matches("running on stdio")
            .count(),
        1
    );
}
