//! A WebSocket server that a test plays by hand.

use futures_util::{SinkExt as _, StreamExt as _};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{WebSocketStream, tungstenite::Message};
use vivarium_agent::{Agent, Error, Options};

use crate::script::{result, soon};

pub struct Server(pub WebSocketStream<TcpStream>);

impl Server {
    pub async fn say(&mut self, message: Value) {
        self.0
            .send(Message::text(message.to_string()))
            .await
            .unwrap();
    }

    pub async fn hear(&mut self) -> Value {
        serde_json::from_str(
            soon(self.0.next())
                .await
                .unwrap()
                .unwrap()
                .to_text()
                .unwrap(),
        )
        .unwrap()
    }

    pub async fn ask(&mut self, message: Value) -> Value {
        self.say(message).await;
        self.hear().await
    }

    pub async fn answer(&mut self, method: &str, answer: Value) -> Value {
        let request = self.hear().await;
        assert_eq!(request["method"], method);
        self.say(result(&request, answer)).await;
        request["params"].clone()
    }

    /// Shows that everything sent so far has been read, and that nothing else has been said.
    pub async fn is_silent(&mut self) -> bool {
        self.ask(json!({"jsonrpc": "2.0", "id": "ping", "method": "ping"}))
            .await["id"]
            == "ping"
    }
}

/// Runs `script` once `initialize` has been answered with `greeting`.
pub async fn dial(
    options: Options,
    greeting: Value,
    script: impl AsyncFnOnce(&mut Server),
) -> (Result<Agent, Error>, Server) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("ws://{}/", listener.local_addr().unwrap())
        .parse()
        .unwrap();
    let server = async {
        let mut server = Server(
            tokio_tungstenite::accept_async(listener.accept().await.unwrap().0)
                .await
                .unwrap(),
        );
        let hello = server.answer("initialize", greeting).await;
        assert_eq!(
            hello["capabilities"]["experimental"]["mcpl"]["version"],
            "0.5"
        );
        assert_eq!(server.hear().await["method"], "notifications/initialized");
        script(&mut server).await;
        server
    };
    tokio::join!(Agent::connect(&address, options), server)
}

/// A session with a server that has this manifest and accepts the grant.
pub async fn session_with(options: Options, mut manifest: Value) -> (Agent, Server) {
    manifest["version"] = "0.5".into();
    let capabilities = json!({"tools": {}, "experimental": {"mcpl": manifest}});
    let accept = async |server: &mut Server| {
        drop(
            server
                .answer("featureSets/update", json!({"accepted": true}))
                .await,
        )
    };
    let (agent, server) = dial(
        options,
        json!({"protocolVersion": "2025-06-18", "capabilities": capabilities}),
        accept,
    )
    .await;
    (agent.unwrap(), server)
}
