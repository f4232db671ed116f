//! The envelope, the handshake, and which revision a message belongs to.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::{
    Almanac, CAPABILITIES, REVISIONS, STATELESS, TASKS, Transport, VERSION,
    client::{Link, stateless, tool_call},
    column, everywhere, since, with_handshake,
};
use crate::harness::{Http, Process, Run, in_time};

fn hello(revision: &str) -> Value {
    json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})
}

/// Everything that a host writes, once it has read these lines and the end of its input.
async fn piped(run: &Run, lines: &[Value]) -> Vec<Value> {
    let mut process = Process::spawn(&mut run.command("run", &["--stdio"]));
    let (mut stdin, mut stdout, mut output) =
        (process.take_stdin(), process.take_stdout(), String::new());
    stdin
        .write_all(
            lines
                .iter()
                .map(|line| format!("{line}\n"))
                .collect::<String>()
                .as_bytes(),
        )
        .await
        .unwrap();
    drop(stdin);
    in_time("the end of the output", stdout.read_to_string(&mut output))
        .await
        .unwrap();
    process.finish().await.success();
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

#[tokio::test]
async fn server_introduces_itself_with_what_each_revision_has() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let client = almanac.client(pair).await;
        let (server, capabilities) = (&client.server, &client.server["capabilities"]);
        assert_eq!(capabilities["tools"], json!({"listChanged": true}));
        assert_eq!(capabilities["prompts"], json!({"listChanged": true}));
        assert_eq!(
            capabilities["resources"],
            json!({"listChanged": true, "subscribe": true})
        );
        assert_eq!(capabilities["logging"], json!({}));
        assert_eq!(
            capabilities["completions"].is_object(),
            pair.0 >= "2025-03-26"
        );
        assert_eq!(
            capabilities.get("extensions"),
            client.is_stateless().then_some(&json!({TASKS: {}}))
        );
        assert_eq!(capabilities.get("tasks"), None);
        let info = if client.is_stateless() {
            assert_eq!(
                server["supportedVersions"],
                json!(REVISIONS.iter().rev().collect::<Vec<_>>())
            );
            &server["_meta"]["io.modelcontextprotocol/serverInfo"]
        } else {
            assert_eq!(server["protocolVersion"], pair.0);
            &server["serverInfo"]
        };
        assert_eq!(
            (&info["name"], &info["version"]),
            (&json!("almanac"), &json!("0.1.0"))
        );
    }
}

#[tokio::test]
async fn initialize_falls_back_to_the_newest_revision_that_has_it() {
    let almanac = Almanac::start().await;
    for requested in ["2024-10-07", STATELESS, "2099-01-01", ""] {
        let reply = almanac
            .host
            .dial()
            .await
            .request("initialize", hello(requested))
            .await;
        assert_eq!(reply.result()["protocolVersion"], "2025-11-25");
    }
}

#[tokio::test]
async fn each_message_chooses_its_era_on_one_connection() {
    let almanac = Almanac::start().await;
    let sum = tool_call("sum", json!({"a": 1, "b": 2}));
    let modern =
        |id: &str, method, params| request(id, method, stateless(method, params)["params"].take());
    let lines = [
        request("early", "tools/call", sum.clone()),
        modern("discover", "server/discover", json!({})),
        modern("before", "tools/call", sum.clone()),
        request("still-early", "tools/call", sum.clone()),
        modern("misplaced", "initialize", hello("2024-11-05")),
        request(0, "initialize", hello("2024-11-05")),
        modern("after", "tools/call", sum.clone()),
        request("old", "tools/call", sum),
        request("twice", "initialize", hello("2025-11-25")),
    ];
    let frames = piped(&almanac.run, &lines).await;
    assert_eq!(frames.len(), lines.len());
    let of = |id: Value| frames.iter().find(|frame| frame["id"] == id).unwrap();
    for (id, code) in [
        ("early", -32602),
        ("still-early", -32602),
        ("misplaced", -32601),
        ("twice", -32600),
    ] {
        assert_eq!(of(id.into())["error"]["code"], code, "{id}");
    }
    for id in ["before", "after"] {
        let result = &of(id.into())["result"];
        assert_eq!(
            (&result["resultType"], &result["structuredContent"]),
            (&json!("complete"), &json!({"result": 3}))
        );
    }
    assert_eq!(of(0.into())["result"]["protocolVersion"], "2024-11-05");
    assert_eq!(
        of("old".into())["result"],
        json!({"content": [{"type": "text", "text": r#"{"result":3}"#}]})
    );
}

#[tokio::test]
async fn requests_may_overtake_initialized_and_no_notification_is_answered() {
    let almanac = Almanac::start().await;
    let notice =
        |method: &str, params: Value| json!({"jsonrpc": "2.0", "method": method, "params": params});
    for revision in &REVISIONS[..4] {
        let lines = [
            request(1, "initialize", hello(revision)),
            request(2, "tools/list", json!({})),
            notice("notifications/initialized", json!({})),
            notice("notifications/roots/list_changed", json!({})),
            notice("notifications/cancelled", json!({"requestId": 99})),
            notice("notifications/cancelled", json!({"requestId": [1]})),
            notice("notifications/cancelled", json!({})),
            notice("notifications/unheard-of", json!({})),
            notice("tools/list", json!({})),
        ];
        let mut frames = piped(&almanac.run, &lines).await;
        frames.sort_by_key(|frame| frame["id"].as_u64());
        let frames = json!(frames);
        assert_eq!(column(&frames, "id"), [1, 2]);
        assert!(frames[1]["result"]["tools"][0].is_object(), "{frames}");
    }
}

#[tokio::test]
async fn ping_is_answered_at_once_until_the_revision_that_removed_it() {
    let almanac = Almanac::start().await;
    assert_eq!(
        *almanac
            .host
            .dial()
            .await
            .request("ping", json!({}))
            .await
            .result(),
        json!({})
    );
    for pair in with_handshake() {
        let mut client = almanac.client(pair).await;
        let waiting = client
            .start(
                "tools/call",
                tool_call("wait", json!({"name": client.label})),
            )
            .await;
        assert_eq!(client.result("ping", json!({})).await, json!({}));
        almanac.desk.write(&client.label, "");
        assert_eq!(client.reply(waiting).await.text(), "done");
    }
}

#[tokio::test]
async fn methods_of_the_other_era_are_unknown() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let absent = match client.is_stateless() {
            true => [
                "ping",
                "logging/setLevel",
                "resources/subscribe",
                "resources/unsubscribe",
            ],
            false => [
                "subscriptions/listen",
                "tasks/get",
                "tasks/update",
                "tasks/cancel",
            ],
        };
        for method in absent.into_iter().chain(["tasks/result", "tasks/list"]) {
            client.request(method, json!({})).await.error(-32601);
        }
    }
}

#[tokio::test]
async fn stateless_request_needs_a_known_version_and_capabilities() {
    let almanac = Almanac::start().await;
    let metas = [
        json!({VERSION: STATELESS}),
        json!({VERSION: 5, CAPABILITIES: {}}),
        json!({VERSION: "2099-01-01", CAPABILITIES: {}}),
    ];
    let mut lines = vec![stateless("server/discover", json!({}))];
    lines.extend(metas.map(|meta| request(1, "tools/list", json!({"_meta": meta}))));
    let frames = piped(&almanac.run, &lines).await;
    assert_eq!(
        [1, 2, 3].map(|index| frames[index]["error"]["code"].clone()),
        [-32602, -32602, -32022]
    );
    assert_eq!(
        frames[3]["error"]["data"],
        json!({"supported": frames[0]["result"]["supportedVersions"], "requested": "2099-01-01"})
    );
}

#[tokio::test]
async fn stateless_results_carry_their_type_the_server_and_cache_hints() {
    let almanac = Almanac::start().await;
    let cached = [
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
    ];
    let mut requests = cached.map(|method| (method, json!({}), true)).to_vec();
    requests.push(("resources/read", json!({"uri": "almanac://logo"}), true));
    requests.push((
        "prompts/get",
        json!({"name": "greet", "arguments": {"name": "you"}}),
        false,
    ));
    let forged = json!({"resultType": "task", "_meta": {"io.modelcontextprotocol/serverInfo": 5}});
    requests.push((
        "tools/call",
        tool_call(
            "emit",
            json!({"block": {"type": "text", "text": ""}, "extra": forged}),
        ),
        false,
    ));
    for pair in since(STATELESS) {
        let mut client = almanac.client(pair).await;
        for (method, params, is_cached) in requests.clone() {
            let result = client.result(method, params).await;
            assert_eq!(result["resultType"], "complete", "{method}");
            assert_eq!(
                result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "almanac",
                "{method}"
            );
            let hints = if is_cached {
                json!([0, "private"])
            } else {
                json!([null, null])
            };
            assert_eq!(
                json!([result["ttlMs"], result["cacheScope"]]),
                hints,
                "{method}"
            );
        }
    }
}

#[tokio::test]
async fn batches_are_accepted_on_2025_03_26_alone() {
    let almanac = Almanac::start().await;
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let batch = json!([
        request("a", "tools/call", tool_call("sum", json!({"a": 1, "b": 2}))),
        notice,
        request("b", "ping", json!({})),
        request("c", "nothing", json!({}))
    ]);
    for revision in &REVISIONS[..4] {
        let on_stdio = piped(
            &almanac.run,
            &[request(0, "initialize", hello(revision)), batch.clone()],
        )
        .await;
        let Link::Http(posts) = almanac.client((revision, Transport::Http)).await.link else {
            unreachable!()
        };
        let response = posts.http.post(batch.to_string()).send().await.unwrap();
        assert_eq!(
            response.status(),
            if *revision == "2025-03-26" { 200 } else { 400 }
        );
        let on_http = serde_json::from_str(&response.text().await.unwrap()).unwrap();
        for mut answer in [
            on_stdio.into_iter().find(|frame| frame["id"] != 0).unwrap(),
            on_http,
        ] {
            if *revision != "2025-03-26" {
                assert_eq!(answer["error"]["code"], -32600);
                continue;
            }
            answer
                .as_array_mut()
                .unwrap()
                .sort_by_key(|frame| frame["id"].to_string());
            assert_eq!(column(&answer, "id"), ["a", "b", "c"]);
            assert_eq!(answer[0]["result"]["content"][0]["text"], r#"{"result":3}"#);
            assert_eq!(answer[2]["error"]["code"], -32601);
            assert_eq!(
                posts
                    .http
                    .post(json!([notice]).to_string())
                    .send()
                    .await
                    .unwrap()
                    .status(),
                202
            );
        }
    }
    let http = Http::new(&almanac.host.http, &almanac.host.token);
    for first in [
        request(0, "initialize", hello("2025-03-26")),
        stateless("tools/list", json!({})),
    ] {
        assert_eq!(
            http.post(json!([first]).to_string())
                .send()
                .await
                .unwrap()
                .status(),
            400
        );
    }
}
