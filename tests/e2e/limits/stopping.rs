use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::harness::{Agent, LATEST_HANDSHAKE, Process, Run, in_time};

const FOR_EVER: u64 = 1 << 40;

fn one_at_a_time() -> Run {
    Run::plugin("glutton").flags(&[
        "--limit=instances=1",
        "--limit=cpu-time=1h",
        "--limit=wall-time=1h",
    ])
}

async fn cancel(agent: &mut Agent, id: u64) {
    agent
        .notify("notifications/cancelled", json!({"requestId": id}))
        .await;
}

#[tokio::test]
async fn cancellation_stops_the_guest_and_commits_nothing() {
    let mut host = one_at_a_time().stdio().await;
    let id = host.start_call("spin", json!({})).await;
    host.process.wait_for_log("spinning").await;
    cancel(&mut host, id).await;
    assert_eq!(
        host.call("mark", json!({})).await.text(),
        "none",
        "this needs the only instance"
    );
}

#[tokio::test]
async fn calls_wait_for_an_instance_until_the_queue_is_full() {
    let mut host = one_at_a_time()
        .flags(&["--limit=queued-calls=2"])
        .stdio()
        .await;
    let sleeper = host
        .start_call("sleep", json!({"milliseconds": FOR_EVER}))
        .await;
    host.process.wait_for_log("sleeping").await;
    let queued = [
        host.start_call("mark", json!({})).await,
        host.start_call("mark", json!({})).await,
    ];
    let refused = host.call("mark", json!({})).await;
    assert!(
        refused.error(1429)["message"]
            .as_str()
            .unwrap()
            .contains("queued-calls=2"),
        "{refused:?}"
    );
    assert!(host.inbox().is_empty(), "no queued call may have run");

    cancel(&mut host, sleeper).await;
    for id in queued {
        assert_eq!(host.reply(id).await.text(), "none");
    }
}

async fn terminate_mid_call(process: &Process) {
    process.wait_for_log("sleeping").await;
    process.signal(Signal::TERM);
}

#[tokio::test]
async fn sigterm_lets_a_call_on_stdio_finish_and_commit() {
    let run = Run::plugin("glutton");
    let mut host = run.stdio().await;
    let id = host.start_call("sleep", json!({"milliseconds": 700})).await;
    terminate_mid_call(&host.process).await;
    assert_eq!(host.reply(id).await.text(), "awake");
    host.close().await.0.success();
    assert_eq!(
        run.stdio().await.call("mark", json!({})).await.text(),
        "slept"
    );
}

/// A host on stdio that has been sent a call, and whose pipes the test holds.
async fn piped(
    run: &Run,
    tool: &str,
    arguments: serde_json::Value,
) -> (Process, tokio::process::ChildStdin) {
    let mut process = Process::spawn(&mut run.command("run", &["--stdio"]));
    let client = json!({"name": "pipe", "version": "1"});
    let hello =
        json!({"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": client});
    let mut stdin = process.take_stdin();
    for (method, params) in [
        ("initialize", hello),
        ("tools/call", json!({"name": tool, "arguments": arguments})),
    ] {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        stdin
            .write_all(format!("{request}\n").as_bytes())
            .await
            .unwrap();
    }
    (process, stdin)
}

#[tokio::test]
async fn sigterm_is_heard_after_stdin_has_closed() {
    let (process, stdin) =
        piped(&one_at_a_time(), "sleep", json!({"milliseconds": FOR_EVER})).await;
    drop(stdin);
    terminate_mid_call(&process).await;
    assert!(
        process.finish().await.success().contains("1429"),
        "the stopped call is answered"
    );
}

#[tokio::test]
async fn second_signal_on_stdio_does_not_wait_for_the_call() {
    let (mut process, _stdin) =
        piped(&one_at_a_time(), "sleep", json!({"milliseconds": FOR_EVER})).await;
    let mut answers = BufReader::new(process.take_stdout()).lines();
    in_time("the handshake", answers.next_line())
        .await
        .unwrap()
        .unwrap();
    terminate_mid_call(&process).await;
    process.signal(Signal::INT);
    process.finish().await.success();
    assert_eq!(
        answers.next_line().await.unwrap(),
        None,
        "only `initialize` is answered"
    );
}

#[tokio::test]
async fn sigterm_ends_a_host_whose_output_nobody_reads() {
    let run = Run::plugin("echo");
    let (mut process, _stdin) = piped(&run, "echo", json!({"text": "x".repeat(1 << 21)})).await;
    let mut stdout = BufReader::new(process.take_stdout());
    in_time("the handshake", stdout.read_line(&mut String::new()))
        .await
        .unwrap();
    in_time("the start of the answer", stdout.read_u8())
        .await
        .unwrap();
    process.signal(Signal::TERM);
    process.finish().await.success();
}

#[tokio::test]
async fn sigterm_lets_a_call_on_a_websocket_finish() {
    let host = Run::plugin("glutton").listen().await;
    let mut agent = host.agent(&[]).await;
    let id = agent
        .start_call("sleep", json!({"milliseconds": 700}))
        .await;
    terminate_mid_call(&host.process).await;
    assert_eq!(agent.reply(id).await.text(), "awake");
    host.process.finish().await.success();
}

#[tokio::test]
async fn sigterm_lets_a_call_over_http_finish() {
    let host = Run::plugin("glutton").listen().await;
    let mut http = host.http_session().await;
    let (reply, ()) = tokio::join!(
        http.call("sleep", json!({"milliseconds": 700})),
        terminate_mid_call(&host.process)
    );
    assert_eq!(reply.text(), "awake");
    host.process.finish().await.success();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn host_with_little_address_space_says_so_and_works() {
    use crate::harness::{Finished, command};

    let run = Run::plugin("echo");
    let call = run.command("call", &["echo", r#"{"text": "cramped"}"#]);
    let mut limited = command("sh");
    limited.args(["-c", r#"ulimit -v 4000000 && exec "$@""#, "sh"]);
    let finished = Finished::of(
        limited
            .arg(call.as_std().get_program())
            .args(call.as_std().get_args()),
    )
    .await;
    assert!(finished.success().contains("cramped"));
    assert!(
        finished.stderr.contains("without the pooling allocator"),
        "{finished:?}"
    );
}
