//! Secrets and keys that the operator keeps in files.

use std::os::unix::fs::symlink;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Finished, Folder, Process, Run, in_time};

#[tokio::test]
async fn secret_or_key_in_a_given_folder_is_refused() {
    let work = Folder::with(&[("notes/key", "opensesame")]);
    symlink("notes/key", work.join("link")).unwrap();
    let run = Run::plugin("files").dir("root", &work.join("notes"));
    for flags in [
        &["--stdio", "--secret=token=file:notes/key"][..],
        &["--stdio", "--secret=token=file:link"],
        &["--listen=0", "--tls-cert=chain", "--tls-key=notes/key"],
    ] {
        Finished::of(run.command("run", flags).current_dir(work.path()))
            .await
            .assert_fails_with(&["could read it"]);
    }
}

#[tokio::test]
async fn state_follows_the_secrets_file_and_not_its_spelling() {
    let work = Folder::with(&[("one/key", "opensesame"), ("two/key", "swordfish")]);
    let run = Run::plugin("github");
    let kept_token = async |folder: &str, file: &str| {
        let mut command = run.command(
            "run",
            &[
                "--listen=0",
                "--json",
                &format!("--secret=token=file:{file}"),
            ],
        );
        let mut process = Process::spawn(command.current_dir(work.join(folder)));
        let line = in_time(
            "the address",
            BufReader::new(process.take_stdout()).lines().next_line(),
        )
        .await;
        serde_json::from_str::<Value>(&line.unwrap().expect("the host did not start")).unwrap()["token"].take()
    };
    let first = kept_token("one", "key").await;
    assert_ne!(first, kept_token("two", "key").await);
    assert_eq!(first, kept_token(".", "./one/key").await);
}
