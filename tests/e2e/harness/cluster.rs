//! Hosts on one PostgreSQL database and one S3 prefix, behind an nginx that runs
//! `deploy/nginx.conf`.
//!
//! Hosts are numbered from 0. Each has a data folder, a port and a machine name of its own, which a
//! restart keeps. They share compiled code, only to save time.

use std::sync::Arc;

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use vivarium_backends::{Nginx, Postgres, S3, free_ports};

use super::{Agent, Finished, Folder, Serve, Served, checkout, eventually};

/// The names that `deploy/nginx.conf` gives the hosts' machines.
pub const MACHINES: [&str; 3] = ["machine-1", "machine-2", "machine-3"];

pub struct Cluster {
    /// The balancer's origin.
    pub url: String,
    pub database: String,
    pub blobs: String,
    set_ups: Vec<Serve>,
    hosts: Vec<Option<Served>>,
    ports: [u16; 3],
    nginx: Nginx,
    own_postgres: Option<Arc<Postgres>>,
    _key: Folder,
}

impl Cluster {
    /// Up to three hosts, with the tenant `acme`, on the server that all tests share.
    pub async fn start(hosts: usize) -> Self {
        Self::start_with(hosts, None, |serve| serve).await
    }

    /// The same on a server that syncs its commits, and that the test may stop.
    pub async fn with_own_postgres(hosts: usize) -> Self {
        Self::start_with(
            hosts,
            Some(Postgres::start_with(&["fsync=on"], &[])),
            |serve| serve,
        )
        .await
    }

    /// `adjust` changes every host's set-up.
    pub async fn start_with(
        hosts: usize,
        postgres: Option<Postgres>,
        adjust: impl Fn(Serve) -> Serve,
    ) -> Self {
        let (database, blobs) = (
            postgres
                .as_ref()
                .unwrap_or_else(|| Postgres::shared())
                .database(),
            S3::shared().place(),
        );
        let [front, ports @ ..] = free_ports::<4>();
        let mut site = std::fs::read_to_string(checkout().join("deploy/nginx.conf")).unwrap();
        for (shipped, port) in (7340..).zip([front].iter().chain(&ports)) {
            site = site.replace(
                &format!("127.0.0.1:{shipped}"),
                &format!("127.0.0.1:{port}"),
            );
        }
        let (url, key) = (format!("http://127.0.0.1:{front}"), Folder::empty());
        std::fs::create_dir(key.join("compiled")).unwrap();
        let set_up = |index: usize| {
            let serve = Serve::fresh().listen(&format!("127.0.0.1:{}", ports[index]));
            std::fs::create_dir(serve.data()).unwrap();
            std::os::unix::fs::symlink(key.join("compiled"), serve.data().join("compiled"))
                .unwrap();
            let serve = serve.flags(&[
                "--public-origin",
                &url,
                "--key-file",
                key.join("key").to_str().unwrap(),
            ]);
            let serve = serve
                .env("VIVARIUM_DATABASE", &database)
                .env("VIVARIUM_BLOBS", &blobs);
            adjust(serve.env("VIVARIUM_MACHINE", MACHINES[index]))
        };
        let set_ups = (0..hosts).map(set_up).collect();
        let (nginx, own_postgres) = (Nginx::start(&site, front), postgres.map(Arc::new));
        let mut cluster = Self {
            url,
            database,
            blobs,
            set_ups,
            hosts: Vec::new(),
            ports,
            nginx,
            own_postgres,
            _key: key,
        };
        cluster.hosts =
            join_all((0..hosts).map(async |index| Some(cluster.launch(index).await))).await;
        cluster.host(0).tenant("acme", json!({})).await;
        cluster
    }

    async fn launch(&self, index: usize) -> Served {
        Served {
            url: format!("http://{}", self.address(index)),
            ..self.set_ups[index].start().await
        }
    }

    pub fn address(&self, index: usize) -> String {
        format!("127.0.0.1:{}", self.ports[index])
    }

    /// Its methods go to it directly, not through the balancer.
    #[track_caller]
    pub fn host(&self, index: usize) -> &Served {
        self.hosts[index].as_ref().expect("that host has ended")
    }

    /// Those that have not ended.
    pub fn hosts(&self) -> impl Iterator<Item = &Served> {
        self.hosts.iter().flatten()
    }

    /// Their numbers.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.hosts.len()).filter(|index| self.hosts[*index].is_some())
    }

    /// Deploys a plugin from `target/plugins`, and waits until every host has it ready.
    pub async fn deploy(&self, place: &str, name: &str, policy: Value) {
        self.hosts()
            .next()
            .unwrap()
            .deploy(place, name, policy)
            .await;
        for host in self.hosts() {
            eventually("every host to have the deployment", async || {
                let (_, view) = host
                    .ask(
                        &host.admin_token,
                        Method::GET,
                        &Served::path(place),
                        Value::Null,
                    )
                    .await;
                view["health"] == "running"
            })
            .await;
        }
    }

    /// A caller's token for `acme`, once every host knows it.
    pub async fn token(&self, name: &str) -> String {
        let token = self
            .hosts()
            .next()
            .unwrap()
            .token("acme", json!({"name": name}))
            .await;
        for host in self.hosts() {
            let is_known = async || {
                host.ask(&token, Method::GET, "tenants/acme/deployments", Value::Null)
                    .await
                    .0
                    == 200
            };
            eventually("every host to know the token", is_known).await;
        }
        token
    }

    /// A deployment's address at the balancer.
    pub fn http(&self, place: &str) -> String {
        format!("{}/t/{place}", self.url)
    }

    /// Opens a WebSocket through the balancer and sends nothing yet, or gives the status of the
    /// refusal.
    pub async fn dial(&self, place: &str, token: &str) -> Result<Agent, u16> {
        Agent::dial(
            &format!(
                "{}?token={token}",
                self.http(place).replacen("http", "ws", 1)
            ),
            &[],
        )
        .await
    }

    /// Such as `STOP` and `CONT`.
    pub fn signal(&self, index: usize, signal: Signal) {
        self.host(index).process.signal(signal);
    }

    /// Signals a host, with `KILL` or `TERM`, and waits for its end.
    pub async fn stop(&mut self, index: usize, signal: Signal) -> Finished {
        self.signal(index, signal);
        self.hosts[index].take().unwrap().process.finish().await
    }

    /// Starts a host that has ended.
    pub async fn restart(&mut self, index: usize) {
        self.hosts[index] = Some(self.launch(index).await);
    }

    pub fn postgres(&self) -> &Postgres {
        self.own_postgres
            .as_deref()
            .unwrap_or_else(|| Postgres::shared())
    }

    /// Runs `Postgres::stop`, `resume` or `restart` without holding up the test's other work.
    pub async fn with_postgres(&self, act: fn(&Postgres)) {
        let postgres = self
            .own_postgres
            .clone()
            .expect("other tests use that server");
        tokio::task::spawn_blocking(move || act(&postgres))
            .await
            .unwrap();
    }

    /// The rows, a line each, with `|` between columns.
    pub fn sql(&self, query: &str) -> String {
        self.postgres().psql(&self.database, query)
    }

    /// How many of the finished requests whose log line has `text` each host answered with success.
    pub fn served(&self, text: &str) -> [usize; 3] {
        let log = self.nginx.log("vivarium.log");
        let answered_by = |line: &str, address: &str| {
            // A line ends with the hosts that were tried, and then their statuses.
            let [_, statuses, _, hosts, ..] = line.rsplit('"').collect::<Vec<_>>()[..] else {
                return false;
            };
            hosts.ends_with(address)
                && statuses
                    .rsplit(' ')
                    .next()
                    .is_some_and(|last| last.starts_with(['1', '2']))
        };
        [0, 1, 2].map(|index| {
            log.lines()
                .filter(|line| line.contains(text) && answered_by(line, &self.address(index)))
                .count()
        })
    }
}
