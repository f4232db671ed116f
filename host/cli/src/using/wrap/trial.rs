//! Starts a newly wrapped server with no real permission, and asks for its tools.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    process::{Child, Command},
};
use vivarium_policy::Name;
use vivarium_protocol::code;
use vivarium_runtime::MissingVariable;

use super::symptoms::Symptoms;

/// The host in a stand-in for an address. No name under `.invalid` exists (RFC 6761).
pub const STAND_IN_HOST: &str = "trial.invalid";

/// What a server is given in place of its user's settings.
#[derive(Clone, Default)]
pub struct StandIns {
    pub variables: Vec<MissingVariable>,
    /// Whether it gets an empty folder, and that folder's path as its argument.
    pub has_argument: bool,
}

pub struct Outcome {
    /// How many tools it listed, unless it failed to.
    pub tools: Option<usize>,
    pub symptoms: Symptoms,
}

pub struct Trial {
    file: PathBuf,
    secrets: Vec<Name>,
    scratch: PathBuf,
}

impl Trial {
    pub fn new(plugin: &[u8], secrets: Vec<Name>, scratch: &Path) -> Result<Self> {
        let scratch = scratch.canonicalize()?;
        let file = scratch.join("trial.wasm");
        fs::write(&file, plugin)?;
        Ok(Self {
            file,
            secrets,
            scratch,
        })
    }

    pub async fn start(&self, given: &StandIns) -> Result<Outcome> {
        // With data of its own, no start is answered from what an earlier one stored.
        let dir = tempfile::tempdir_in(&self.scratch)?;
        let log = dir.path().join("log");
        let mut host = self
            .command(given, dir.path())?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&log)?)
            .spawn()?;
        let answer = list_tools(&mut host).await?;
        host.wait().await?;
        let has_no_tools = answer["id"] == 2 && answer["error"]["code"] == code::METHOD_NOT_FOUND;
        let tools = answer["result"]["tools"].as_array().map(|tools| {
            let own = tools
                .iter()
                .filter(|it| !vivarium_runtime::is_host_tool(it));
            own.count()
        });
        let log = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        Ok(Outcome {
            tools: tools.or(has_no_tools.then_some(0)),
            symptoms: Symptoms::new(answer["error"]["message"].as_str(), log),
        })
    }

    fn command(&self, given: &StandIns, dir: &Path) -> Result<Command> {
        let mut host = Command::new(env::current_exe()?);
        host.arg("run").arg(&self.file).arg("--stdio");
        host.arg("--data").arg(dir.join("data"));
        // With this variable a runtime says what the server looked for even if all went well.
        host.arg("--env=VIVARIUM_TRIAL=1");
        for name in &self.secrets {
            host.arg(format!("--secret={name}=env:VIVARIUM_TRIAL"));
        }
        for variable in &given.variables {
            let name = variable.name();
            if variable.is_address() {
                host.arg(format!("--env={name}=https://{STAND_IN_HOST}"));
            } else {
                host.arg(format!("--env={name}={STAND_IN_HOST}"));
            }
        }
        if given.has_argument {
            let folder = self.scratch.join("argument");
            fs::create_dir_all(&folder)?;
            host.arg("--dir").arg(&folder).arg("--").arg(&folder);
        }
        host.env("VIVARIUM_TRIAL", "no real secret")
            .env_remove("VIVARIUM_LOG")
            .kill_on_drop(true);
        Ok(host)
    }
}

/// Gives the answer to `tools/list`, or the error that came before it, and closes the host's input.
async fn list_tools(host: &mut Child) -> Result<Value> {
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
    Ok(answer)
}
