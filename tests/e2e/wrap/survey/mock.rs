//! Every API that a surveyed server uses, on one port. The host takes it for a proxy, and a native
//! server is made to dial it whatever the address.

use std::{
    collections::BTreeMap,
    io, mem,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use serde::Deserialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    net::TcpListener,
    task::JoinSet,
};

use super::entry::Entry;
use crate::network::peer::{Authority, Line, header};

/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// How the request begins, as in `GET /users`.
    request: String,
    /// A text that the request must have, such as the secret that the service would ask for.
    has: String,
    status: Option<u16>,
    headers: BTreeMap<String, String>,
    /// A string is sent as it is, and anything else as JSON. A JSON-RPC answer gets its request's id.
    body: Value,
}

pub struct Mock {
    pub port: u16,
    shared: Arc<Shared>,
    _listening: JoinSet<()>,
}

struct Shared {
    authority: Authority,
    routes: BTreeMap<String, Vec<Route>>,
    requests: Mutex<Vec<String>>,
    answered: Mutex<Vec<String>>,
}

impl Mock {
    pub async fn start(entry: &Entry) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let names = entry.api.keys().cloned().chain(["localhost".into()]);
        let shared = Arc::new(Shared {
            authority: Authority::for_names(names.collect()),
            routes: entry.api.clone(),
            requests: Mutex::default(),
            answered: Mutex::default(),
        });
        let (mut listening, serving) = (JoinSet::new(), shared.clone());
        listening.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let line = Line(BufReader::new(Box::new(stream)));
                connections.spawn(serving.clone().serve(line));
            }
        });
        Self {
            port,
            shared,
            _listening: listening,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The certificate that a client must trust.
    pub fn authority_file(&self) -> PathBuf {
        self.shared.authority.file()
    }

    /// Every request so far, whole.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// The host, method and target of the requests that have found a route since the last call,
    /// sorted and each once.
    pub fn take_answered(&self) -> Vec<String> {
        let mut answered = mem::take(&mut *self.shared.answered.lock().unwrap());
        answered.sort();
        answered.dedup();
        answered
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, mut line: Line) -> io::Result<()> {
        while let Some(&first) = line.0.fill_buf().await?.first() {
            if first == TLS {
                line = line.secure(&self.authority).await?;
                continue;
            }
            let request = line.request().await;
            let response = if request.starts_with("CONNECT ") {
                "HTTP/1.1 200 Connection established\r\n\r\n".into()
            } else {
                self.answer(request)
            };
            line.0.write_all(response.as_bytes()).await?;
            line.0.flush().await?;
        }
        Ok(())
    }

    fn answer(&self, request: String) -> String {
        let host = header(&request, "host").unwrap_or_default();
        let host = host.trim_end_matches(":443");
        let (start, _) = request.split_once(" HTTP/").unwrap();
        let mut routes = self.routes.get(host).into_iter().flatten();
        let found = routes.find(|it| start.starts_with(&it.request) && request.contains(&it.has));
        let response = match found {
            Some(route) => {
                let answered = format!("{host} {start}");
                self.answered.lock().unwrap().push(answered);
                route.respond(&request)
            }
            None => "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n".into(),
        };
        self.requests.lock().unwrap().push(request);
        response
    }
}

impl Route {
    fn respond(&self, request: &str) -> String {
        let mut body = self.body.clone();
        if body.get("jsonrpc").is_some() {
            let (_, sent) = request.split_once("\r\n\r\n").unwrap();
            body["id"] = serde_json::from_str::<Value>(sent).unwrap()["id"].take();
        }
        let (kind, body) = match body {
            Value::Null => ("text/plain", String::new()),
            Value::String(text) => ("text/plain", text),
            other => ("application/json", other.to_string()),
        };
        let mut headers = BTreeMap::from([
            ("content-type".into(), kind.into()),
            ("content-length".into(), body.len().to_string()),
        ]);
        headers.extend(self.headers.clone());
        let mut head = format!("HTTP/1.1 {} Mock\r\n", self.status.unwrap_or(200));
        for (name, value) in headers {
            head += &format!("{name}: {value}\r\n");
        }
        format!("{head}\r\n{body}")
    }
}
