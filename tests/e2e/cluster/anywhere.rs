//! Requests that need no session, each step on another host.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::roamer::{NGINX, Roamer, Stream};
use crate::{
    harness::{Cluster, LEDGER, Served, entry_of, eventually, get, http_client},
    mcp::{
        ask::{accept, obliging},
        client::tool_call,
    },
};

async fn task_when(client: &Roamer, host: usize, task: &Value, status: &str) -> Value {
    let mut record = Value::Null;
    eventually("the task to stop working", async || {
        record = client
            .alone(host, "tasks/get", task.clone())
            .await
            .result()
            .clone();
        record["status"] != "working"
    })
    .await;
    assert_eq!(record["status"], status, "{record}");
    record
}

/// Answers each round of questions on the next host, and gives the last result.
async fn converse(client: &Roamer, mut call: Value) -> Value {
    for host in [0, 1, 2].into_iter().cycle() {
        let result = client
            .alone(host, "tools/call", call.clone())
            .await
            .result()
            .clone();
        let Some(questions) = result["inputRequests"].as_object() else {
            return result;
        };
        call["requestState"] = result["requestState"].clone();
        call["inputResponses"] = questions
            .iter()
            .map(|(key, question)| (key.clone(), obliging(question)))
            .collect();
    }
    unreachable!()
}

#[tokio::test]
async fn questions_and_tasks_go_on_at_any_host_and_a_task_fails_with_its_own() {
    let mut cluster = Cluster::start(3).await;
    cluster.deploy("acme/almanac", "almanac", json!({})).await;
    let token = cluster.token("agent").await;
    let endless = json!({"name": "never", "as_task": true});
    for (place, prefix) in [("acme/almanac", ""), ("acme", "almanac__")] {
        let (client, named) = (Roamer::new(&cluster, place, &token), |tool| {
            format!("{prefix}{tool}")
        });
        let enrolled = converse(&client, tool_call(&named("enrol"), json!({"id": "a"}))).await;
        assert!(
            enrolled["content"][0]["text"]
                .as_str()
                .unwrap()
                .starts_with("Ada "),
            "{enrolled}"
        );

        let begun = converse(
            &client,
            tool_call(&named("survey"), json!({"as_task": true})),
        )
        .await;
        let task = json!({"taskId": begun["taskId"]});
        for (name, [reader, writer]) in [("Bo", [2, 0]), ("Cy", [0, 2])] {
            let open =
                task_when(&client, reader, &task, "input_required").await["inputRequests"].take();
            let key = open.as_object().unwrap().keys().next().unwrap();
            let answer = json!({"taskId": task["taskId"], "inputResponses": {key: accept(name)}});
            client.alone(writer, "tasks/update", answer).await.result();
        }
        let done = task_when(&client, 0, &task, "completed").await;
        assert_eq!(
            done["result"]["content"][0]["text"],
            "fern file:///project Bo Cy"
        );

        let task = json!({"taskId": client.call_alone(0, &named("wait"), endless.clone()).await.result()["taskId"]});
        client.alone(1, "tasks/cancel", task.clone()).await.result();
        task_when(&client, 2, &task, "cancelled").await;
    }

    let client = Roamer::new(&cluster, "acme/almanac", &token);
    let task = json!({"taskId": client.call_alone(0, "wait", endless).await.result()["taskId"]});
    cluster.stop(0, Signal::KILL).await;
    assert!(
        task_when(&client, NGINX, &task, "failed").await["statusMessage"]
            .as_str()
            .unwrap()
            .contains("stopped")
    );
}

#[tokio::test]
async fn what_one_host_makes_the_next_has_at_once() {
    let cluster = Cluster::start(3).await;
    // Nothing here waits for the other hosts to hear.
    cluster
        .host(0)
        .deploy("acme/ledger", "ledger", json!({}))
        .await;
    assert_eq!(
        cluster.host(1).get(&Served::path("acme/ledger")).await["name"],
        "ledger"
    );
    let token = cluster
        .host(1)
        .token("acme", json!({"name": "agent"}))
        .await;
    let mut agent = cluster.host(2).agent("acme/ledger", &token, LEDGER).await;
    cluster
        .host(1)
        .deploy("acme/almanac", "almanac", json!({}))
        .await;
    let almanac = Roamer::new(&cluster, "acme/almanac", &token);
    let media = almanac.call_alone(0, "media", json!({})).await;

    let blob = media.result()["content"][2]["uri"].as_str().unwrap();
    for origin in cluster.hosts().map(|host| &host.url).chain([&cluster.url]) {
        let address = format!("{origin}{}", blob.strip_prefix(&cluster.url).unwrap());
        assert_eq!(
            get(&address, Some(&token)).await.text().await.unwrap(),
            "a leaf"
        );
    }

    let follow = json!({"notifications": {"resourceSubscriptions": ["note://notes/a"]}});
    let mut news = Stream::of(
        almanac
            .start_alone(NGINX, "subscriptions/listen", follow)
            .await,
    );
    news.find("notifications/subscriptions/acknowledged").await;
    for host in 0..3 {
        almanac
            .call_alone(host, "jot", json!({"id": "a", "text": "fern"}))
            .await
            .result();
        news.find("notifications/resources/updated").await;
    }

    let (ledger, mut entries) = (Roamer::new(&cluster, "acme/ledger", &token), 0);
    eventually("every host to have had a call and a webhook", async || {
        let (call, hook) = (format!("call-{entries}"), format!("hook-{entries}"));
        ledger
            .call_alone(NGINX, "post", json!({"id": call}))
            .await
            .text();
        let request = http_client()
            .post(cluster.http("acme/ledger/hook/post"))
            .bearer_auth(&token);
        assert_eq!(
            request.body(hook.clone()).send().await.unwrap().status(),
            200
        );
        for id in [call, hook] {
            entries += 1;
            assert_eq!(entry_of(&agent.accept_push().await), (entries, id));
        }
        ["POST /t/acme/ledger ", "/hook/post"]
            .iter()
            .all(|line| !cluster.served(line).contains(&0))
    })
    .await;
}

#[tokio::test]
async fn a_sign_in_holds_on_every_host_and_no_host_rotates_the_key_alone() {
    let cluster = Cluster::start(3).await;
    let at = |host: usize, path: &str| format!("{}/console{path}", cluster.host(host).url);
    let form = |host, path| {
        http_client()
            .post(at(host, path))
            .header("origin", &cluster.url)
    };
    let signed_in = form(0, "/sign-in")
        .form(&[("token", &cluster.host(0).admin_token)])
        .send()
        .await
        .unwrap();
    let cookies = signed_in.headers().get_all("set-cookie").iter();
    let cookie =
        Vec::from_iter(cookies.map(|cookie| cookie.to_str().unwrap().split(';').next().unwrap()))
            .join("; ");
    let key = signed_in.json::<Value>().await.unwrap()["key"]
        .as_str()
        .unwrap()
        .to_owned();

    let create = form(1, "")
        .header("cookie", &cookie)
        .header("console-key", key)
        .form(&[("name", "zenith")]);
    assert_eq!(create.send().await.unwrap().status(), 200);
    let page = http_client()
        .get(at(2, ""))
        .header("cookie", &cookie)
        .send()
        .await
        .unwrap();
    assert!(page.text().await.unwrap().contains("zenith"));

    let host = cluster.host(0);
    let (status, refusal) = host
        .ask(&host.admin_token, Method::POST, "key/rotate", Value::Null)
        .await;
    assert!(
        status == 403 && refusal["error"].as_str().unwrap().contains("OLD,NEW"),
        "{status} {refusal}"
    );
}
