//! Our own agent notices a server that vanishes (MCPL §4.2.5). Linux only, since the test moves the
//! agent's clock.

#![cfg(target_os = "linux")]

use std::time::Duration;

use futures_util::{SinkExt as _, StreamExt as _};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt as _,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_tungstenite::{WebSocketStream, accept_async, tungstenite::Message};

use crate::{
    clock::Clock,
    harness::{Process, Run, in_time, vivarium},
};

/// The header of a binary frame of 65,535 bytes.
const LONG_FRAME: [u8; 4] = [0x82, 126, 0xff, 0xff];

/// Plays the server's part of the opening, and returns once the agent has read all of it.
async fn greet(socket: &mut WebSocketStream<TcpStream>) {
    let mcpl = json!({"version": "0.5", "pushEvents": true, "featureSets": {"news": {"uses": ["pushEvents"]}}});
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {"experimental": {"mcpl": mcpl}}});
    loop {
        let Message::Text(text) = socket.next().await.unwrap().unwrap() else {
            continue;
        };
        let heard: Value = serde_json::from_str(&text).unwrap();
        let answer =
            |result: &Value| json!({"jsonrpc": "2.0", "id": heard["id"], "result": result});
        let replies = match heard["method"].as_str() {
            Some("initialize") => vec![answer(&hello)],
            Some("featureSets/update") => {
                vec![
                    answer(&json!({"accepted": true})),
                    json!({"jsonrpc": "2.0", "id": "last", "method": "ping"}),
                ]
            }
            Some(_) => Vec::new(),
            None => return,
        };
        for reply in replies {
            socket.send(Message::text(reply.to_string())).await.unwrap();
        }
    }
}

#[tokio::test]
async fn watch_pings_a_silent_server_and_gives_it_up() {
    let clock = Clock::of(Run::plugin("echo")).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}/", listener.local_addr().unwrap());
    let watch =
        Process::spawn(vivarium(&["watch", &url, "--no-reconnect"]).envs(clock.variables()));
    let mut socket = accept_async(in_time("the agent", listener.accept()).await.unwrap().0)
        .await
        .unwrap();
    in_time("the opening", greet(&mut socket)).await;

    // A byte of a frame that never ends makes the agent look at its clock, and is no answer. The
    // pongs that the socket sends by itself end up inside that frame too.
    socket.get_mut().write_all(&LONG_FRAME).await.unwrap();
    let mut pings = 0;
    in_time("the agent to hang up", async {
        for step in 1.. {
            clock.set_monotonic(step * 30);
            socket.get_mut().write_all(&[0]).await.ok();
            match timeout(Duration::from_millis(50), socket.next()).await {
                Ok(Some(Ok(message))) => pings += usize::from(message.is_ping()),
                Ok(_) => return,
                Err(_) => {}
            }
        }
    })
    .await;
    assert!(pings > 0);
    watch
        .finish()
        .await
        .assert_fails_with(&["the server answered none of 6 pings"]);
}
