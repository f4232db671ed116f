//! Drives `vivarium harness`.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
};

use super::{Finished, Process, in_time};

pub struct Rehearsal {
    process: Process,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Rehearsal {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let (input, output) = (
            process.take_stdin(),
            BufReader::new(process.take_stdout()).lines(),
        );
        Self {
            process,
            input,
            output,
        }
    }

    pub async fn close(self) -> Finished {
        drop(self.input);
        self.process.finish().await
    }

    pub async fn exchange(&mut self, line: &str) -> Value {
        self.input
            .write_all(format!("{line}\n").as_bytes())
            .await
            .unwrap();
        serde_json::from_str(
            &in_time("a reply", self.output.next_line())
                .await
                .unwrap()
                .unwrap(),
        )
        .unwrap()
    }

    pub async fn ok(&mut self, request: Value) -> Value {
        let reply = self.exchange(&request.to_string()).await;
        reply
            .get("ok")
            .unwrap_or_else(|| panic!("{request} got {reply}"))
            .clone()
    }

    pub async fn refuses(&mut self, request: Value, why: &str) {
        let reply = self.exchange(&request.to_string()).await;
        assert!(
            reply["error"]
                .as_str()
                .is_some_and(|error| error.contains(why)),
            "{request} got {reply}"
        );
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ok(json!({"op": "call", "tool": tool, "arguments": arguments}))
            .await["content"][0]["text"]
            .clone()
    }

    pub async fn event(&mut self) -> Value {
        self.ok(json!({"op": "next_event", "timeout_ms": 60_000}))
            .await
    }
}
