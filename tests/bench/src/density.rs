//! Ten thousand idle deployments on one host: its memory, its CPU, and how soon one of them
//! answers.
//!
//! Each is the `reminders` plugin, whose background work is running, with an MCPL agent that has
//! granted it events. The plugins differ by a custom section, which is enough for each to be
//! compiled and loaded by itself.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::agent::Agent;
use crate::served::{DEPLOYMENTS_OF_A_TENANT, Estate, Served};
use crate::subject::{micros, percentile};
use crate::{Paths, Target};

const DEPLOYMENTS: usize = 10_000;
const PLUGINS: usize = 200;
const PLUGINS_OF_A_TENANT: usize = PLUGINS * DEPLOYMENTS_OF_A_TENANT / DEPLOYMENTS;
/// For the last writes to be made.
const SETTLING: Duration = Duration::from_secs(2);
/// The default `ping-interval`, so it holds one ping of each agent.
const IDLE: Duration = Duration::from_secs(50);
/// Odd, so that a tenant's plugins take turns.
const WAKE_EVERY: usize = 7;
const PAUSE: Duration = Duration::from_millis(1);
const MIB: f64 = (1 << 20) as f64;

pub fn measure(paths: &Paths) -> Result<Vec<Target>> {
    let most = getrlimit(Resource::Nofile).maximum;
    ensure!(
        most.is_none_or(|most| most > DEPLOYMENTS as u64 + 1000),
        "this needs `ulimit -Hn` above 11,000"
    );
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(DEPLOYMENTS as u64 + 1000),
            maximum: most,
        },
    )?;

    let (data, cache) = (
        tempfile::tempdir()?,
        paths.root.join("target/bench/density-cache"),
    );
    let host = Served::start(Served::command(paths, data.path()).env("VIVARIUM_CACHE", &cache))?;
    let plugin = fs::read(paths.plugins.join("reminders.wasm"))?;
    let plugins = |tenant| {
        (0..PLUGINS_OF_A_TENANT)
            .map(|index| marked(&plugin, tenant, index))
            .collect()
    };
    let estate = step("Compiling or loading", || {
        Estate::found(&host, "t", DEPLOYMENTS, plugins)
    })?;
    ensure!(
        estate.digests().collect::<HashSet<_>>().len() == PLUGINS,
        "the plugins are not distinct"
    );
    keep_compiled(&data.path().join("compiled"), &cache)?;
    step("Deploying", || estate.deploy(&host, 0..DEPLOYMENTS))?;
    let (_, when_alone) = memory(&host)?;
    let mut agents = step("Connecting", || {
        host.in_parallel(DEPLOYMENTS, |_, number| estate.agent(&host, number))
    })?;

    Agent::idle(&mut agents, SETTLING)?;
    let (before, since) = (host.server.cpu_time()?, Instant::now());
    Agent::idle(&mut agents, IDLE)?;
    let cpu = (host.server.cpu_time()? - before).div_duration_f64(since.elapsed()) * 100.0;
    let (resident, when_idle) = memory(&host)?;
    require_asleep(&host, &estate)?;

    let (mut used, mut firsts, mut others, mut awake) =
        (HashSet::new(), Vec::new(), Vec::new(), Vec::new());
    // The tenants take turns, since the host slows one that keeps it busy.
    let mut woken = Vec::from_iter(agents.iter_mut().enumerate().step_by(WAKE_EVERY));
    woken.sort_by_key(|(number, _)| number % DEPLOYMENTS_OF_A_TENANT);
    for (number, agent) in woken {
        if used.insert(estate.digest(number)) {
            &mut firsts
        } else {
            &mut others
        }
        .push(time_call(agent)?);
        awake.push(time_call(agent)?);
    }
    let wakes = [&firsts[..], &others].concat();

    println!(
        "\n| {DEPLOYMENTS} idle deployments of {PLUGINS} plugins, each with an agent | |\n|---|---|"
    );
    println!("| Resident memory before the agents connect | {when_alone} |");
    println!("| Resident memory | {when_idle} |");
    println!("| CPU over {IDLE:?} | {cpu:.2}% of one core |");
    for (what, times) in [
        ("Calls that wake one", &wakes),
        ("Of those, the first of each plugin", &firsts),
        ("The others", &others),
        ("Calls of one that is awake", &awake),
    ] {
        let [p50, p99] = [50, 99].map(|percent| percentile(times.iter().copied(), percent));
        println!(
            "| {what}: {} | {p50:.2} ms at p50, {p99:.2} ms at p99 |",
            times.len()
        );
    }
    println!(
        "| Resident memory then, with every plugin used and the instances alive | {} |",
        memory(&host)?.1
    );
    Ok(vec![
        Target::at_most("10,000 idle deployments: memory", resident, 500.0, " MiB"),
        Target::at_most("10,000 idle deployments: CPU", cpu, 1.0, "%"),
        Target::at_most(
            "Waking one of them, at p99",
            percentile(wakes.into_iter(), 99),
            2.0,
            " ms",
        ),
    ])
}

/// In milliseconds, on a host that has just had nothing to do.
fn time_call(agent: &mut Agent) -> Result<f64> {
    thread::sleep(PAUSE);
    let sent = Instant::now();
    let listed = agent.call("list_reminders", json!({}))?;
    let took = sent.elapsed();
    ensure!(
        listed.contains(r#""reminders":[]"#),
        "a deployment listed {listed}"
    );
    Ok(micros(took) / 1000.0)
}

/// In mebibytes, and in words.
fn memory(host: &Served) -> Result<(f64, String)> {
    let resident = host.server.resident_bytes()? as f64 / MIB;
    let private = host
        .server
        .private_bytes()
        .map_or(f64::NAN, |bytes| bytes as f64 / MIB);
    Ok((
        resident,
        format!("{resident:.0} MiB, of which no file backs {private:.0} MiB"),
    ))
}

fn step<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    work()
        .with_context(|| what.to_owned())
        .inspect(|_| eprintln!("{what} took {:.1?}", started.elapsed()))
}

/// With a custom section, whose name is all that it holds.
fn marked(plugin: &[u8], tenant: usize, index: usize) -> Vec<u8> {
    let name = format!("copy-{tenant}-{index}");
    [
        plugin,
        &[0, name.len() as u8 + 1, name.len() as u8],
        name.as_bytes(),
    ]
    .concat()
}

/// A host compiles into each tenant's folder, but reads its cache too. So the next run need compile
/// nothing.
fn keep_compiled(compiled: &Path, cache: &Path) -> Result<()> {
    let tenants = fs::read_dir(compiled).into_iter().flatten().flatten();
    let files = Vec::from_iter(
        tenants
            .flat_map(|tenant| fs::read_dir(tenant.path()))
            .flatten()
            .flatten(),
    );
    if files.len() == PLUGINS && cache.exists() {
        fs::remove_dir_all(cache)?;
    }
    fs::create_dir_all(cache)?;
    files
        .iter()
        .try_for_each(|file| Ok(fs::copy(file.path(), cache.join(file.file_name())).map(drop)?))
}

/// Every agent must still be there, and no instance.
fn require_asleep(host: &Served, estate: &Estate) -> Result<()> {
    let mut admin = host.admin()?;
    estate.tenants().try_for_each(|tenant| {
        let quotas = admin.get(&format!("tenants/{tenant}/quotas"))?;
        let used = |name: &str| {
            quotas
                .as_array()?
                .iter()
                .find(|quota| quota["name"] == name)?["used"]
                .as_u64()
        };
        let is_asleep = used("instances") == Some(0)
            && used("connections") == Some(DEPLOYMENTS_OF_A_TENANT as u64);
        ensure!(
            is_asleep,
            "{tenant} is not idle with all its agents: {quotas}"
        );
        Ok(())
    })
}
