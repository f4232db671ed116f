//! What each language costs, measured on its copy of the behaviour suite's plugin.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::link::{Pipes, Socket};
use crate::load::Client;
use crate::server::Server;
use crate::subject::{micros, percentile};
use crate::{Paths, Target};

const LANGUAGES: [(&str, &str); 4] = [
    ("Rust", "rust"),
    ("C", "c"),
    ("Python", "python"),
    ("TypeScript", "ts"),
];
const SOURCES: [&str; 4] = ["rs", "c", "py", "ts"];
const ROUNDS: usize = 3;
const CALLS: usize = 2000;
const INSTANCES: u64 = 32;

struct Lab<'a> {
    binary: &'a Path,
    dir: tempfile::TempDir,
    plugin: PathBuf,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let toolchains = paths.root.join("target/test-cache/toolchains");
    println!(
        "One build and first load, and the medians of {ROUNDS} later loads and of {CALLS} calls.\n"
    );
    println!("| Language | Size | Build | First load | Later loads | Call | Memory per instance |");
    println!("|---|---|---|---|---|---|---|");
    for (name, folder) in LANGUAGES {
        let project = paths.root.join(format!("tests/guests/polyglot-{folder}"));
        println!(
            "| {name} | {} |",
            Lab::new(&paths.vivarium, &toolchains)?
                .row(&project)
                .context(name)?
        );
    }
    Ok(Vec::new())
}

impl<'a> Lab<'a> {
    /// Its cache is its own, but for the toolchains that have been downloaded.
    fn new(binary: &'a Path, toolchains: &Path) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        fs::create_dir_all(toolchains)?;
        fs::create_dir(dir.path().join("cache"))?;
        std::os::unix::fs::symlink(
            toolchains.canonicalize()?,
            dir.path().join("cache/toolchains"),
        )?;
        Ok(Self {
            binary,
            plugin: dir.path().join("plugin.wasm"),
            dir,
        })
    }

    fn row(&self, project: &Path) -> Result<String> {
        // The first also builds the dependencies.
        self.build(project)?;
        let build = self.build(project)?.as_secs_f64();
        self.forget_compiled()?;
        let first = self.load()?.2.as_secs_f64();
        let later = median(ROUNDS, || Ok(self.load()?.2))? / 1e3;
        let (server, mut client, _) = self.load()?;
        let call = server.in_time(|| median(CALLS, || timed(|| greet(&mut client))))?;
        let memory = self
            .memory_per_instance()?
            .map_or("Linux only".into(), |bytes| format!("{} KiB", bytes >> 10));
        let size = fs::metadata(&self.plugin)?.len() >> 10;
        Ok(format!(
            "{size} KiB | {build:.1} s | {first:.2} s | {later:.0} ms | {call:.0} µs | {memory}"
        ))
    }

    fn vivarium(&self, verb: &str) -> Command {
        let mut command = Command::new(self.binary);
        command
            .arg(verb)
            .env("VIVARIUM_CACHE", self.dir.path().join("cache"))
            .env("VIVARIUM_LOG", "off");
        command
    }

    fn forget_compiled(&self) -> Result<()> {
        files_in(&self.dir.path().join("cache"), &["cwasm"])
            .try_for_each(|file| Ok(fs::remove_file(file)?))
    }

    /// As after an edit: the source is new, and so is the code to compile.
    fn build(&self, project: &Path) -> Result<Duration> {
        for file in files_in(project, &SOURCES).chain(files_in(&project.join("src"), &SOURCES)) {
            File::open(file)?.set_modified(SystemTime::now())?;
        }
        self.forget_compiled()?;
        timed(|| {
            let output = self
                .vivarium("build")
                .arg(project)
                .arg("-o")
                .arg(&self.plugin)
                .output()?;
            ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(())
        })
    }

    /// Gives the time from starting the host to the first result.
    fn load(&self) -> Result<(Server, Client, Duration)> {
        let (started, mut run) = (Instant::now(), self.vivarium("run"));
        run.arg(&self.plugin)
            .arg("--stdio")
            .arg("--data")
            .arg(self.dir.path().join("data"));
        let (server, stdin, stdout) = Server::spawn(&mut run)?;
        let client = server.in_time(|| {
            let mut client = Client::initialize(Box::new(Pipes::new(stdin, stdout)))?;
            greet(&mut client).map(|()| client)
        })?;
        Ok((server, client, started.elapsed()))
    }

    /// By how much the host's private memory grows for each of many loaded deployments that gets an
    /// instance.
    fn memory_per_instance(&self) -> Result<Option<u64>> {
        #[derive(Deserialize)]
        struct Served {
            url: String,
            admin_token: String,
        }
        let config = self.dir.path().join("vivarium.toml");
        let tables: Vec<_> = (0..INSTANCES)
            .map(|n| format!("[deployments.d{n}]\nplugin = 'plugin.wasm'\n"))
            .collect();
        fs::write(&config, tables.concat())?;
        let mut serve = self.vivarium("serve");
        serve
            .arg("--config")
            .arg(config)
            .arg("--data")
            .arg(self.dir.path().join("served"));
        let (server, _, stdout) = Server::spawn(serve.args(["--listen", "127.0.0.1:0", "--json"]))?;
        server.in_time(|| {
            let line = BufReader::new(stdout)
                .lines()
                .next()
                .context("the host did not start")??;
            let mut clients = Vec::new();
            let Served { url, admin_token } = serde_json::from_str(&line)?;
            for n in 0..INSTANCES {
                let address = format!("{}/t/local/d{n}", url.replacen("http", "ws", 1));
                let mut client =
                    Client::initialize(Box::new(Socket::dial(&address, &admin_token)?))?;
                // This waits for the plugin to load. The host keeps no instance whose writes it has
                // discarded.
                ensure!(
                    client.call_tool("refuse", json!({"key": "a"}))?["isError"] == true,
                    "`refuse` succeeded"
                );
                clients.push(client);
            }
            let before = server.private_bytes();
            clients.iter_mut().try_for_each(greet)?;
            Ok(before
                .zip(server.private_bytes())
                .map(|(before, after)| after.saturating_sub(before) / INSTANCES))
        })
    }
}

fn greet(client: &mut Client) -> Result<()> {
    let result = client.call_tool("greet", json!({"name": "Ada"}))?;
    ensure!(
        result["content"][0]["text"] == "Hello, Ada!",
        "wrong result: {result}"
    );
    Ok(())
}

fn files_in(dir: &Path, extensions: &'static [&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths.filter(|path| {
        extensions
            .iter()
            .any(|extension| path.extension() == Some(extension.as_ref()))
    })
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|()| started.elapsed())
}

/// In microseconds.
fn median(count: usize, mut measure: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let times = (0..count)
        .map(|_| measure().map(micros))
        .collect::<Result<Vec<_>>>()?;
    Ok(percentile(times.into_iter(), 50))
}
