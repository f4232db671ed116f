//! Starts a newly wrapped server with no permissions and asks for its tools, which shows a blocker
//! for certain.

use std::{env, fmt, fs, path::Path, process::Stdio};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    process::Command,
};
use vivarium_policy::Name;

/// How the launcher begins the message for each thing that no server can do.
const BLOCKER: &str = "The sandbox has no ";
const LAST_LINES: usize = 12;

pub enum Trial {
    /// The server listed its tools. It may have met blockers that it could do without.
    Listed { tools: usize, blockers: Vec<String> },
    /// The server stopped with this blocker as its error.
    Blocked(String),
    /// The server stopped for some other reason, such as a missing argument. These are the last
    /// lines of the log.
    Stopped(Vec<String>),
}

pub async fn run(
    plugin: &[u8],
    secrets: impl Iterator<Item = &Name>,
    scratch: &Path,
) -> Result<Trial> {
    let file = scratch.join("trial.wasm");
    let log = scratch.join("trial.log");
    fs::write(&file, plugin)?;
    let mut host = Command::new(env::current_exe()?);
    host.arg("run")
        .arg(file)
        .arg("--stdio")
        .arg("--data")
        .arg(scratch.join("data"));
    host.args(secrets.map(|name| format!("--secret={name}=env:VIVARIUM_TRIAL")));
    host.env("VIVARIUM_TRIAL", "no real secret")
        .env_remove("VIVARIUM_LOG")
        .kill_on_drop(true);
    let mut host = host
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(fs::File::create(&log)?)
        .spawn()?;
    let mut input = host.stdin.take().context("the host has no input")?;
    let mut output = BufReader::new(host.stdout.take().context("the host has no output")?).lines();
    let client = json!({"name": "vivarium-wrap", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let mut answer = Value::Null;
    // The host bounds the wait for each answer.
    for mut message in [
        json!({"id": 1, "method": "initialize", "params": hello}),
        json!({"method": "notifications/initialized"}),
        json!({"id": 2, "method": "tools/list"}),
    ] {
        message["jsonrpc"] = "2.0".into();
        let _ = input.write_all(format!("{message}\n").as_bytes()).await;
        while message["id"].is_number()
            && answer["id"] != message["id"]
            && answer["error"].is_null()
        {
            let Some(line) = output.next_line().await? else {
                break;
            };
            answer = serde_json::from_str(&line)?;
        }
    }
    drop((input, output));
    host.wait().await?;
    Ok(judge(&answer, &String::from_utf8_lossy(&fs::read(log)?)))
}

fn judge(answer: &Value, log: &str) -> Trial {
    let from_blocker = |line: &str| line.find(BLOCKER).map(|start| line[start..].to_owned());
    if let Some(tools) = answer["result"]["tools"].as_array() {
        let mut blockers: Vec<_> = log.lines().filter_map(from_blocker).collect();
        blockers.dedup();
        return Trial::Listed {
            tools: tools
                .iter()
                .filter(|it| !vivarium_runtime::is_host_tool(it))
                .count(),
            blockers,
        };
    }
    let fatal = log
        .lines()
        .rfind(|line| line.contains(&format!("Error: {BLOCKER}")));
    if let Some(blocker) = fatal.and_then(from_blocker) {
        return Trial::Blocked(blocker);
    }
    let why = answer["error"]["message"].as_str().unwrap_or(log);
    let lines: Vec<_> = why
        .lines()
        .filter(|line| !line.trim_start().starts_with("at "))
        .collect();
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    Trial::Stopped(last.iter().map(|line| format!("{line:.300}")).collect())
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed { tools, blockers } => {
                write!(
                    f,
                    "It starts, and lists {tools} tool{}",
                    if *tools == 1 { "" } else { "s" }
                )?;
                for blocker in blockers {
                    write!(f, "\nnote: {blocker}")?;
                }
                Ok(())
            }
            Self::Blocked(blocker) => f.write_str(blocker),
            Self::Stopped(lines) => {
                f.write_str(
                    "note: it did not start with nothing allowed. It may need an argument, a variable or a folder:",
                )?;
                for line in lines {
                    write!(f, "\n  {line}")?;
                }
                Ok(())
            }
        }
    }
}
