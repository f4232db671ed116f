//! Sockets, requests, timers and secrets together, against a gateway in the style of the chat
//! services.

use serde_json::{Value, json};

use super::{TOKEN, reaching};
use crate::harness::{Agent, Host, Line, Puppet};

struct Service {
    server: Puppet,
    tickets: u32,
}

impl Service {
    /// Gives out an address that works once, and takes the dial to it. Returns the client's
    /// introduction too.
    async fn admit(&mut self) -> (Line, Value) {
        let asking = self.server.visit().await;
        assert_eq!(asking.head.uri, "/connections");
        assert_eq!(asking.head.headers["authorization"], format!("Bot {TOKEN}"));
        self.tickets += 1;
        let path = format!("/gateway?ticket={}", self.tickets);
        asking.answer(200, json!({"url": self.server.ws(&path)}));

        let dialling = self.server.visit().await;
        assert_eq!(dialling.head.uri, *path);
        let mut line = dialling.upgrade().await;
        line.say(json!({"op": "hello", "heartbeat_ms": 100})).await;
        let introduction = line.json().await;
        (line, introduction)
    }

    async fn resume(&mut self, sequence: u64) -> Line {
        let (line, introduction) = self.admit().await;
        assert_eq!(
            introduction,
            json!({"op": "resume", "d": {"token": TOKEN, "session": "s1", "sequence": sequence}})
        );
        line
    }
}

fn message(sequence: u64, text: &str) -> Value {
    json!({"op": "message", "sequence": sequence, "text": text})
}

/// A heartbeat shows the sequence number that the plugin has committed.
async fn wait_for_heartbeat(line: &mut Line, sequence: u64) {
    while line.json().await != json!({"op": "heartbeat", "d": sequence}) {}
}

async fn identified() -> (Service, Host, Agent, Line) {
    let mut service = Service {
        server: Puppet::start().await,
        tickets: 0,
    };
    let host = reaching("chatbot", "api", &service.server).listen().await;
    let agent = host.agent(&["chat"]).await;
    let (mut line, introduction) = service.admit().await;
    assert_eq!(
        introduction,
        json!({"op": "identify", "d": {"token": TOKEN}})
    );
    line.say(json!({"op": "ready", "session": "s1"})).await;
    (service, host, agent, line)
}

#[tokio::test]
async fn a_session_resumes_after_a_drop_a_kill_and_a_pause() {
    let (mut service, host, agent, mut line) = identified().await;
    agent.close().await;
    line.say(message(1, "one")).await;
    wait_for_heartbeat(&mut line, 1).await;
    drop(line);

    let mut line = service.resume(1).await;
    line.say(message(2, "two")).await;
    wait_for_heartbeat(&mut line, 2).await;
    assert!(!host.process.log().contains(TOKEN));
    let host = host.kill().await.listen().await;

    let mut line = service.resume(2).await;
    let mut agent = host.agent(&["chat"]).await;
    line.say(message(3, "three")).await;
    for text in ["one", "two", "three"] {
        assert_eq!(agent.accept_push().await.text(), text);
    }

    agent.enable(&[]).await;
    while line.hear().await.is_some() {}
    agent.enable(&["chat"]).await;
    let mut line = service.resume(3).await;
    line.say(json!({"op": "invalid_session"})).await;
    while line.json().await["op"] != "identify" {}
}

#[tokio::test]
async fn a_message_that_crashes_its_handler_is_replayed_and_at_last_skipped() {
    let (mut service, host, mut agent, mut line) = identified().await;
    line.say(message(1, "one")).await;
    for _ in 0..2 {
        line.say(message(2, "poison")).await;
        line = service.resume(1).await;
    }
    line.say(message(2, "poison")).await;
    line.say(message(3, "three")).await;
    for text in ["one", "three"] {
        assert_eq!(agent.accept_push().await.text(), text);
    }
    host.process
        .wait_for_log("The socket `gateway` skipped a message")
        .await;
}
