//! What `run` prints works when it is pasted.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{
    Agent, Finished, Folder, Http, LATEST_HANDSHAKE, Process, command, in_time, plugin, vivarium,
};

struct Banner {
    lines: Vec<String>,
    _host: Process,
}

impl Banner {
    /// Runs a copy of a plugin from within the folder, so that every path is relative.
    async fn of(folder: &Folder, name: &str, flags: &[&str]) -> Self {
        std::fs::copy(plugin(name), folder.join("my plugin.wasm")).unwrap();
        let mut run = vivarium(&["run", "my plugin.wasm", "--listen", "0", "--data", "data"]);
        let mut host = Process::spawn(
            run.args(flags)
                .current_dir(folder.path())
                .env("API_TOKEN", "hush-hush"),
        );
        let (mut stdout, mut lines) = (
            BufReader::new(host.take_stdout()).lines(),
            Vec::<String>::new(),
        );
        while !lines
            .last()
            .is_some_and(|line| line.contains("enabledFeatureSets"))
        {
            lines.push(
                in_time("the banner", stdout.next_line())
                    .await
                    .unwrap()
                    .expect("the host ended"),
            );
        }
        Self { lines, _host: host }
    }

    fn under(&self, title: &str) -> &str {
        &self.lines[self
            .lines
            .iter()
            .position(|line| line.starts_with(title))
            .unwrap()
            + 1]
    }

    fn json(&self, title: &str) -> Value {
        serde_json::from_str(self.under(title)).unwrap()
    }

    /// The arguments that a shell would give to `claude`.
    async fn claude_arguments(&self) -> Vec<String> {
        let script = format!(
            "claude() {{ printf '%s\\n' \"$@\"; }}\n{}",
            self.under("Claude Code")
        );
        Finished::of(command("sh").args(["-c", &script]))
            .await
            .success()
            .lines()
            .map(String::from)
            .collect()
    }
}

#[tokio::test]
async fn every_client_reaches_the_plugin_with_what_is_printed_for_it() {
    let folder = Folder::with(&[("my notes/a.txt", "first")]);
    let token = r#"a'b"$HOME`id`\;"#;
    let banner = Banner::of(
        &folder,
        "files",
        &["--dir", "root=my notes:rw", "--token", token],
    )
    .await;
    assert!(banner.lines.len() <= 16, "{:#?}", banner.lines);

    let cursor = &banner.json("Cursor")["mcpServers"]["files"];
    let (url, headers) = (
        cursor["url"].as_str().unwrap(),
        json!({"Authorization": format!("Bearer {token}")}),
    );
    assert_eq!(*cursor, json!({"url": url, "headers": headers}));
    assert_eq!(
        banner.json("VS Code"),
        json!({"servers": {"files": {"type": "http", "url": url, "headers": headers}}})
    );
    let header = format!("Authorization: Bearer {token}");
    assert_eq!(
        banner.claude_arguments().await,
        [
            "mcp",
            "add",
            "--transport",
            "http",
            "files",
            url,
            "--header",
            &header
        ]
    );
    let mut http = Http::new(url, token);
    http.initialize(LATEST_HANDSHAKE).await;
    assert_eq!(
        http.call("read_file", json!({"path": "a.txt"}))
            .await
            .text(),
        "first"
    );

    let mcpl = banner.json("An MCPL agent");
    let bearer = format!("Bearer {}", mcpl["token"].as_str().unwrap());
    let sets: Vec<_> = mcpl["enabledFeatureSets"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let agent = Agent::dial(mcpl["url"].as_str().unwrap(), &[("authorization", &bearer)])
        .await
        .unwrap();
    assert!(
        agent
            .join(&sets)
            .await
            .tool_names()
            .await
            .contains(&"write_file".into())
    );

    let desktop = &banner.json("Claude Desktop")["mcpServers"]["files"];
    let args = desktop["args"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str);
    let elsewhere = Folder::empty();
    let mut host = Process::spawn(
        command(desktop["command"].as_str().unwrap())
            .args(args)
            .current_dir(elsewhere.path()),
    );
    let mut agent = Agent::on_pipes(host.take_stdin(), host.take_stdout());
    agent.initialize(LATEST_HANDSHAKE).await;
    agent
        .call("write_file", json!({"path": "b.txt", "content": "second"}))
        .await
        .text();
    assert_eq!(folder.read("my notes/b.txt"), "second");
    assert_eq!(std::fs::read_dir(elsewhere.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn the_policy_is_carried_over_and_no_secret_is_printed() {
    let folder = Folder::with(&[("hook", "hush-hush")]);
    let secrets = [
        "--secret",
        "token=env:API_TOKEN",
        "--secret",
        "webhook=file:hook",
    ];
    let flags = [
        &secrets[..],
        &["--no-auth", "--limit", "memory=64MiB", "--", "-x"],
    ]
    .concat();
    let banner = Banner::of(&folder, "github", &flags).await;
    let printed = banner.lines.concat();
    assert!(
        !printed.contains("hush") && !printed.contains("Authorization"),
        "{printed}"
    );

    let desktop = &banner.json("Claude Desktop")["mcpServers"]["github"];
    let here = folder.path().canonicalize().unwrap().display().to_string();
    let args = json!([
        "run",
        format!("{here}/my plugin.wasm"),
        "--stdio",
        "--secret=token=env:API_TOKEN",
        format!("--secret=webhook=file:{here}/hook"),
        "--limit=memory=64MiB",
        format!("--data={here}/data"),
        "--",
        "-x",
    ]);
    assert_eq!(
        (&desktop["args"], &desktop["env"]),
        (&args, &json!({"API_TOKEN": ""}))
    );
}
