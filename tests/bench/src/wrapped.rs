//! Wrapped servers beside the same packages under Node and CPython.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::link::Pipes;
use crate::load::Client;
use crate::server::Server;
use crate::subject::{micros, percentile};
use crate::{Paths, Target};

const STARTS: usize = 11;
const ROUNDS: usize = 5;
const WINDOWS: usize = 3;
/// The official servers, as often as makes ten.
const TEN: [(&str, usize); 4] = [
    ("filesystem", 3),
    ("memory", 3),
    ("sequential-thinking", 2),
    ("everything", 2),
];

/// One package, with the commands that run it natively and wrapped.
struct Pair(Command, Command);

struct Running {
    // The client is dropped first, which closes the server's input.
    client: Client,
    server: Server,
}

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let (scratch, mut targets) = (paths.scratch()?, Vec::new());
    let (data, tree) = (scratch.path().join("data"), scratch.path().join("tree"));
    plant(&tree)?;
    let mut row = |work: &str, [native, wrapped]: [f64; 2], unit: &str, most: f64| {
        let ratio = wrapped / native;
        println!("| {work} | {native:.1} {unit} | {wrapped:.1} {unit} | {ratio:.3}× |");
        targets.push(Target::at_most(
            format!("Wrapped ÷ native: {work}"),
            ratio,
            most,
            "×",
        ));
    };
    println!("| Work | Native | Wrapped | Ratio |\n|---|--:|--:|--:|");

    let read = ("read_text_file", json!({"path": tree.join("0/0.txt")}));
    let search = ("search_files", json!({"path": tree, "pattern": "**/7.txt"}));
    let convert =
        json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let filesystem = || node(paths, "filesystem", &data, &tree);
    for (name, mut pair, call) in [
        ("Node", filesystem(), &read),
        ("CPython", python(paths, &data), &("convert_time", convert)),
    ] {
        let list = pair.medians(STARTS, |command| time_to(command, None))?;
        row(&format!("{name}, spawn to tool list"), list, "ms", 0.1);
        let result = pair.medians(STARTS, |command| time_to(command, Some(call)))?;
        row(&format!("{name}, spawn to first result"), result, "ms", 0.5);
    }
    for (work, call, count, most) in [
        ("CPU of a small read", &read, 2000, 2.0),
        ("CPU of `search_files` in 1,000 files", &search, 20, 4.0),
    ] {
        let cpu = filesystem().medians(ROUNDS, |command| cpu_of(command, call, count))?;
        row(work, cpu, "µs", most);
    }
    let memory = uncalled_memory(paths, scratch.path(), &tree)?;
    row(
        "Memory of ten uncalled servers in three windows",
        memory,
        "MiB",
        0.25,
    );
    Ok(targets)
}

fn plant(tree: &Path) -> Result<()> {
    for folder in (0..50).map(|n| tree.join(n.to_string())) {
        fs::create_dir_all(&folder)?;
        for n in 0..20 {
            fs::write(
                folder.join(format!("{n}.txt")),
                "A line of text.\n".repeat(64),
            )?;
        }
    }
    Ok(())
}

fn node(paths: &Paths, name: &str, data: &Path, tree: &Path) -> Pair {
    let made = paths.root.join("target/wrapped");
    let mut native = Command::new("node");
    native.arg(made.join(format!(
        "node/node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    )));
    let mut wrapped = paths.run(&made.join(format!("server-{name}.wasm")), data);
    wrapped.arg("--stdio");
    if name == "filesystem" {
        native.arg(tree);
        wrapped.arg("--dir").arg(tree).arg("--").arg(tree);
    }
    Pair(native, wrapped)
}

fn python(paths: &Paths, data: &Path) -> Pair {
    let made = paths.root.join("target/wrapped");
    let mut wrapped = paths.run(&made.join("mcp-server-time.wasm"), data);
    wrapped.arg("--stdio");
    Pair(
        Command::new(made.join("cpython/bin/mcp-server-time")),
        wrapped,
    )
}

impl Pair {
    /// The two take turns. A first turn, which is not counted, fills the caches and the store.
    fn medians(
        &mut self,
        rounds: usize,
        measure: impl Fn(&mut Command) -> Result<f64>,
    ) -> Result<[f64; 2]> {
        let round = |_| Ok([measure(&mut self.0)?, measure(&mut self.1)?]);
        let rounds = (0..=rounds).map(round).collect::<Result<Vec<_>>>()?;
        Ok([0, 1].map(|side| percentile(rounds[1..].iter().map(|it| it[side]), 50)))
    }
}

impl Running {
    /// Starts a server and lists its tools, as a client does.
    fn start(command: &mut Command) -> Result<Self> {
        let (server, stdin, stdout) = Server::spawn(command.stderr(Stdio::null()))?;
        let client = server.in_time(|| {
            let mut client = Client::initialize(Box::new(Pipes::new(stdin, stdout)))?;
            let listed = client.request("tools/list", json!({}))?;
            ensure!(listed["tools"][0].is_object(), "{command:?} has no tools");
            Ok(client)
        })?;
        Ok(Self { client, server })
    }

    fn call(&mut self, (tool, arguments): &(&str, Value), count: usize) -> Result<()> {
        self.server.in_time(|| {
            for _ in 0..count {
                let result = self.client.call_tool(tool, arguments.clone())?;
                ensure!(result["isError"] != true, "{tool} failed: {result}");
            }
            Ok(())
        })
    }

    fn end(self) -> Result<()> {
        drop(self.client);
        self.server.wait()
    }
}

/// In milliseconds, until the tool list or else the result of a call that follows it.
fn time_to(command: &mut Command, call: Option<&(&str, Value)>) -> Result<f64> {
    let began = Instant::now();
    let mut running = Running::start(command)?;
    if let Some(call) = call {
        running.call(call, 1)?;
    }
    let elapsed = began.elapsed();
    running.end()?;
    Ok(micros(elapsed) / 1e3)
}

/// In microseconds for each call, on all of the process's threads, after as many calls to warm up.
fn cpu_of(command: &mut Command, call: &(&str, Value), count: usize) -> Result<f64> {
    let mut running = Running::start(command)?;
    running.call(call, count)?;
    let before = running.server.cpu_time()?;
    running.call(call, count)?;
    let used = running.server.cpu_time()? - before;
    running.end()?;
    Ok(micros(used) / count as f64)
}

/// In MiB, with each shared page counted once.
fn uncalled_memory(paths: &Paths, scratch: &Path, tree: &Path) -> Result<[f64; 2]> {
    let mut pairs = Vec::new();
    for (name, copies) in TEN {
        for copy in 0..copies {
            let mut pair = node(paths, name, &scratch.join(format!("{name}-{copy}")), tree);
            Running::start(&mut pair.1)?.end()?;
            pairs.push(pair);
        }
    }
    let mut total = |side: fn(&mut Pair) -> &mut Command| -> Result<f64> {
        let mut all = Vec::new();
        for _ in 0..WINDOWS {
            for pair in &mut pairs {
                all.push(Running::start(side(pair))?);
            }
        }
        // Node gives back some of what it took to start.
        std::thread::sleep(Duration::from_secs(15));
        let bytes: Option<u64> = all.iter().map(|it| it.server.proportional_bytes()).sum();
        Ok(bytes.context("only Linux tells shared memory apart")? as f64 / f64::from(1 << 20))
    };
    Ok([total(|pair| &mut pair.0)?, total(|pair| &mut pair.1)?])
}
