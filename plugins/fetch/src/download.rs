//! A successful response, and its body as a stream.

use std::{
    borrow::Cow,
    io::{Read, Write as _},
    time::Duration,
};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use mime::Mime;
use percent_encoding::percent_decode_str;
use vivarium_sdk::{
    Context as _, Error, ErrorKind, Result,
    blobs::{self, Blob},
    call,
    http::{Client, Request, Response, Url},
    settings,
};

use crate::{markdown, page};

const CLIENT: Client = Client::new()
    .follow_redirects(10)
    .idle_timeout(Duration::from_secs(20));
const CHUNK: usize = 1 << 20;
const ERROR_BYTES: usize = 64 << 10;
const EXCERPT_CHARS: usize = 500;

pub struct Download {
    /// After any redirects.
    pub url: Url,
    kind: Mime,
    body: Box<dyn Read>,
    size: Option<u64>,
    received: u64,
    max_bytes: u64,
}

impl Download {
    /// Fails unless the status is 2xx.
    pub fn start(url: &str) -> Result<Self> {
        let max_bytes = settings::parse("max_bytes")?;
        let request = Request::get(url)
            .with_header("user-agent", settings::parse::<String>("user_agent")?)
            .with_header("accept", "text/markdown, text/html;q=0.9, */*;q=0.8")
            .with_header("accept-encoding", "identity");
        let incoming = CLIENT.open(request)?;
        let (url, head) = (incoming.url().clone(), incoming.head().clone());
        let length = head
            .header("content-length")
            .and_then(|length| length.parse().ok());
        let coding = head
            .header("content-encoding")
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase();
        let (body, size): (Box<dyn Read>, _) = match coding.as_str() {
            "" | "identity" => (Box::new(incoming), length),
            _ if length == Some(0) || head.status == 204 => (Box::new(incoming), length),
            "gzip" | "x-gzip" => (Box::new(MultiGzDecoder::new(incoming)), None),
            _ => {
                let status = head.status;
                return Err(Error::other(format_args!(
                    "{url} answered HTTP {status} in the encoding {coding:.40}, which was not asked for; only gzip can be read"
                )));
            }
        };
        let kind = head
            .header("content-type")
            .and_then(|kind| kind.trim_end_matches([';', ' ']).parse().ok());
        let kind = kind.unwrap_or(mime::APPLICATION_OCTET_STREAM);
        let this = Self {
            url,
            kind,
            body,
            size,
            received: 0,
            max_bytes,
        };
        if !head.is_success() {
            return Err(this.into_error(&head));
        }
        this.check_size(size.unwrap_or(0))?;
        Ok(this)
    }

    pub fn is_html(&self) -> bool {
        matches!(
            self.kind.essence_str(),
            "text/html" | "application/xhtml+xml"
        )
    }

    pub fn is_text(&self) -> bool {
        let format = self
            .kind
            .suffix()
            .unwrap_or(self.kind.subtype())
            .as_str()
            .trim_start_matches("x-");
        self.kind.type_() == mime::TEXT
            || [
                "json",
                "ndjson",
                "xml",
                "yaml",
                "toml",
                "javascript",
                "sh",
                "sql",
            ]
            .contains(&format)
    }

    /// In the charset that the header, or else the page, declares. The default is UTF-8.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Cow<'a, str> {
        let in_header = self
            .kind
            .get_param(mime::CHARSET)
            .and_then(|name| Encoding::for_label(name.as_str().as_bytes()));
        let declared =
            in_header.or_else(|| self.is_html().then(|| page::declared_charset(bytes))?);
        declared.unwrap_or(UTF_8).decode(bytes).0
    }

    /// A label for a blob.
    pub fn name(&self) -> String {
        let last = self
            .url
            .path()
            .rsplit('/')
            .find(|segment| !segment.is_empty());
        let name = percent_decode_str(last.or(self.url.host_str()).unwrap_or_default())
            .decode_utf8_lossy();
        name[..name.floor_char_boundary(200)]
            .replace(|c: char| c.is_control() || c == '/' || c == '\\', "_")
    }

    /// Gives fewer bytes only at the end of the body.
    pub fn read_up_to(&mut self, most: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.body.by_ref().take(most as u64).read_to_end(&mut bytes);
        self.received += read.context(format_args!("cannot download {}", self.url))? as u64;
        self.check_size(self.received)?;
        Ok(bytes)
    }

    /// Streams to a blob what has been read already, and then the rest.
    pub fn save(mut self, start: &[u8]) -> Result<Blob> {
        let mut blob = blobs::create(self.name(), self.kind.essence_str())?;
        blob.write_all(start)?;
        loop {
            let chunk = self.read_up_to(CHUNK)?;
            if chunk.is_empty() {
                return blob.finish();
            }
            blob.write_all(&chunk)?;
            call::progress(
                self.received as f64,
                self.size.map(|size| size as f64),
                None,
            );
        }
    }

    fn check_size(&self, size: u64) -> Result<()> {
        if size <= self.max_bytes {
            return Ok(());
        }
        let Self { url, max_bytes, .. } = self;
        let message = format!(
            "{url} is over {max_bytes} bytes; the operator can allow more with --set max_bytes=N"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }

    fn into_error(mut self, head: &Response) -> Error {
        let mut message = format!(
            "{} answered HTTP {}{}",
            self.url,
            head.status,
            meaning(head.status)
        );
        if let Some(when) = head.header("retry-after") {
            message += &format!(" (Retry-After: {when:.40})");
        }
        // The status is the error, whether or not its body can be read.
        let body = if self.is_text() {
            self.read_up_to(ERROR_BYTES).unwrap_or_default()
        } else {
            Vec::new()
        };
        let mut text = self.decode(&body);
        if self.is_html() {
            text = markdown::convert(&text, &self.url)
                .unwrap_or_default()
                .into();
        }
        if !text.trim().is_empty() {
            message += &format!(". It says:\n{:.EXCERPT_CHARS$}", text.trim());
        }
        Error::other(message)
    }
}

fn meaning(status: u16) -> &'static str {
    match status {
        300..=399 => ", a redirect that names no one place to go",
        401 => ": it needs a login, and this tool has none",
        403 => ": access is forbidden",
        404 | 410 => ": there is no such page",
        429 => ": there have been too many requests",
        500.. => ": the server failed",
        _ => "",
    }
}
