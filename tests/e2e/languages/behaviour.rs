//! What a plugin does for a plain MCP client.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode},
    routing::any,
};
use serde_json::{Value, json};

use super::{TEXT, guest, join};
use crate::harness::{Agent, LATEST_HANDSHAKE, checkout, files_under, get, serve_site};

async fn listed(agent: &mut Agent, method: &str, member: &str, name: &str) -> Value {
    let reply = agent.request(method, json!({})).await;
    let found = reply.result()[member]
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["name"] == name);
    found
        .unwrap_or_else(|| panic!("{name} is not in {reply:?}"))
        .clone()
}

pub async fn tools_take_and_give_any_text(language: &str) {
    let mut host = guest(language).stdio().await;
    assert_eq!(
        host.call("greet", json!({"name": TEXT})).await.text(),
        format!("Hello, {TEXT}!")
    );
    assert_eq!(
        host.call("greet", json!({"name": "Ada", "word": "Hej"}))
            .await
            .text(),
        "Hej, Ada!"
    );
    assert!(host.call("greet", json!({})).await.failed());
    assert!(host.call("greet", json!({"name": 5})).await.failed());

    let greet = listed(&mut host, "tools/list", "tools", "greet").await;
    assert_eq!(greet["description"], "Greet someone.");
    assert_eq!(greet["inputSchema"]["required"], json!(["name"]));
    assert_eq!(
        greet["inputSchema"]["properties"]["name"]["description"],
        "Who to greet."
    );
    // The instance is kept, which is what lets the harness's tests tell that theirs is not.
    for expected in ["1", "2"] {
        assert_eq!(host.call("count", json!({})).await.text(), expected);
    }
}

pub async fn store_keeps_what_commits_and_nothing_else(language: &str) {
    let run = guest(language);
    let mut host = run.stdio().await;
    for key in ["b/2", "b/é", "b/1", "c"] {
        assert_eq!(
            host.call("put", json!({"key": key, "value": TEXT}))
                .await
                .text(),
            "kept"
        );
    }
    host.call("forget", json!({"key": "b/2"})).await.text();
    assert!(
        host.call("refuse", json!({"key": "b/refused"}))
            .await
            .tool_error()
            .contains("out of ink ✒")
    );
    host.call("crash", json!({"key": "b/crashed"}))
        .await
        .tool_error();
    assert_eq!(
        host.call("keys", json!({"prefix": "b/"})).await.text(),
        "b/1,b/é"
    );
    host.close().await.0.success();

    let mut host = run.stdio().await;
    assert_eq!(host.call("get", json!({"key": "b/é"})).await.text(), TEXT);
    assert_eq!(
        host.call("get", json!({"key": "b/2"})).await.text(),
        "nothing"
    );
}

pub async fn schemas_settings_and_logs_come_from_the_code(language: &str) {
    let mut host = guest(language)
        .flags(&["--set", "motto=på gång"])
        .stdio()
        .await;
    let greet = listed(&mut host, "tools/list", "tools", "greet").await;
    assert_eq!(greet["annotations"]["readOnlyHint"], true);
    assert_eq!(
        greet["inputSchema"]["properties"]["word"]["default"],
        "Hello"
    );
    let total = listed(&mut host, "tools/list", "tools", "total").await;
    assert_eq!(
        total["inputSchema"]["properties"]["numbers"]["items"]["type"],
        "integer"
    );
    assert_eq!(
        total["outputSchema"]["properties"]["sum"]["type"],
        "integer"
    );

    let reply = host.call("total", json!({"numbers": [5, -7, 1]})).await;
    assert_eq!(
        reply.result()["structuredContent"],
        json!({"sum": -1, "count": 3})
    );
    assert_eq!(host.call("motto", json!({})).await.text(), "på gång");
    host.process.wait_for_log("motto: på gång").await;
}

pub async fn uncaught_error_is_logged_with_its_file_and_line(language: &str) {
    const MESSAGE: &str = "the roof fell in";
    let mut host = guest(language).stdio().await;
    assert!(
        host.call("crash", json!({"key": "a"}))
            .await
            .tool_error()
            .contains(MESSAGE)
    );
    assert_eq!(
        host.call("greet", json!({"name": "again"})).await.text(),
        "Hello, again!"
    );

    let dir = checkout().join(format!("tests/guests/polyglot-{language}"));
    let sources = files_under(&dir).into_iter().filter(|path| {
        !path
            .strip_prefix(&dir)
            .unwrap()
            .iter()
            .any(|part| part == ".vivarium" || part == "node_modules")
    });
    let place = |path: std::path::PathBuf| {
        let line = std::fs::read_to_string(&path)
            .ok()?
            .lines()
            .position(|line| line.contains(MESSAGE))?
            + 1;
        Some((path.file_name()?.to_str()?.to_owned(), line))
    };
    let (file, line) = sources
        .filter_map(place)
        .next()
        .expect("the guest's source has the message");
    let log = host.close().await.0.stderr;
    let forms = [format!("{file}:{line}"), format!("{file}\", line {line}")];
    assert!(
        forms.iter().any(|form| log.contains(form)),
        "{forms:?} is not in:\n{log}"
    );
}

pub async fn resources_and_prompts_are_served(language: &str) {
    let mut host = guest(language).stdio().await;
    host.call("put", json!({"key": "å b", "value": TEXT}))
        .await
        .text();
    let mut read = async |uri: &str| host.request("resources/read", json!({"uri": uri})).await;
    let about = json!([{"uri": "polyglot://about", "mimeType": "text/plain", "text": "One plugin, många språk"}]);
    assert_eq!(read("polyglot://about").await.result()["contents"], about);
    assert_eq!(
        read("polyglot://logo").await.result()["contents"][0]["blob"],
        "AP8="
    );
    assert_eq!(
        read("polyglot://values/%C3%A5%20b").await.result()["contents"][0]["text"],
        TEXT
    );
    read("polyglot://values/absent").await.error(-32002);
    let template = listed(
        &mut host,
        "resources/templates/list",
        "resourceTemplates",
        "value",
    )
    .await;
    assert_eq!(template["uriTemplate"], "polyglot://values/{key}");

    let arguments = &listed(&mut host, "prompts/list", "prompts", "translate").await["arguments"];
    assert_eq!(
        (&arguments[0]["name"], &arguments[0]["required"]),
        (&json!("text"), &json!(true))
    );
    assert_ne!(arguments[1]["required"], true);
    let filled = host
        .request(
            "prompts/get",
            json!({"name": "translate", "arguments": {"text": TEXT}}),
        )
        .await;
    let content = json!({"type": "text", "text": format!("Translate into English: {TEXT}")});
    assert_eq!(
        filled.result()["messages"],
        json!([{"role": "user", "content": content}])
    );
    let typing = json!({"ref": {"type": "ref/prompt", "name": "translate"}, "argument": {"name": "language", "value": "F"}});
    let completed = host.request("completion/complete", typing).await;
    assert_eq!(
        completed.result()["completion"]["values"],
        json!(["Finnish", "French"])
    );
}

pub async fn questions_are_asked_and_blobs_come_back(language: &str) {
    let host = guest(language).listen().await;
    let mut agent = host.dial().await;
    agent
        .initialize_with(LATEST_HANDSHAKE, json!({"elicitation": {}}))
        .await;
    let accepted = (
        json!({"action": "accept", "content": {"name": TEXT}}),
        format!("Welcome, {TEXT}"),
    );
    for (answer, expected) in [
        accepted,
        (json!({"action": "decline"}), "Nobody came".into()),
    ] {
        let call = agent.start_call("interview", json!({})).await;
        let question = agent.next("elicitation/create").await;
        assert_eq!(question["params"]["message"], "Who are you?");
        assert_eq!(
            question["params"]["requestedSchema"]["required"],
            json!(["name"])
        );
        agent.answer(&question["id"], answer).await;
        assert_eq!(agent.reply(call).await.text(), expected);
    }

    // Longer than one piece of an SDK's stream is likely to be.
    let (mut agent, text) = (join(&host, &[]).await, TEXT.repeat(10_000));
    let attached = agent.call("attach", json!({"text": text})).await;
    let fetched = get(
        attached.reference()["uri"].as_str().unwrap(),
        Some(&host.token),
    )
    .await;
    assert_eq!(fetched.text().await.unwrap(), text);
    let id = &attached.result()["content"][1]["text"];
    assert_eq!(agent.call("detach", json!({"id": id})).await.text(), text);
    agent
        .call("detach", json!({"id": "absent"}))
        .await
        .tool_error();
}

pub async fn http_reaches_what_the_policy_allows_and_no_more(language: &str) {
    let echo = async |method: Method, headers: HeaderMap, body: String| {
        (
            StatusCode::IM_A_TEAPOT,
            format!(
                "{method} {} «{body}»",
                headers["x-polyglot"].to_str().unwrap()
            ),
        )
    };
    let site = Router::new().route("/echo", any(echo));
    let (allowed, other) = (serve_site(site.clone()).await, serve_site(site).await);
    let mut host = guest(language)
        .flags(&["--set", &format!("site={allowed}"), "--net", &allowed])
        .stdio()
        .await;
    let url = format!("{allowed}/echo");
    assert_eq!(
        host.call("fetch", json!({"url": url})).await.text(),
        "418 GET yes «»"
    );
    assert_eq!(
        host.call("fetch", json!({"url": url, "body": TEXT}))
            .await
            .text(),
        format!("418 POST yes «{TEXT}»")
    );
    let denial = host
        .call("fetch", json!({"url": format!("{other}/echo")}))
        .await
        .tool_error();
    assert!(
        denial.contains("may not reach") && denial.contains(&other),
        "{denial}"
    );
}

/// Python and JavaScript start from a snapshot that was taken when they were built.
pub async fn instances_share_no_random_numbers_and_no_clock(language: &str) {
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis() as u64
    };
    let (run, mut numbers) = (guest(language), std::collections::HashSet::new());
    for _ in 0..3 {
        let (mut host, before) = (run.stdio().await, now());
        let chance = host.call("chance", json!({})).await.result()["structuredContent"].clone();
        assert!(
            (before..=now()).contains(&chance["now"].as_u64().unwrap()),
            "{chance} began at {before}"
        );
        assert!(
            numbers.insert(chance["random"].as_str().unwrap().to_owned()),
            "{chance} came twice"
        );
    }
}
