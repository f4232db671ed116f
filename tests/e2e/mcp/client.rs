//! One client for every revision and transport, so that a test is written once.

mod messages;

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::JoinHandle,
};

pub use self::messages::{forward, post, stateless, tool_call};
use super::{CAPABILITIES, Pair, STATELESS, VERSION};
use crate::harness::{Agent, Host, Http, Reply, Run, StdioHost, http_client, in_time, validate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Socket,
    Http,
}

/// A message, and the id of the request whose POST it came on.
type Carried = (Value, Option<u64>);

pub enum Link {
    Stdio(Box<StdioHost>),
    Socket(Agent),
    Http(Posts),
}

pub struct Posts {
    pub http: Http,
    sender: UnboundedSender<Carried>,
    receiver: UnboundedReceiver<Carried>,
    readers: HashMap<u64, JoinHandle<()>>,
}

pub struct Client {
    pub revision: &'static str,
    /// Differs between the clients of one test, and can be part of a URI.
    pub label: String,
    pub capabilities: Value,
    /// The result of `initialize` or of `server/discover`.
    pub server: Value,
    /// Frames that have been read and not taken.
    pub inbox: Vec<Value>,
    pub link: Link,
    methods: Vec<String>,
}

impl Client {
    pub async fn connect(host: &Host, run: &Run, pair: Pair, capabilities: Value) -> Self {
        match pair.1 {
            Transport::Stdio => {
                Self::open(
                    Link::Stdio(run.spawn_stdio().into()),
                    "",
                    pair,
                    capabilities,
                )
                .await
            }
            _ => Self::at(&host.http, &host.token, pair, capabilities).await,
        }
    }

    /// On HTTP or a WebSocket, given an `http://` address.
    pub async fn at(url: &str, token: &str, pair: Pair, capabilities: Value) -> Self {
        let link = if pair.1 == Transport::Http {
            let (sender, receiver) = unbounded_channel();
            Link::Http(Posts {
                http: Http::new(url, token),
                sender,
                receiver,
                readers: HashMap::new(),
            })
        } else {
            Link::Socket(
                Agent::dial(
                    &format!("{}?token={token}", url.replacen("http", "ws", 1)),
                    &[],
                )
                .await
                .unwrap(),
            )
        };
        Self::open(link, url, pair, capabilities).await
    }

    async fn open(link: Link, url: &str, (revision, transport): Pair, capabilities: Value) -> Self {
        let label = format!("{revision}-{transport:?}");
        println!("Now on {label}");
        let (server, inbox, methods) = (Value::Null, Vec::new(), Vec::new());
        let mut client = Self {
            revision,
            label,
            capabilities,
            server,
            inbox,
            link,
            methods,
        };
        if client.is_stateless() {
            client.server = client.result("server/discover", json!({})).await;
            return client;
        }
        let info = json!({"name": "vivarium-tests", "version": "1"});
        let hello = json!({"protocolVersion": revision, "capabilities": client.capabilities, "clientInfo": info});
        client.server = client.result("initialize", hello).await;
        client.notify("notifications/initialized", json!({})).await;
        if let Link::Http(posts) = &client.link {
            let stream = http_client()
                .get(url)
                .headers(posts.http.headers.clone())
                .send()
                .await
                .unwrap();
            tokio::spawn(forward(stream, None, posts.sender.clone()));
        }
        client
    }

    pub fn is_stateless(&self) -> bool {
        self.revision == STATELESS
    }

    /// Sends a request, and gives the id to pass to [`Self::reply`].
    pub async fn start(&mut self, method: &str, mut params: Value) -> u64 {
        if self.is_stateless() {
            params["_meta"][VERSION] = STATELESS.into();
            params["_meta"][CAPABILITIES] = self.capabilities.clone();
        }
        let id = self.methods.len() as u64;
        self.methods.push(method.into());
        let posts = match &mut self.link {
            Link::Stdio(host) => return host.start(method, params).await,
            Link::Socket(agent) => return agent.start(method, params).await,
            Link::Http(posts) => posts,
        };
        let frame = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let (sending, sender) = (post(&posts.http, &frame).send(), posts.sender.clone());
        if method == "initialize" {
            let response = sending.await.unwrap();
            posts.http.headers.insert(
                "mcp-session-id",
                response.headers()["mcp-session-id"].clone(),
            );
            posts
                .http
                .headers
                .insert("mcp-protocol-version", self.revision.parse().unwrap());
            forward(response, Some(id), sender).await;
        } else {
            posts.readers.insert(
                id,
                tokio::spawn(
                    async move { forward(sending.await.unwrap(), Some(id), sender).await },
                ),
            );
        }
        id
    }

    pub async fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}))
            .await;
    }

    /// Sends a message that gets no answer.
    pub async fn send(&mut self, frame: Value) {
        match &mut self.link {
            Link::Stdio(host) => host.send_text(&frame.to_string()).await,
            Link::Socket(agent) => agent.send_text(&frame.to_string()).await,
            Link::Http(posts) => {
                let mut request = posts.http.post(frame.to_string());
                if self.revision == STATELESS {
                    request = request.header("mcp-protocol-version", STATELESS);
                }
                let response = request.send().await.unwrap();
                assert_eq!(
                    (response.status().as_u16(), &*response.text().await.unwrap()),
                    (202, "")
                );
            }
        }
    }

    /// Closes the HTTP connection that carries a request.
    pub async fn hang_up(&mut self, id: u64) {
        let Link::Http(posts) = &mut self.link else {
            panic!("only HTTP has a connection for each request")
        };
        let reader = posts.readers.remove(&id).unwrap();
        reader.abort();
        reader.await.ok();
    }

    /// In the way that this revision and transport have.
    pub async fn cancel(&mut self, id: u64) {
        match self.link {
            Link::Http(_) if self.is_stateless() => self.hang_up(id).await,
            _ => {
                self.notify(
                    "notifications/cancelled",
                    json!({"requestId": id, "reason": "changed my mind"}),
                )
                .await
            }
        }
    }

    /// Every test also proves what this asserts of each frame: its shape, its stream and its
    /// schema.
    async fn receive(&mut self) -> Value {
        let frame = match &mut self.link {
            Link::Stdio(host) => host.take("a message", |_| true).await,
            Link::Socket(agent) => agent.take("a message", |_| true).await,
            Link::Http(posts) => {
                let (frame, carrier) = in_time("a message", posts.receiver.recv()).await.unwrap();
                let carrying = carrier.map(|id| &*self.methods[id as usize]);
                match frame["method"].as_str() {
                    None => assert_eq!(
                        frame["id"],
                        json!(carrier),
                        "a response comes on its own request's stream"
                    ),
                    Some(method) => {
                        let is_news = ["list_changed", "updated", "acknowledged"]
                            .iter()
                            .any(|end| method.ends_with(end));
                        assert_eq!(
                            is_news,
                            matches!(carrying, None | Some("subscriptions/listen")),
                            "wrong stream: {frame}"
                        );
                    }
                }
                frame
            }
        };
        let is_request = frame.get("method").is_some() && frame.get("id").is_some();
        assert!(
            !(is_request && self.is_stateless()),
            "a stateless client gets no requests: {frame}"
        );
        if let Some(method) = frame["method"].as_str() {
            assert_eq!(is_request, !method.starts_with("notifications/"), "{frame}");
            assert!(
                !is_request || frame["id"].is_i64() || frame["id"].is_string(),
                "{frame}"
            );
        }
        let answered = frame["id"]
            .as_u64()
            .and_then(|id| self.methods.get(id as usize));
        validate(self.revision, &frame, answered.map(String::as_str))
            .unwrap_or_else(|fault| panic!("{fault}: {frame}"));
        frame
    }

    pub async fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.inbox.iter().position(&wanted) {
            return self.inbox.remove(index);
        }
        in_time("a wanted message", async {
            loop {
                match self.receive().await {
                    frame if wanted(&frame) => return frame,
                    frame => self.inbox.push(frame),
                }
            }
        })
        .await
    }

    /// The `params` of the next message with this method.
    pub async fn next(&mut self, method: &str) -> Value {
        self.take(|frame| frame["method"] == method).await["params"].take()
    }

    /// Takes the `params` of those that have been read.
    pub fn heard(&mut self, method: &str) -> Value {
        self.inbox
            .extract_if(.., |frame| frame["method"] == method)
            .map(|mut frame| frame["params"].take())
            .collect()
    }

    pub async fn reply(&mut self, id: u64) -> Reply {
        Reply(
            self.take(|frame| frame.get("method").is_none() && frame["id"] == id)
                .await,
        )
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Reply {
        let id = self.start(method, params).await;
        self.reply(id).await
    }

    pub async fn result(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params).await.result().clone()
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        self.request("tools/call", tool_call(tool, arguments)).await
    }

    pub async fn read(&mut self, uri: &str) -> Reply {
        self.request("resources/read", json!({"uri": uri})).await
    }

    /// The text of one of the guest's notes.
    pub async fn note(&mut self, id: &str) -> Option<String> {
        let reply = self.read(&format!("note://notes/{id}")).await;
        if reply.failed() {
            reply.error(self.not_found());
        }
        reply.0["result"]["contents"][0]["text"]
            .as_str()
            .map(Into::into)
    }

    pub fn not_found(&self) -> i64 {
        if self.is_stateless() { -32602 } else { -32002 }
    }

    /// Makes a request and answers its questions, each of which has a `method` and `params`.
    pub async fn converse(
        &mut self,
        method: &str,
        mut params: Value,
        mut answer: impl AsyncFnMut(&Value) -> Value,
    ) -> Reply {
        let mut id = self.start(method, params.clone()).await;
        loop {
            let frame = self
                .take(|frame| {
                    frame["id"] == id || frame.get("method").and(frame.get("id")).is_some()
                })
                .await;
            if frame.get("method").is_some() {
                let result = answer(&frame).await;
                self.send(json!({"jsonrpc": "2.0", "id": frame["id"], "result": result}))
                    .await;
                continue;
            }
            if frame["result"]["resultType"] != "input_required" {
                return Reply(frame);
            }
            params["requestState"] = frame["result"]["requestState"].clone();
            params["inputResponses"] = json!({});
            for (key, question) in frame["result"]["inputRequests"].as_object().unwrap() {
                params["inputResponses"][key] = answer(question).await;
            }
            id = self.start(method, params.clone()).await;
        }
    }
}
