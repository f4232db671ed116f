//! Running hosts.

use std::ops::{Deref, DerefMut};

use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdout, Command};

use super::{Agent, Finished, Http, LATEST_HANDSHAKE, Process, Run, in_time, vivarium};

/// A host on a port, with the members of its `--json` line.
pub struct Host {
    pub ws: String,
    pub http: String,
    /// Empty under `--no-auth`.
    pub token: String,
    pub process: Process,
    run: Run,
    /// Kept open, so that a later write does not break the host's pipe.
    _stdout: BufReader<ChildStdout>,
}

impl Host {
    pub(super) async fn start(run: &Run) -> Self {
        let mut process =
            Process::spawn(&mut run.command("run", &["--listen", "127.0.0.1:0", "--json"]));
        let mut stdout = BufReader::new(process.take_stdout());
        let mut line = String::new();
        in_time("the host's address", stdout.read_line(&mut line))
            .await
            .unwrap();
        if line.is_empty() {
            panic!("the host did not start: {:#?}", process.finish().await);
        }
        let address: Value =
            serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let member = |name: &str| address[name].as_str().unwrap_or_default().to_owned();
        Self {
            ws: member("ws"),
            http: member("http"),
            token: member("token"),
            process,
            run: run.clone(),
            _stdout: stdout,
        }
    }

    /// Opens a WebSocket as the real agent does, with the token in the query, and sends nothing
    /// yet.
    pub async fn dial(&self) -> Agent {
        self.dial_with("").await
    }

    pub async fn dial_as(&self, subscriber: &str) -> Agent {
        self.dial_with(&format!("&subscriber={subscriber}")).await
    }

    async fn dial_with(&self, query: &str) -> Agent {
        Agent::dial(&format!("{}?token={}{query}", self.ws, self.token), &[])
            .await
            .expect("the upgrade was refused")
    }

    /// An MCPL agent that has enabled these feature sets.
    pub async fn agent(&self, enabled: &[&str]) -> Agent {
        self.dial().await.join(enabled).await
    }

    /// A plain MCP session on Streamable HTTP.
    pub async fn http_session(&self) -> Http {
        let mut http = Http::new(&self.http, &self.token);
        http.initialize(LATEST_HANDSHAKE).await;
        http
    }

    /// `vivarium VERB URL ARGS`, with this host's token.
    pub fn command(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = vivarium(&[verb, &self.ws]);
        command.args(args).arg(format!("--token={}", self.token));
        command
    }

    /// `kill -9`. Gives back the set-up, to start again on the same data folder.
    pub async fn kill(self) -> Run {
        self.process.signal(Signal::KILL);
        self.process.finish().await;
        self.run
    }

    /// SIGTERM, which must end it cleanly. Gives back the set-up.
    pub async fn terminate(self) -> Run {
        self.process.signal(Signal::TERM);
        self.process.finish().await.success();
        self.run
    }
}

/// A host on stdio, usable as the [`Agent`] at the other end of its pipes.
pub struct StdioHost {
    pub process: Process,
    agent: Agent,
    _run: Run,
}

impl StdioHost {
    pub(super) fn start(run: &Run) -> Self {
        let mut process = Process::spawn(&mut run.command("run", &["--stdio"]));
        let agent = Agent::on_pipes(process.take_stdin(), process.take_stdout());
        Self {
            process,
            agent,
            _run: run.clone(),
        }
    }

    /// Closes stdin and waits for the end. Gives the frames that nobody has taken, too.
    pub async fn close(self) -> (Finished, Vec<Value>) {
        let frames = self.agent.close().await;
        (self.process.finish().await, frames)
    }
}

impl Deref for StdioHost {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

impl DerefMut for StdioHost {
    fn deref_mut(&mut self) -> &mut Agent {
        &mut self.agent
    }
}
