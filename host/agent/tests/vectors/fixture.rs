//! The loopback servers of a bulk-reference case, and its placeholders.

use std::{io::Write as _, path::Path, sync::Arc, time::Duration};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::text;

pub fn expand(case: &Value, origin: &str, corpus: &Path) -> Value {
    let id = utf8_percent_encode(text(&case["id"]), NON_ALPHANUMERIC).to_string();
    let corpus = Url::from_file_path(corpus).unwrap();
    fill(case, &|text| {
        text.replace("$ORIGIN", origin)
            .replace("$CASE", &id)
            .replace("$CORPUS", corpus.as_str())
    })
}

fn fill(value: &Value, replace: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => replace(text).into(),
        Value::Array(items) => items.iter().map(|item| fill(item, replace)).collect(),
        Value::Object(members) if members.contains_key("$repeat") => text(&value["$repeat"])
            .repeat(value["count"].as_u64().unwrap() as usize)
            .into(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| (key.clone(), fill(member, replace)))
            .collect(),
        other => other.clone(),
    }
}

pub fn decode(base64: &Value) -> Vec<u8> {
    STANDARD
        .decode(base64.as_str().unwrap_or_default())
        .unwrap()
}

pub struct Server {
    pub origin: String,
    /// The `Authorization` of each request.
    pub requests: Arc<Mutex<Vec<Option<String>>>>,
    /// How many chunks of a stream had been written when it ended.
    pub streamed: watch::Receiver<Option<u64>>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub async fn start(response: Value, elsewhere: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (requests, (ended, streamed)) =
            (Arc::new(Mutex::new(Vec::new())), watch::channel(None));
        let log = requests.clone();
        let task = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let authorization = read_head(&mut stream).await;
                log.lock().push(authorization);
                ended.send_replace(Some(respond(stream, &response, &elsewhere).await));
            }
        });
        Self {
            origin,
            requests,
            streamed,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn read_head(stream: &mut TcpStream) -> Option<String> {
    let (mut lines, mut authorization) = (BufReader::new(stream).lines(), None);
    while let Some(line) = lines
        .next_line()
        .await
        .unwrap()
        .filter(|line| !line.is_empty())
    {
        if let Some((_, value)) = line
            .split_once(": ")
            .filter(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        {
            authorization = Some(value.into());
        }
    }
    authorization
}

/// Returns how many chunks it wrote. The body ends with the connection, so no header gives its
/// length away.
async fn respond(mut stream: TcpStream, response: &Value, elsewhere: &str) -> u64 {
    let status = if response["redirect"] == true {
        format!("302 Found\r\nlocation: {elsewhere}/")
    } else {
        "200 OK".into()
    };
    let kind = response["contentType"]
        .as_str()
        .unwrap_or("application/octet-stream");
    let mut head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: {kind}\r\n");
    let mut body = decode(&response["bodyBase64"]);
    if response["gzip"] == true {
        head += "content-encoding: gzip\r\n";
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&body).unwrap();
        body = encoder.finish().unwrap();
    }
    stream
        .write_all(&[head.as_bytes(), b"\r\n", &body].concat())
        .await
        .unwrap();
    let [chunks, bytes, interval] = ["chunks", "chunkBytes", "intervalMs"]
        .map(|key| response["stream"][key].as_u64().unwrap_or(0));
    for sent in 0..chunks {
        if stream.write_all(&vec![b'.'; bytes as usize]).await.is_err() {
            return sent;
        }
        tokio::time::sleep(Duration::from_millis(interval)).await;
    }
    chunks
}
