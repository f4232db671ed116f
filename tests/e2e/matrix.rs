//! The `matrix` plugin against a real Synapse. It is slow to start, so one test runs every scenario
//! on it.

mod incoming;
mod outgoing;

use std::collections::VecDeque;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Agent, Finished, Host, MatrixUser, Process, Run, Synapse, get, in_time};

#[tokio::test]
async fn rooms_are_channels_on_a_real_synapse() {
    let synapse = &Synapse::start().await;
    tokio::join!(
        Box::pin(async {
            incoming::a_message_reaches_watch_and_a_published_reply_reaches_the_room(synapse).await;
            incoming::messages_carry_their_tags(synapse).await;
            incoming::attachments_travel_by_reference_up_to_the_cap(synapse).await;
            outgoing::a_plain_client_has_tools(synapse).await;
            incoming::a_burst_past_the_event_rate_loses_nothing(synapse).await;
        }),
        Box::pin(async {
            incoming::a_restart_and_a_full_outbox_lose_nothing(synapse).await;
            outgoing::the_agent_speaks_reacts_joins_and_leaves(synapse).await;
            outgoing::only_listed_invitations_are_accepted_and_encryption_is_refused(synapse).await;
        }),
    );
}

/// A person and the plugin's account in a named room.
struct Scene {
    human: MatrixUser,
    bot: MatrixUser,
    room: String,
    channel: String,
    run: Run,
}

impl Scene {
    async fn new(synapse: &Synapse, name: &str, flags: &[&str]) -> Self {
        let (human, bot) = (
            synapse.register(name).await,
            synapse.register(&format!("{name}-bot")).await,
        );
        let room = human
            .create_room(json!({"name": "Pond", "preset": "public_chat"}))
            .await;
        bot.join(&room).await;
        human.say(&room, "history").await;
        let run = Run::plugin("matrix")
            .flags(&[
                "--set",
                &format!("homeserver={}/", synapse.url),
                "--net",
                &synapse.url,
            ])
            .flags(&[
                "--secret",
                "token=env:TOKEN",
                "--allow",
                "plain-http-secrets",
            ])
            .flags(flags)
            .env("TOKEN", &bot.token);
        Self {
            channel: format!("matrix:{room}"),
            human,
            bot,
            room,
            run,
        }
    }

    /// Returns once the room is a channel.
    async fn start(&self) -> (Host, Listener) {
        let host = self.run.listen().await;
        let mut agent = host.dial().await;
        agent.initialize_mcpl("0.5").await;
        let sets: Vec<String> = agent.feature_sets().into_iter().map(Into::into).collect();
        agent
            .enable(&sets.iter().map(String::as_str).collect::<Vec<_>>())
            .await;
        let mut listener = Listener {
            agent,
            heard: VecDeque::new(),
            channels: Vec::new(),
        };
        listener.channel(&self.channel).await;
        (host, listener)
    }

    async fn post(&self, content: Value) -> String {
        self.human.send(&self.room, "m.room.message", content).await
    }
}

/// An agent that accepts every channel and message.
struct Listener {
    agent: Agent,
    heard: VecDeque<Value>,
    channels: Vec<Value>,
}

impl Listener {
    async fn step(&mut self) {
        let is_wanted = |frame: &Value| {
            frame["method"]
                .as_str()
                .is_some_and(|method| method.starts_with("channels/"))
        };
        let frame = self.agent.take("a channel method", is_wanted).await;
        let list = |key: &str| frame["params"][key].as_array().cloned().unwrap_or_default();
        let (channels, messages) = (
            [list("channels"), list("added"), list("updated")].concat(),
            list("messages"),
        );
        let results = channels
            .iter()
            .map(|channel| json!({"id": channel["id"], "accepted": true}));
        let results = results.chain(
            messages
                .iter()
                .map(|each| json!({"messageId": each["messageId"], "accepted": true})),
        );
        if let Some(id) = frame.get("id") {
            self.agent
                .answer(id, json!({"results": results.collect::<Vec<_>>()}))
                .await;
        }
        self.channels.extend(channels);
        self.heard.extend(messages);
    }

    async fn channel(&mut self, id: &str) -> Value {
        loop {
            match self.channels.iter().rfind(|channel| channel["id"] == id) {
                Some(channel) => return channel.clone(),
                None => self.step().await,
            }
        }
    }

    async fn hear(&mut self) -> Value {
        loop {
            match self.heard.pop_front() {
                Some(message) => return message,
                None => self.step().await,
            }
        }
    }

    /// The next message must have this text and exactly these tags, where `chat:` is left out.
    async fn expect(&mut self, text: &str, tags: &str) -> Value {
        let message = self.hear().await;
        let found = message["tags"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tag| tag.as_str().unwrap().trim_start_matches("chat:"));
        let (mut found, mut tags): (Vec<_>, Vec<_>) = (found.collect(), tags.split(' ').collect());
        found.sort();
        tags.sort();
        assert_eq!(
            (message["content"][0]["text"].as_str().unwrap(), found),
            (text, tags)
        );
        message
    }
}
