use std::{sync::Arc, time::Duration};

use futures_util::StreamExt as _;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use vivarium_agent::{Agent, Error, Fallback, Mode, Options, Wishes};
use vivarium_protocol::{mcpl::Capability, object};

use crate::{
    script::{NextEvent as _, mcpl_server, progress, push, result, soon},
    socket::{Server, dial},
};

async fn session(options: Options) -> (Agent, Server) {
    let accept = async |server: &mut Server| {
        drop(
            server
                .answer("featureSets/update", json!({"accepted": true}))
                .await,
        )
    };
    let (agent, server) = dial(options, mcpl_server(), accept).await;
    (agent.unwrap(), server)
}

fn without_noise() -> Options {
    Options {
        wishes: Wishes {
            disabled: vec!["noise".into()],
            ..Wishes::default()
        },
        ..Options::default()
    }
}

#[tokio::test]
async fn the_grant_starts_exactly_at_its_receipt() {
    let (agent, _server) = dial(without_noise(), mcpl_server(), async |server| {
        let update = server.hear().await;
        assert_eq!(
            update["params"]["effectiveCapabilities"],
            json!(["pushEvents", "tools"])
        );
        assert_eq!(update["params"]["disabled"], json!(["noise"]));
        assert_eq!(
            server.ask(push(1, "news", "early")).await["error"]["code"],
            -32002
        );
        server.say(result(&update, json!({"accepted": true}))).await;
        server.say(push(2, "news", "prompt")).await;
    })
    .await;
    let event = soon(agent.unwrap().next_event()).await.unwrap();
    assert_eq!(event.wake_text(), "Event from news\nprompt");
    assert_eq!(event.tags, ["chat:addressed", "chat:mention"]);
}

#[tokio::test]
async fn every_request_outside_the_grant_gets_its_error() {
    let (_agent, mut server) = session(without_noise()).await;
    let request = |method: &str| json!({"jsonrpc": "2.0", "id": 1, "method": method});
    for (message, code, data) in [
        (
            push(1, "noise", "e"),
            -32001,
            json!({"featureSet": "noise"}),
        ),
        (push(1, "nope", "e"), -32003, json!({"featureSet": "nope"})),
        (
            push(1, "edit", "e"),
            -32002,
            json!({"capability": "pushEvents"}),
        ),
        (
            request("inference/request"),
            -32002,
            json!({"capability": "inferenceRequest"}),
        ),
        (
            request("channels/incoming"),
            -32002,
            json!({"capability": "channels.incoming"}),
        ),
        (request("push/event"), -32602, Value::Null),
        (request("host/command"), -32601, Value::Null),
        (json!([1]), -32600, Value::Null),
    ] {
        let reply = server.ask(message).await;
        assert_eq!(
            (&reply["error"]["code"], &reply["error"]["data"]),
            (&json!(code), &data)
        );
    }
}

#[tokio::test]
async fn an_event_is_acknowledged_once_taken_and_a_retry_is_not_taken_twice() {
    let (agent, mut server) = session(Options::default()).await;
    for (id, event) in [(1, "a"), (2, "a"), (3, "b"), (4, "left")] {
        server.say(push(id, "news", event)).await;
    }
    assert!(server.is_silent().await);
    assert_eq!(agent.next_event().await.unwrap().id, "a");
    assert_eq!(
        server.hear().await,
        json!({"jsonrpc": "2.0", "id": 1, "result": {"accepted": true}})
    );
    assert_eq!(
        server.ask(push(5, "news", "a")).await["result"]["accepted"],
        true
    );
    assert_eq!(agent.next_event().await.unwrap().id, "b");
    let farewell = async move {
        assert_eq!(
            [
                server.hear().await["id"].take(),
                server.hear().await["id"].take()
            ],
            [2, 3]
        );
        assert!(server.0.next().await.unwrap().unwrap().is_close());
    };
    tokio::join!(agent.close(), farewell);
}

#[tokio::test]
async fn a_flood_of_untaken_events_is_told_to_wait_while_calls_go_on() {
    let (agent, mut server) = session(Options::default()).await;
    for id in 0..=256 {
        server.say(push(id, "news", &id.to_string())).await;
    }
    let refusal = server.hear().await;
    assert_eq!(
        (&refusal["id"], &refusal["error"]["code"]),
        (&json!(256), &json!(-32000))
    );
    let mut steps = Vec::new();
    let (outcome, ()) = tokio::join!(
        agent.call_tool("t", object! {}, |step| steps.push(step.total)),
        async {
            let call = server.hear().await;
            server.say(progress(&call)).await;
            server
                .say(result(
                    &call,
                    json!({"content": [{"type": "text", "text": "done"}]}),
                ))
                .await;
        }
    );
    assert_eq!(
        (outcome.unwrap().history_text(), steps),
        ("Result of t\ndone".into(), vec![Some(2.0)])
    );
}

#[tokio::test]
async fn a_narrowed_grant_bites_before_its_receipt() {
    let (agent, mut server) = session(Options::default()).await;
    let wishes = Wishes {
        deny: vec!["tools".into()],
        ..without_noise().wishes
    };
    let (mode, ()) = tokio::join!(agent.regrant(&wishes), async {
        let update = server.hear().await;
        assert_eq!(
            server.ask(push(1, "noise", "e")).await["error"]["code"],
            -32001
        );
        server.say(result(&update, json!({"accepted": true}))).await;
    });
    assert!(matches!(mode, Ok(Mode::Mcpl(_))));
    assert_eq!(
        agent.call_tool("t", object! {}, drop).await.unwrap_err(),
        Error::NotGranted(Capability::Tools)
    );
}

#[tokio::test]
async fn a_server_without_mcpl_gets_no_grant_and_its_tool_pages_are_followed() {
    let greeting = json!({"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}});
    let (agent, mut server) = dial(Options::default(), greeting, async |_| {}).await;
    let agent = agent.unwrap();
    assert_eq!(agent.mode(), Mode::PlainMcp(Fallback::NotAdvertised));
    let (tools, ()) = tokio::join!(agent.list_tools(), async {
        server
            .answer(
                "tools/list",
                json!({"tools": [{"name": "a"}], "nextCursor": "2"}),
            )
            .await;
        assert_eq!(
            server
                .answer("tools/list", json!({"tools": [{"name": "b"}]}))
                .await["cursor"],
            "2"
        );
    });
    assert_eq!(tools.unwrap(), [json!({"name": "a"}), json!({"name": "b"})]);
    assert_eq!(
        server.ask(push(1, "news", "e")).await["error"]["code"],
        -32002
    );
}

#[tokio::test]
async fn a_refusal_never_widens_the_grant() {
    let refuse = |fallback: &'static str| {
        let receipt = json!({"accepted": false, "fallback": fallback, "reason": "no", "missingCapabilities": ["new.path"]});
        dial(Options::default(), mcpl_server(), async |server| {
            drop(server.answer("featureSets/update", receipt).await)
        })
    };
    let agent = refuse("mcp-only").await.0.unwrap();
    assert_eq!(
        agent.mode(),
        Mode::PlainMcp(Fallback::GrantRefused("no".into()))
    );
    assert_eq!(agent.grant().capabilities(), Capability::Tools.into());
    assert_eq!(
        refuse("close").await.0.err(),
        Some(Error::GrantRefused("no".into()))
    );
}

#[tokio::test]
async fn an_unanswered_request_times_out_and_is_cancelled() {
    let (agent, mut server) = session(Options {
        timeout: Duration::from_millis(50),
        ..Options::default()
    })
    .await;
    assert!(matches!(
        agent.request("slow", json!({})).await,
        Err(Error::Timeout { .. })
    ));
    let (request, notice) = (server.hear().await, server.hear().await);
    assert_eq!(
        (&notice["method"], &notice["params"]["requestId"]),
        (&json!("notifications/cancelled"), &request["id"])
    );
}

#[tokio::test]
async fn the_servers_reason_for_closing_reaches_everyone_who_waits() {
    let (agent, mut server) = session(Options::default()).await;
    let (answer, event, ()) = tokio::join!(
        agent.request("slow", json!({})),
        agent.next_event(),
        async {
            server.hear().await;
            server
                .0
                .close(Some(CloseFrame {
                    code: 1012.into(),
                    reason: "back\u{1b}soon".into(),
                }))
                .await
                .unwrap();
        }
    );
    for error in [answer.unwrap_err(), event.unwrap_err()] {
        assert_eq!(
            error.to_string(),
            r"the connection ended: the server closed it (code 1012): back\u{1b}soon"
        );
    }
}

#[tokio::test]
async fn a_certificate_that_nobody_vouches_for_is_refused() {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = builder
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = acceptor.accept(stream).await;
        }
    });
    for scheme in ["mcpl", "https"] {
        let address = format!("{scheme}://localhost:{port}/").parse().unwrap();
        let error = Agent::connect(&address, Options::default())
            .await
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}
