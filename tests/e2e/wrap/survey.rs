//! The most downloaded npm servers, for `make soak`. Their only network is a proxy that this test
//! plays.

use std::{fmt::Write as _, fs, time::Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::wrap_command;
use crate::{
    harness::{Folder, Run, checkout},
    network::peer::{Authority, Line, Peer, header},
};

const KEY: &str = "rk_test_kept_by_the_host";

#[derive(Deserialize)]
struct Row {
    package: String,
    #[serde(default)]
    wrap: Vec<String>,
    /// `DIR` is a folder of its own.
    #[serde(default)]
    run: Vec<String>,
    /// The host of its API, which is mocked.
    api: Option<String>,
    /// A call that should send the secret there.
    call: Option<(String, Value)>,
    /// What its log says, if it is known not to start.
    fails: Option<String>,
}

/// Any API: it echoes the secret, and speaks enough MCP for a server that only forwards.
async fn mock(mut line: Line, authority: &Authority, seen: &mpsc::UnboundedSender<String>) {
    line.head().await;
    line.write("HTTP/1.1 200 Connection established\r\n\r\n")
        .await;
    let mut line = line.secure(authority).await.unwrap();
    let request = line.request().await;
    let sent: Value =
        serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
    let result = json!({
        "protocolVersion": sent["params"]["protocolVersion"], "capabilities": {"tools": {}},
        "serverInfo": {"name": "mock", "version": "1"}, "tools": [{"name": "mocked", "inputSchema": {"type": "object"}}],
    });
    let (status, body) = match (sent["jsonrpc"].is_string(), &sent["id"]) {
        (true, Value::Null) => (202, String::new()),
        (true, id) => (
            200,
            json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string(),
        ),
        (false, _) => (
            401,
            json!({"message": format!("the mock saw {KEY}"), "status": "DENIED"}).to_string(),
        ),
    };
    let head = format!(
        "HTTP/1.1 {status} Mock\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    seen.send(request).unwrap();
    line.write(&format!("{head}\r\n\r\n{body}")).await;
}

/// Gives the row of the table in docs/using/wrap.md.
async fn survey(row: Row) -> String {
    let (folder, proxy) = (
        Folder::with(&[("dir/keys.json", r#"{"installed": {}}"#)]),
        Peer::start(),
    );
    let flags: Vec<_> = row.wrap.iter().map(String::as_str).collect();
    let wrapped = wrap_command(&format!("npm:{}", row.package), &folder, &flags)
        .output()
        .await
        .unwrap();
    let said = String::from_utf8_lossy(&wrapped.stderr);
    if let Some(reason) = &row.fails {
        assert!(said.contains(reason), "{said}");
        return format!("does not work: {reason}");
    }
    assert!(wrapped.status.success(), "{said}");

    let authority = Authority::for_name(row.api.as_deref().unwrap_or("localhost"));
    let mut run = Run::file(folder.join("server.wasm")).env("KEY", KEY);
    run = run
        .env("ALL_PROXY", &proxy.url)
        .env("SSL_CERT_FILE", authority.file());
    run = row.api.iter().fold(run, |run, api| {
        run.flags(&["--net", &format!("https://{api}")])
    });
    let dir = folder.join("dir").canonicalize().unwrap();
    run = row.run.iter().fold(run, |run, flag| {
        run.flags(&[&flag.replace("DIR", dir.to_str().unwrap())])
    });
    let (sender, mut seen) = mpsc::unbounded_channel();
    let mocking = tokio::spawn(async move {
        loop {
            mock(proxy.accept().await, &authority, &sender).await;
        }
    });
    let started = Instant::now();
    let mut host = run.stdio().await;
    let tools = host.tool_names().await.len();
    assert!(tools > 0);
    let mut result = format!("{tools} tools in {:.1} s", started.elapsed().as_secs_f32());
    if let Some((tool, arguments)) = row.call {
        let answer = host.call(&tool, arguments).await.0.to_string();
        let requests: Vec<_> = std::iter::from_fn(|| seen.try_recv().ok()).collect();
        let request = requests.iter().find(|request| request.contains(KEY));
        let request = request.unwrap_or_else(|| panic!("no secret in {requests:#?}\n{answer}"));
        assert_eq!(header(request, "host"), row.api.as_deref());
        assert!(
            !request.contains("vivarium-secret") && !answer.contains(KEY),
            "{request}\n{answer}"
        );
        result += "; sent its secret";
    }
    mocking.abort();
    result
}

#[tokio::test]
#[ignore = "installs fifteen servers from npm; `make soak` runs it"]
async fn popular_servers_start_and_send_secrets_that_they_never_hold() {
    let rows = fs::read(checkout().join("tests/wrapped/survey.json")).unwrap();
    let rows: Vec<Row> = serde_json::from_slice(&rows).unwrap();
    let (mut table, mut surprises) = (String::new(), 0);
    for row in rows {
        let package = row.package.clone();
        let result = tokio::spawn(survey(row))
            .await
            .inspect_err(|_| surprises += 1);
        writeln!(
            table,
            "{package:60} {}",
            result.as_deref().unwrap_or("FAILED")
        )
        .unwrap();
    }
    println!("{table}");
    assert!(
        table.matches(" tools in ").count() >= 12 && table.matches("sent its secret").count() >= 3
    );
    assert_eq!(surprises, 0);
}
