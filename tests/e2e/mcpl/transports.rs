//! MCPL is the same on every transport (MCPL §4).

use futures_util::{SinkExt, StreamExt};
use reqwest::Response;
use serde_json::{Value, json};
use tokio_tungstenite::connect_async;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use super::{BEFORE_USER, admit_channels, agent, each, hear, journal, journal_until, live, policy};
use crate::harness::{Host, Http, Run, eventually, http_client, in_time};

#[tokio::test]
async fn stdio_carries_events_hooks_inference_and_channels() {
    let mut host = Run::plugin("live").spawn_stdio();
    host.initialize_mcpl("0.5").await;
    host.call("journal", json!({})).await.error(-32002);
    host.grant(policy(&[
        "pushEvents",
        "inferenceRequest",
        "channels.*",
        BEFORE_USER,
    ]))
    .await;
    assert!(journal(&mut host).await.is_empty());
    admit_channels(&mut host, "channels/register", &[]).await;

    host.call("push", json!({"text": "pushed"})).await.text();
    assert_eq!(host.accept_push().await.text(), "pushed");
    host.call("say", json!({"text": "said"})).await.text();
    assert_eq!(hear(&mut host).await["messageId"], "said");
    let hook = host
        .request("context/beforeInference", json!({"inferenceId": "i1"}))
        .await;
    assert_eq!(
        each(&hook.result()["contextInjections"], "position"),
        ["beforeUser"]
    );
    host.call("infer", json!({"prompt": "asked"})).await.text();
    let request = host.next("inference/request").await;
    host.answer(&request["id"], json!({"content": "answered"}))
        .await;
    assert_eq!(
        journal_until(&mut host, "answer").await[1]["answer"],
        "answered"
    );
    host.close().await.0.success();
}

/// The stream of a GET, and what has been read of it.
struct Listener(Response, String);

impl Listener {
    async fn next(&mut self) -> Value {
        loop {
            while let Some(end) = self.1.find('\n') {
                let line: String = self.1.drain(..=end).collect();
                if let Some(data) = line
                    .strip_prefix("data:")
                    .filter(|data| !data.trim().is_empty())
                {
                    return serde_json::from_str(data).unwrap();
                }
            }
            self.1.push_str(
                str::from_utf8(&self.0.chunk().await.unwrap().expect("the stream ended")).unwrap(),
            );
        }
    }
}

async fn initialize(host: &Host) -> Http {
    let mut http = Http::new(&host.http, &host.token);
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {"experimental": {"mcpl": {"version": "0.5"}}}});
    let (_, response) = http.start("initialize", params).await;
    http.headers.insert(
        "mcp-session-id",
        response.headers()["mcp-session-id"].clone(),
    );
    http
}

#[tokio::test]
async fn http_session_with_no_stream_leaves_inference_to_another() {
    let host = live().await;
    let mut absent = initialize(&host).await;
    absent
        .request("featureSets/update", policy(&["inferenceRequest"]))
        .await
        .result();
    absent
        .call("infer", json!({"prompt": "asked"}))
        .await
        .text();
    let request = agent(&host, &["inferenceRequest"])
        .await
        .next("inference/request")
        .await;
    assert_eq!(request["params"]["messages"][0]["content"], "asked");
}

#[tokio::test]
async fn plain_client_reads_on_through_events_that_an_agent_of_its_name_has_settled() {
    const COUNT: u64 = 150;
    let host = Run::plugin("live")
        .flags(&["--limit", "event-rate=10000"])
        .listen()
        .await;
    let mut agent = agent(&host, &["pushEvents"]).await;
    for _ in 0..COUNT {
        agent.call("push", json!({"text": "news"})).await.text();
        agent.accept_push().await;
    }
    let (mut plain, mut uri, mut last) = (
        host.http_session().await,
        json!("vivarium://events?after=0"),
        0,
    );
    loop {
        let reply = plain.request("resources/read", json!({"uri": uri})).await;
        let page: Value =
            serde_json::from_str(reply.result()["contents"][0]["text"].as_str().unwrap()).unwrap();
        last += page["missed"].as_u64().unwrap_or(0);
        for seq in each(&page["events"], "seq") {
            last += 1;
            assert_eq!(*seq, last);
        }
        if std::mem::replace(&mut uri, page["next"].clone()) == uri {
            break;
        }
    }
    assert_eq!(last, COUNT);
}

#[tokio::test]
async fn streamable_http_carries_the_hosts_requests_on_the_get_stream() {
    let host = live().await;
    let mut http = initialize(&host).await;
    http.call("journal", json!({})).await.error(-32002);
    let receipt = http
        .request(
            "featureSets/update",
            policy(&["pushEvents", "inferenceRequest"]),
        )
        .await;
    assert_eq!(receipt.result()["accepted"], true);

    http.call("push", json!({"text": "before the stream"}))
        .await
        .text();
    let response = http_client()
        .get(&host.http)
        .headers(http.headers.clone())
        .send()
        .await
        .unwrap();
    let mut stream = Listener(response, String::new());
    let push = stream.next().await;
    assert_eq!(
        push["params"]["payload"]["content"][0]["text"],
        "before the stream"
    );
    let answer = |request: &Value, result: Value| {
        json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string()
    };
    assert_eq!(
        http.post(answer(&push, json!({"accepted": true})))
            .send()
            .await
            .unwrap()
            .status(),
        202
    );

    http.call("infer", json!({"prompt": "asked"})).await.text();
    let request = stream.next().await;
    assert_eq!(request["method"], "inference/request");
    http.post(answer(&request, json!({"content": "answered"})))
        .send()
        .await
        .unwrap();
    eventually("the answer", async || {
        http.call("journal", json!({}))
            .await
            .text()
            .contains("answered")
    })
    .await;
}

#[tokio::test]
async fn websocket_message_is_one_object_on_one_line_of_text() {
    let host = Run::plugin("echo").listen().await;
    let (mut socket, _) = connect_async(format!("{}?token={}", host.ws, host.token))
        .await
        .unwrap();
    let initialize = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}});
    let params = json!({"name": "echo", "arguments": {"text": "two\nlines"}});
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
    let (head, tail) = call.split_at(20);
    let fragment = |text: &str, kind, is_last| {
        Message::Frame(Frame::message(text.to_owned(), OpCode::Data(kind), is_last))
    };

    let mut replies = Vec::new();
    for messages in [
        vec![Message::text(format!("{initialize}\n"))],
        vec![
            fragment(head, Data::Text, false),
            fragment(tail, Data::Continue, true),
        ],
        vec![Message::binary(call.clone())],
        vec![Message::text(format!("{call}\n{call}"))],
    ] {
        for message in messages {
            socket.send(message).await.unwrap();
        }
        let text = in_time("a reply", async {
            loop {
                match socket.next().await.unwrap().unwrap() {
                    Message::Text(text) => break text,
                    other => assert!(other.is_ping(), "{other:?}"),
                }
            }
        })
        .await;
        assert!(!text.contains('\n'), "{text}");
        replies.push(serde_json::from_str::<Value>(&text).unwrap());
    }
    assert_eq!(replies[1]["result"]["content"][0]["text"], "two\nlines");
    assert_eq!(
        [&replies[2]["error"]["code"], &replies[3]["error"]["code"]],
        [-32600, -32700]
    );
}
