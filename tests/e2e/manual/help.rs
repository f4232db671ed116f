//! `--help`, and what the likely mistakes are told.

use std::{fs, os::unix::fs::PermissionsExt as _};

use crate::harness::{Finished, User, plugin, vivarium};

/// The lines under a heading, up to the next heading.
fn section(help: &str, heading: &str) -> String {
    let lines = help.lines().skip_while(|line| *line != heading).skip(1);
    lines
        .take_while(|line| line.is_empty() || line.starts_with(' '))
        .collect::<Vec<_>>()
        .join("\n")
}

#[tokio::test]
async fn the_first_page_groups_the_commands_with_or_without_a_flag() {
    let user = User::fresh();
    let asked = user.run(&["--help"]).await;
    assert!(
        section(asked.success(), "Use a server:").contains("wrap         Turn a Node or Python")
    );
    assert!(section(&asked.stdout, "Host tenants:").contains("deploy "));
    assert!(
        !asked.stdout.contains('\x1b') && asked.stdout.lines().all(|line| line.len() <= 80),
        "{asked:?}"
    );
    assert_eq!(user.run(&[]).await.stderr, asked.stdout);
}

#[tokio::test]
async fn a_commands_own_arguments_are_not_listed_as_policy() {
    let help = User::fresh().run(&["call", "--help"]).await;
    let expected = [
        ("Arguments:", "<TOOL>"),
        ("Options:", "--save"),
        ("Policy:", "--net"),
        ("Examples:", "read_file"),
    ];
    for (heading, text) in expected {
        assert!(
            section(help.success(), heading).contains(text),
            "{heading} lacks {text}:\n{}",
            help.stdout
        );
    }
}

#[tokio::test]
async fn likely_mistakes_are_told_the_way_out() {
    let user = User::fresh();
    user.home
        .write("echo.wasm", fs::read(plugin("echo")).unwrap());
    for (line, way_out) in [
        ("init", "'new'"),
        ("install x", "'add'"),
        ("run npm:some-server", "vivarium wrap npm:some-server"),
        ("run pypi:some-server", "vivarium wrap pypi:some-server"),
        (
            "add npm:some-server --client cursor",
            "vivarium wrap npm:some-server",
        ),
        (
            "add https://example.com/a.wasm --client cursor",
            "Download the file first",
        ),
        ("call echo echo", "Did you mean echo.wasm?"),
        ("wrap uvx:mcp-server-git", "npm:NAME or pypi:NAME"),
        ("new greeter", "rust|python|ts|c"),
        ("build", "vivarium new"),
        ("tenant list", "Start `vivarium serve`"),
        ("deploy echo.wasm", "such as acme/greeter"),
    ] {
        user.run(&line.split(' ').collect::<Vec<_>>())
            .await
            .assert_fails_with(&[way_out]);
    }
    let inner = user.run(&["tenant", "install"]).await;
    assert!(
        inner.stderr.contains("'install'") && !inner.stderr.contains("'add'"),
        "{inner:?}"
    );
}

#[tokio::test]
async fn wrapping_with_no_node_or_an_old_one_says_which_it_needs() {
    let user = User::fresh();
    let old = user.home.write("old/node", "#!/bin/sh\necho v18.19.0\n");
    fs::set_permissions(old, fs::Permissions::from_mode(0o755)).unwrap();
    for path in ["none", "old"] {
        let wrapped = Finished::of(
            user.command(&["wrap", "npm:some-server"])
                .env("PATH", user.home.join(path)),
        )
        .await;
        wrapped.assert_fails_with(&["Node.js 20 or later", "To install it"]);
    }
}

#[tokio::test]
async fn a_folder_in_the_arguments_that_the_plugin_cannot_see_is_pointed_out() {
    let user = User::fresh();
    user.build("open.wasm", "parrot", |manifest, _| {
        manifest.insert_str(0, "open = true\n")
    });
    let file = user.home.write("notes/a.txt", "").canonicalize().unwrap();
    let notes = file.parent().unwrap().to_str().unwrap();
    for (flags, said) in [
        (
            &["--", notes][..],
            Some(format!("To give it: --dir {notes} -- {notes}")),
        ),
        (&["--dir", "notes", "--", "./notes"], None),
        (&["--dir", "notes", "--", notes], None),
        (&["--dir", "tmp=notes", "--", "/tmp", "notes"], None),
    ] {
        let mut inspect = vivarium(&["inspect", "open.wasm"]);
        let stderr = Finished::of(inspect.args(flags).current_dir(user.home.path()))
            .await
            .stderr;
        assert!(
            said.map_or(!stderr.contains("cannot see"), |said| stderr
                .contains(&said)),
            "{flags:?}: {stderr}"
        );
    }
}

#[tokio::test]
async fn a_command_that_ends_by_itself_logs_without_the_time() {
    let user = User::fresh();
    let called = user
        .run(&[
            "call",
            plugin("echo").to_str().unwrap(),
            "echo",
            r#"{"text": "hi"}"#,
        ])
        .await;
    assert_eq!(called.success(), "hi");
    assert!(
        called
            .stderr
            .trim_start()
            .starts_with("INFO echo: Compiling"),
        "{called:?}"
    );
}
