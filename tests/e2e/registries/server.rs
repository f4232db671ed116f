//! The CNCF's registry, which Debian packages as `docker-registry`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{INDEX_TYPE, MANIFEST_TYPE, descriptor, digest};
use crate::harness::{Folder, Process, User, command, http_client, program};

pub const PASSWORD: &str = "open-sesame";
/// The user `reader`, with that password under bcrypt.
const HTPASSWD: &str = "reader:$2b$04$MhcglPPNgImZm2izbPQ6Lu26.9HPVerzhpzceUH5Y.BJXRqsZpKnS\n";

pub struct Registry {
    process: Process,
    folder: Folder,
    /// `127.0.0.1:PORT`.
    pub address: String,
}

impl Registry {
    pub async fn public() -> Self {
        Self::start(false).await
    }

    pub async fn private() -> Self {
        Self::start(true).await
    }

    async fn start(is_private: bool) -> Self {
        let folder = Folder::empty();
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "info", "formatter": "text", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": folder.path()}},
            "http": {"addr": "127.0.0.1:0", "relativeurls": true},
        });
        if is_private {
            config["auth"] =
                json!({"htpasswd": {"realm": "test", "path": folder.write("htpasswd", HTPASSWD)}});
        }
        let config = folder.write("config.yml", config.to_string());
        let mut serve = command(program("docker-registry"));
        let process = Process::spawn(
            serve
                .arg("serve")
                .arg(config)
                .env("OTEL_TRACES_EXPORTER", "none"),
        );
        process.wait_for_log("listening on ").await;
        let log = process.log();
        let address = log
            .split("listening on ")
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .into();
        Self {
            process,
            folder,
            address,
        }
    }

    pub fn reference(&self, rest: &str) -> String {
        format!("oci://{}/{rest}", self.address)
    }

    /// Pushes this version of the counter, and gives the pinned reference.
    pub async fn publish(&self, user: &User, version: &str, rest: &str) -> String {
        user.build_counter("built.wasm", version);
        user.run(&["push", "built.wasm", &self.reference(rest)])
            .await
            .success()
            .trim()
            .into()
    }

    pub async fn get(&self, path: &str) -> Value {
        let request = http_client().get(format!("http://{}/v2/{path}", self.address));
        let response = request
            .header("accept", format!("{MANIFEST_TYPE}, {INDEX_TYPE}"))
            .send()
            .await
            .unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn put_blob(&self, repository: &str, media_type: &str, bytes: &[u8]) -> Value {
        let start = http_client().post(format!(
            "http://{}/v2/{repository}/blobs/uploads/",
            self.address
        ));
        let location = start.send().await.unwrap().headers()["location"]
            .to_str()
            .unwrap()
            .to_owned();
        let upload = http_client().put(format!(
            "http://{}{location}&digest={}",
            self.address,
            digest(bytes)
        ));
        upload
            .body(bytes.to_vec())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        descriptor(media_type, bytes)
    }

    pub async fn put_manifest(&self, repository: &str, tag: &str, text: &str) {
        let manifest: Value = serde_json::from_str(text).unwrap();
        let request = http_client().put(format!(
            "http://{}/v2/{repository}/manifests/{tag}",
            self.address
        ));
        let request = request.header("content-type", manifest["mediaType"].as_str().unwrap());
        request
            .body(text.to_owned())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    /// Where it keeps a blob or a manifest.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hex = digest.rsplit(':').next().unwrap();
        self.folder.join(&format!(
            "docker/registry/v2/blobs/sha256/{}/{hex}/data",
            &hex[..2]
        ))
    }

    pub async fn stop(self) {
        self.process.signal(rustix::process::Signal::KILL);
        self.process.finish().await;
    }
}
