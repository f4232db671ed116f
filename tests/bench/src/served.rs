//! `vivarium serve` with its defaults, and its admin API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::Paths;
use crate::agent::Agent;
use crate::server::Server;

/// The default quota.
pub const DEPLOYMENTS_OF_A_TENANT: usize = 100;
const PATIENCE: Duration = Duration::from_secs(180);
const WORKERS: usize = 8;

pub struct Served {
    pub server: Server,
    pub address: String,
    pub admin_token: String,
}

impl Served {
    pub fn command(paths: &Paths, data: &Path) -> Command {
        let mut command = Command::new(&paths.vivarium);
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--json", "--data"])
            .arg(data);
        command.env("VIVARIUM_LOG", "warn").current_dir(data);
        command
    }

    pub fn start(command: &mut Command) -> Result<Self> {
        let (server, _, stdout) = Server::spawn(command)?;
        let line = server.in_time(|| {
            Ok(BufReader::new(stdout)
                .lines()
                .next()
                .context("the host did not start")??)
        })?;
        let line: Value = serde_json::from_str(&line)?;
        let address = text(&line, "url")?.trim_start_matches("http://").into();
        Ok(Self {
            server,
            address,
            admin_token: text(&line, "admin_token")?,
        })
    }

    fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(&self.address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// `place` is `TENANT/NAME`.
    pub fn agent(&self, place: &str, token: &str) -> Result<Agent> {
        Agent::join(
            self.connect()?,
            &format!("ws://{}/t/{place}", self.address),
            token,
        )
    }

    pub fn admin(&self) -> Result<Admin<'_>> {
        Ok(Admin {
            host: self,
            connection: BufReader::new(self.connect()?),
        })
    }

    /// Does the jobs a few at a time, and gives their results in order.
    pub fn in_parallel<T: Send>(
        &self,
        jobs: usize,
        job: impl Fn(&mut Admin, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut admin = self.admin()?;
            let own = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .take_while(|index| *index < jobs);
            own.map(|index| Ok((index, job(&mut admin, index)?)))
                .collect::<Result<Vec<_>>>()
        };
        let mut done = Vec::new();
        thread::scope(|scope| {
            for worker in Vec::from_iter((0..WORKERS.min(jobs)).map(|_| scope.spawn(work))) {
                done.extend(worker.join().map_err(|_| anyhow!("a worker panicked"))??);
            }
            anyhow::Ok(())
        })?;
        done.sort_by_key(|(index, _)| *index);
        Ok(done.into_iter().map(|(_, result)| result).collect())
    }
}

/// One connection to the admin API.
pub struct Admin<'a> {
    host: &'a Served,
    connection: BufReader<TcpStream>,
}

impl Admin<'_> {
    /// Gives a token for its agents.
    pub fn create_tenant(&mut self, name: &str, ceiling: &Value) -> Result<String> {
        self.send(
            "POST",
            "tenants",
            &json!({"name": name, "ceiling": ceiling}),
        )?;
        text(
            &self.send(
                "POST",
                &format!("tenants/{name}/tokens"),
                &json!({"name": "agents"}),
            )?,
            "token",
        )
    }

    /// Gives its digest, once it has compiled.
    pub fn upload(&mut self, tenant: &str, plugin: &[u8]) -> Result<String> {
        text(
            &self.request(
                "POST",
                &format!("tenants/{tenant}/plugins"),
                "application/wasm",
                plugin,
            )?,
            "digest",
        )
    }

    pub fn deploy(&mut self, place: &str, digest: &str, policy: &Value) -> Result<()> {
        let path = format!("tenants/{}", place.replace('/', "/deployments/"));
        let view = self.send("PUT", &path, &json!({"plugin": digest, "policy": policy}))?;
        ensure!(view["health"] != "stopped", "{place} did not start: {view}");
        Ok(())
    }

    pub fn deliver(&mut self, place: &str, delivery: &Value) -> Result<()> {
        let path = format!("tenants/{}/delivery", place.replace('/', "/deployments/"));
        self.send("PUT", &path, delivery).map(drop)
    }

    pub fn get(&mut self, path: &str) -> Result<Value> {
        self.request("GET", path, "application/json", &[])
    }

    fn send(&mut self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.request(
            method,
            path,
            "application/json",
            body.to_string().as_bytes(),
        )
    }

    fn request(&mut self, method: &str, path: &str, kind: &str, body: &[u8]) -> Result<Value> {
        let (
            Served {
                address,
                admin_token,
                ..
            },
            length,
        ) = (self.host, body.len());
        let head = format!(
            "{method} /api/{path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {admin_token}\r\n\
             Content-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        );
        self.connection
            .get_mut()
            .write_all(&[head.as_bytes(), body].concat())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(
                self.connection.read_line(&mut head)? > 0,
                "the host closed a connection to its API"
            );
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .context("no length")?;
        let mut answer = vec![0; length.parse()?];
        self.connection.read_exact(&mut answer)?;
        ensure!(
            head.starts_with("HTTP/1.1 200"),
            "{method} {path} got {}",
            String::from_utf8_lossy(&answer)
        );
        Ok(serde_json::from_slice(&answer)?)
    }
}

fn text(value: &Value, member: &str) -> Result<String> {
    value[member]
        .as_str()
        .map(String::from)
        .with_context(|| format!("no `{member}` in {value}"))
}

/// Tenants with the default quotas, each with the same number of plugins, and numbered places for
/// deployments.
pub struct Estate {
    prefix: &'static str,
    /// For each tenant, its agents' token and its plugins' digests.
    tenants: Vec<(String, Vec<String>)>,
}

impl Estate {
    /// `plugins` gives the files of the tenant with a number.
    pub fn found(
        host: &Served,
        prefix: &'static str,
        deployments: usize,
        plugins: impl Fn(usize) -> Vec<Vec<u8>> + Sync,
    ) -> Result<Self> {
        let tenants = host.in_parallel(
            deployments.div_ceil(DEPLOYMENTS_OF_A_TENANT),
            |admin, index| {
                let name = format!("{prefix}{index}");
                let token = admin.create_tenant(&name, &json!({}))?;
                Ok((
                    token,
                    plugins(index)
                        .iter()
                        .map(|plugin| admin.upload(&name, plugin))
                        .collect::<Result<_>>()?,
                ))
            },
        )?;
        Ok(Self { prefix, tenants })
    }

    pub fn digests(&self) -> impl Iterator<Item = &String> {
        self.tenants.iter().flat_map(|(_, digests)| digests)
    }

    pub fn tenants(&self) -> impl Iterator<Item = String> {
        (0..self.tenants.len()).map(|index| format!("{}{index}", self.prefix))
    }

    /// Of the plugin that a deployment runs.
    pub fn digest(&self, number: usize) -> &str {
        let (_, digests) = &self.tenants[number / DEPLOYMENTS_OF_A_TENANT];
        &digests[number % digests.len()]
    }

    fn place(&self, number: usize) -> String {
        format!(
            "{}{}/d{number}",
            self.prefix,
            number / DEPLOYMENTS_OF_A_TENANT
        )
    }

    pub fn deploy(&self, host: &Served, numbers: std::ops::Range<usize>) -> Result<()> {
        let deployed = host.in_parallel(numbers.len(), |admin, index| {
            let number = numbers.start + index;
            admin.deploy(&self.place(number), self.digest(number), &json!({}))
        });
        deployed.map(drop)
    }

    pub fn agent(&self, host: &Served, number: usize) -> Result<Agent> {
        host.agent(
            &self.place(number),
            &self.tenants[number / DEPLOYMENTS_OF_A_TENANT].0,
        )
    }
}
