//! Tests that run a plugin in the real host, through `vivarium harness`.
//!
//! ```no_run
//! use vivarium_sdk::{serde_json::json, testing::Harness};
//!
//! let mut plugin = Harness::start();
//! plugin.call("remind", json!({"text": "tea", "after_seconds": 3600})).text();
//! plugin.fire_timer();
//! assert_eq!(plugin.next_event().unwrap().text, "tea");
//! ```
//!
//! Each harness has an empty store, each call gets a fresh instance, and timers fire only when told. The host is
//! `$VIVARIUM`, or `vivarium` on PATH. Whatever goes wrong panics, as an assertion does.

use std::{
    collections::BTreeMap,
    env,
    io::{BufRead as _, BufReader, Write as _},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::OnceLock,
    time::Duration,
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::http::Response;

/// A host with one plugin, and an agent that has granted it everything.
pub struct Harness {
    host: Child,
    replies: BufReader<ChildStdout>,
}

/// A tool's MCP result.
#[derive(Clone, Debug)]
pub struct Outcome(pub Value);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    pub feature_set: String,
    pub tags: Vec<String>,
    /// Its text blocks, one to a line.
    pub text: String,
    pub content: Vec<Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Timer {
    pub name: String,
    /// Milliseconds since 1970, UTC.
    pub due: u64,
}

/// A request to a webhook. By default it is a POST, to which the harness adds the signature or the token.
#[derive(Clone, Debug)]
pub struct Delivery(Value);

impl Delivery {
    pub fn new(body: impl AsRef<[u8]>) -> Self {
        Self(json!({"op": "webhook", "body_base64": BASE64_STANDARD.encode(body)}))
    }

    /// Has a JSON body, and its `Content-Type`.
    #[track_caller]
    pub fn json(body: &impl Serialize) -> Self {
        Self::new(serde_json::to_vec(body).expect("the body has a JSON form"))
            .header("content-type", "application/json")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.0["headers"][name.to_lowercase()] = value.into();
        self
    }

    pub fn method(self, method: &str) -> Self {
        self.with("method", method)
    }

    /// Takes a whole query, such as `a=1&b=2`.
    pub fn query(self, query: &str) -> Self {
        self.with("query", query)
    }

    /// Signs this time, in seconds since 1970, in place of the present.
    pub fn timestamp(self, seconds: u64) -> Self {
        self.with("timestamp", seconds)
    }

    /// Signs this id in place of a new one, if the sender has one in a header.
    pub fn id(self, id: &str) -> Self {
        self.with("id", id)
    }

    /// Has the harness add neither a signature nor a token.
    pub fn as_given(self) -> Self {
        self.with("sign", false)
    }

    fn with(mut self, member: &str, value: impl Into<Value>) -> Self {
        self.0[member] = value.into();
        self
    }
}

impl Harness {
    /// Runs `$VIVARIUM_PLUGIN`, or else this crate's plugin, which it builds once for each test binary.
    #[track_caller]
    pub fn start() -> Self {
        Self::with_flags(&[])
    }

    /// The same, with flags of `vivarium run` such as `--set` and `--net`.
    #[track_caller]
    pub fn with_flags(flags: &[&str]) -> Self {
        static PLUGIN: OnceLock<PathBuf> = OnceLock::new();
        Self::open(
            PLUGIN.get_or_init(|| env::var_os("VIVARIUM_PLUGIN").map_or_else(build, Into::into)),
            flags,
        )
    }

    /// Runs a plugin file.
    #[track_caller]
    pub fn open(plugin: impl AsRef<Path>, flags: &[&str]) -> Self {
        let mut command = vivarium("harness");
        command
            .arg(plugin.as_ref())
            .args(flags)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut host = command.spawn().expect(NO_HOST);
        let log = BufReader::new(host.stderr.take().expect("it is piped"));
        // Printed from here, the log is captured with the test's own output.
        std::thread::spawn(|| {
            log.lines()
                .map_while(Result::ok)
                .for_each(|line| eprintln!("{line}"))
        });
        Self {
            replies: BufReader::new(host.stdout.take().expect("it is piped")),
            host,
        }
    }

    /// Enables only these feature sets. Gives the receipt.
    #[track_caller]
    pub fn grant(&mut self, features: &[&str]) -> Value {
        self.expect(json!({"op": "grant", "features": features}))
    }

    /// Grants only these capabilities, such as `tools` and `pushEvents`. Gives the receipt.
    #[track_caller]
    pub fn grant_capabilities(&mut self, capabilities: &[&str]) -> Value {
        self.expect(json!({"op": "grant", "capabilities": capabilities}))
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Outcome {
        self.call_answering(tool, arguments, json!({}))
    }

    /// `answers` has a member for each question by its name: `true`, `false`, a form's values, or MCP's whole result.
    #[track_caller]
    pub fn call_answering(&mut self, tool: &str, arguments: Value, answers: Value) -> Outcome {
        Outcome(self.expect(
            json!({"op": "call", "tool": tool, "arguments": arguments, "answers": answers}),
        ))
    }

    /// Any MCP or MCPL request, such as `resources/read`. Gives its result.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.expect(json!({"op": "request", "method": method, "params": params}))
    }

    /// The timers that are set, soonest first.
    #[track_caller]
    pub fn timers(&mut self) -> Vec<Timer> {
        self.expect(json!({"op": "timers"}))
    }

    /// Fires the timer that is due first.
    #[track_caller]
    pub fn fire_timer(&mut self) {
        self.expect(json!({"op": "fire_timer"}))
    }

    #[track_caller]
    pub fn fire_timer_named(&mut self, name: &str) {
        self.expect(json!({"op": "fire_timer", "name": name}))
    }

    /// Sends a webhook as its true sender would, and gives the response, whatever its status.
    #[track_caller]
    pub fn webhook(&mut self, name: &str, delivery: Delivery) -> Response {
        #[derive(Deserialize)]
        struct Reply {
            status: u16,
            headers: BTreeMap<String, String>,
            body_base64: String,
        }
        let reply: Reply = self.expect(delivery.with("name", name).0);
        let headers = reply.headers.into_iter();
        Response {
            status: reply.status,
            headers: headers.map(|(name, value)| (name, value.into())).collect(),
            body: BASE64_STANDARD
                .decode(reply.body_base64)
                .expect("the harness writes base64"),
        }
    }

    /// Waits up to two seconds.
    #[track_caller]
    pub fn next_event(&mut self) -> Option<Event> {
        self.expect(json!({"op": "next_event"}))
    }

    #[track_caller]
    pub fn next_event_within(&mut self, timeout: Duration) -> Option<Event> {
        self.expect(json!({"op": "next_event", "timeout_ms": crate::clock::millis(timeout)}))
    }

    /// The next incoming channel message, with its `text`. Waits up to two seconds.
    #[track_caller]
    pub fn next_message(&mut self) -> Option<Value> {
        self.expect(json!({"op": "next_message"}))
    }

    /// Answers the plugin's oldest inference request, and gives that request.
    #[track_caller]
    pub fn answer_inference(&mut self, text: &str) -> Value {
        self.expect(json!({"op": "answer_inference", "text": text}))
    }

    /// Sends one of the harness's own requests, for a test that expects it to be refused.
    #[track_caller]
    pub fn send(&mut self, request: &Value) -> Result<Value, String> {
        let mut line = String::new();
        let input = self.host.stdin.as_mut().expect("it is piped");
        let read = input
            .write_all(format!("{request}\n").as_bytes())
            .and_then(|()| self.replies.read_line(&mut line));
        assert!(
            read.is_ok_and(|length| length > 0),
            "the host has ended; its log says why"
        );
        let mut reply: Value = serde_json::from_str(&line).expect("the harness writes JSON");
        reply["error"]
            .as_str()
            .map(String::from)
            .map_or_else(|| Ok(reply["ok"].take()), Err)
    }

    #[track_caller]
    fn expect<T: DeserializeOwned>(&mut self, request: Value) -> T {
        match self.send(&request) {
            Ok(value) => {
                serde_json::from_value(value).expect("the host and the SDK are of one version")
            }
            Err(error) => panic!("{error}"),
        }
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        // This closes its input, at which it removes its data folder and ends.
        self.host.wait().ok();
    }
}

impl Outcome {
    pub fn is_error(&self) -> bool {
        self.0["isError"] == true
    }

    /// The text of a call that succeeded.
    #[track_caller]
    pub fn text(&self) -> String {
        assert!(!self.is_error(), "the tool failed: {}", self.lines());
        self.lines()
    }

    /// The text of a call that failed.
    #[track_caller]
    pub fn error(&self) -> String {
        assert!(self.is_error(), "the tool succeeded: {}", self.lines());
        self.lines()
    }

    /// The `structuredContent` of a call that succeeded.
    #[track_caller]
    pub fn structured(&self) -> &Value {
        self.text();
        &self.0["structuredContent"]
    }

    fn lines(&self) -> String {
        let blocks = self.0["content"].as_array().into_iter().flatten();
        blocks
            .filter_map(|block| block["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

const NO_HOST: &str = "cannot run vivarium: put it on PATH, or name it in VIVARIUM";

fn vivarium(verb: &str) -> Command {
    let mut command = Command::new(env::var_os("VIVARIUM").unwrap_or("vivarium".into()));
    command.arg(verb);
    command
}

/// Cargo runs tests in the crate's folder.
fn build() -> PathBuf {
    let file = std::path::absolute(".vivarium/test.wasm").expect("there is a current folder");
    let output = vivarium("build")
        .arg("--output")
        .arg(&file)
        .output()
        .expect(NO_HOST);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    file
}
