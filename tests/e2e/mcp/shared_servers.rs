//! Stateless clients on HTTP share a server. What it says reaches one of them only if it is certain
//! to be that one's.

use serde_json::{Value, json};

use super::{Client, STATELESS, Transport};
use crate::harness::{Run, Serve};

const LOG: &str = "notifications/message";

async fn client(url: &str, token: &str) -> Client {
    Client::at(
        url,
        token,
        (STATELESS, Transport::Http),
        json!({"roots": {}}),
    )
    .await
}

fn log(data: &str) -> Value {
    json!({"jsonrpc": "2.0", "method": LOG, "params": {"level": "error", "data": data}})
}

fn progress(token: Value, message: &str) -> Value {
    let params = json!({"progressToken": token, "progress": 2, "message": message});
    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
}

/// A call that asks for every log line, and for progress under the token that every client chooses.
fn followed(tool: &str, arguments: Value) -> Value {
    let meta = json!({"progressToken": 1, "io.modelcontextprotocol/logLevel": "debug"});
    json!({"name": tool, "arguments": arguments, "_meta": meta})
}

/// Starts a call that the parrot leaves unanswered, and waits until it has it.
async fn hold_open(client: &mut Client, say: &str) -> u64 {
    let lines = [progress(json!("$TOKEN"), "held")];
    let id = client
        .start(
            "tools/call",
            followed(say, json!({"lines": lines, "answer": false})),
        )
        .await;
    assert_eq!(
        client.next("notifications/progress").await["message"],
        "held"
    );
    id
}

/// The id under which the parrot got the call that it holds.
async fn held_id(client: &mut Client, heard: &str) -> Value {
    let heard: Vec<Value> =
        serde_json::from_str(&client.call(heard, json!({})).await.text()).unwrap();
    heard
        .into_iter()
        .rfind(|message| message["params"]["arguments"]["answer"] == false)
        .unwrap()["id"]
        .take()
}

fn answer(id: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": "done"}]}})
}

#[tokio::test]
async fn a_log_line_or_a_question_amid_two_clients_requests_reaches_neither() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/bird", "parrot", json!({})).await;
    for (place, prefix) in [("acme/bird", ""), ("acme", "bird__")] {
        let (url, token) = (served.http(place), &served.admin_token);
        let (mut ada, mut bob) = (client(&url, token).await, client(&url, token).await);
        let [say, ask, heard] = ["say", "ask", "heard"].map(|tool| format!("{prefix}{tool}"));
        let roots = json!({"method": "roots/list", "params": {}});

        let held = hold_open(&mut ada, &say).await;
        let id = held_id(&mut bob, &heard).await;
        let refusal = bob.call(&ask, roots.clone()).await.text();
        assert!(refusal.contains("not certain whose"), "{refusal}");
        let lines = [
            log("Ada's salary"),
            progress(json!("$TOKEN"), "Bob's step"),
            answer(&id),
            log("Ada's pension"),
        ];
        bob.result("tools/call", followed(&say, json!({"lines": lines})))
            .await;
        assert_eq!(ada.reply(held).await.text(), "done");
        assert_eq!(
            bob.next("notifications/progress").await["message"],
            "Bob's step"
        );
        assert_eq!((&ada.inbox, &bob.inbox), (&Vec::new(), &Vec::new()));

        // A request that has the server to itself gets both.
        bob.result(
            "tools/call",
            followed(&say, json!({"lines": [log("Bob's own")]})),
        )
        .await;
        assert_eq!(bob.heard(LOG)[0]["data"], "Bob's own");
        assert_eq!(
            bob.call(&ask, roots).await.result()["resultType"],
            "input_required"
        );
    }
}

#[tokio::test]
async fn a_server_may_still_be_working_for_a_client_that_has_hung_up() {
    let host = Run::plugin("parrot").listen().await;
    let (mut ada, mut bob) = (
        client(&host.http, &host.token).await,
        client(&host.http, &host.token).await,
    );
    let held = hold_open(&mut ada, "say").await;
    let id = held_id(&mut bob, "heard").await;
    ada.hang_up(held).await;
    crate::harness::eventually("the cancellation", async || {
        bob.call("heard", json!({}))
            .await
            .text()
            .contains("notifications/cancelled")
    })
    .await;
    bob.result(
        "tools/call",
        followed("say", json!({"lines": [log("Ada's salary"), answer(&id)]})),
    )
    .await;
    assert_eq!(bob.heard(LOG), json!([]));

    bob.result(
        "tools/call",
        followed("say", json!({"lines": [log("Bob's own")]})),
    )
    .await;
    assert_eq!(
        bob.heard(LOG)[0]["data"],
        "Bob's own",
        "the server has answered, so the doubt is over"
    );
}

#[tokio::test]
async fn a_server_that_logs_after_it_has_answered_has_no_line_passed_on() {
    let host = Run::plugin("parrot").listen().await;
    let (mut ada, mut bob) = (
        client(&host.http, &host.token).await,
        client(&host.http, &host.token).await,
    );
    let lines = json!([
        answer(&json!("$ID")),
        log("Ada is done"),
        "the lines have been read"
    ]);
    ada.call("say", json!({"lines": lines, "answer": false}))
        .await
        .text();
    host.process.wait_for_log("the lines have been read").await;
    bob.result(
        "tools/call",
        followed("say", json!({"lines": [log("More about Ada")]})),
    )
    .await;
    assert_eq!(bob.heard(LOG), json!([]));
}

#[tokio::test]
async fn a_line_that_may_be_a_late_one_for_another_client_is_not_passed_on() {
    let host = Run::plugin("parrot").listen().await;
    for (name, line, heard) in [("ada", "Ada's own", 1), ("bob", "More about Ada", 0)] {
        let mut client = client(&host.http, &host.token).await;
        let mut call = followed("say", json!({"lines": [log(line)]}));
        call["_meta"]["io.modelcontextprotocol/clientInfo"] = json!({"name": name, "version": "1"});
        client.result("tools/call", call).await;
        assert_eq!(client.heard(LOG).as_array().unwrap().len(), heard, "{name}");
    }
}

#[tokio::test]
async fn a_question_that_may_be_a_late_one_for_another_client_is_refused() {
    let host = Run::plugin("parrot").listen().await;
    let call_as = async |name: &str, mut call: Value| {
        call["_meta"]["io.modelcontextprotocol/clientInfo"] = json!({"name": name, "version": "1"});
        client(&host.http, &host.token)
            .await
            .result("tools/call", call)
            .await
    };
    call_as("ada", followed("say", json!({"lines": []}))).await;
    let result = call_as(
        "bob",
        followed("ask", json!({"method": "roots/list", "params": {}})),
    )
    .await;
    assert!(result.to_string().contains("not certain whose"), "{result}");
}

#[tokio::test]
async fn a_shared_servers_last_words_go_only_to_the_log() {
    let host = Run::plugin("parrot").listen().await;
    let (mut ada, mut bob) = (
        client(&host.http, &host.token).await,
        client(&host.http, &host.token).await,
    );
    let held = hold_open(&mut bob, "say").await;
    ada.call("crash", json!({})).await.error(-32603);
    let failure = bob.reply(held).await.error(-32603).to_string();
    assert!(
        failure.contains("The server stopped") && !failure.contains("fell off the perch"),
        "{failure}"
    );
    host.process.wait_for_log("fell off the perch").await;
}

#[tokio::test]
async fn an_http_servers_log_line_goes_with_the_request_whose_response_carried_it() {
    let host = Run::plugin("kiosk").listen().await;
    let visit = async |name: String| {
        let mut client = client(&host.http, &host.token).await;
        for _ in 0..10 {
            client
                .result("tools/call", followed("count", json!({"log": name})))
                .await;
            assert_eq!(client.heard(LOG), json!([{"level": "error", "data": name}]));
        }
    };
    futures_util::future::join_all((0..4).map(|number| visit(format!("client {number}")))).await;
}
