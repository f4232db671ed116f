//! Our own agent, as `vivarium watch`, believes nothing that a server says about itself.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};

use crate::harness::{Finished, Folder, Line, Process, Puppet, Run, in_time, vivarium};

/// The server's end of a session with `vivarium watch`.
struct Server(Line);

impl Server {
    /// Returns with `notifications/initialized` read.
    async fn start(flags: &[&str], capabilities: Value) -> (Self, Process) {
        let mut puppet = Puppet::start().await;
        let mut watch = vivarium(&["watch", &puppet.ws("/?token=t0ken")]);
        let log = "warn,vivarium=info,vivarium_agent::audit=debug";
        let process = Process::spawn(watch.args(flags).env("VIVARIUM_LOG", log));
        let mut server = Self(puppet.line().await);
        server
            .answer(
                "initialize",
                json!({"protocolVersion": "2025-06-18", "capabilities": capabilities}),
            )
            .await;
        assert_eq!(server.hear().await["method"], "notifications/initialized");
        (server, process)
    }

    /// Also gives the first policy.
    async fn granted(flags: &[&str], manifest: &Value) -> (Self, Process, Value) {
        let (mut server, process) =
            Self::start(flags, json!({"experimental": {"mcpl": manifest}})).await;
        let policy = server
            .answer(
                "featureSets/update",
                json!({"accepted": true, "fromTheFuture": [1]}),
            )
            .await;
        (server, process, policy)
    }

    async fn hear(&mut self) -> Value {
        let text = self.0.text().await;
        assert!(
            text.starts_with('{') && !text.contains('\n'),
            "not one object on one line (MCPL §4.2.2): {text}"
        );
        serde_json::from_str(&text).unwrap()
    }

    /// Gives the request's parameters.
    async fn answer(&mut self, method: &str, result: Value) -> Value {
        let request = self.hear().await;
        assert!(
            request["method"] == method && !request["id"].is_null(),
            "{request}"
        );
        self.0
            .say(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
            .await;
        request["params"].clone()
    }

    async fn notify(&mut self, method: &str, params: Value) {
        self.0
            .say(json!({"jsonrpc": "2.0", "method": method, "params": params}))
            .await;
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.0
            .say(json!({"jsonrpc": "2.0", "id": "s", "method": method, "params": params}))
            .await;
        self.hear().await
    }
}

fn event(feature_set: &str, id: &str, tags: &[&str]) -> Value {
    let content = json!([
        {"type": "resource", "uri": "https://files.example/hidden", "name": "a.bin", "disposition": "never"},
        {"type": "image", "data": "hidden", "mimeType": "image/png", "disposition": "never"},
    ]);
    json!({"featureSet": feature_set, "eventId": id, "timestamp": "2030-01-01T00:00:00Z", "tags": tags, "payload": {"content": content}})
}

fn manifest() -> Value {
    let ontology = json!({
        "tags": {"x:urgent": {"implies": ["chat:mention", "x:implied"]}},
        "suggestedTreatment": [{"tagsAny": ["x:quiet"], "behavior": "mute"}],
    });
    let sets = json!({"news": {"uses": ["pushEvents"], "tagOntology": ontology}, "off": {"uses": ["pushEvents"]}});
    json!({"version": "0.5", "revision": "sha256:same", "pushEvents": true, "channels": true, "featureSets": sets})
}

#[tokio::test]
async fn only_the_core_closure_is_applied_to_tags_and_references_become_stubs() {
    let (mut server, process, _) = Server::granted(&["--count", "3"], &manifest()).await;
    for (id, tags) in [
        ("1", &["x:urgent", "x:undescribed"][..]),
        ("2", &["x:quiet"]),
        ("3", &["chat:dm", "chat:ambient"]),
    ] {
        let mut params = event("news", id, tags);
        params["fromTheFuture"] = true.into();
        assert_eq!(
            server.ask("push/event", params).await["result"]["accepted"],
            true
        );
    }
    drop(server);
    let finished = process.finish().await;
    let lines: Vec<_> = finished.success().lines().collect();
    let tags = lines
        .iter()
        .map(|line| line.split(['[', ']']).nth(1).unwrap());
    assert_eq!(
        tags.collect::<Vec<_>>(),
        [
            "x:undescribed x:urgent",
            "x:quiet",
            "chat:addressed chat:dm chat:private"
        ]
    );
    for line in lines {
        assert!(
            line.contains("ref_")
                && line.contains("a block was withheld")
                && !line.contains("hidden"),
            "{line}"
        );
    }
}

#[tokio::test]
async fn tags_admit_nothing_that_the_grant_or_the_registration_would_not() {
    let (mut server, _process, policy) = Server::granted(&["--disable", "off"], &manifest()).await;
    let mut bare = manifest();
    bare["featureSets"]["news"] = json!({"uses": ["pushEvents"]});
    assert_eq!(
        Server::granted(&["--disable", "off"], &bare).await.2,
        policy
    );

    let tags = ["chat:dm", "chat:mention", "x:urgent"];
    assert_eq!(
        server.ask("push/event", event("off", "1", &tags)).await["error"]["code"],
        -32001
    );
    let message = json!({"channelId": "unregistered", "messageId": "1", "author": {"id": "a"}, "timestamp": "t", "content": [], "tags": tags});
    let reply = server
        .ask("channels/incoming", json!({"messages": [message]}))
        .await;
    assert_eq!(
        reply["result"]["results"][0],
        json!({"messageId": "1", "accepted": false, "reason": "unknown_channel"})
    );
}

#[tokio::test]
async fn fetched_manifest_decides_whatever_its_revision_or_version_claims() {
    let (mut server, _process, _) = Server::granted(&[], &manifest()).await;
    let mut narrower = manifest();
    narrower["channels"] = false.into();
    for (revision, fetched) in [("sha256:same", narrower), ("not even a digest", manifest())] {
        server
            .notify(
                "mcpl/manifestChanged",
                json!({"revision": revision, "domains": []}),
            )
            .await;
        server.answer("mcpl/manifest", fetched.clone()).await;
        let policy = server
            .answer("featureSets/update", json!({"accepted": true}))
            .await;
        assert_eq!(
            policy["effectiveCapabilities"]
                .to_string()
                .contains("channels"),
            fetched["channels"] == true
        );
    }
}

#[tokio::test]
async fn what_is_filtered_or_undeclared_is_reported_to_the_operator() {
    let mut manifest = manifest();
    manifest["featureSets"]["rooms"] = json!({"uses": ["channels.register"]});
    let (mut server, process, _) = Server::granted(&[], &manifest).await;
    server
        .notify("channels/changed", json!({"added": [{"label": "no id"}]}))
        .await;
    process
        .wait_for_log("refused 1 of the server's channels")
        .await;
    assert_eq!(
        server.ask("push/event", event("rooms", "1", &[])).await["error"]["code"],
        -32002
    );
    process
        .wait_for_log("rooms does not declare pushEvents")
        .await;
}

#[tokio::test]
async fn server_without_mcpl_is_a_fallback_that_the_operator_hears_of() {
    let (_server, process) = Server::start(&[], json!({"tools": {}})).await;
    process
        .finish()
        .await
        .assert_fails_with(&["using plain MCP, because the server does not offer MCPL"]);
}

#[tokio::test]
async fn manifest_that_cannot_be_fetched_is_a_warning() {
    let (mut server, process, _) = Server::granted(&[], &manifest()).await;
    server
        .notify(
            "mcpl/manifestChanged",
            json!({"revision": "sha256:new", "domains": ["capabilities"]}),
        )
        .await;
    let id = server.hear().await["id"].take();
    server
        .0
        .say(json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no"}}))
        .await;
    process
        .wait_for_log("cannot follow the server's new manifest")
        .await;
    assert_eq!(
        server.ask("push/event", event("news", "1", &[])).await["result"]["accepted"],
        true
    );
}

#[tokio::test]
async fn first_grant_is_a_request_even_when_it_enables_and_disables_nothing() {
    let (_server, _process, policy) = Server::granted(&[], &json!({"version": "0.5"})).await;
    for list in ["effectiveCapabilities", "enabled", "disabled"] {
        assert!(
            policy[list].as_array().is_none_or(Vec::is_empty),
            "{policy}"
        );
    }
}

#[tokio::test]
async fn set_that_does_not_say_what_it_uses_is_off() {
    let mut manifest = manifest();
    manifest["featureSets"]["vague"] = json!({"description": "It has no `uses`"});
    let (mut server, _process, _) = Server::granted(&[], &manifest).await;
    assert_eq!(
        server.ask("push/event", event("vague", "1", &[])).await["error"]["code"],
        -32001
    );
}

#[tokio::test]
async fn model_is_named_only_to_a_server_that_is_granted_it() {
    let mut manifest = manifest();
    (manifest["modelInfo"], manifest["inferenceRequest"]) = (true.into(), true.into());
    let (mut server, _process, _) = Server::granted(&["--infer", "cat"], &manifest).await;
    assert!(server.ask("model/info", json!({})).await["result"]["id"].is_string());
    let (mut server, _process, _) =
        Server::granted(&["--infer", "cat", "--deny", "modelInfo"], &manifest).await;
    assert_eq!(
        server.ask("model/info", json!({})).await["error"]["code"],
        -32002
    );
}

#[tokio::test]
async fn reference_in_a_tools_result_is_shown_as_a_stub() {
    let root = Folder::empty();
    root.write("data.bin", b"\x00\xff");
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let finished =
        Finished::of(&mut host.command("call", &["read_file", r#"{"path": "data.bin"}"#])).await;
    let shown = finished.success();
    assert!(
        shown.contains("[ref_") && !shown.contains("/blobs/"),
        "{shown}"
    );
}

#[tokio::test]
async fn changed_lists_are_shown_in_the_same_form_as_a_changed_manifest() {
    let (mut server, mut process, _) = Server::granted(&["--json"], &manifest()).await;
    let mut lines = BufReader::new(process.take_stdout()).lines();
    for list in ["tools", "prompts"] {
        let method = format!("notifications/{list}/list_changed");
        server.notify(&method, json!({})).await;
        let line = in_time("the change", lines.next_line()).await.unwrap();
        let change: Value = serde_json::from_str(&line.unwrap()).unwrap();
        assert_eq!(change["method"], "mcpl/manifestChanged");
        assert_eq!(
            change["impacts"],
            json!([{"impact": "surface-changed", "subject": list, "disposition": "informational"}])
        );
    }
}

#[tokio::test]
async fn flood_of_announcements_is_reported_as_a_defect() {
    let (mut server, process, _) = Server::granted(&[], &manifest()).await;
    let announcement = json!({"revision": "sha256:new", "domains": ["capabilities"]});
    server
        .notify("mcpl/manifestChanged", announcement.clone())
        .await;
    let fetch = server.hear().await;
    for _ in 0..11 {
        server
            .notify("mcpl/manifestChanged", announcement.clone())
            .await;
    }
    server
        .0
        .say(json!({"jsonrpc": "2.0", "id": fetch["id"], "result": manifest()}))
        .await;
    process
        .wait_for_log("defective: it announced 11 changes")
        .await;
    assert_eq!(process.log().matches("defective").count(), 1);
}

#[tokio::test]
async fn audit_log_has_each_operation_with_its_outcome_and_no_content_or_token() {
    let (mut server, process, _) = Server::granted(&["--disable", "off"], &manifest()).await;
    let mut taken = event("news", "1", &[]);
    taken["inferenceId"] = "turn-7".into();
    server.ask("push/event", taken).await;
    server.ask("push/event", event("off", "2", &[])).await;
    process.wait_for_log("push/event: failure").await;
    let log = process.log();
    for parts in [
        &[
            "featureSets/update: success",
            "server=\"ws://127.0.0.1:",
            " at=20",
        ][..],
        &[
            "push/event: success",
            "feature_set=\"news\"",
            "inference=\"turn-7\"",
        ],
        &["push/event: failure (-32001)", "feature_set=\"off\""],
    ] {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        assert!(log.lines().any(has_all), "{parts:?} in {log}");
    }
    assert!(!log.contains("t0ken") && !log.contains("hidden"), "{log}");
}
