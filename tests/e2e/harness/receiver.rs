//! A receiver of webhooks, which checks each with the `standardwebhooks` package. It is
//! `tests/clients/receiver.py`.

use std::path::PathBuf;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::{Folder, Process, checkout, command, in_time, program};

/// It can be stopped, and started again on the same port. What it has seen outlasts that.
pub struct Receiver {
    pub url: String,
    /// The URL without its path, which is also the rule that allows it.
    pub origin: String,
    folder: Folder,
    /// Stays bound and never listens, so that the port refuses connections while it is stopped.
    reserved: TcpSocket,
    running: Option<(Process, JoinHandle<()>)>,
    sender: UnboundedSender<Received>,
    seen: UnboundedReceiver<Received>,
}

/// One POST, and the status that it got. That is 401 if its signature was wrong.
#[derive(Debug, Deserialize)]
pub struct Received {
    pub status: u16,
    pub path: String,
    /// By their names in lower case.
    pub headers: Value,
    pub body: Value,
    /// The port that it came from.
    pub port: u16,
}

impl Received {
    #[track_caller]
    pub fn id(&self) -> &str {
        self.headers["webhook-id"].as_str().unwrap()
    }

    /// The text of its event's first block.
    #[track_caller]
    pub fn text(&self) -> &str {
        let text = self.body["data"]["content"][0]["text"].as_str();
        text.unwrap_or_else(|| panic!("no event with text: {self:?}"))
    }
}

impl Receiver {
    pub async fn start() -> Self {
        Self::start_in(Folder::empty(), "http").await
    }

    /// Serves TLS, as MCP Events demands. A host needs [`Self::authority`] in `SSL_CERT_FILE`.
    pub async fn start_tls() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = &mut params.distinguished_name;
        name.push(DnType::CommonName, "A receiver's authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let leaf = leaf.signed_by(&key, &issuer).unwrap();
        let folder = Folder::empty();
        folder.write("authority.pem", issuer.pem());
        folder.write("tls.pem", leaf.pem() + &key.serialize_pem());
        Self::start_in(folder, "https").await
    }

    async fn start_in(folder: Folder, scheme: &str) -> Self {
        let reserved = TcpSocket::new_v4().unwrap();
        reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Sharing is allowed only now, so that the port which was chosen is nobody else's.
        reserved.set_reuseaddr(true).unwrap();
        reserved.set_reuseport(true).unwrap();
        let origin = format!("{scheme}://{}", reserved.local_addr().unwrap());
        let (sender, seen) = unbounded_channel();
        let mut receiver = Self {
            url: format!("{origin}/events?key=private"),
            origin,
            folder,
            reserved,
            running: None,
            sender,
            seen,
        };
        receiver.replace_secret();
        receiver.answer(json!({"status": 200}));
        receiver.restart().await;
        receiver
    }

    pub fn authority(&self) -> PathBuf {
        self.folder.join("authority.pem")
    }

    pub fn secret(&self) -> String {
        self.folder.read("secret").trim().into()
    }

    /// The value of `--deliver-secret`.
    pub fn secret_source(&self) -> String {
        format!("file:{}", self.folder.join("secret").display())
    }

    /// The flags of `run` or `deploy` that deliver to it.
    pub fn flags(&self) -> [String; 2] {
        [
            format!("--deliver={}", self.url),
            format!("--deliver-secret={}", self.secret_source()),
        ]
    }

    /// The body of the API's `PUT …/delivery` that delivers to it.
    pub fn delivery(&self) -> Value {
        json!({"url": self.url, "secret": self.secret()})
    }

    /// From now on it takes only another secret.
    pub fn replace_secret(&self) {
        let earlier = std::fs::read(self.folder.join("secret")).unwrap_or_default();
        let bytes = Sha256::digest([&earlier, self.origin.as_bytes()].concat());
        self.replace("secret", &format!("whsec_{}\n", STANDARD.encode(bytes)));
    }

    /// Sets the `status`, and perhaps the `headers` and the `challenge`, of its answers from now on.
    pub fn answer(&self, answer: Value) {
        self.replace("answer.json", &answer.to_string());
    }

    /// A request that is under way must not read half of a file.
    fn replace(&self, name: &str, content: &str) {
        std::fs::rename(self.folder.write("new", content), self.folder.join(name)).unwrap();
    }

    /// `kill -9`.
    pub async fn stop(&mut self) {
        let (process, reader) = self.running.take().expect("it has been stopped already");
        process.signal(Signal::KILL);
        process.finish().await;
        reader.await.unwrap();
    }

    pub async fn restart(&mut self) {
        let mut python = command(program("mcp-python"));
        python
            .arg(checkout().join("tests/clients/receiver.py"))
            .arg(self.reserved.local_addr().unwrap().port().to_string())
            .arg(self.folder.path());
        let mut process = Process::spawn(&mut python);
        let mut lines = BufReader::new(process.take_stdout()).lines();
        if in_time("the receiver", lines.next_line())
            .await
            .unwrap()
            .is_none()
        {
            panic!("the receiver did not start: {:#?}", process.finish().await);
        }
        let sender = self.sender.clone();
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let _ = sender.send(serde_json::from_str(&line).unwrap());
            }
        });
        self.running = Some((process, reader));
    }

    /// The next POST, whatever it got.
    pub async fn next(&mut self) -> Received {
        in_time("a POST", self.seen.recv()).await.unwrap()
    }

    /// The next POST that it acknowledged and that carries an event.
    pub async fn accept(&mut self) -> Received {
        loop {
            let received = self.next().await;
            if received.status == 200 && received.body["data"].is_object() {
                return received;
            }
        }
    }

    /// The next event with this text. Others may come again after a crash, and are passed over.
    pub async fn accept_text(&mut self, text: &str) -> Received {
        loop {
            let received = self.accept().await;
            if received.text() == text {
                return received;
            }
        }
    }

    #[track_caller]
    pub fn assert_no_post(&mut self) {
        let received = self.seen.try_recv();
        assert!(received.is_err(), "unexpected: {received:?}");
    }
}
