//! What is particular to Python. `languages` holds what it shares with the others.

mod building;

use serde_json::{Value, json};

use crate::{
    harness::{Puppet, Run, binary, checkout, command, http_client, plugin, program},
    network::peer::{Authority, Peer},
};

#[tokio::test]
async fn the_sdks_own_tests_pass() {
    let mut pytest = command(program("pytest"));
    pytest
        .args(["-q", "-p", "no:cacheprovider"])
        .current_dir(checkout().join("sdk/python"));
    pytest
        .env("VIVARIUM", binary())
        .env("VIVARIUM_PLUGIN", plugin("serpent"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let output = pytest.output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[tokio::test]
async fn a_plugin_speaks_tls_on_a_socket_under_a_tcp_rule() {
    let (peer, authority) = (Peer::start(), Authority::generate());
    let (port, root) = (
        peer.port,
        std::fs::read_to_string(authority.file()).unwrap(),
    );
    let rule = format!("tcp://localhost:{port}");
    let run = Run::plugin("serpent").flags(&["--set", &format!("site={rule}"), "--net", &rule]);
    let mut host = run.stdio().await;
    let code = format!(
        "import socket, ssl\n\
         tls = ssl.create_default_context(cadata={root:?})\n\
         line = socket.create_connection(('localhost', {port}))\n\
         out = tls.wrap_socket(line, server_hostname='localhost').recv(100)"
    );
    let call = host.start_call("run", json!({"code": code})).await;
    let mut line = peer.accept().await.secure(&authority).await.unwrap();
    line.write("welcome").await;
    assert_eq!(host.reply(call).await.text(), "b'welcome'");
}

#[tokio::test]
async fn webhooks_sockets_and_logging_reach_the_host() {
    let mut peer = Puppet::start().await;
    let url = peer.ws("");
    let host = Run::plugin("serpent")
        .flags(&["--set", &format!("socket={url}"), "--net", &url])
        .listen()
        .await;
    let mut agent = host.agent(&["background"]).await;
    let code = format!(
        "import logging; logging.warning('dialling %s', 'now'); sockets.open('line', '{url}')"
    );
    agent.call("run", json!({"code": code})).await.text();
    host.process.wait_for_log("dialling now").await;

    let mut line = peer.line().await;
    line.say("hëllo").await;
    assert_eq!(line.json().await, json!({"heard": "hëllo"}));
    line.close(4000, "bye").await;
    for activity in [
        "Opened()",
        "Message(data='hëllo')",
        "Closed(code=4000, reason='bye')",
    ] {
        assert_eq!(agent.accept_push().await.text(), activity);
    }

    let knock = http_client()
        .put(format!("{}/hook/knock", host.http))
        .bearer_auth(&host.token);
    let response = knock
        .body(r#"{"legs": 6, "diet": "plants"}"#)
        .send()
        .await
        .unwrap();
    assert_eq!(
        (
            response.status().as_u16(),
            &response.headers()["content-type"]
        ),
        (201, &"application/json".parse().unwrap())
    );
    let answer: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
    assert_eq!(
        answer,
        json!({"method": "PUT", "animal": {"legs": 6, "diet": "plants", "born": null, "young": []}})
    );
}
