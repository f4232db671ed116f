//! Records what passes between a host and somebody else's client, for the [`Referee`] to judge.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{CONTENT_TYPE, HOST, SEC_WEBSOCKET_PROTOCOL};
use axum::response::Response;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::{self, client::ClientRequestBuilder};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::{Folder, Host, Referee, Run, checkout, files_under, frames, http_client, serve_site};

/// Each method that names a server gives what a client needs to reach it through the tap.
pub struct Tap {
    /// For each process on stdio, `PID.in` and `PID.out`.
    pipes: Folder,
    recordings: Recordings,
}

type Recordings = Arc<Mutex<Vec<Arc<Mutex<Recording>>>>>;

/// One process, socket or HTTP exchange, with a message to a line.
#[derive(Default)]
struct Recording {
    referee: Referee,
    sent: String,
    received: Vec<u8>,
    is_event_stream: bool,
}

impl Default for Tap {
    fn default() -> Self {
        Self {
            pipes: Folder::empty(),
            recordings: Recordings::default(),
        }
    }
}

impl Tap {
    pub fn stdio(&self, run: &Run) -> Value {
        // Clients pass on few variables, so the script sets the one that matters.
        let script = r#"log=$1/$$; export VIVARIUM_CACHE=$2; shift 2; tee "$log.in" | "$@" | tee "$log.out""#;
        let host = run.command("run", &["--stdio"]).into_std();
        let mut args = vec![
            json!("-c"),
            json!(script),
            json!("tap"),
            json!(self.pipes.path()),
        ];
        args.push(json!(checkout().join("target/test-cache")));
        args.extend(
            [host.get_program()]
                .into_iter()
                .chain(host.get_args())
                .map(|arg| json!(arg.to_str())),
        );
        json!({"command": "sh", "args": args})
    }

    pub async fn http(&self, host: &Host) -> Value {
        json!({"url": self.proxy(host).await, "token": host.token})
    }

    pub async fn websocket(&self, host: &Host) -> Value {
        json!({"url": self.proxy(host).await.replacen("http", "ws", 1), "token": host.token})
    }

    async fn proxy(&self, host: &Host) -> String {
        let url: reqwest::Url = host.http.parse().unwrap();
        let site = Router::new()
            .fallback(forward)
            .with_state((url.authority().to_owned(), self.recordings.clone()));
        serve_site(site).await + url.path()
    }

    /// Judges all that the hosts have sent, and gives the revision and method of each frame.
    pub fn judge(&self) -> BTreeSet<(String, String)> {
        let outputs = files_under(self.pipes.path())
            .into_iter()
            .filter(|path| path.extension().unwrap() == "out");
        let piped = outputs.map(|path| Recording {
            sent: fs::read_to_string(path.with_extension("in")).unwrap(),
            received: fs::read(path).unwrap(),
            ..Recording::default()
        });
        let recordings = self.recordings.lock().unwrap();
        let dialled = recordings
            .iter()
            .map(|recording| std::mem::take(&mut *recording.lock().unwrap()));
        piped.chain(dialled).flat_map(Recording::judge).collect()
    }
}

impl Recording {
    fn judge(mut self) -> Vec<(String, String)> {
        self.sent.lines().for_each(|line| self.referee.sent(line));
        let prefix = if self.is_event_stream { "data:" } else { "" };
        let lines = str::from_utf8(&self.received)
            .unwrap()
            .lines()
            .filter_map(|line| line.strip_prefix(prefix));
        for line in lines.filter(|line| !line.trim().is_empty()) {
            let (frame, before) = (frames::parse(line), self.referee.judged.len());
            frames::check(&frame, None);
            self.referee.received(&frame);
            assert!(
                self.referee.judged.len() > before,
                "this frame belongs to no revision: {frame}"
            );
        }
        self.referee.judged
    }
}

async fn forward(
    State((host, recordings)): State<(String, Recordings)>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let referee = Referee::of_exchange(&head.headers);
    let recording = Arc::new(Mutex::new(Recording {
        referee,
        ..Recording::default()
    }));
    recordings.lock().unwrap().push(recording.clone());

    if let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut head, &()).await {
        let request =
            ClientRequestBuilder::new(format!("ws://{host}{}", head.uri).parse().unwrap())
                .with_sub_protocol(head.headers[SEC_WEBSOCKET_PROTOCOL].to_str().unwrap());
        let (upstream, response) = connect_async(request).await.unwrap();
        let chosen = response.headers()[SEC_WEBSOCKET_PROTOCOL]
            .to_str()
            .unwrap()
            .to_owned();
        return upgrade
            .protocols([chosen])
            .on_upgrade(|client| relay(client, upstream, recording));
    }

    let body = to_bytes(body, usize::MAX).await.unwrap();
    recording.lock().unwrap().sent = String::from_utf8(body.to_vec()).unwrap();
    head.headers.remove(HOST);
    let request = http_client().request(head.method, format!("http://{host}{}", head.uri));
    let upstream = request
        .headers(head.headers)
        .body(body)
        .send()
        .await
        .unwrap();
    let mut response = Response::builder().status(upstream.status());
    *response.headers_mut().unwrap() = upstream.headers().clone();
    recording.lock().unwrap().is_event_stream = upstream
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    let chunks = upstream
        .bytes_stream()
        .inspect_ok(move |chunk| recording.lock().unwrap().received.extend(&chunk[..]));
    response.body(Body::from_stream(chunks)).unwrap()
}

async fn relay(
    mut client: WebSocket,
    mut host: WebSocketStream<MaybeTlsStream<TcpStream>>,
    recording: Arc<Mutex<Recording>>,
) {
    loop {
        tokio::select! {
            message = client.next() => match message {
                Some(Ok(Message::Text(text))) => {
                    recording.lock().unwrap().sent.extend([&text, "\n"]);
                    host.send(tungstenite::Message::text(text.as_str())).await.unwrap();
                }
                Some(Ok(_)) => {}
                _ => return,
            },
            message = host.next() => match message {
                Some(Ok(tungstenite::Message::Text(text))) => {
                    recording.lock().unwrap().received.extend(format!("{text}\n").as_bytes());
                    client.send(Message::text(text.as_str())).await.ok();
                }
                Some(Ok(_)) => {}
                _ => return,
            },
        }
    }
}
