//! Popular servers, for `make soak`. Each makes the same calls natively and wrapped, against the
//! same mocks and local services, and must give the same answers.
//!
//! Each server is a file in `tests/wrapped/survey/REGISTRY`. `SURVEY=WORD[,WORD]` runs those whose
//! file has a word in its name, and a word that is the path of a file runs that file.
//! `SURVEY_KEEP=FOLDER` keeps what is installed and wrapped there, and uses what it finds.

mod entry;
mod mock;
mod node;
mod python;
mod stage;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tokio::process::Command;

use super::wrap_command;
use crate::harness::{Agent, Folder, LATEST_HANDSHAKE, Process, Run, StdioHost, checkout};
use entry::Entry;
use stage::Stage;

/// Installs a server in a folder, unless it is there, and gives the command that runs it with no
/// network but the stage's.
type Native = fn(&Entry, &Path, &Stage) -> Command;

/// What a server said, and what it asked of the mock.
struct Transcript {
    tools: Vec<Value>,
    results: Vec<Value>,
    requests: Vec<String>,
}

async fn converse(agent: &mut Agent, entry: &Entry, stage: &Stage) -> Transcript {
    let listed = agent.request("tools/list", json!({})).await;
    let tools = listed.result()["tools"].as_array().unwrap().clone();
    let mut results = Vec::new();
    for call in &entry.calls {
        let arguments = stage.fill_json(&call.arguments);
        let reply = agent.call(&call.tool, arguments).await;
        let result = reply.result().to_string();
        assert!(
            !reply.failed() && result.contains(&call.expect),
            "{} should succeed with {:?}: {result:.3000}\nThe mock saw {:#?}",
            call.tool,
            call.expect,
            stage.mock.requests(),
        );
        results.push(serde_json::from_str(&entry.mask(&result)).unwrap());
    }
    let requests = stage.mock.take_answered();
    Transcript {
        tools,
        results,
        requests: requests.iter().map(|it| entry.mask(it)).collect(),
    }
}

async fn natively(entry: &Entry, mut command: Command, stage: &Stage) -> Transcript {
    stage.reset(entry);
    let variables = entry.env.iter().chain(&entry.secrets);
    command.envs(variables.map(|(name, value)| (name, stage.fill(value))));
    command.args(entry.args.iter().map(|word| stage.fill(word)));
    let home = Folder::empty();
    let mut process = Process::spawn(command.env("HOME", home.path()).current_dir(home.path()));
    let mut agent = Agent::on_pipes(process.take_stdin(), process.take_stdout());
    agent.initialize(LATEST_HANDSHAKE).await;
    converse(&mut agent, entry, stage).await
}

async fn start_wrapped(entry: &Entry, plugin: &Path, stage: &Stage) -> StdioHost {
    stage.reset(entry);
    let mut run = Run::file(plugin)
        .env("ALL_PROXY", stage.mock.url())
        .env("SSL_CERT_FILE", stage.mock.authority_file());
    let mut flags = entry.flags.clone();
    flags.extend(entry.api.keys().map(|host| format!("--net=https://{host}")));
    for (name, value) in &entry.env {
        flags.push(format!("--env={name}={value}"));
    }
    for (name, value) in &entry.secrets {
        flags.push(format!("--secret={name}=env:SURVEYED_{name}"));
        run = run.env(&format!("SURVEYED_{name}"), stage.fill(value));
    }
    if !entry.args.is_empty() {
        flags.push("--".into());
        flags.extend(entry.args.iter().cloned());
    }
    for flag in flags {
        run = run.flags(&[&stage.fill(&flag)]);
    }
    run.stdio().await
}

/// Wraps the server as `plugin`, unless that exists. The error is what `wrap` said.
async fn wrap_once(entry: &Entry, plugin: &Path) -> Result<(), String> {
    if plugin.exists() {
        return Ok(());
    }
    let folder = Folder::empty();
    let flags: Vec<_> = entry.wrap.iter().map(String::as_str).collect();
    let ran = wrap_command(&entry.package, &folder, &flags).output().await;
    let ran = ran.unwrap();
    if !ran.status.success() {
        return Err(String::from_utf8_lossy(&ran.stderr).into());
    }
    if let Some(warning) = &entry.warns {
        let said = [ran.stdout, ran.stderr].concat();
        let said = String::from_utf8_lossy(&said);
        assert!(said.contains(warning), "{said}");
    }
    fs::copy(folder.join("server.wasm"), plugin).unwrap();
    Ok(())
}

/// A native server's tool as the host lists it, with its schemas repaired.
fn as_listed(mut tool: Value) -> Value {
    for key in ["inputSchema", "outputSchema"] {
        if let Some(schema) = tool.get_mut(key) {
            *schema = vivarium_protocol::repair::repair(schema);
        }
    }
    tool
}

/// Gives the number of tools, or nothing if the server fails as its entry says that it does.
async fn compare(entry: Entry, native: Native) -> Option<usize> {
    let scratch = Folder::empty();
    let kept = env::var_os("SURVEY_KEEP").map_or(scratch.path().into(), PathBuf::from);
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '.';
    let kept = kept.join(entry.package.replace(is_odd, "-"));
    fs::create_dir_all(&kept).unwrap();
    let plugin = kept.join("server.wasm");
    match (wrap_once(&entry, &plugin).await, &entry.fails) {
        (Ok(()), None) if entry.warns.is_some() => return None,
        (Ok(()), None) => {}
        (Err(said), Some(cause)) if said.contains(cause) => return None,
        (Ok(()), Some(cause)) => panic!("`wrap` should refuse it with {cause:?}"),
        (Err(said), _) => panic!("{said}"),
    }

    let stage = Stage::set(&entry).await;
    if let Some(cause) = &entry.stops {
        let (mut host, call) = (
            start_wrapped(&entry, &plugin, &stage).await,
            &entry.calls[0],
        );
        let reply = host.call(&call.tool, call.arguments.clone()).await;
        assert!(
            reply.failed() && reply.0.to_string().contains(cause),
            "{}",
            reply.0
        );
        return None;
    }
    let command = native(&entry, &kept.join("native"), &stage);
    let expected = natively(&entry, command, &stage).await;
    let mut host = start_wrapped(&entry, &plugin, &stage).await;
    let seen = converse(&mut host, &entry, &stage).await;
    assert!(!expected.tools.is_empty() && !expected.results.is_empty());
    assert_eq!(seen.tools.len(), expected.tools.len());
    for (seen, expected) in seen.tools.iter().zip(&expected.tools) {
        assert_eq!(seen, &as_listed(expected.clone()));
    }
    assert_eq!(seen.results, expected.results);
    assert_eq!(seen.requests, expected.requests);
    Some(seen.tools.len())
}

/// Compares the chosen servers of a registry, and prints a line for each. If all are chosen, at
/// least `required` must work.
async fn survey(registry: &str, native: Native, required: usize) {
    let chosen = env::var("SURVEY").ok();
    let (mut lines, mut working, mut surprises) = (Vec::new(), 0, 0);
    for entry in Entry::chosen(registry, chosen.as_deref()) {
        let package = entry.package.clone();
        let result = match tokio::spawn(compare(entry, native)).await {
            Ok(Some(tools)) => {
                working += 1;
                format!("{tools} tools, and the same results")
            }
            Ok(None) => "cannot work, as its entry says".into(),
            Err(_) => {
                surprises += 1;
                "FAILED".into()
            }
        };
        eprintln!("{package}: {result}");
        lines.push(format!("{package:66} {result}"));
    }
    println!("{}\n{working} of {} work", lines.join("\n"), lines.len());
    assert_eq!(surprises, 0);
    assert!(chosen.is_some() || working >= required);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "installs thirty servers from npm; `make soak` runs it"]
async fn popular_npm_servers_answer_as_under_node() {
    survey("npm", node::command, 27).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "installs twenty servers from PyPI; `make soak` runs it"]
async fn popular_pypi_servers_answer_as_under_cpython() {
    survey("pypi", python::command, 8).await;
}

#[test]
fn the_docs_give_each_surveyed_server_its_result() {
    assert_documented("npm", "docs/using/wrapped-servers.md");
    assert_documented("pypi", "docs/using/wrap-python.md");
}

fn assert_documented(registry: &str, page: &str) {
    let page = fs::read_to_string(checkout().join(page)).unwrap();
    for entry in Entry::chosen(registry, None) {
        let (name, version) = entry.name_and_version();
        let start = format!("| `{name}` | {version} |");
        let row = page.lines().find(|line| line.starts_with(&start));
        let row = row.unwrap_or_else(|| panic!("no row starts with {start}"));
        let works = entry.fails.is_none() && entry.warns.is_none() && entry.stops.is_none();
        assert_eq!(row.contains("| Works |"), works, "{row}");
    }
}
