//! `discord.js` holds a conversation with a mock of Discord, with a token that it never has. The
//! server is `tests/wrapped/chatter`.

use futures_util::{SinkExt as _, StreamExt as _};
use reqwest::Method;
use serde_json::{Value, json};
use tokio_tungstenite::{accept_async, tungstenite::Message};

use super::made;
use crate::{
    harness::{Agent, Run, Serve, Served, in_time},
    network::peer::{Authority, Line, Peer, assert_has, header},
};

const TOKEN: &str = "MTA.kept-by-the-host.d15c0rd";
const PLACE: &str = "DISCORD_TOKEN=json:d.token";

struct Discord {
    peer: Peer,
    authority: Authority,
    origin: String,
}

impl Discord {
    fn start() -> Self {
        let peer = Peer::start();
        Self {
            origin: format!("https://localhost:{}", peer.port),
            peer,
            authority: Authority::generate(),
        }
    }

    fn run(&self) -> Run {
        Run::file(made("chatter.wasm"))
            .flags(&["--net", &self.origin, "--secret", "DISCORD_TOKEN=env:TOKEN"])
            .flags(&["--env", &format!("DISCORD_API={}", self.origin)])
            .env("TOKEN", TOKEN)
            .env("SSL_CERT_FILE", self.authority.file())
    }

    async fn accept(&self) -> Line {
        let line = self.peer.accept().await;
        line.secure(&self.authority).await.unwrap()
    }

    /// Answers one request to the REST API, which must have the token, and returns it.
    async fn answer(&self, start: &str, body: Value) -> String {
        let body = body.to_string();
        let response = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let request = self.accept().await.serve(&response).await;
        assert!(request.starts_with(start), "{request}");
        let expected = format!("Bot {TOKEN}");
        assert_eq!(header(&request, "authorization"), Some(&*expected));
        request
    }

    /// Greets the bot on the gateway. Returns the socket, and the token that the bot identified with.
    async fn greet(
        &self,
    ) -> (
        impl futures_util::Sink<Message, Error: std::fmt::Debug>,
        Value,
    ) {
        let limit = json!({"total": 9, "remaining": 9, "reset_after": 1000, "max_concurrency": 1});
        let url = self.origin.replace("https", "wss");
        let gateway = json!({"url": url, "shards": 1, "session_start_limit": limit});
        self.answer("GET /v10/gateway/bot ", gateway).await;
        let mut socket = accept_async(self.accept().await.0).await.unwrap();
        let hello = json!({"op": 10, "d": {"heartbeat_interval": 3_600_000}});
        socket.send(text(hello)).await.unwrap();
        loop {
            let frame = in_time("identify", socket.next()).await.unwrap().unwrap();
            let said: Value = serde_json::from_str(frame.to_text().unwrap()).unwrap();
            if said["op"] == 2 {
                return (socket, said["d"]["token"].clone());
            }
        }
    }

    async fn converse(&self, agent: &mut Agent) {
        let call = agent.start_call("converse", json!({})).await;
        let (socket, token) = self.greet().await;
        assert_eq!(token, TOKEN);
        let bot = json!({"id": "1", "username": "chatter", "bot": true});
        let ready = json!({
            "user": bot, "application": {"id": "1"}, "session_id": "s",
            "guilds": [{"id": "2", "unavailable": true}],
        });
        let guild = json!({"id": "2", "channels": [{"id": "3", "type": 0, "name": "general"}]});
        let message = |id: &str, author: &Value, content: &str| {
            json!({
                "id": id, "channel_id": "3", "guild_id": "2", "author": author, "content": content,
            })
        };
        let ann = json!({"id": "4", "username": "ann"});
        let events = [
            ("READY", ready),
            ("GUILD_CREATE", guild),
            ("MESSAGE_CREATE", message("5", &ann, &format!("Hi {TOKEN}"))),
        ];
        let mut socket = Box::pin(socket);
        for (sequence, (name, data)) in (1..).zip(events) {
            let event = json!({"op": 0, "s": sequence, "t": name, "d": data});
            socket.send(text(event)).await.unwrap();
        }
        let posted = message("6", &bot, "Grüße, ann");
        let request = self.answer("POST /v10/channels/3/messages ", posted).await;
        assert_has(
            &request,
            &[r#""content":"Grüße, ann""#, r#""message_id":"5""#],
        );
        drop(socket);

        let reply = agent.reply(call).await.text();
        assert!(!reply.contains(TOKEN), "{reply}");
        let seen: Value = serde_json::from_str(&reply).unwrap();
        let held = seen["token"].as_str().unwrap();
        let heard = format!("Hi {held}");
        let all = json!({"bot": "chatter", "heard": heard, "reply": "6", "token": held});
        assert_eq!(seen, all);
    }
}

fn text(value: Value) -> Message {
    Message::text(value.to_string())
}

#[tokio::test]
async fn a_bot_converses_and_never_holds_its_token() {
    let discord = Discord::start();
    let mut host = discord.run().flags(&["--secret-in", PLACE]).stdio().await;
    discord.converse(&mut host).await;
    assert!(!host.process.log().contains(TOKEN));
}

#[tokio::test]
async fn a_token_stays_out_of_an_undeclared_field_and_the_log_has_the_whole_cure() {
    let discord = Discord::start();
    let mut host = discord.run().stdio().await;
    host.start_call("converse", json!({})).await;
    let (_socket, token) = discord.greet().await;
    assert_ne!(token, TOKEN);
    host.process.wait_for_log("The whole command").await;
    assert_has(&host.process.log(), &[&format!("--secret-in {PLACE}")]);
}

#[tokio::test]
async fn a_tenants_bot_converses() {
    let discord = Discord::start();
    let serve = Serve::fresh().env("SSL_CERT_FILE", discord.authority.file());
    let served = serve.start().await;
    let net = [&discord.origin];
    served.tenant("acme", json!({"net": net})).await;
    let body = json!({
        "plugin": served.upload("acme", &made("chatter.wasm")).await,
        "policy": {"net": net, "env": {"DISCORD_API": discord.origin}, "secret-in": [PLACE]},
    });
    let path = Served::path("acme/chatter");
    served.api(Method::PUT, &path, body).await;
    let secret = path + "/secrets/DISCORD_TOKEN";
    served
        .api(Method::PUT, &secret, json!({"value": TOKEN}))
        .await;
    let token = served.token("acme", json!({"name": "ann"})).await;
    let mut agent = served.client("acme/chatter", &token).await;
    discord.converse(&mut agent).await;
}
