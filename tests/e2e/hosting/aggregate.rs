//! `/t/{tenant}`: all of a tenant's deployments on one endpoint.

mod channels;
mod live;
mod members;
mod names;
mod turns;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Finished, Folder, Http, Serve, Served, checkout, command, eventually, get, program},
    mcp::{
        ask::{everything, obliging},
        client::{Client, Transport, tool_call},
    },
};

const REVISIONS: [&str; 5] = [
    "2024-11-05",
    "2025-03-26",
    "2025-06-18",
    "2025-11-25",
    STATELESS,
];
const STATELESS: &str = "2026-07-28";

/// The tenant `farm`, and a token for all of it.
struct Farm {
    served: Served,
    token: String,
    desk: Folder,
}

impl Farm {
    /// Each deployment is a name and a guest.
    async fn of(deployments: &[(&str, &str)]) -> Self {
        let (served, desk) = (Serve::fresh().start().await, Folder::empty());
        served
            .tenant(
                "farm",
                json!({"dir": {"desk": {"path": desk.path(), "write": true}}}),
            )
            .await;
        let farm = Self {
            token: served.token("farm", json!({"name": "hand"})).await,
            served,
            desk,
        };
        for (name, guest) in deployments {
            farm.deploy(name, guest, json!({})).await;
        }
        farm
    }

    async fn of_almanacs() -> Self {
        Self::of(&[("east", "almanac"), ("west", "almanac")]).await
    }

    async fn deploy(&self, name: &str, guest: &str, mut policy: Value) {
        if guest == "almanac" {
            policy["dir"] = json!(["desk=desk:rw"]);
        }
        self.served
            .deploy(&format!("farm/{name}"), guest, policy)
            .await;
    }

    /// New limits need a new start, which closes the deployment's sessions.
    async fn restart(&self, name: &str, guest: &str, seconds: u32) {
        self.deploy(
            name,
            guest,
            json!({"limit": {"cpu-time": format!("{seconds}s")}}),
        )
        .await;
    }

    async fn remove(&self, name: &str) {
        self.served
            .api(
                Method::DELETE,
                &Served::path(&format!("farm/{name}")),
                Value::Null,
            )
            .await;
    }

    async fn client(&self, pair: (&'static str, Transport), capabilities: Value) -> Client {
        Client::at(&self.served.http("farm"), &self.token, pair, capabilities).await
    }
}

fn everywhere() -> impl Iterator<Item = (&'static str, Transport)> {
    REVISIONS
        .into_iter()
        .flat_map(|revision| [(revision, Transport::Socket), (revision, Transport::Http)])
}

/// One member of every entry on every page.
async fn listed(client: &mut Client, method: &str, list: &str, member: &str) -> Vec<String> {
    let (mut all, mut params) = (Vec::new(), json!({}));
    loop {
        let page = client.result(method, params).await;
        all.extend(
            page[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| entry[member].as_str().unwrap().to_owned()),
        );
        let Some(cursor) = page.get("nextCursor") else {
            return all;
        };
        params = json!({"cursor": cursor});
    }
}

/// Follows a resource and the tools, in the way that the revision has.
async fn follow(client: &mut Client, uri: &str) {
    if client.is_stateless() {
        let filter = json!({"resourceSubscriptions": [uri], "toolsListChanged": true});
        client
            .start("subscriptions/listen", json!({"notifications": filter}))
            .await;
        assert_eq!(
            client
                .next("notifications/subscriptions/acknowledged")
                .await["notifications"],
            filter
        );
    } else {
        client
            .result("resources/subscribe", json!({"uri": uri}))
            .await;
        client.result("tools/list", json!({})).await;
    }
}

#[tokio::test]
async fn resources_prompts_and_events_reach_their_own_deployment_everywhere() {
    let (farm, mut notes) = (Farm::of_almanacs().await, Vec::new());
    for pair in everywhere() {
        let mut client = farm.client(pair, json!({})).await;
        let id = client.label.clone();
        let [east, west] =
            ["east", "west"].map(|side| format!("vivarium://{side}/note://notes/{id}"));
        follow(&mut client, &west).await;
        client
            .call("east__jot", json!({"id": id, "text": "dawn"}))
            .await
            .text();
        assert_eq!(
            client.read(&west).await.error(client.not_found())["data"]["uri"],
            west
        );
        client
            .call("west__jot", json!({"id": id, "text": "dusk"}))
            .await
            .text();
        assert_eq!(
            client.next("notifications/resources/updated").await["uri"],
            west
        );
        for (uri, text) in [(&east, "dawn"), (&west, "dusk")] {
            let contents = client.read(uri).await.result()["contents"][0].clone();
            assert_eq!(
                json!([contents["uri"], contents["text"]]),
                json!([uri, text])
            );
        }

        // The guest lists two notes to a page.
        notes.extend([east, west]);
        notes.sort();
        let mut uris = listed(&mut client, "resources/list", "resources", "uri").await;
        assert!(uris.contains(&"vivarium://east/events".into()), "{uris:?}");
        uris.retain(|uri| uri.contains("note://"));
        uris.sort();
        assert_eq!(uris, notes);
        client
            .request("resources/list", json!({"cursor": "at:0"}))
            .await
            .error(-32602);
        let templates = listed(
            &mut client,
            "resources/templates/list",
            "resourceTemplates",
            "uriTemplate",
        )
        .await;
        assert!(
            templates.contains(&"vivarium://west/note://notes/{id}".into()),
            "{templates:?}"
        );

        let greeting = client
            .result(
                "prompts/get",
                json!({"name": "east__greet", "arguments": {"name": "Ada"}}),
            )
            .await;
        assert_eq!(greeting["messages"][0]["content"]["text"], "Hello, Ada");
        let typing = json!({"ref": {"type": "ref/prompt", "name": "west__greet"}, "argument": {"name": "name", "value": "A"}});
        assert_eq!(
            client.result("completion/complete", typing).await["completion"]["values"][0],
            "A149"
        );

        let block = json!({"type": "resource_link", "name": "logo", "uri": "almanac://logo"});
        let linked = client
            .call("west__emit", json!({"block": block}))
            .await
            .result()["content"]
            .to_string();
        assert!(
            linked.contains("vivarium://west/almanac://logo"),
            "{linked}"
        );

        let events = async |client: &mut Client, uri: &str| -> Value {
            serde_json::from_str(
                client.read(uri).await.result()["contents"][0]["text"]
                    .as_str()
                    .unwrap(),
            )
            .unwrap()
        };
        let next = events(&mut client, "vivarium://west/events").await["next"].take();
        client
            .call("east__announce", json!({"text": "elsewhere"}))
            .await
            .text();
        client
            .call("west__announce", json!({"text": id}))
            .await
            .text();
        let new = events(&mut client, next.as_str().unwrap()).await["events"].take();
        assert_eq!(
            json!([new[0]["featureSet"], new[0]["content"][0]["text"], new[1]]),
            json!(["west.almanac.events", id, null])
        );
    }
}

#[tokio::test]
async fn progress_logs_questions_and_cancellation_follow_their_call_everywhere() {
    let farm = Farm::of_almanacs().await;
    for pair in everywhere() {
        let mut client = farm.client(pair, everything()).await;
        let mut report = tool_call("west__report", json!({"steps": [1, 2]}));
        report["_meta"] =
            json!({"progressToken": "p", "io.modelcontextprotocol/logLevel": "error"});
        if !client.is_stateless() {
            client
                .result("logging/setLevel", json!({"level": "error"}))
                .await;
        }
        client.result("tools/call", report).await;
        assert_eq!(
            client.heard("notifications/progress")[1]["progressToken"],
            "p"
        );
        assert_eq!(
            client.heard("notifications/message"),
            json!([{"level": "error", "data": "broken", "logger": "west"}])
        );

        for tool in ["east__survey", "west__survey"] {
            let reply = client
                .converse("tools/call", tool_call(tool, json!({})), async |question| {
                    obliging(question)
                })
                .await;
            assert_eq!(reply.text(), "fern file:///project");
        }
        if pair.0 >= "2025-06-18" {
            let enrol = tool_call("east__enrol", json!({"id": "ada"}));
            assert!(
                client
                    .converse("tools/call", enrol, async |question| obliging(question))
                    .await
                    .text()
                    .starts_with("Ada ")
            );
        }

        let mut wait = tool_call("east__wait", json!({"name": client.label}));
        wait["_meta"] = json!({"progressToken": "w"});
        let id = client.start("tools/call", wait).await;
        client.next("notifications/progress").await;
        client.cancel(id).await;
    }
    let cancelled = async || {
        let log = farm
            .served
            .get("tenants/farm/deployments/east/logs")
            .await
            .to_string();
        // A stateless client on HTTP hangs up instead, which is not logged.
        log.matches("An agent cancelled a request").count() >= 8
    };
    eventually("the cancellations to reach the deployment", cancelled).await;
}

#[tokio::test]
async fn a_task_is_found_by_its_id_from_another_connection() {
    let (farm, tasks) = (
        Farm::of_almanacs().await,
        json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}),
    );
    let mut first = farm
        .client((STATELESS, Transport::Socket), tasks.clone())
        .await;
    let created = first
        .call("west__wait", json!({"name": "go", "as_task": true}))
        .await;
    let task = json!({"taskId": created.result()["taskId"]});
    let mut second = farm.client((STATELESS, Transport::Http), tasks).await;
    assert_eq!(
        second.result("tasks/get", task.clone()).await["taskId"],
        task["taskId"]
    );
    let astray = task["taskId"].as_str().unwrap().replacen("west", "east", 1);
    second
        .request("tasks/get", json!({"taskId": astray}))
        .await
        .error(-32602);
    farm.desk.write("go", "");
    let is_done = async || {
        second.result("tasks/get", task.clone()).await["result"]["content"][0]["text"] == "done"
    };
    eventually("the task's result", is_done).await;
}

#[tokio::test]
async fn a_link_to_a_blob_can_be_fetched_or_read_with_the_same_token() {
    let farm = Farm::of_almanacs().await;
    let mut client = farm.client((STATELESS, Transport::Http), json!({})).await;
    let link = client.call("west__media", json!({})).await.reference()["uri"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        get(&link, Some(&farm.token)).await.text().await.unwrap(),
        "a leaf"
    );
    let contents = client.read(&link).await.result()["contents"][0].clone();
    assert_eq!(
        json!([contents["uri"], contents["text"]]),
        json!([link, "a leaf"])
    );
}

mod typescript {
    use super::*;

    #[tokio::test]
    async fn the_official_client_lists_calls_and_reads_in_both_eras() {
        let (farm, mut node) = (Farm::of_almanacs().await, command(program("node")));
        node.arg(checkout().join("tests/clients/tenant.js"))
            .args([&farm.served.http("farm"), &farm.token]);
        let reports = Finished::of(&mut node).await.json();
        for report in [&reports[0], &reports[1]] {
            assert_eq!(report["sums"], json!(["east__sum", "west__sum"]));
            assert_eq!(report["logo"], "vivarium://east/almanac://logo");
            assert!(report["sum"].to_string().contains('5'), "{report}");
        }
    }
}
