//! A wrapped server that speaks MCPL or Claude Code's channel. It is `tests/wrapped/crier`, whose
//! cries name its run and count from 1.

mod away;
mod cluster;
mod declared;
mod messages;
mod receivers;

use reqwest::Method;
use serde_json::{Value, json};

use super::made;
use crate::harness::{Agent, Process, Run, Serve, Served};

const NEWS: &[&str] = &["crier.news"];

fn crier(args: &[&str]) -> Run {
    crier_with(&[], args)
}

fn crier_with(flags: &[&str], args: &[&str]) -> Run {
    let run = Run::file(made("crier.wasm")).flags(flags);
    run.flags(&["--"]).flags(args)
}

async fn deploy(served: &Served, place: &str, args: &[&str]) {
    let tenant = place.split('/').next().unwrap();
    let digest = served.upload(tenant, &made("crier.wasm")).await;
    let body = json!({"plugin": digest, "policy": {"args": args}});
    served.api(Method::PUT, &Served::path(place), body).await;
}

/// A host with the crier at `town/crier`, and a token for it.
async fn town(args: &[&str]) -> (Served, String) {
    let served = Serve::fresh().start().await;
    served.tenant("town", json!({})).await;
    let token = served.token("town", json!({"name": "ear"})).await;
    deploy(&served, "town/crier", args).await;
    (served, token)
}

#[derive(Clone, Debug, PartialEq)]
struct Cry {
    run: String,
    number: u64,
}

impl Cry {
    fn parse(text: &str) -> Self {
        let (run, number) = text.split_once(' ').unwrap();
        Self {
            run: run.into(),
            number: number.parse().unwrap(),
        }
    }

    /// The latest cry of the run that answers this agent's calls of the tool `status`.
    async fn latest(agent: &mut Agent, tool: &str) -> Self {
        let status = agent.call(tool, json!({})).await.text();
        let status: Value = serde_json::from_str(&status).unwrap();
        Self {
            run: status["run"].as_str().unwrap().into(),
            number: status["cried"].as_u64().unwrap(),
        }
    }

    async fn accept(agent: &mut Agent) -> Self {
        Self::parse(&agent.accept_push().await.text())
    }

    fn plus(&self, count: u64) -> Self {
        Self {
            run: self.run.clone(),
            number: self.number + count,
        }
    }

    /// Waits until the host has answered it.
    async fn wait_on(&self, host: &Process) {
        let Self { run, number } = self;
        host.wait_for_log(&format!("Cried {run} {number}.")).await;
    }

    /// Checks that the agent gets every cry after this one and up to `last`, in order and once.
    async fn assert_followed_by(&self, agent: &mut Agent, last: &Self) {
        assert!(self.run == last.run && self.number < last.number);
        for count in 1..=last.number - self.number {
            assert_eq!(Self::accept(agent).await, self.plus(count));
        }
    }
}

/// The runs that have begun on a host.
fn runs(host: &Process) -> Vec<String> {
    let log = host.log();
    let run = |line: &str| Some(line.split_once("Run ")?.1.split_once(" begins.")?.0.into());
    // The report of a crash repeats the server's last lines.
    let lines = log
        .lines()
        .filter(|line| !line.contains("The server stopped"));
    lines.filter_map(run).collect()
}

/// Waits for a run that is not among these to have begun, and gives its first cry.
async fn first_cry_of_next_run(host: &Process, earlier: usize) -> Cry {
    crate::harness::eventually("another run", async || runs(host).len() > earlier).await;
    Cry {
        run: runs(host).swap_remove(earlier),
        number: 1,
    }
}

/// Has the crier send a request, and gives the host's response.
async fn ask(agent: &mut Agent, method: &str, params: Value) -> Value {
    let request = json!({"method": method, "params": params});
    serde_json::from_str(&agent.call("ask", request).await.text()).unwrap()
}

fn news(text: &str) -> Value {
    json!({"featureSet": "crier.news", "payload": {"content": [{"type": "text", "text": text}]}})
}
