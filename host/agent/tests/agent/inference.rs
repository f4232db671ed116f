use std::time::Duration;

use serde_json::{Value, json};
use vivarium_agent::{Agent, Completion, FinishReason, Model, Options, Usage, Wishes};

use crate::{
    script::{notification, request, soon},
    socket::{Server, session_with},
};

const BOTH: &[&str] = &["inferenceRequest", "inferenceRequest.streaming"];

/// Repeats its prompt word by word, up to `fail` or `hang`.
fn parrot() -> Model {
    Model::new(json!({"id": "parrot"}), async |prompt, mut chunks| {
        let content = prompt.messages[0].1.pieces[0].text().into_owned();
        for word in content.split_inclusive(' ') {
            match word {
                "fail" => return Err("out of crackers".into()),
                "hang" => std::future::pending().await,
                _ => chunks.send(word).await,
            }
        }
        Ok(Completion {
            content,
            model: "parrot".into(),
            finish_reason: FinishReason::EndTurn,
            usage: Usage::default(),
        })
    })
}

fn options(also: &[&str]) -> Options {
    let wishes = Wishes {
        also: also.iter().map(|path| path.to_string()).collect(),
        ..Wishes::default()
    };
    Options {
        wishes,
        model: Some(parrot()),
        ..Options::default()
    }
}

async fn session(options: Options) -> (Agent, Server) {
    let sets = json!({"think": {"uses": ["inferenceRequest"]}, "edit": {"uses": ["tools"]}});
    session_with(
        options,
        json!({"inferenceRequest": true, "modelInfo": true, "featureSets": sets}),
    )
    .await
}

fn ask(id: u64, text: &str, stream: bool) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    request(
        id,
        "inference/request",
        json!({"featureSet": "think", "stream": stream, "messages": messages}),
    )
}

#[tokio::test]
async fn chunks_come_in_order_before_the_answer_and_only_when_asked_for() {
    let (_agent, mut server) = session(options(BOTH)).await;
    assert_eq!(
        server.ask(ask(7, "a b", true)).await["params"],
        json!({"requestId": 7, "index": 0, "delta": "a "})
    );
    assert_eq!(
        server.hear().await["params"],
        json!({"requestId": 7, "index": 1, "delta": "b"})
    );
    assert_eq!(server.hear().await["result"]["content"], "a b");
    assert_eq!(
        server.ask(ask(8, "c d", false)).await["result"]["finishReason"],
        "end_turn"
    );
    assert_eq!(
        server.ask(request(9, "model/info", json!({}))).await["result"],
        json!({"id": "parrot"})
    );
}

#[tokio::test]
async fn every_inference_that_will_not_be_answered_gets_an_error() {
    let (_agent, mut server) = session(Options {
        timeout: Duration::from_millis(50),
        ..options(&BOTH[..1])
    })
    .await;
    let bare = |set: &str| {
        request(
            1,
            "inference/request",
            json!({"featureSet": set, "messages": []}),
        )
    };
    for (message, code) in [
        (ask(1, "a", true), -32002),
        (bare("edit"), -32002),
        (bare("other"), -32003),
        (bare("think"), -32602),
        (ask(1, "fail", false), -32603),
        (ask(1, "hang", false), -32603),
    ] {
        assert_eq!(
            server.ask(message.clone()).await["error"]["code"],
            code,
            "{message}"
        );
    }
    let (_agent, mut server) = session(Options {
        model: None,
        ..options(BOTH)
    })
    .await;
    for message in [ask(1, "a", false), request(1, "model/info", json!({}))] {
        assert_eq!(server.ask(message).await["error"]["code"], -32601);
    }
}

#[tokio::test]
async fn a_narrowed_grant_stops_a_running_inference_before_its_receipt() {
    let (agent, mut server) = session(options(BOTH)).await;
    assert_eq!(
        server.ask(ask(1, "a hang", true)).await["method"],
        "inference/chunk"
    );
    let wishes = Wishes::default();
    tokio::select! {
        mode = agent.regrant(&wishes) => panic!("{mode:?}"),
        heard = async { [server.hear().await, server.hear().await] } => {
            assert!(heard.iter().any(|message| message["error"]["code"] == -32002), "{heard:?}");
        }
    }
}

#[tokio::test]
async fn a_flood_is_told_to_wait_and_a_cancelled_request_frees_its_place_unanswered() {
    let (agent, mut server) = session(options(BOTH)).await;
    for id in 0..=64 {
        server.say(ask(id, "hang", false)).await;
    }
    let refusal = server.hear().await;
    assert_eq!(
        (&refusal["id"], &refusal["error"]["code"]),
        (&json!(64), &json!(-32000))
    );
    for id in 0..64 {
        server
            .say(notification(
                "notifications/cancelled",
                json!({"requestId": id}),
            ))
            .await;
    }
    soon(agent.finish_inferences()).await;
    assert_eq!(
        server.ask(ask(99, "a", false)).await["result"]["content"],
        "a"
    );
}
