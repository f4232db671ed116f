use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tempfile::TempDir;

use crate::server::{Server, free_ports, program};

const BUCKET: &str = "tests";
const KEY_ID: &str = "vivarium";
const PORTS: [&str; 8] = [
    "s3.port",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

/// SeaweedFS, with one bucket.
pub struct S3 {
    server: Server,
    endpoint: String,
    places: AtomicU32,
}

impl S3 {
    pub const SECRET: &str = "not-a-real-key";

    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<S3> = LazyLock::new(S3::start);
        &SHARED
    }

    fn start() -> Self {
        let (dir, ports) = (
            TempDir::with_prefix("vivarium-s3-").unwrap().keep(),
            free_ports::<8>(),
        );
        let keys = format!(
            r#"{{"accessKey": "{KEY_ID}", "secretKey": "{}"}}"#,
            Self::SECRET
        );
        let users = format!(
            r#"{{"identities": [{{"name": "tests", "credentials": [{keys}], "actions": ["Admin"]}}]}}"#
        );
        std::fs::write(dir.join("users.json"), users).unwrap();
        let server = Server::start(&dir, "TERM", |command| {
            // It reads credentials, settings and proxies from the environment.
            command
                .env_clear()
                .env("PATH", "/usr/bin:/bin")
                .env("HOME", &dir)
                .env("TMPDIR", &dir);
            command.arg(program("weed")).args([
                "server",
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
            ]);
            command.args([
                "-master.telemetry=false",
                "-master.peers=none",
                "-master.volumeSizeLimitMB=1024",
            ]);
            command.args([
                "-volume.max=32",
                "-volume.minFreeSpace=0",
                "-volume.preStopSeconds=0",
            ]);
            command.args([
                "-s3",
                "-s3.ip.bind=127.0.0.1",
                "-s3.config=users.json",
                "-s3.port.iceberg=0",
            ]);
            command.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
            command.args(
                PORTS
                    .iter()
                    .zip(ports)
                    .map(|(name, port)| format!("-{name}={port}")),
            );
        });
        let s3 = Self {
            server,
            endpoint: format!("http://127.0.0.1:{}", ports[0]),
            places: 0.into(),
        };
        // An administrator's first upload makes the bucket.
        s3.server.wait_until(|| {
            s3.ask(async |client| client.put(&"ready".into(), "yes".into()).await.is_ok())
        });
        s3
    }

    /// The URL of a new, empty prefix. It holds the endpoint and the keys, so a client looks for
    /// them nowhere else.
    pub fn place(&self) -> String {
        let (number, endpoint) = (self.places.fetch_add(1, Ordering::SeqCst), &self.endpoint);
        format!(
            "s3://{BUCKET}/{number}?endpoint={endpoint}&access_key_id={KEY_ID}&secret_access_key={}",
            Self::SECRET
        )
    }

    /// The keys of the objects in a place, but for installations' markers.
    pub fn blobs(&self, place: &str) -> Vec<String> {
        let prefix = place
            .split(['/', '?'])
            .nth(3)
            .expect("it is a URL from `place`")
            .into();
        let objects: Vec<_> = self
            .ask(async |client| client.list(Some(&prefix)).try_collect().await)
            .unwrap();
        let keys = objects
            .into_iter()
            .map(|object| object.location.to_string());
        keys.filter(|key| !key.ends_with("/vivarium-installation"))
            .collect()
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        self.ask(async |client| client.put(&key.into(), bytes.to_vec().into()).await)
            .unwrap();
    }

    /// On a thread of its own, since the caller's may be in a runtime.
    fn ask<T: Send>(&self, request: impl AsyncFnOnce(AmazonS3) -> T + Send) -> T {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let builder = AmazonS3Builder::new()
            .with_endpoint(&self.endpoint)
            .with_allow_http(true);
        let builder = builder
            .with_bucket_name(BUCKET)
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(Self::SECRET);
        let client = builder
            .with_retry(RetryConfig {
                max_retries: 0,
                ..RetryConfig::default()
            })
            .build()
            .unwrap();
        let run = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(request(client))
        };
        std::thread::scope(|threads| threads.spawn(run).join().unwrap())
    }
}
