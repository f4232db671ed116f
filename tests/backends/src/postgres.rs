use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use crate::server::{Server, free_ports, program};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const SETTINGS: [&str; 5] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=500",
    "fsync=off",
    "shared_buffers=64MB",
];

pub struct Postgres {
    server: Mutex<Option<Server>>,
    dir: TempDir,
    port: u16,
    settings: Vec<String>,
    databases: AtomicU32,
}

impl Postgres {
    pub const PASSWORD: &str = "only-for-tests";

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// A server for a test that will stop it.
    pub fn start() -> Self {
        Self::start_with(&[], &[])
    }

    /// With more settings, such as `fsync=on`, and more files in its data folder, by name and text.
    pub fn start_with(settings: &[&str], files: &[(&str, &str)]) -> Self {
        let dir = TempDir::with_prefix("vivarium-postgres-").unwrap();
        give_away(dir.path());
        let write = |path: PathBuf, text| {
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
                .unwrap();
            give_away(&path);
        };
        write(dir.path().join("password"), Self::PASSWORD);
        let mut initdb = Command::new(program("initdb"));
        initdb.args([
            "--pgdata=data",
            "--username=vivarium",
            "--pwfile=password",
            "--auth=scram-sha-256",
        ]);
        output(unprivileged(
            initdb
                .args(["--encoding=UTF8", "--no-locale", "--no-sync"])
                .current_dir(&dir),
        ));
        files
            .iter()
            .for_each(|(name, text)| write(dir.path().join("data").join(name), text));

        let ([port], settings) = (
            free_ports(),
            SETTINGS
                .iter()
                .chain(settings)
                .map(|text| format!("--{text}"))
                .collect(),
        );
        let postgres = Self {
            server: Mutex::default(),
            dir,
            port,
            settings,
            databases: 0.into(),
        };
        postgres.resume();
        postgres
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL of a new, empty database.
    pub fn database(&self) -> String {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::SeqCst));
        self.psql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }

    fn url(&self, database: &str) -> String {
        format!(
            "postgres://vivarium:{}@127.0.0.1:{}/{database}",
            Self::PASSWORD,
            self.port
        )
    }

    /// The rows, a line each, with `|` between columns.
    pub fn psql(&self, url: &str, sql: &str) -> String {
        let mut psql = Command::new(beside_initdb("psql"));
        output(
            psql.args(["-XAtq", "-c", sql, url])
                .env("PGOPTIONS", "-c search_path=vivarium"),
        )
    }

    /// `psql`, set to connect to a URL and do nothing.
    pub fn probe(url: &str) -> Command {
        let mut psql = Command::new(beside_initdb("psql"));
        psql.args(["-Xwq", "-c", "", url]);
        psql
    }

    /// A script that makes the database again, on any version of PostgreSQL that Vivarium takes.
    pub fn dump(&self, url: &str) -> String {
        let script =
            output(Command::new(beside_initdb("pg_dump")).args(["--no-owner", "--inserts", url]));
        let is_portable = |line: &&str| {
            !["--", "\\", "SET transaction_timeout"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        script
            .lines()
            .filter(is_portable)
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn load(&self, url: &str, script: &Path) {
        output(
            Command::new(beside_initdb("psql"))
                .args(["-Xq", "--set=ON_ERROR_STOP=1", url, "-f"])
                .arg(script),
        );
    }

    /// Ends it at once, as a crash does.
    pub fn stop(&self) {
        self.server
            .lock()
            .unwrap()
            .take()
            .expect("it is running")
            .stop("QUIT");
    }

    /// Starts it on the same port and files, and waits until it takes connections.
    pub fn resume(&self) {
        let port = format!("--port={}", self.port);
        let server = Server::start(self.dir.path(), "QUIT", |command| {
            unprivileged(
                command
                    .arg(beside_initdb("postgres"))
                    .args(["-D", "data", &port])
                    .args(&self.settings),
            );
        });
        let mut ask = Command::new(beside_initdb("pg_isready"));
        ask.args(["--quiet", "--dbname", &self.url("postgres")]);
        server.wait_until(|| ask.status().unwrap().success());
        *self.server.lock().unwrap() = Some(server);
    }

    pub fn restart(&self) {
        self.stop();
        self.resume();
    }
}

fn beside_initdb(name: &str) -> PathBuf {
    program("initdb")
        .canonicalize()
        .unwrap()
        .with_file_name(name)
}

fn unprivileged(command: &mut Command) -> &mut Command {
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY)
    } else {
        command
    }
}

fn give_away(path: &Path) {
    if rustix::process::geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
