//! A client's file keeps everything that is not ours.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt as _, symlink},
};

use serde_json::json;

use super::{CURSOR, entry};
use crate::{
    harness::{Finished, User},
    network::peer::assert_has,
};

const ADD: [&str; 5] = ["add", "echo.wasm", "--client", "cursor", "--yes"];
const SAVED: &str = r#"// My servers
{
	"zebra": 1.50, /* kept as written */
	"mcpServers": {
		// The first
		"é": {"command": "a\u0062c"} // and its note
	},

	"apple": 12345678901234567890123
}
"#;

fn with_echo() -> User {
    let user = User::fresh();
    user.build("echo.wasm", "echo", |_, _| {});
    user
}

#[tokio::test]
async fn comments_layout_mode_and_links_survive_and_a_remove_restores_every_byte() {
    let user = with_echo();
    fs::create_dir(user.home.join(".cursor")).unwrap();
    symlink("../dotfiles/mcp.json", user.home.join(CURSOR)).unwrap();
    let windows = format!(
        "\u{feff}{}",
        SAVED.replace('\t', "    ").replace('\n', "\r\n")
    );
    for (saved, start) in [
        (SAVED, "\n\t\t\"echo\": {\n\t\t\t\"type\""),
        (&windows, "\r\n        \"echo\": {\r\n            \"type\""),
        (&SAVED.replace("} //", "}, //"), "\n\t\t\"echo\": {"),
    ] {
        let file = user.home.write("dotfiles/mcp.json", saved);
        fs::set_permissions(&file, Permissions::from_mode(0o664)).unwrap();
        user.run(&ADD).await.success();
        let edited = user.home.read("dotfiles/mcp.json");
        assert_has(
            &edited,
            &[
                start,
                saved
                    .split("} //")
                    .next()
                    .unwrap()
                    .split("}, //")
                    .next()
                    .unwrap(),
            ],
        );
        assert!(
            !saved.contains('\r') || !edited.replace("\r\n", "").contains('\n'),
            "{edited:?}"
        );
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o664);
        assert!(user.home.join(CURSOR).is_symlink());
        user.run(&["remove", "echo"]).await.success();
        assert_eq!(user.home.read("dotfiles/mcp.json"), saved);
    }
    for saved in ["", "\r\n", "{}", r#"{"a":1}"#] {
        user.home.write("dotfiles/mcp.json", saved);
        user.run(&ADD).await.success();
        assert_eq!(entry(&user, "echo")["args"][0], "run");
    }
}

#[tokio::test]
async fn a_broken_file_is_left_alone_and_so_is_every_other() {
    let user = with_echo();
    let utf16: Vec<u8> = "{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (saved, why) in [
        (&b"{\n\"a\": 1\n\"b\": 2}"[..], "line 2"),
        (b"{\"mcpServers\": {", "line 1"),
        (b"[]", "JSON object"),
        (b"{\"mcpServers\": []}", "\"mcpServers\" is not an object"),
        (b"{\"mcpServers\": {}, \"mcpServers\": {}}", "appears twice"),
        (&utf16, "UTF-8"),
        (&[b'['; 100_000], "nesting"),
    ] {
        let file = user.home.write(CURSOR, saved);
        let added = user
            .run(&[
                "add",
                "echo.wasm",
                "--client",
                "claude-code,cursor",
                "--yes",
            ])
            .await;
        added.assert_fails_with(&[CURSOR, why, "left as it is"]);
        assert!(fs::read(file).unwrap() == saved && !user.home.join(".claude.json").exists());
    }
}

#[tokio::test]
async fn anothers_entry_is_replaced_only_by_force_and_never_removed() {
    let user = with_echo();
    let theirs = json!({"command": "npx", "env": {"KEY": "theirs"}});
    let write = |entry| {
        user.home
            .write(CURSOR, json!({"mcpServers": {"echo": entry}}).to_string())
    };
    write(theirs.clone());
    user.run(&ADD).await.assert_fails_with(&[
        "already has a server named echo",
        "--name",
        "--force",
    ]);
    user.run(&[&ADD[..], &["--name", "second"]].concat())
        .await
        .success();
    assert_eq!(
        (entry(&user, "echo"), &entry(&user, "second")["args"][0]),
        (theirs.clone(), &json!("run"))
    );

    assert_has(
        user.run(&[&ADD[..], &["--force"]].concat()).await.success(),
        &["replacing an entry"],
    );
    let mut ours = entry(&user, "echo");
    assert_eq!(
        (&ours["env"], &ours["args"][0]),
        (&json!(null), &json!("run"))
    );
    ours["env"] = json!({"VIVARIUM_LOG": "debug"});
    write(ours.clone());
    user.run(&ADD).await.success();
    assert_eq!(entry(&user, "echo"), ours);

    write(theirs.clone());
    assert_has(
        &user.run(&["remove", "echo"]).await.stderr,
        &["which stays"],
    );
    assert_eq!(entry(&user, "echo"), theirs);
}

#[tokio::test]
async fn claude_codes_own_variable_moves_its_file_and_no_plugin_may_write_there() {
    let user = User::fresh();
    user.build("echo.wasm", "echo", |manifest, _| {
        *manifest += "\n[needs]\ndirs.root = 'write'"
    });
    let moved = user.home.write("work/.claude.json", "{}");
    let add = async |dir: &str| {
        let mut add = user.command(&[
            "add",
            "echo.wasm",
            "--client=claude-code",
            "--yes",
            "--dir",
            dir,
        ]);
        Finished::of(add.env("CLAUDE_CONFIG_DIR", moved.parent().unwrap())).await
    };
    add("root=work:rw")
        .await
        .assert_fails_with(&[".claude.json is in the writable folder"]);
    user.home.write("notes/a.txt", "");
    add("root=notes:rw").await.success();
    let notes = user.home.join("notes").canonicalize().unwrap();
    assert_has(
        &user.home.read("work/.claude.json"),
        &[&format!("--dir=root={}:rw", notes.display())],
    );
}
