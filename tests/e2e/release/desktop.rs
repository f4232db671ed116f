//! What `run` and `add` stored in a user's home folder.

mod carrying;

use std::{
    fs,
    path::{Path, PathBuf},
};

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    process::Command,
};
use vivarium_package::{Plugin, embed};

use super::{Release, text};
use crate::harness::{Agent, Finished, Process, User, binary, checkout, files_under};

const CURSOR: &str = ".cursor/mcp.json";
const RECORD: &str = "data/added/heirloom/record.json";
const RENAME: &str = "UPDATE scopes SET deployment = ? WHERE deployment = ?";
const SETS: &[&str] = &["heirloom.news"];

/// A user whose data folder is `data`.
struct Desktop {
    user: User,
    home: String,
}

impl Desktop {
    fn fresh() -> Self {
        let user = User::fresh();
        fs::create_dir(user.home.join("papers")).unwrap();
        Self {
            home: user
                .home
                .path()
                .canonicalize()
                .unwrap()
                .to_str()
                .unwrap()
                .into(),
            user,
        }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.user.command(args);
        command
            .env("HOME", &self.home)
            .env("VIVARIUM_CACHE", checkout().join("target/test-cache"));
        command
    }

    async fn json(&self, args: &[&str]) -> Value {
        let finished = Finished::of(&mut self.command(args)).await;
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:#?}"))
    }

    fn store(&self) -> Connection {
        Connection::open(self.user.home.join("data/store.sqlite")).unwrap()
    }

    /// The arguments of the entry that `add` gave the client.
    fn entry(&self) -> Vec<String> {
        let mut config: Value = serde_json::from_str(&self.user.home.read(CURSOR)).unwrap();
        serde_json::from_value(config["mcpServers"]["heirloom"]["args"].take()).unwrap()
    }

    /// What `run` calls the state of each set-up. This must never change, or every user would start
    /// afresh.
    fn state_keys(&self) -> [String; 2] {
        let (home, copy) = (&self.home, &self.entry()[1]);
        let added = json!([
            copy,
            [["papers", format!("{home}/papers")]],
            {"motto": "At home"},
            {"REGION": "south"},
            ["--quiet"],
            {"key": format!("file:{home}/data/added/heirloom/secrets/key")},
        ]);
        let bare = json!([format!("{home}/sums.wasm"), [], {}, {}, [], {}]);
        let digest = |set_up: Value| hex::encode(Sha256::digest(set_up.to_string()));
        [
            format!("heirloom-{:.32}", digest(added)),
            format!("sums-{:.32}", digest(bare)),
        ]
    }
}

async fn join(mut command: Command) -> (Process, Agent) {
    let mut process = Process::spawn(&mut command);
    let agent = Agent::on_pipes(process.take_stdin(), process.take_stdout());
    (process, agent.join(SETS).await)
}

/// The token that `run` keeps for the library.
async fn kept_token(desktop: &Desktop) -> Value {
    let args = [
        "run",
        "sums.wasm",
        "--data=data",
        "--listen=127.0.0.1:0",
        "--json",
    ];
    let mut process = Process::spawn(&mut desktop.command(&args));
    let line = BufReader::new(process.take_stdout())
        .lines()
        .next_line()
        .await
        .unwrap()
        .unwrap();
    process.signal(Signal::TERM);
    process.finish().await.success();
    serde_json::from_str::<Value>(&line).unwrap()["token"].take()
}

fn strs(args: &[String]) -> Vec<&str> {
    args.iter().map(String::as_str).collect()
}

/// Gives the facts.
pub async fn fill(release: &Release, clock: &[(&str, PathBuf)]) -> Value {
    let desktop = Desktop::fresh();
    for file in ["heirloom.wasm", "sums.wasm"] {
        fs::copy(release.join(file), desktop.user.home.join(file)).unwrap();
    }
    let flags = [
        "--dir=papers=papers:rw",
        "--set=motto=At home",
        "--env=REGION=south",
        "--secret=key=env:KEY",
    ];
    let mut add = desktop.command(&[
        "add",
        "heirloom.wasm",
        "--client=cursor",
        "--yes",
        "--data=data",
    ]);
    Finished::of(
        add.args(flags)
            .args(["--", "--quiet"])
            .env("KEY", "a key from home"),
    )
    .await
    .success();
    let mut entry = desktop.command(&strs(&desktop.entry()));
    entry.envs(clock.to_vec());
    let (host, mut agent) = join(entry).await;
    agent
        .call("put", json!({"key": "name", "value": "Ada"}))
        .await
        .text();
    let event = agent
        .call("announce", json!({"text": "undelivered"}))
        .await
        .text();
    agent.close().await;
    host.finish().await.success();
    let facts = json!({"event": event, "token": kept_token(&desktop).await, "states": desktop.state_keys()});
    move_notes(&desktop.store(), &desktop.home, "@HOME@");
    let program = binary().canonicalize().unwrap();
    release.keep(
        desktop.user.home.path(),
        "home",
        &[
            (&desktop.home, "@HOME@"),
            (program.to_str().unwrap(), "@BIN@"),
        ],
    );
    facts
}

/// A state's note names the plugin's path, and its approvals go by that. This must never change
/// either.
fn move_notes(store: &Connection, from: &str, to: &str) {
    let mut query = store
        .prepare("SELECT scope, CAST(value AS TEXT) FROM kept WHERE name = 'note'")
        .unwrap();
    let notes = query
        .query_map([], |row| row.try_into())
        .unwrap()
        .collect::<Result<Vec<(i64, String)>, _>>()
        .unwrap();
    let approvals = |note: &str| {
        let note: Value = serde_json::from_str(note).unwrap();
        format!(
            "approvals:{:.32}",
            hex::encode(Sha256::digest(text(&note["source"])))
        )
    };
    for (scope, old) in notes {
        let new = old.replace(from, to);
        store
            .execute(
                "UPDATE kept SET value = ? WHERE scope = ? AND name = 'note'",
                (new.as_bytes(), scope),
            )
            .unwrap();
        assert_eq!(
            store.execute(RENAME, (approvals(&new), approvals(&old))),
            Ok(1)
        );
    }
    // No free page may hold the old path.
    store.execute_batch("VACUUM").unwrap();
}

/// State goes by paths, so it is renamed for the folder that the copy is in.
fn unpack(release: &Release) -> Desktop {
    let (desktop, program) = (Desktop::fresh(), binary().canonicalize().unwrap());
    release.lend(
        "home",
        Path::new(&desktop.home),
        &[
            ("@HOME@", &desktop.home),
            ("@BIN@", program.to_str().unwrap()),
        ],
    );
    let store = desktop.store();
    for (index, new) in desktop.state_keys().iter().enumerate() {
        let old = release.facts("desktop")["states"][index].take();
        assert_eq!(store.execute(RENAME, (new, text(&old))), Ok(1));
        desktop.user.home.write(
            RECORD,
            desktop.user.home.read(RECORD).replace(text(&old), new),
        );
    }
    move_notes(&store, "@HOME@", &desktop.home);
    desktop
}

#[tokio::test]
async fn added_plugin_starts_with_its_state_and_its_pins() {
    for release in Release::all() {
        let desktop = unpack(&release);
        let listed = desktop.json(&["list", "--data=data", "--json"]).await;
        assert_eq!(
            [&listed[0]["clients"][0]["entry"], &listed[0]["secrets"][0]],
            ["present", "key"]
        );

        let entry = desktop.entry();
        // Before it has run, which would pin it anew. Just what is changed waits, so no pin was
        // lost or misread.
        let built = Plugin::read(Path::new(&entry[1])).unwrap();
        let (bytes, mut surface) = (built.bytes().unwrap(), built.surface.clone());
        surface
            .offering
            .tools
            .iter_mut()
            .find(|tool| &*tool.name == "get")
            .unwrap()
            .description = None;
        fs::write(
            &entry[1],
            embed(&bytes, &release.read("plugin.toml"), &surface).unwrap(),
        )
        .unwrap();
        let pending = desktop
            .json(&[&["approve", &entry[1], "--json"], &strs(&entry)[3..]].concat())
            .await;
        let names: Vec<_> = pending["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| &change["name"])
            .collect();
        assert_eq!(names, ["get"]);
        fs::write(&entry[1], bytes).unwrap();

        let (host, mut agent) = join(desktop.command(&strs(&entry))).await;
        assert_eq!(
            agent.call("get", json!({"key": "name"})).await.text(),
            "Ada"
        );
        assert_eq!(
            agent.accept_push().await.event_id(),
            release.facts("desktop")["event"]
        );
        drop((host, agent));

        Finished::of(&mut desktop.command(&["remove", "heirloom", "--data=data"]))
            .await
            .success();
        assert!(!desktop.user.home.read(CURSOR).contains("heirloom"));
        assert!(
            !files_under(desktop.user.home.path())
                .iter()
                .any(|file| file.ends_with("secrets/key"))
        );
    }
}

#[tokio::test]
async fn library_keeps_its_token_and_its_tool_still_matches_its_pin() {
    for release in Release::all() {
        let desktop = unpack(&release);
        assert_eq!(
            kept_token(&desktop).await,
            release.facts("desktop")["token"]
        );
        assert_eq!(
            desktop
                .json(&["approve", "sums.wasm", "--data=data", "--json"])
                .await["changes"],
            json!([])
        );
    }
}
