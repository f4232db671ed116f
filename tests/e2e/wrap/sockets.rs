//! `net`, `tls` and `WebSocket` in a wrapped server. The scripts are in `tests/wrapped/dialling`.

use std::{fs, path::PathBuf};

use axum::extract::ws::Message;
use serde_json::{Value, json};

use super::loading::{ask, loader};
use crate::{
    harness::{Puppet, Run, checkout},
    network::peer::{Authority, Peer, assert_has},
};

fn scripts() -> PathBuf {
    let scripts = checkout().join("tests/wrapped/dialling");
    scripts.canonicalize().unwrap()
}

fn script(name: &str) -> Value {
    json!({"name": scripts().join(name)})
}

fn dialler() -> Run {
    loader().flags(&[&format!("--dir={}", scripts().display())])
}

fn dialling(peer: &Peer, allowed: &Peer) -> Run {
    dialler().flags(&[
        &format!("--env=PORT={}", peer.port),
        &format!("--net=tcp://localhost:{}", allowed.port),
    ])
}

#[tokio::test]
async fn a_socket_reaches_the_port_of_its_rule_and_no_other() {
    let (peer, other) = (Peer::start(), Peer::start());
    let mut host = dialling(&peer, &peer).stdio().await;
    let serve = async {
        let mut line = peer.accept().await;
        assert_eq!(line.read_through("\n").await, "hello\n");
        line.write("welcome").await;
    };
    let ((), seen) = tokio::join!(serve, ask(&mut host, "import", script("tcp.js")));
    assert_eq!(seen, json!({"address": "127.0.0.1", "heard": "welcome"}));

    let mut host = dialling(&other, &peer).stdio().await;
    let refusal = host.call("import", script("tcp.js")).await.tool_error();
    let cure = format!("--net tcp://localhost:{}", other.port);
    assert_has(&refusal, &["EACCES", &cure]);
    other.assert_not_dialled();
}

#[tokio::test]
async fn tls_starts_on_an_open_socket_and_trusts_only_the_given_authority() {
    let (peer, authority, stranger) = (Peer::start(), Authority::generate(), Authority::generate());
    let root = fs::read_to_string(authority.file()).unwrap();
    let run = dialling(&peer, &peer).flags(&[&format!("--env=AUTHORITY={root}")]);
    let secure = async |authority| {
        let mut line = peer.accept().await;
        line.read_through("STARTTLS\n").await;
        line.write("go\n").await;
        line.secure(authority).await
    };
    let serve = async {
        let mut line = secure(&authority).await.unwrap();
        assert_eq!(line.read_through("hello\n").await.len(), 200_006);
        line.write("welcome").await;
    };
    let mut host = run.stdio().await;
    let ((), seen) = tokio::join!(serve, ask(&mut host, "import", script("tls.js")));
    let expected = json!({"agreed": [true, "TLSv1.3"], "fits": [true, false], "heard": "welcome"});
    assert_eq!(seen, expected);
    drop(host);

    let mut host = run.stdio().await;
    let (line, reply) = tokio::join!(secure(&stranger), host.call("import", script("tls.js")));
    assert!(line.is_err());
    assert_has(&reply.tool_error(), &["UNABLE_TO_VERIFY_LEAF_SIGNATURE"]);
}

#[tokio::test]
async fn a_websocket_needs_only_an_ordinary_rule_and_has_its_secret_swapped() {
    let mut server = Puppet::start().await;
    let run = dialler().env("KEPT", "k3y-kept-by-the-host").flags(&[
        &format!("--env=ADDRESS={}", server.ws("/chat")),
        &format!("--net={}", server.origin),
        "--secret=TOKEN=env:KEPT",
        "--allow=plain-http-secrets",
    ]);
    let mut host = run.stdio().await;
    let long = "é".repeat(40_000);
    let serve = async {
        let visit = server.visit().await;
        assert_eq!(visit.head.headers["authorization"], "k3y-kept-by-the-host");
        let mut line = visit.upgrade().await;
        assert_eq!(line.text().await, "Grüße");
        line.say(&long).await;
        line.send(Message::binary(vec![0, 255])).await;
        line.close(4001, "enough").await;
        line
    };
    let (_line, seen) = tokio::join!(serve, ask(&mut host, "import", script("websocket.js")));
    let expected = json!({"heard": [long, [0, 255]], "code": 4001, "reason": "enough"});
    assert!(seen == expected, "{:.300}", seen.to_string());
}
