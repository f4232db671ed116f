//! A real Matrix homeserver on loopback, which contacts nobody, and its users.

use std::net::TcpListener;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Folder, Process, command, eventually, http_client, program};

pub struct Synapse {
    pub url: String,
    _process: Process,
    _folder: Folder,
}

impl Synapse {
    pub async fn start() -> Self {
        let folder = Folder::empty();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let unlimited = json!({"per_second": 10_000, "burst_count": 10_000});
        let log = json!({
            "version": 1,
            "handlers": {"stderr": {"class": "logging.StreamHandler"}},
            "root": {"level": "ERROR", "handlers": ["stderr"]},
        });
        let config = json!({
            "server_name": "localhost",
            "listeners": [{"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "media_store_path": folder.join("media"),
            "log_config": folder.write("log.yaml", log.to_string()),
            "signing_key": format!("ed25519 test {}", "A".repeat(43)),
            "macaroon_secret_key": "test",
            "report_stats": false,
            "federation_domain_whitelist": [],
            "send_federation": false,
            "trusted_key_servers": [],
            "url_preview_enabled": false,
            "presence": {"enabled": false},
            "enable_registration": true,
            "enable_registration_without_verification": true,
            "bcrypt_rounds": 4,
            "rc_message": unlimited,
            "rc_registration": unlimited,
            "rc_room_creation": unlimited,
            "rc_joins_per_room": unlimited,
            "rc_joins": {"local": unlimited},
            "rc_invites": {"per_room": unlimited, "per_user": unlimited, "per_issuer": unlimited},
        });
        let config = folder.write("homeserver.yaml", config.to_string());
        let mut process = Process::spawn(
            command(program("synapse"))
                .arg("-c")
                .arg(config)
                .current_dir(folder.path()),
        );
        let url = format!("http://127.0.0.1:{port}");
        eventually("Synapse to listen", async || {
            assert!(process.is_running(), "Synapse has ended");
            http_client()
                .get(format!("{url}/health"))
                .send()
                .await
                .is_ok()
        })
        .await;
        Self {
            url,
            _process: process,
            _folder: folder,
        }
    }

    pub async fn register(&self, name: &str) -> MatrixUser {
        let mut user = MatrixUser {
            id: String::new(),
            token: String::new(),
            url: self.url.clone(),
        };
        let form = json!({"username": name, "password": "test", "auth": {"type": "m.login.dummy"}});
        let account = answer(
            http_client()
                .post(user.address("register"))
                .body(form.to_string()),
        )
        .await;
        user.id = account["user_id"].as_str().unwrap().into();
        user.token = account["access_token"].as_str().unwrap().into();
        user
    }
}

pub struct MatrixUser {
    pub id: String,
    pub token: String,
    url: String,
}

async fn answer(request: RequestBuilder) -> Value {
    let response = request.send().await.unwrap();
    let (status, body) = (response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "Synapse answered {status}: {body}");
    serde_json::from_str(&body).unwrap()
}

impl MatrixUser {
    fn address(&self, path: &str) -> String {
        format!("{}/_matrix/client/v3/{path}", self.url)
    }

    pub async fn get(&self, path: &str) -> Value {
        answer(
            http_client()
                .get(self.address(path))
                .bearer_auth(&self.token),
        )
        .await
    }

    pub async fn write(&self, method: Method, path: &str, body: Value) -> Value {
        answer(
            http_client()
                .request(method, self.address(path))
                .bearer_auth(&self.token)
                .body(body.to_string()),
        )
        .await
    }

    pub async fn create_room(&self, options: Value) -> String {
        self.write(Method::POST, "createRoom", options).await["room_id"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn join(&self, room: &str) {
        self.write(Method::POST, &format!("join/{room}"), json!({}))
            .await;
    }

    /// Gives the event's id.
    pub async fn send(&self, room: &str, kind: &str, content: Value) -> String {
        self.write(Method::POST, &format!("rooms/{room}/send/{kind}"), content)
            .await["event_id"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn say(&self, room: &str, text: &str) -> String {
        self.send(
            room,
            "m.room.message",
            json!({"msgtype": "m.text", "body": text, "m.mentions": {}}),
        )
        .await
    }

    pub async fn latest_event(&self, room: &str) -> Value {
        self.get(&format!("rooms/{room}/messages?dir=b&limit=1"))
            .await["chunk"][0]
            .take()
    }

    /// Gives the `mxc://` address.
    pub async fn upload(&self, mime_type: &str, bytes: Vec<u8>) -> Value {
        let request = http_client()
            .post(format!("{}/_matrix/media/v3/upload", self.url))
            .bearer_auth(&self.token);
        answer(request.header("content-type", mime_type).body(bytes)).await["content_uri"].take()
    }

    pub async fn download(&self, address: &str) -> Vec<u8> {
        let url = address.replace(
            "mxc:/",
            &format!("{}/_matrix/client/v1/media/download", self.url),
        );
        super::get(&url, Some(&self.token))
            .await
            .bytes()
            .await
            .unwrap()
            .into()
    }
}
