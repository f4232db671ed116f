use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{EVENTS, POLYGLOT, acme, identity, read, rows};
use crate::harness::{
    Finished, Folder, Run, Serve, Served, eventually, files_under, http_client, vivarium,
};

/// Stands wherever a payload or a secret can.
const PRIVATE: &str = "zq-private-zq";
const WHAT: &[&str] = &["action", "subject", "detail"];

/// Oldest first.
async fn entries(served: &Served, query: &str) -> Value {
    let mut page = served
        .get(&format!("tenants/acme/audit?limit=1000&{query}"))
        .await;
    page["entries"].as_array_mut().unwrap().reverse();
    page["entries"].take()
}

#[tokio::test]
async fn every_kind_of_call_and_each_grant_and_denial_is_audited_without_its_payload() {
    let (served, ann) = acme(Serve::fresh(), json!({"set": {"motto": PRIVATE}})).await;
    let mut agent = served
        .agent(POLYGLOT, &ann, &[EVENTS, "polyglot.hooks"])
        .await;
    agent.call("greet", json!({"name": PRIVATE})).await.text();
    agent.call("greet", json!({"name": [PRIVATE]})).await;
    agent.call("nothing", json!({})).await;
    agent
        .call("refuse", json!({"key": PRIVATE}))
        .await
        .tool_error();
    agent
        .call(
            "fetch",
            json!({"url": format!("https://site.example/{PRIVATE}?{PRIVATE}=1")}),
        )
        .await
        .tool_error();
    agent
        .request(
            "prompts/get",
            json!({"name": "translate", "arguments": {"text": PRIVATE}}),
        )
        .await
        .result();
    agent
        .request(
            "resources/read",
            json!({"uri": format!("polyglot://values/{PRIVATE}")}),
        )
        .await;
    let turn =
        json!({"inferenceId": "1", "conversationId": "1", "turnIndex": 0, "userMessage": PRIVATE});
    agent
        .request("context/beforeInference", turn)
        .await
        .result();
    agent
        .call(
            "remind",
            json!({"name": PRIVATE, "text": PRIVATE, "after_ms": 0}),
        )
        .await
        .text();
    agent.accept_push().await;
    agent.grant(json!({"effectiveCapabilities": []})).await;
    agent.call("greet", json!({"name": PRIVATE})).await;

    let own = entries(&served, &format!("actor={}", identity(&served, &ann).await)).await;
    let found = rows(&own, WHAT);
    assert!(
        found[0].starts_with("grant default ")
            && found[0].ends_with(r#"["polyglot.events","polyglot.hooks"]}"#)
    );
    let expected = [
        "call.tool greet ok",
        "call.tool greet invalid",
        "call.tool nothing invalid",
        "call.tool refuse error",
        "denial reach https://site.example The plugin asks for it (plugin.toml, needs.net), but the policy does not allow it",
        "call.tool fetch denied",
        "call.prompt translate ok",
        "call.resource value error",
        "call.hook listen ok",
        "call.tool remind ok",
        r#"grant default {"capabilities":[],"feature_sets":[]}"#,
        "call.tool greet denied",
    ];
    assert_eq!(found[1..], expected);
    assert!(own[1]["micros"].as_u64().unwrap() > 0 && own[0]["micros"].is_null());
    eventually("the timer's entry", async || {
        rows(&entries(&served, "actor=host").await, WHAT)
            == ["call.start start ok", "call.timer due ok"]
    })
    .await;

    served.deploy("acme/parrot", "parrot", json!({})).await;
    let mut agent = served.client("acme/parrot", &ann).await;
    agent.call("echo", json!({"text": PRIVATE})).await.text();
    agent
        .call("dial", json!({"authority": "127.0.0.1:1"}))
        .await
        .tool_error();
    agent
        .request(
            "resources/read",
            json!({"uri": format!("perch://top/{PRIVATE}")}),
        )
        .await
        .result();
    let proxied = entries(
        &served,
        &format!("deployment=parrot&actor={}", identity(&served, &ann).await),
    )
    .await;
    let expected = [
        "call.tool echo",
        "denial reach tcp://127.0.0.1:1",
        "call.tool dial",
        "call.resource perch:",
    ];
    assert_eq!(rows(&proxied, &["action", "subject"]), expected);
    assert_eq!(
        [&proxied[0]["detail"], &proxied[2]["detail"]],
        ["ok", "error"]
    );

    served.deploy("acme/relay", "relay", json!({})).await;
    let secret = format!("{}/secrets/signing", Served::path("acme/relay"));
    served
        .api(Method::PUT, &secret, json!({"value": PRIVATE}))
        .await;
    let _agent = served.agent("acme/relay", &ann, &["relay.hooks"]).await;
    let hook = http_client().post(format!(
        "{}/hook/plain?{PRIVATE}",
        served.http("acme/relay")
    ));
    assert_eq!(
        hook.bearer_auth(&ann)
            .body(PRIVATE)
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    assert_eq!(
        rows(
            &entries(&served, "action=call.webhook").await,
            &["deployment", "subject", "detail"]
        ),
        ["relay plain ok"]
    );

    let whole = Finished::of(&mut served.command(&["audit", "--all", "--json"])).await;
    let whole = whole.success();
    assert!(
        whole.contains("secret.set") && whole.contains("call.timer"),
        "{whole}"
    );
    assert!(
        ![PRIVATE, &ann, &served.admin_token]
            .iter()
            .any(|private| whole.contains(private)),
        "{whole}"
    );
}

#[tokio::test]
async fn a_tenant_reads_only_its_own_entries_and_none_of_an_earlier_tenant_of_its_name() {
    let (served, ann) = acme(Serve::fresh(), json!({})).await;
    served.tenant("rival", json!({})).await;
    served.deploy("acme/echo", "echo", json!({})).await;
    served
        .agent(POLYGLOT, &ann, &[EVENTS])
        .await
        .call("count", json!({}))
        .await
        .text();
    let viewer = served
        .token("acme", json!({"name": "viewer", "role": "viewer"}))
        .await;
    let narrow = served
        .token(
            "acme",
            json!({"name": "narrow", "role": "viewer", "deployment": "echo"}),
        )
        .await;
    let rival = served
        .token("rival", json!({"name": "boss", "role": "admin"}))
        .await;

    let own = Finished::of(served.command(&["audit"]).env("VIVARIUM_TOKEN", &viewer)).await;
    assert!(
        own.success().contains("call.tool") && !own.success().contains("rival"),
        "{own:?}"
    );
    let (_, part) = read(&served, &narrow, "tenants/acme/audit").await;
    let places = rows(&part["entries"], &["deployment"]);
    assert!(
        !places.is_empty() && places.iter().all(|place| place == "echo"),
        "{part}"
    );
    for (token, path) in [
        (&rival, "tenants/acme/audit"),
        (&rival, "audit?tenant=acme"),
        (&viewer, "audit"),
        (&ann, "tenants/acme/audit"),
        (&narrow, "tenants/acme/audit?deployment=polyglot"),
    ] {
        assert_eq!(read(&served, token, path).await.0, 403, "{path}");
    }
    served.dial(POLYGLOT, &rival).await.err().unwrap();
    let refused = served
        .get(&format!("audit?actor={}", identity(&served, &rival).await))
        .await;
    let expected = [
        "rival agent.refused /t/{tenant}/{name}",
        "rival admin.refused GET /api/audit",
        "rival admin.refused GET /api/tenants/{tenant}/audit",
    ];
    assert_eq!(
        rows(&refused["entries"], &["tenant", "action", "subject"]),
        expected
    );
    for query in [
        "limit=0",
        "limit=1001",
        "before=x",
        "actor=%00",
        "since=soon",
        "acton=grant",
    ] {
        assert_eq!(
            read(&served, &viewer, &format!("tenants/acme/audit?{query}"))
                .await
                .0,
            400,
            "{query}"
        );
    }

    served
        .api(Method::DELETE, "tenants/acme", Value::Null)
        .await;
    served.tenant("acme", json!({})).await;
    let heir = served
        .token("acme", json!({"name": "heir", "role": "viewer"}))
        .await;
    let (_, page) = read(&served, &heir, "tenants/acme/audit").await;
    assert_eq!(
        rows(&page["entries"], &["action"]),
        ["token.create", "tenant.create"]
    );
    assert_eq!(
        rows(&entries(&served, "action=call.tool&since=1h").await, WHAT),
        ["call.tool count ok"]
    );
    assert_eq!(entries(&served, "until=1h").await, json!([]));
}

#[tokio::test]
async fn run_audits_each_of_many_calls_up_to_its_shutdown_and_the_command_prints_them_safely() {
    const CALLS: usize = 2500;
    let folder = Folder::empty();
    let run = Run::plugin("files").dir("root", folder.path());
    let host = run.listen().await;
    let mut agent = host.agent(&[]).await;
    agent
        .call("read_file", json!({"path": format!("../{PRIVATE}")}))
        .await
        .tool_error();
    agent.call("\u{1b}[2J\nforged", json!({})).await;
    for _ in 0..CALLS {
        agent.call("list_directory", json!({})).await.result();
    }
    host.terminate().await;

    let audit = async |args: &[&str]| {
        Finished::of(vivarium(&["audit", "--data"]).arg(run.data()).args(args)).await
    };
    let all = audit(&["--all", "--action", "call.tool"]).await;
    let lines: Vec<_> = all.success().lines().collect();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.contains("list_directory  ok"))
            .count(),
        CALLS
    );
    assert_eq!(lines.len(), CALLS + 2);
    assert!(
        lines[CALLS].contains(r"\u{1b}[2J\nforged  invalid"),
        "{}",
        lines[CALLS]
    );
    assert_eq!(audit(&["--limit", "3"]).await.success().lines().count(), 3);
    for file in files_under(run.data()) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(PRIVATE),
            "{}",
            file.display()
        );
    }
}

#[tokio::test]
async fn denials_beyond_the_log_rate_are_counted_in_the_audit_log() {
    let (served, ann) = acme(Serve::fresh(), json!({"limit": {"log-rate": "2"}})).await;
    let mut agent = served.agent(POLYGLOT, &ann, &[EVENTS]).await;
    for _ in 0..200 {
        agent
            .call("fetch", json!({"url": "https://site.example"}))
            .await
            .tool_error();
    }
    let served = served.stop(Signal::TERM).await.start().await;
    let kept = rows(&entries(&served, "action=denial").await, &["subject"]).len();
    let dropped = rows(&entries(&served, "action=audit.dropped").await, &["detail"]);
    let dropped: usize = dropped
        .iter()
        .map(|count| count.parse::<usize>().unwrap())
        .sum();
    assert!(dropped > 0 && kept + dropped == 200, "{kept} + {dropped}");
}
