//! The tasks extension.

mod waiting;

use serde_json::{Value, json};

use super::{
    Almanac, Client, REVISIONS, STATELESS, TASKS, Transport,
    ask::{accept, everything, obliging},
    client::{Link, tool_call},
    since,
};
use crate::harness::{Folder, Run, checkout, eventually, plugin};

const HTTP: super::Pair = (STATELESS, Transport::Http);

fn with_tasks() -> Value {
    let mut capabilities = everything();
    capabilities["extensions"] = json!({TASKS: {}});
    capabilities
}

/// Starts a task, which must be there at once. Gives the `params` that name it.
async fn begin(client: &mut Client, mut params: Value) -> Value {
    params["_meta"] = json!({"progressToken": 1});
    let created = client
        .converse("tools/call", params, async |question| obliging(question))
        .await
        .result()
        .clone();
    assert_eq!(
        json!([created["resultType"], created["status"], created["ttlMs"]]),
        json!(["task", "working", 86_400_000])
    );
    let task = json!({"taskId": created["taskId"]});
    assert_eq!(
        client.result("tasks/get", task.clone()).await["createdAt"],
        created["createdAt"]
    );
    task
}

async fn begin_waiting(client: &mut Client, name: &str) -> Value {
    begin(
        client,
        tool_call("wait", json!({"name": name, "as_task": true})),
    )
    .await
}

/// The task once it is no longer working, when it must have this status.
async fn settled(client: &mut Client, task: &Value, status: &str) -> Value {
    let mut record = Value::Null;
    eventually("the task to stop working", async || {
        record = client.result("tasks/get", task.clone()).await;
        record["status"] != "working"
    })
    .await;
    assert_eq!(
        (&record["status"], &record["resultType"]),
        (&json!(status), &json!("complete")),
        "{record}"
    );
    record
}

async fn acknowledged(client: &mut Client, method: &str, params: Value) {
    let mut result = client.result(method, params).await;
    result.as_object_mut().unwrap().remove("_meta");
    assert_eq!(result, json!({"resultType": "complete"}));
}

#[tokio::test]
async fn task_works_in_silence_and_any_host_has_its_result_even_after_a_restart() {
    let almanac = Almanac::start().await;
    let mut tasks = Vec::new();
    for pair in since(STATELESS) {
        let mut client = almanac.client_with(pair, with_tasks()).await;
        let name = client.label.clone();
        let task = begin_waiting(&mut client, &name).await;
        assert!(task["taskId"].as_str().unwrap().len() >= 44 && !tasks.contains(&task));
        // Its request is over, so this names nothing.
        client
            .notify("notifications/cancelled", json!({"requestId": 1}))
            .await;
        let mut other = almanac
            .client_with((STATELESS, Transport::Stdio), with_tasks())
            .await;
        assert_eq!(
            other.result("tasks/get", task.clone()).await["status"],
            "working"
        );
        almanac.desk.write(&name, "");
        settled(&mut other, &task, "completed").await;
        assert_eq!(client.note(&name).await.as_deref(), Some("waited"));
        assert!(client.inbox.is_empty(), "{:?}", client.inbox);
        tasks.push(task);
    }
    let host = almanac.host.kill().await.listen().await;
    let mut client = Client::connect(&host, &almanac.run, HTTP, with_tasks()).await;
    for task in tasks {
        assert_eq!(
            settled(&mut client, &task, "completed").await["result"]["content"][0]["text"],
            "done"
        );
    }
}

#[tokio::test]
async fn task_whose_host_is_killed_is_reported_as_failed() {
    let almanac = Almanac::start().await;
    let task = begin_waiting(&mut almanac.client_with(HTTP, with_tasks()).await, "a").await;
    let host = almanac.host.kill().await.listen().await;
    let mut client = Client::connect(&host, &almanac.run, HTTP, with_tasks()).await;
    let record = settled(&mut client, &task, "failed").await;
    assert!(
        record["error"]["code"] == -32603
            && record["statusMessage"]
                .as_str()
                .unwrap()
                .contains("stopped")
    );
    assert_eq!(client.note("a").await, None);
}

#[tokio::test]
async fn task_is_cancelled_through_any_host_and_commits_nothing() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    for pair in since(STATELESS) {
        let (task, mut other) = (
            begin_waiting(&mut client, "a").await,
            almanac.client_with(pair, with_tasks()).await,
        );
        for _ in 0..2 {
            acknowledged(&mut other, "tasks/cancel", task.clone()).await;
            settled(&mut client, &task, "cancelled").await;
        }
        assert_eq!(client.note("a").await, None);
    }
}

#[tokio::test]
async fn tools_error_completes_a_task_and_the_protocols_fails_it() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    let task = begin(&mut client, tool_call("fail", json!({"escalate": false}))).await;
    let result = settled(&mut client, &task, "completed").await["result"].take();
    assert_eq!(
        (&result["isError"], &result["content"][0]["text"]),
        (&json!(true), &json!("out of ink"))
    );
    let task = begin(&mut client, tool_call("fail", json!({"escalate": true}))).await;
    let record = settled(&mut client, &task, "failed").await;
    assert_eq!(
        (
            &record["error"]["code"],
            &record["statusMessage"],
            record.get("result")
        ),
        (&json!(-32603), &json!("out of ink"), None)
    );
}

#[tokio::test]
async fn questions_wait_in_the_task_under_keys_that_are_used_once() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    let mut other = almanac
        .client_with((STATELESS, Transport::Stdio), with_tasks())
        .await;
    let (task, mut keys) = (
        begin(&mut client, tool_call("survey", json!({"as_task": true}))).await,
        Vec::new(),
    );
    for (message, name) in [("One", "Ada"), ("Two", "Bo")] {
        let open = settled(&mut other, &task, "input_required").await["inputRequests"].take();
        let (key, question) = open.as_object().unwrap().iter().next().unwrap();
        assert!(
            question["params"]["message"] == message && !keys.contains(key),
            "{open}"
        );

        let mut update = task.clone();
        update["inputResponses"] = keys
            .iter()
            .chain([&"unasked".into()])
            .map(|key: &String| (key.clone(), accept("Wrong")))
            .collect();
        acknowledged(&mut other, "tasks/update", update.clone()).await;
        assert_eq!(
            client.result("tasks/get", task.clone()).await["inputRequests"],
            open
        );
        update["inputResponses"][key] = accept(name);
        acknowledged(&mut other, "tasks/update", update).await;
        keys.push(key.clone());
    }
    let record = settled(&mut client, &task, "completed").await;
    assert_eq!(
        record["result"]["content"][0]["text"],
        "fern file:///project Ada Bo"
    );
}

#[tokio::test]
async fn long_call_becomes_a_task_by_itself_and_a_short_one_does_not() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    let created = client.call("wait", json!({"name": "a"})).await;
    almanac.desk.write("a", "");
    settled(
        &mut client,
        &json!({"taskId": created.result()["taskId"]}),
        "completed",
    )
    .await;
    let asking_for_one = json!({"name": "mirror", "task": {"ttl": 1000}});
    assert_eq!(
        client.result("tools/call", asking_for_one).await["resultType"],
        "complete"
    );
}

#[tokio::test]
async fn task_sends_neither_the_log_nor_the_progress_that_its_request_asked_for() {
    let almanac = Almanac::of(Run::plugin("almanac").flags(&["--limit", "instances=1"])).await;
    let mut client = almanac
        .client_with((STATELESS, Transport::Socket), with_tasks())
        .await;
    begin_waiting(&mut client, "a").await;
    // This call waits for the one instance until it has become a task.
    let mut report = tool_call("report", json!({"steps": [1]}));
    report["_meta"] = json!({"progressToken": 2, "io.modelcontextprotocol/logLevel": "debug"});
    let created = client.result("tools/call", report).await;
    almanac.desk.write("a", "");
    settled(
        &mut client,
        &json!({"taskId": created["taskId"]}),
        "completed",
    )
    .await;
    assert!(client.inbox.is_empty(), "{:?}", client.inbox);
}

#[tokio::test]
async fn client_that_does_not_declare_the_extension_on_its_request_gets_no_task() {
    let almanac = Almanac::start().await;
    for revision in &REVISIONS[..4] {
        let mut client = almanac
            .client_with((revision, Transport::Socket), with_tasks())
            .await;
        let params =
            json!({"name": "fail", "arguments": {"escalate": false}, "task": {"ttl": 1000}});
        assert!(
            client
                .request("tools/call", params)
                .await
                .tool_error()
                .contains("out of ink")
        );
    }
    let mut client = almanac
        .client_with((STATELESS, Transport::Socket), with_tasks())
        .await;
    let task = begin_waiting(&mut client, "a").await;
    client.capabilities = json!({"tasks": {"requests": {"tools": {"call": {}}}}});
    for (method, params) in [
        (
            "tools/call",
            tool_call("wait", json!({"name": "a", "as_task": true})),
        ),
        (
            "subscriptions/listen",
            json!({"notifications": {"taskIds": [task["taskId"]]}}),
        ),
        ("tasks/get", task.clone()),
        ("tasks/update", task.clone()),
        ("tasks/cancel", task),
    ] {
        let reply = client.request(method, params).await;
        assert_eq!(
            reply.error(-32021)["data"]["requiredCapabilities"],
            json!({"extensions": {TASKS: {}}})
        );
    }
    assert!(
        client
            .call("fail", json!({"escalate": false}))
            .await
            .tool_error()
            .contains("out of ink")
    );
}

#[tokio::test]
async fn task_that_is_unknown_or_another_deployments_is_not_found() {
    let (almanac, stranger) = (Almanac::start().await, Almanac::start().await);
    let foreign = begin_waiting(&mut stranger.client_with(HTTP, with_tasks()).await, "a").await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    for task in [foreign, json!({"taskId": "x".repeat(5000)})] {
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            assert!(
                client
                    .request(method, task.clone())
                    .await
                    .error(-32602)
                    .to_string()
                    .contains("no such task")
            );
        }
    }
}
