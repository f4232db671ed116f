use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span,
};
use prost::Message as _;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::{EVENTS, POLYGLOT, acme};
use crate::harness::{
    Finished, Http, LATEST_HANDSHAKE, Puppet, Run, Serve, checkout, command, eventually, get,
    http_client, program, serve_site,
};

#[tokio::test]
async fn metrics_pass_a_real_parser_and_no_agent_can_add_a_series() {
    let (served, ann) = acme(Serve::fresh(), json!({})).await;
    let url = format!("{}/metrics", served.url);
    let viewer = served
        .api(
            reqwest::Method::POST,
            "tokens",
            json!({"name": "prometheus", "role": "viewer"}),
        )
        .await;
    let scrape = async || {
        let response = get(&url, viewer["token"].as_str()).await;
        let kind = response.headers()["content-type"]
            .to_str()
            .unwrap()
            .to_owned();
        let file = served
            .serve
            .home
            .write("metrics", response.text().await.unwrap());
        let mut parser = command(program("mcp-python"));
        Finished::of(
            parser
                .arg(checkout().join("tests/clients/metrics.py"))
                .arg(kind)
                .arg(file),
        )
        .await
        .json()
    };
    let mut agent = served.agent(POLYGLOT, &ann, &[EVENTS]).await;
    for _ in 0..3 {
        agent.call("count", json!({})).await.text();
    }
    agent
        .call("fetch", json!({"url": "https://site.example"}))
        .await
        .tool_error();
    agent.call("unknown", json!({})).await;
    let samples = scrape().await;
    for (series, value) in [
        (
            "vivarium_call_duration_seconds_count kind=tool outcome=ok",
            3,
        ),
        (
            "vivarium_call_duration_seconds_count kind=tool outcome=denied",
            1,
        ),
        ("vivarium_denials_total deployment=polyglot tenant=acme", 1),
        ("vivarium_sessions deployment=polyglot tenant=acme", 1),
        ("vivarium_calls_total deployment=polyglot tenant=acme", 6),
        ("vivarium_connections tenant=acme", 1),
        ("vivarium_audit_dropped_total", 0),
    ] {
        assert_eq!(
            samples[series].as_f64(),
            Some(value.into()),
            "{series} in {samples:#}"
        );
    }
    for number in 0..20 {
        agent.call(&format!("unknown-{number}"), json!({})).await;
        agent
            .call("fetch", json!({"url": format!("https://{number}.example")}))
            .await
            .tool_error();
    }
    assert_eq!(
        scrape().await.as_object().unwrap().len(),
        samples.as_object().unwrap().len()
    );

    let admin = served
        .token("acme", json!({"name": "boss", "role": "admin"}))
        .await;
    assert_eq!(
        [
            get(&url, None).await.status(),
            get(&url, Some(&admin)).await.status()
        ],
        [401, 403]
    );
}

#[tokio::test]
async fn each_call_is_a_span_that_continues_the_trace_in_its_header_or_its_meta() {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let receive = async move |body: Bytes| sender.send(body).unwrap();
    let collector = serve_site(Router::new().route("/v1/traces", post(receive))).await;
    let (served, ann) = acme(
        Serve::fresh().env("OTEL_EXPORTER_OTLP_ENDPOINT", collector),
        json!({}),
    )
    .await;
    let parent =
        |digit: &str, flags| format!("00-{}-{}-{flags}", digit.repeat(32), digit.repeat(16));
    let call = |tool: &str, parent: String| json!({"name": tool, "arguments": {"key": "zq-private"}, "_meta": {"traceparent": parent}});

    let mut http = Http::new(&served.http(POLYGLOT), &ann);
    http.initialize(LATEST_HANDSHAKE).await;
    http.headers
        .insert("traceparent", parent("1", "01").parse().unwrap());
    http.call("count", json!({})).await.text();
    http.request("tools/call", call("get", parent("2", "01")))
        .await
        .text();
    let mut agent = served.agent(POLYGLOT, &ann, &[EVENTS]).await;
    agent
        .request("tools/call", call("refuse", parent("3", "01")))
        .await
        .tool_error();
    agent
        .request("tools/call", call("forget", parent("4", "00")))
        .await
        .text();
    agent
        .request("tools/call", call("get", "nonsense".into()))
        .await
        .text();
    served.stop(Signal::TERM).await;

    let mut spans: Vec<Span> = Vec::new();
    while let Ok(body) = received.try_recv() {
        let text = String::from_utf8_lossy(&body);
        assert!(
            !text.contains("zq-private")
                && !text.contains("unknown_service")
                && text.contains("vivarium.tenant")
        );
        let resources = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans;
        spans.extend(
            resources
                .into_iter()
                .flat_map(|resource| resource.scope_spans)
                .flat_map(|scope| scope.spans),
        );
    }
    // The plain session also sets a start handler going.
    spans.retain(|span| span.name != "start start");
    let show = |span: &Span| {
        assert!(span.start_time_unix_nano < span.end_time_unix_nano);
        assert!(span.trace_id.starts_with(&span.parent_span_id));
        format!(
            "{} {} {}",
            span.name,
            hex::encode(&span.parent_span_id),
            span.status.as_ref().unwrap().message
        )
    };
    let expected = [
        "tool count 1111111111111111 ",
        "tool get 2222222222222222 ",
        "tool refuse 3333333333333333 error",
        "tool get  ",
    ];
    assert_eq!(spans.iter().map(show).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_collector_that_refuses_spans_costs_no_call_and_is_reported() {
    let collector = serve_site(Router::new()).await;
    let run = Run::plugin("polyglot-rust").env("OTEL_EXPORTER_OTLP_ENDPOINT", collector);
    let host = run
        .clone()
        .env("OTEL_BSP_SCHEDULE_DELAY", "10")
        .listen()
        .await;
    assert_eq!(
        host.agent(&[]).await.call("count", json!({})).await.text(),
        "1"
    );
    host.process.wait_for_log("Cannot send traces").await;
    let grpc = Finished::of(
        &mut run
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
            .command("run", &["--stdio"]),
    )
    .await;
    grpc.assert_fails_with(&["http/protobuf"]);
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_with_the_tenant_and_the_deployment() {
    let serve = Serve::fresh().flags(&["--log-format", "json"]);
    let (served, ann) = acme(serve, json!({"set": {"motto": "\"}\n{"}})).await;
    served
        .agent(POLYGLOT, &ann, &[EVENTS])
        .await
        .call("motto", json!({}))
        .await
        .text();
    served.process.wait_for_log("motto: ").await;
    let lines: Vec<Value> = served
        .process
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let members =
        ["level", "tenant", "deployment", "message"].map(|member| &lines.last().unwrap()[member]);
    assert_eq!(members, ["WARN", "acme", "polyglot", r#"motto: "}\n{"#]);

    let failed = Finished::of(&mut served.serve.clone().config("nonsense").command()).await;
    assert_eq!(
        serde_json::from_str::<Value>(&failed.stderr).unwrap()["level"],
        "ERROR"
    );
}

#[tokio::test]
async fn health_needs_no_token_and_any_host_will_do_and_readiness_ends_with_draining() {
    let mut puppet = Puppet::start().await;
    let site = puppet.origin.clone();
    let host = Run::plugin("polyglot-rust")
        .flags(&["--net", &site, "--set", &format!("site={site}")])
        .listen()
        .await;
    let origin = host.http.split("/t/").next().unwrap();
    for path in ["healthz", "readyz"] {
        let response = http_client()
            .get(format!("{origin}/{path}"))
            .header("host", "pod.example")
            .send()
            .await;
        assert_eq!(response.unwrap().status(), 200);
    }
    let address = origin.strip_prefix("http://").unwrap();
    let mut probe = tokio::net::TcpStream::connect(address).await.unwrap();
    let mut agent = host.agent(&[]).await;
    let call = agent.start_call("fetch", json!({"url": site})).await;
    let visit = puppet.visit().await;
    host.process.signal(Signal::TERM);
    eventually("the end of readiness", async || {
        probe
            .write_all(b"GET /readyz HTTP/1.1\r\nHost: x\r\n\r\n")
            .await
            .unwrap();
        let mut answer = [0; 1024];
        let length = probe.read(&mut answer).await.unwrap();
        answer[..length].starts_with(b"HTTP/1.1 503")
    })
    .await;
    visit.answer(200, "late");
    assert_eq!(agent.reply(call).await.text(), "200 late");
}

#[tokio::test]
async fn a_host_is_alive_but_not_ready_while_its_store_cannot_be_read() {
    let served = Serve::fresh().start().await;
    let status = async |path: &str| get(&format!("{}/{path}", served.url), None).await.status();
    let database = rusqlite::Connection::open(served.serve.data().join("store.sqlite")).unwrap();
    database
        .execute_batch("ALTER TABLE records RENAME TO mislaid")
        .unwrap();
    assert_eq!(
        [status("healthz").await, status("readyz").await],
        [200, 503]
    );
    database
        .execute_batch("ALTER TABLE mislaid RENAME TO records")
        .unwrap();
    assert_eq!(status("readyz").await, 200);
}
