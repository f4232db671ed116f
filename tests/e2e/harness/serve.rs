//! `vivarium serve`, and its admin API.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::{
    Agent, Folder, LATEST_HANDSHAKE, Process, User, http_client, in_time, plugin, vivarium,
};

/// A command line and a fresh home folder. Every host started from it, or from a clone, shares its
/// data.
#[derive(Clone)]
pub struct Serve {
    pub home: Arc<Folder>,
    listen: String,
    flags: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl Serve {
    pub fn fresh() -> Self {
        Self {
            home: Arc::new(Folder::empty()),
            listen: "127.0.0.1:0".into(),
            flags: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Writes `etc/vivarium.toml`. The command runs somewhere else, so that paths can only be
    /// relative to the file.
    pub fn config(self, text: &str) -> Self {
        let file = self.home.write("etc/vivarium.toml", text);
        self.flags(&["--config", file.to_str().unwrap()])
    }

    pub fn listen(self, address: &str) -> Self {
        Self {
            listen: address.into(),
            ..self
        }
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(OsString::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    pub fn command(&self) -> Command {
        let mut command = vivarium(&["serve", "--listen", &self.listen, "--json"]);
        command
            .arg("--data")
            .arg(self.data())
            .args(&self.flags)
            .envs(self.env.clone());
        command
    }

    pub async fn start(&self) -> Served {
        self.start_as(self.command()).await
    }

    /// `command` runs [`Self::command`] in some way of its own.
    pub async fn start_as(&self, mut command: Command) -> Served {
        let mut process = Process::spawn(&mut command);
        let line = in_time(
            "the host's address",
            BufReader::new(process.take_stdout()).lines().next_line(),
        )
        .await;
        let Some(line) = line.unwrap() else {
            panic!("the host did not start: {:#?}", process.finish().await)
        };
        let line: Value = serde_json::from_str(&line).unwrap();
        let member = |name: &str| line[name].as_str().unwrap().to_owned();
        Served {
            url: member("url"),
            admin_token: member("admin_token"),
            process,
            serve: self.clone(),
        }
    }
}

pub struct Served {
    pub url: String,
    pub admin_token: String,
    pub process: Process,
    pub serve: Serve,
}

/// A deployment's place is `TENANT/NAME`, and an API path starts after `/api/`.
impl Served {
    /// The status, and the body or null.
    pub async fn ask(&self, token: &str, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request = http_client()
            .request(method, format!("{}/api/{path}", self.url))
            .bearer_auth(token);
        let request = if body.is_null() {
            request
        } else {
            request.json(&body)
        };
        let response = in_time("the admin API", request.send()).await.unwrap();
        (
            response.status().as_u16(),
            response.json().await.unwrap_or_default(),
        )
    }

    /// As the operator, and it must succeed.
    pub async fn api(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, body) = self.ask(&self.admin_token, method, path, body).await;
        assert!(status < 300, "{path}: {status} {body}");
        body
    }

    pub async fn get(&self, path: &str) -> Value {
        self.api(Method::GET, path, Value::Null).await
    }

    pub async fn tenant(&self, name: &str, ceiling: Value) {
        self.api(
            Method::POST,
            "tenants",
            json!({"name": name, "ceiling": ceiling}),
        )
        .await;
    }

    /// `new` has at least a name. Gives the token's text.
    pub async fn token(&self, tenant: &str, new: Value) -> String {
        self.api(Method::POST, &format!("tenants/{tenant}/tokens"), new)
            .await["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Gives the digest.
    pub async fn upload(&self, tenant: &str, file: &Path) -> String {
        let request = http_client().post(format!("{}/api/tenants/{tenant}/plugins", self.url));
        let request = request
            .bearer_auth(&self.admin_token)
            .body(std::fs::read(file).unwrap());
        let answer: Value = in_time("an upload", request.send())
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        answer["digest"]
            .as_str()
            .unwrap_or_else(|| panic!("{answer}"))
            .into()
    }

    /// Deploys a plugin from `target/plugins`.
    pub async fn deploy(&self, place: &str, name: &str, policy: Value) -> Value {
        let digest = self
            .upload(place.split('/').next().unwrap(), &plugin(name))
            .await;
        self.api(
            Method::PUT,
            &Self::path(place),
            json!({"plugin": digest, "policy": policy}),
        )
        .await
    }

    /// Deploys a guest with a manifest that takes any variable.
    pub async fn deploy_open(&self, place: &str, guest: &str, policy: Value) {
        let user = User::fresh();
        let file = user.build("open.wasm", guest, |manifest, _| {
            manifest.insert_str(0, "open = true\n")
        });
        let digest = self.upload(place.split('/').next().unwrap(), &file).await;
        self.api(
            Method::PUT,
            &Self::path(place),
            json!({"plugin": digest, "policy": policy}),
        )
        .await;
    }

    /// A deployment's path in the API.
    pub fn path(place: &str) -> String {
        format!("tenants/{}", place.replacen('/', "/deployments/", 1))
    }

    pub fn http(&self, place: &str) -> String {
        format!("{}/t/{place}", self.url)
    }

    /// Opens a WebSocket and sends nothing yet, or gives the status of the refusal.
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

    /// A plain MCP session.
    pub async fn client(&self, place: &str, token: &str) -> Agent {
        let mut agent = self
            .dial(place, token)
            .await
            .expect("the upgrade was refused");
        agent.initialize(LATEST_HANDSHAKE).await;
        agent
    }

    /// An MCPL agent that has enabled these feature sets.
    pub async fn agent(&self, place: &str, token: &str, enabled: &[&str]) -> Agent {
        self.dial(place, token)
            .await
            .expect("the upgrade was refused")
            .join(enabled)
            .await
    }

    /// A `vivarium` command that reaches this host as the operator.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = vivarium(args);
        command
            .env("VIVARIUM_URL", &self.url)
            .env("VIVARIUM_TOKEN", &self.admin_token);
        command
    }

    /// Gives back the set-up, to start again on the same data.
    pub async fn stop(self, signal: Signal) -> Serve {
        self.process.signal(signal);
        self.process.finish().await;
        self.serve
    }
}
