//! The `github` plugin: signed deliveries, and the issue tools against a loopback mock of the API.

mod deliveries;

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, Response};
use futures_util::future::join_all;
use hmac::{Hmac, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::harness::{Agent, Host, Run, http_client, serve_site};

const SECRET: &str = "a secret shared with the forge";
const TOKEN: &str = "token-for-the-mock-api";
const ISSUES: &str = "/api/v3/repos/octo/pond/issues";

fn issue(number: u64) -> Value {
    json!({
        "number": number, "title": "The pump is loud", "state": "open", "body": "It rattles & hums +1", "comments": 31,
        "user": {"login": "octo", "name": "Not the login"}, "labels": ["old", {"name": "bug"}], "assignees": null,
        "html_url": format!("https://forge.example/octo/pond/issues/{number}"),
    })
}

struct Seen {
    /// The method, path and query.
    line: String,
    headers: HeaderMap,
    body: Value,
}

struct Api {
    origin: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Api {
    /// `answer` gets the method, and the path and query.
    async fn start(
        answer: impl Fn(&str, &str) -> Response<String> + Clone + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let site = Router::new().fallback(async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&axum::body::to_bytes(body, 1 << 20).await.unwrap())
                .unwrap_or_default();
            let line = format!("{} {}", head.method, head.uri);
            log.lock().unwrap().push(Seen {
                line,
                headers: head.headers,
                body,
            });
            answer(head.method.as_str(), &head.uri.to_string())
        });
        Self {
            origin: serve_site(site).await,
            seen,
        }
    }

    /// Has no webhook secret.
    async fn connect(&self, enabled: &[&str]) -> (Host, Agent) {
        let run = Run::plugin("github")
            .flags(&[
                "--set",
                &format!("api={}/api/v3/", self.origin),
                "--net",
                &self.origin,
            ])
            .flags(&[
                "--secret",
                "token=env:TOKEN",
                "--allow",
                "plain-http-secrets",
            ]);
        let host = run.env("TOKEN", TOKEN).listen().await;
        let agent = host.agent(enabled).await;
        (host, agent)
    }

    fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

fn reply(status: u16, headers: &[(&str, &str)], body: Value) -> Response<String> {
    let head = headers
        .iter()
        .fold(Response::builder(), |head, (name, value)| {
            head.header(*name, *value)
        });
    head.status(status).body(body.to_string()).unwrap()
}

fn in_pond(mut arguments: Value) -> Value {
    arguments["owner"] = "octo".into();
    arguments["repo"] = "pond".into();
    arguments
}

#[tokio::test]
async fn issues_are_listed_by_the_page_without_pull_requests() {
    let api = Api::start(|_, target| match target.contains("&page=1") {
        true => {
            let mut pull = issue(2);
            pull["pull_request"] = json!({});
            reply(
                200,
                &[("link", "<https://forge.example/?page=2>; rel=\"next\"")],
                json!([issue(3), pull]),
            )
        }
        false => reply(
            200,
            &[("link", "<https://forge.example/?page=1>; rel=\"prev\"")],
            json!([issue(1)]),
        ),
    })
    .await;
    let (_host, mut agent) = api.connect(&["github.read"]).await;
    assert_eq!(agent.feature_sets(), ["github.read", "github.write"]);
    assert_eq!(agent.tool_names().await, ["get_issue", "list_issues"]);

    let first = agent
        .call(
            "list_issues",
            in_pond(json!({"labels": ["a&state=all", "b c"]})),
        )
        .await;
    let listed = json!({
        "number": 3, "title": "The pump is loud", "state": "open", "author": "octo", "labels": ["old", "bug"],
        "assignees": [], "comment_count": 31, "created_at": null, "updated_at": null, "url": issue(3)["html_url"],
    });
    assert_eq!(
        serde_json::from_str::<Value>(&first.text()).unwrap(),
        json!({"issues": [listed], "next_page": 2})
    );
    let last = agent.call("list_issues", in_pond(json!({"page": 2}))).await;
    assert!(
        last.text().ends_with("\"next_page\":null}"),
        "{}",
        last.text()
    );

    let seen = &api.take()[0];
    assert_eq!(
        seen.line,
        format!("GET {ISSUES}?state=open&per_page=30&page=1&labels=a%26state%3Dall%2Cb%20c")
    );
    assert_eq!(seen.headers["authorization"], format!("Bearer {TOKEN}"));
    assert!(seen.headers.contains_key("user-agent"));
}

#[tokio::test]
async fn issue_comes_with_a_page_of_its_comments() {
    let api = Api::start(|_, target| match target.contains("comments") {
        true => reply(200, &[], json!([{"id": 9, "user": null, "body": "Oil it"}])),
        false => reply(200, &[], issue(7)),
    })
    .await;
    let (_host, mut agent) = api.connect(&["github.read"]).await;
    let text = agent
        .call(
            "get_issue",
            in_pond(json!({"number": 7, "comments_page": 2})),
        )
        .await
        .text();
    let thread: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        (&thread["body"], &thread["comments"][0]["body"]),
        (&issue(7)["body"], &json!("Oil it"))
    );
    assert_eq!(
        api.take()[1].line,
        format!("GET {ISSUES}/7/comments?per_page=30&page=2")
    );
}

#[tokio::test]
async fn writes_send_only_what_was_given_and_follow_a_moved_repository() {
    let api = Api::start(|method, target| match (method, target) {
        ("POST", ISSUES) => reply(307, &[("location", "/moved")], json!({})),
        ("POST", "/moved") => reply(201, &[], issue(8)),
        ("POST", _) => reply(201, &[], json!({"id": 9})),
        _ => reply(200, &[], issue(8)),
    })
    .await;
    let (_host, mut agent) = api.connect(&["github.write"]).await;
    let title = "x".repeat(300_000);
    assert!(
        agent
            .call("create_issue", in_pond(json!({"title": title})))
            .await
            .text()
            .contains("\"number\":8")
    );
    agent
        .call(
            "comment_on_issue",
            in_pond(json!({"number": 8, "body": "\"Hi\""})),
        )
        .await
        .text();
    agent
        .call(
            "update_issue",
            in_pond(json!({"number": 8, "state": "closed", "labels": []})),
        )
        .await
        .text();
    assert!(
        agent
            .call("update_issue", in_pond(json!({"number": 8})))
            .await
            .tool_error()
            .contains("nothing to change")
    );

    let seen = api.take();
    assert!(
        seen.iter()
            .all(|seen| seen.headers["authorization"] == format!("Bearer {TOKEN}"))
    );
    let expected = [
        (format!("POST {ISSUES}"), json!({"title": title})),
        ("POST /moved".into(), json!({"title": title})),
        (
            format!("POST {ISSUES}/8/comments"),
            json!({"body": "\"Hi\""}),
        ),
        (
            format!("PATCH {ISSUES}/8"),
            json!({"state": "closed", "labels": []}),
        ),
    ];
    assert_eq!(
        seen.into_iter()
            .map(|seen| (seen.line, seen.body))
            .collect::<Vec<_>>(),
        expected
    );
}

#[tokio::test]
async fn owner_and_repo_cannot_change_the_path() {
    let api = Api::start(|_, _| reply(200, &[], json!([]))).await;
    let (_host, mut agent) = api.connect(&["github.read"]).await;
    for name in ["..", ".", "", "a/b", "a?b", "a#b", "%2e%2e", "a\\b", "a\nb"] {
        for arguments in [
            json!({"owner": name, "repo": "pond"}),
            json!({"owner": "octo", "repo": name}),
        ] {
            assert!(
                agent
                    .call("list_issues", arguments)
                    .await
                    .tool_error()
                    .contains("is not a name"),
                "{name}"
            );
        }
    }
    assert_eq!(api.take().len(), 0);
}

#[tokio::test]
async fn api_failures_are_readable_and_never_show_the_token() {
    let api = Api::start(|_, target| match target.rsplit('/').next().unwrap() {
        "1" => reply(403, &[("retry-after", "42")], json!({})),
        "2" => reply(
            422,
            &[],
            json!({"message": "No good", "errors": [{"field": "title", "code": "invalid"}]}),
        ),
        _ => reply(
            401,
            &[],
            json!({"message": format!("Unknown token {TOKEN}")}),
        ),
    })
    .await;
    let (_host, mut agent) = api.connect(&["github.read"]).await;
    for (number, expected) in [
        (1, "Try again in 42 s"),
        (2, "HTTP 422: No good; title: invalid"),
        (3, "--secret token"),
    ] {
        let error = agent
            .call("get_issue", in_pond(json!({"number": number})))
            .await
            .tool_error();
        assert!(
            error.contains(expected) && !error.contains(TOKEN),
            "{error}"
        );
    }
}
