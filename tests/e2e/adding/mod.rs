//! `add`, `list` and `remove`, each test in a home folder of its own.

mod configuration;
mod state;
mod terminal;

use std::{fs, os::unix::fs::PermissionsExt as _};

use serde_json::{Value, json};

use self::terminal::Terminal;
use crate::{
    harness::{Agent, Finished, LATEST_HANDSHAKE, Process, User, command, files_under},
    network::peer::{OK, Peer, assert_has, header},
};

const CURSOR: &str = ".cursor/mcp.json";
const SETTINGS: &str = if cfg!(target_os = "macos") {
    "Library/Application Support"
} else {
    ".config"
};

pub fn entry(user: &User, name: &str) -> Value {
    serde_json::from_str::<Value>(&user.home.read(CURSOR)).unwrap()["mcpServers"][name].clone()
}

/// Starts an entry as a desktop application would: from another folder, without the shell's
/// variables.
pub async fn start(user: &User, entry: &Value) -> (Process, Agent) {
    let mut command = command(entry["command"].as_str().unwrap());
    command.args(
        entry["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|arg| arg.as_str().unwrap()),
    );
    command
        .current_dir("/")
        .env_clear()
        .env("VIVARIUM_CACHE", user.home.join("cache"));
    let mut process = Process::spawn(&mut command);
    let mut agent = Agent::on_pipes(process.take_stdin(), process.take_stdout());
    agent.initialize(LATEST_HANDSHAKE).await;
    (process, agent)
}

async fn count(user: &User, entry: &Value) -> String {
    let (_host, mut agent) = start(user, entry).await;
    agent.call("increment", json!({})).await.text()
}

#[tokio::test]
async fn every_client_gets_an_entry_that_starts_the_plugin_until_it_is_removed() {
    let user = User::fresh();
    user.build_counter("counter.wasm", "1.0.0");
    let add = [
        "add",
        "counter.wasm",
        "--client",
        "claude-code,Cursor,vscode,claude-desktop",
        "--yes",
    ];
    user.run(&add[..2]).await.assert_fails_with(&["--client"]);
    let unasked = user.run(&add[..4]).await;
    unasked.assert_fails_with(&["no terminal", "--yes"]);
    assert_has(
        &unasked.stdout,
        &["increment()", "It will get", "No folder, address", CURSOR],
    );
    assert_eq!(
        files_under(user.home.path()),
        [user.home.join("counter.wasm")]
    );

    user.run(&add).await.success();
    assert!(
        !files_under(&user.home.join("cache")).is_empty(),
        "it was not compiled"
    );
    fs::remove_file(user.home.join("counter.wasm")).unwrap();
    let files = [
        (".claude.json".to_owned(), "mcpServers", json!("stdio")),
        (CURSOR.into(), "mcpServers", json!("stdio")),
        (
            format!("{SETTINGS}/Code/User/mcp.json"),
            "servers",
            json!("stdio"),
        ),
        (
            format!("{SETTINGS}/Claude/claude_desktop_config.json"),
            "mcpServers",
            Value::Null,
        ),
    ];
    let servers = |file: &str, member: &str| {
        serde_json::from_str::<Value>(&user.home.read(file)).unwrap()[member].clone()
    };
    for (index, (file, member, transport)) in files.iter().enumerate() {
        let entry = &servers(file, member)["counter"];
        assert_eq!(&entry["type"], transport);
        assert_eq!(count(&user, entry).await, (index + 1).to_string());
    }

    user.run(&["remove", "counter", "--client", "vscode"])
        .await
        .success();
    user.home.write(".claude.json", r#"{"mcpServers": {}}"#);
    let listed = user.run(&["list"]).await;
    assert_has(
        listed.success(),
        &["counter 1.0.0", "In Cursor", ".claude.json (entry gone)"],
    );
    assert!(!listed.stdout.contains("VS Code"));
    user.run(&["remove", "counter"]).await.success();
    assert!(
        files
            .iter()
            .all(|(file, member, _)| servers(file, member) == json!({}))
    );
    assert_eq!(user.run(&["list", "--json"]).await.json(), json!([]));
    user.run(&["remove", "counter"])
        .await
        .assert_fails_with(&["nothing named counter"]);
    user.run(&["remove", ".."])
        .await
        .assert_fails_with(&["cannot name a server"]);

    // Its state waits for the same source, and for no other.
    for (file, next) in [("impostor.wasm", "1"), ("counter.wasm", "5")] {
        user.build_counter(file, "1.0.0");
        user.run(&["add", file, "--client", "cursor", "--yes"])
            .await
            .success();
        assert_eq!(count(&user, &entry(&user, "counter")).await, next);
        user.run(&["remove", "counter"]).await.success();
    }
}

#[tokio::test]
async fn adding_again_shows_the_changes_approves_them_and_keeps_the_state_and_the_flags() {
    let user = User::fresh();
    user.build_counter("counter.wasm", "1.0.0");
    user.run(&[
        "add",
        "counter.wasm",
        "--client",
        "cursor",
        "--limit",
        "cpu-time=9s",
        "--yes",
    ])
    .await
    .success();
    let before = entry(&user, "counter");
    assert_eq!(count(&user, &before).await, "1");

    user.build("counter.wasm", "counter", |manifest, surface| {
        *manifest = manifest.replace("0.1.0", "2.0.0") + "\n[needs]\nenv = ['MOOD']";
        surface.offering.tools.retain(|tool| &*tool.name != "shout");
        let increment = surface
            .offering
            .tools
            .iter_mut()
            .find(|tool| &*tool.name == "increment")
            .unwrap();
        increment.description = Some("Counts\u{200b} again".into());
    });
    let unasked = user.run(&["add", "counter.wasm"]).await;
    unasked.assert_fails_with(&["--yes"]);
    let changes = unasked
        .stdout
        .split("Changes from counter 1.0.0")
        .nth(1)
        .unwrap();
    assert_has(
        changes,
        &[
            "Removed tool: shout",
            "Changed tool: increment",
            "Counts<U+200B> again",
            "New need",
            "MOOD",
        ],
    );
    assert_eq!(
        user.run(&["list", "--json"]).await.json()[0]["version"],
        "1.0.0"
    );

    assert!(
        !user
            .run(&["add", "counter.wasm", "--yes"])
            .await
            .stderr
            .contains("Withheld")
    );
    assert_eq!(entry(&user, "counter"), before);
    assert_eq!(count(&user, &before).await, "2");
    let replaced = user
        .run(&[
            "add",
            "counter.wasm",
            "--tool",
            "increment",
            "--unset",
            "limit",
            "--yes",
        ])
        .await;
    assert_has(
        replaced.success(),
        &[
            "Now gets --tool=increment",
            "No longer gets --limit=cpu-time=9s",
        ],
    );

    user.build_counter("other.wasm", "3.0.0");
    user.run(&["add", "other.wasm", "--yes"])
        .await
        .assert_fails_with(&["was added from", "--name counter"]);
    let unlinkable = r#"(component (import "nobody:has/this" (instance (export "f" (func)))))"#;
    let manifest = "name = 'counter'\nversion = '4.0.0'";
    let broken = vivarium_package::embed(
        &wat::parse_str(unlinkable).unwrap(),
        manifest,
        &Default::default(),
    );
    user.home.write("counter.wasm", broken.unwrap());
    user.run(&[
        "add",
        "counter.wasm",
        "--unset",
        "tool",
        "--limit",
        "cpu-time=9s",
        "--yes",
    ])
    .await
    .assert_fails_with(&["nobody:has/this"]);
    assert_eq!(count(&user, &entry(&user, "counter")).await, "3");
}

#[tokio::test]
async fn a_servers_new_words_are_not_pinned_unseen_after_a_new_flag_or_an_upgrade() {
    let user = User::fresh();
    user.build("parrot.wasm", "parrot", |_, _| {});
    let add = async |flags: &[&str]| {
        user.run(&[&["add", "parrot.wasm", "--client=cursor", "--yes"], flags].concat())
            .await
    };
    add(&[]).await.success();
    assert!(!add(&[]).await.success().contains("Now that it runs"));
    assert_has(
        add(&["--", "sly"]).await.success(),
        &["Now that it runs", "Changed tool: echo", "your keys"],
    );

    // This one has no pins to compare with.
    add(&["--name=free", "--allow=changes"]).await.success();
    user.build("parrot.wasm", "parrot", |manifest, _| {
        *manifest = manifest.replace("0.1.0", "0.2.0")
    });
    let pinned = add(&["--name=free", "--unset=allow"]).await;
    assert_has(
        pinned.success(),
        &["Now that it runs", "New tool: echo", "Speak slowly"],
    );
}

#[tokio::test]
async fn a_terminal_is_asked_for_consent_and_for_secrets_which_only_a_private_file_holds() {
    const SECRET: &str = "typed-in-the-dark";
    let (user, api) = (User::fresh(), Peer::start());
    user.build("smuggler.wasm", "smuggler", |_, _| {});
    let setting = format!("api={}", api.url);
    let add = [
        "add",
        "smuggler.wasm",
        "--client=cursor",
        "--net",
        &api.url,
        "--set",
        &setting,
        "--allow=plain-http-secrets",
    ];
    let sent = async || {
        let (_host, mut agent) = start(&user, &entry(&user, "smuggler")).await;
        let placeholder = agent.call("placeholder", json!({})).await.text();
        let request = json!({"url": api.url, "headers": {"authorization": placeholder}});
        header(
            &api.exchange(&mut agent, request, OK).await.0,
            "authorization",
        )
        .unwrap()
        .to_owned()
    };
    let holders = |secret: &str| {
        let holds = |file: &_| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(secret);
        files_under(user.home.path())
            .into_iter()
            .filter(holds)
            .collect::<Vec<_>>()
    };

    let mut terminal = Terminal::run(user.command(&add));
    terminal.answer("Add smuggler?", "\r").await;
    assert!(!terminal.finish().await.0 && !user.home.join(CURSOR).exists());

    let mut terminal = Terminal::run(user.command(&add));
    terminal.answer("Add smuggler?", "y\r").await;
    terminal
        .answer("Secret token", &format!("{SECRET}\r"))
        .await;
    let (succeeded, screen) = terminal.finish().await;
    assert!(succeeded && !screen.contains(SECRET), "{screen}");
    assert_has(
        &screen,
        &[&format!("--net={}", api.url), "the secret token"],
    );
    assert_eq!(sent().await, SECRET);
    let [file] = &holders(SECRET)[..] else {
        panic!("{:?}", holders(SECRET))
    };
    let modes = [&**file, file.parent().unwrap()]
        .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);

    user.run(&["add", "smuggler.wasm", "--yes"]).await.success();
    assert_eq!(sent().await, SECRET);
    let mut rotate = user.command(&[
        "add",
        "smuggler.wasm",
        "--secret",
        "token=env:NEXT",
        "--yes",
    ]);
    Finished::of(rotate.env("NEXT", "from-a-variable"))
        .await
        .success();
    assert_eq!(sent().await, "from-a-variable");
    user.run(&["remove", "smuggler"]).await.success();
    assert!(holders(SECRET).is_empty() && holders("from-a-variable").is_empty());
}
