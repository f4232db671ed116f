//! The `matrix` plugin against a real Synapse. It is slow to start, so one test runs every scenario
//! on it.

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
            a_message_reaches_watch_and_a_published_reply_reaches_the_room(synapse).await;
            messages_carry_their_tags(synapse).await;
            attachments_travel_by_reference_up_to_the_cap(synapse).await;
            a_plain_client_has_tools(synapse).await;
            a_burst_past_the_event_rate_loses_nothing(synapse).await;
        }),
        Box::pin(async {
            a_restart_and_a_full_outbox_lose_nothing(synapse).await;
            the_agent_speaks_reacts_joins_and_leaves(synapse).await;
            only_listed_invitations_are_accepted_and_encryption_is_refused(synapse).await;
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

async fn a_message_reaches_watch_and_a_published_reply_reaches_the_room(synapse: &Synapse) {
    let Scene {
        human,
        bot,
        room,
        channel,
        run,
    } = Scene::new(synapse, "watched", &[]).await;
    let host = run.listen().await;
    let mut watch = Process::spawn(&mut host.command("watch", &[]));
    let mut lines = BufReader::new(watch.take_stdout()).lines();
    let mut next_line = async || {
        in_time("a line from watch", lines.next_line())
            .await
            .unwrap()
            .unwrap()
    };
    while !next_line().await.contains(&channel) {}

    human.say(&room, "Is the pump on?").await;
    let line = next_line().await;
    assert!(
        line.contains(&channel) && line.ends_with("Is the pump on?"),
        "{line}"
    );

    let reply = json!({"channelId": channel, "content": "It is."}).to_string();
    let result = Finished::of(&mut host.command("call", &["channels/publish", &reply]))
        .await
        .json();
    let event = human.latest_event(&room).await;
    assert_eq!(
        (&event["event_id"], &event["sender"]),
        (&result["messageId"], &json!(bot.id))
    );
    assert_eq!(
        event["content"],
        json!({"msgtype": "m.text", "body": "It is.", "m.mentions": {"user_ids": []}})
    );
}

async fn messages_carry_their_tags(synapse: &Synapse) {
    let scene = Scene::new(synapse, "tagged", &[]).await;
    let (
        Scene {
            human, bot, room, ..
        },
        (_host, mut agent),
    ) = (&scene, scene.start().await);
    let own = bot.say(room, "from the account itself").await;
    let root = human.say(room, "see https://example.org").await;
    let message = agent
        .expect(
            "see https://example.org",
            "ambient group from-human has-link",
        )
        .await;
    assert_eq!(
        (&message["messageId"], &message["author"]),
        (&json!(root), &json!({"id": human.id, "name": "tagged"}))
    );

    scene.post(json!({"msgtype": "m.notice", "body": "hi", "m.mentions": {"user_ids": [bot.id], "room": true}})).await;
    agent
        .expect("hi", "addressed mention broadcast group from-bot")
        .await;
    scene
        .post(json!({"msgtype": "m.text", "body": "Tagged-Bot: hello"}))
        .await;
    agent
        .expect("Tagged-Bot: hello", "addressed mention group from-human")
        .await;
    let quoting = format!("> <{}> from the account itself\n\nyes", bot.id);
    scene
        .post(json!({"msgtype": "m.text", "body": quoting, "m.relates_to": {"m.in_reply_to": {"event_id": own}}}))
        .await;
    agent
        .expect("yes", "addressed reply group from-human")
        .await;
    let thread = json!({"rel_type": "m.thread", "event_id": root, "is_falling_back": true, "m.in_reply_to": {"event_id": own}});
    scene
        .post(json!({"msgtype": "m.text", "body": "aside", "m.relates_to": thread}))
        .await;
    assert_eq!(
        agent
            .expect("aside", "ambient thread group from-human")
            .await["threadId"],
        root
    );

    // The first edit is of someone else's message.
    for (target, text) in [(&own, "forged"), (&root, "fixed")] {
        let (new, relation) = (
            json!({"msgtype": "m.text", "body": text}),
            json!({"rel_type": "m.replace", "event_id": target}),
        );
        scene.post(json!({"msgtype": "m.text", "body": "*", "m.new_content": new, "m.relates_to": relation})).await;
    }
    assert_eq!(
        agent
            .expect("fixed", "ambient edited group from-human")
            .await["metadata"]["edits"],
        root
    );
    let reaction =
        json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": own, "key": "👍"}});
    let reaction = human.send(room, "m.reaction", reaction).await;
    agent
        .expect(
            "Reacted with 👍",
            "ambient reaction to-self group from-human",
        )
        .await;
    human
        .write(
            Method::POST,
            &format!("rooms/{room}/redact/{reaction}"),
            json!({}),
        )
        .await;
    agent
        .expect(
            "Removed a reaction",
            "ambient reaction-remove group from-human",
        )
        .await;
    human
        .write(
            Method::POST,
            &format!("rooms/{room}/redact/{root}"),
            json!({}),
        )
        .await;
    agent
        .expect(
            &format!("Deleted the message {root}"),
            "ambient deleted group from-human",
        )
        .await;
    human
        .write(Method::POST, &format!("rooms/{room}/leave"), json!({}))
        .await;
    agent
        .expect(
            &format!("{} left", human.id),
            "ambient system group matrix:membership",
        )
        .await;
}

async fn attachments_travel_by_reference_up_to_the_cap(synapse: &Synapse) {
    let scene = Scene::new(synapse, "attached", &["--set", "attachment-bytes=300000"]).await;
    let (host, mut agent) = scene.start().await;
    let bytes: Vec<u8> = (0..300_000u32).map(|index| (index % 251) as u8).collect();
    let url = scene.human.upload("application/pdf", bytes.clone()).await;
    scene
        .post(json!({"msgtype": "m.file", "body": "The plan", "filename": "plan.pdf", "url": url}))
        .await;
    let reference = &agent
        .expect("The plan", "ambient has-file group from-human")
        .await["content"][1];
    assert_eq!(
        (&reference["name"], &reference["mimeType"]),
        (&json!("plan.pdf"), &json!("application/pdf"))
    );
    assert!(
        get(reference["uri"].as_str().unwrap(), Some(&host.token))
            .await
            .bytes()
            .await
            .unwrap()
            == bytes
    );

    let large = scene
        .human
        .upload("application/octet-stream", vec![0; 300_001])
        .await;
    for (url, why) in [
        (large, "attachment-bytes"),
        (json!("mxc://localhost/gone"), "404"),
        (json!("mxc://../.."), "identifier"),
    ] {
        scene
            .post(json!({"msgtype": "m.image", "body": "a.png", "url": url, "info": {"size": 1}}))
            .await;
        let message = agent
            .expect("a.png", "ambient has-image group from-human")
            .await;
        assert!(
            message["content"][1]["text"]
                .as_str()
                .unwrap()
                .contains(why),
            "{message}"
        );
    }
}

async fn a_restart_and_a_full_outbox_lose_nothing(synapse: &Synapse) {
    let scene = Scene::new(synapse, "restarted", &["--limit", "outbox-events=16"]).await;
    scene.start().await.0.kill().await;
    // More than a timeline and a page of back-fill hold together.
    let mut sent = Vec::new();
    for number in 0..75 {
        sent.push(scene.human.say(&scene.room, &number.to_string()).await);
    }
    let (host, _unanswering) = scene.start().await;
    host.process.wait_for_log("Messages are waiting").await;
    host.kill().await;

    let (_host, mut agent) = scene.start().await;
    sent.push(scene.human.say(&scene.room, "last").await);
    for id in sent {
        assert_eq!(agent.hear().await["messageId"], id);
    }
}

async fn a_burst_past_the_event_rate_loses_nothing(synapse: &Synapse) {
    let scene = Scene::new(synapse, "burst", &["--limit", "event-rate=20"]).await;
    scene.start().await.0.terminate().await;
    let mut sent = Vec::new();
    for number in 0..22 {
        sent.push(scene.human.say(&scene.room, &number.to_string()).await);
    }
    let (_host, mut agent) = scene.start().await;
    for id in sent {
        assert_eq!(agent.hear().await["messageId"], id);
    }
}

async fn the_agent_speaks_reacts_joins_and_leaves(synapse: &Synapse) {
    let scene = Scene::new(synapse, "spoken", &[]).await;
    let (
        Scene {
            human,
            bot,
            room,
            channel,
            ..
        },
        (_host, mut listener),
    ) = (&scene, scene.start().await);
    let (root, agent) = (human.say(room, "root").await, &mut listener.agent);
    let text = json!({"type": "text", "text": format!("**Yes** <b> {}", human.id)});
    agent
        .request(
            "channels/publish",
            json!({"channelId": channel, "threadId": root, "content": [text]}),
        )
        .await
        .result();
    let content = &human.latest_event(room).await["content"];
    assert_eq!(
        content["formatted_body"],
        format!("<p><strong>Yes</strong> &lt;b&gt; {}</p>", human.id)
    );
    assert_eq!(
        (
            &content["m.relates_to"]["event_id"],
            &content["m.mentions"]["user_ids"]
        ),
        (&json!(root), &json!([human.id]))
    );

    let image = json!({"type": "image", "mimeType": "image/x-test", "data": "AQID"});
    agent
        .request(
            "channels/publish",
            json!({"channelId": channel, "content": [image]}),
        )
        .await
        .result();
    let picture = human.latest_event(room).await;
    assert_eq!(
        human
            .download(picture["content"]["url"].as_str().unwrap())
            .await,
        [1, 2, 3]
    );
    let too_long = json!({"type": "text", "text": "x".repeat(70_000)});
    agent
        .request(
            "channels/publish",
            json!({"channelId": channel, "content": [image, too_long]}),
        )
        .await
        .error(-32602);
    assert_eq!(
        human.latest_event(room).await["event_id"],
        picture["event_id"]
    );

    agent
        .notify(
            "channels/typing",
            json!({"channelId": channel, "op": "start"}),
        )
        .await;
    agent
        .request(
            "channels/acknowledge",
            json!({"channelId": channel, "messageId": root, "intent": "seen"}),
        )
        .await
        .result();
    let ephemeral = human.get("sync").await["rooms"]["join"][room]["ephemeral"]["events"].take();
    let content_of = |kind: &str| {
        &ephemeral
            .as_array()
            .unwrap()
            .iter()
            .find(|event| event["type"] == kind)
            .unwrap()["content"]
    };
    assert_eq!(content_of("m.typing")["user_ids"], json!([bot.id]));
    assert!(
        content_of("m.receipt")[&root]["m.read"][&bot.id].is_object(),
        "{ephemeral}"
    );
    agent
        .request(
            "channels/acknowledge",
            json!({"channelId": channel, "messageId": root, "value": "👀"}),
        )
        .await
        .result();
    assert_eq!(
        human.latest_event(room).await["content"]["m.relates_to"]["key"],
        "👀"
    );

    let other = human
        .create_room(json!({"preset": "public_chat", "room_alias_name": "reeds"}))
        .await;
    human.say(&other, "before the join").await;
    let opening = |room: &str| json!({"type": "matrix", "address": {"room": room}});
    agent
        .request("channels/open", opening("#missing:localhost"))
        .await
        .error(-32024);
    let opened = agent
        .request("channels/open", opening("#reeds:localhost"))
        .await
        .result()["channel"]
        .clone();
    assert_eq!(
        (&opened["id"], &opened["label"]),
        (
            &json!(format!("matrix:{other}")),
            &json!("#reeds:localhost")
        )
    );
    human.say(&other, "after the join").await;
    listener.expect("root", "ambient group from-human").await;
    listener
        .expect("after the join", "ambient group from-human")
        .await;
    listener
        .agent
        .request("channels/close", json!({"channelId": opened["id"]}))
        .await
        .result();
    assert_eq!(bot.get("joined_rooms").await["joined_rooms"], json!([room]));
}

async fn only_listed_invitations_are_accepted_and_encryption_is_refused(synapse: &Synapse) {
    let scene = Scene::new(
        synapse,
        "inviter",
        &["--set", "invitations=@inviter:localhost"],
    )
    .await;
    let (
        Scene {
            human,
            bot,
            room,
            channel,
            ..
        },
        (_host, mut agent),
    ) = (&scene, scene.start().await);
    let invitation = json!({"invite": [bot.id], "is_direct": true});
    synapse
        .register("stranger")
        .await
        .create_room(invitation.clone())
        .await;
    let direct = human.create_room(invitation).await;
    assert_eq!(
        agent.channel(&format!("matrix:{direct}")).await["label"],
        human.id
    );
    human.say(&direct, "psst").await;
    agent
        .expect("psst", "addressed dm private from-human")
        .await;
    assert_eq!(
        bot.get("joined_rooms").await["joined_rooms"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    let algorithm = json!({"algorithm": "m.megolm.v1.aes-sha2"});
    human
        .write(
            Method::PUT,
            &format!("rooms/{room}/state/m.room.encryption"),
            algorithm,
        )
        .await;
    assert!(
        agent.hear().await["content"][0]["text"]
            .as_str()
            .unwrap()
            .contains("encrypted, which is not supported")
    );
    let refusal = agent
        .agent
        .request(
            "channels/publish",
            json!({"channelId": channel, "content": "secret"}),
        )
        .await;
    assert!(
        refusal.error(-32602)["message"]
            .as_str()
            .unwrap()
            .contains("encrypted")
    );
    assert_eq!(human.latest_event(room).await["type"], "m.room.encryption");
}

async fn a_plain_client_has_tools(synapse: &Synapse) {
    let Scene {
        human, room, run, ..
    } = Scene::new(synapse, "plain", &[]).await;
    let mut client = run.stdio().await;
    let listed = json!([{"room": room, "name": "Pond", "encrypted": false}]);
    assert_eq!(
        client.call("list_rooms", json!({})).await.result()["structuredContent"]["rooms"],
        listed
    );
    let url = human.upload("text/plain", b"notes".into()).await;
    let file = human
        .send(
            &room,
            "m.room.message",
            json!({"msgtype": "m.file", "body": "a.txt", "url": url}),
        )
        .await;
    let id = client
        .call(
            "send_message",
            json!({"room": room, "text": "thanks", "reply_to": file}),
        )
        .await
        .text();
    assert_eq!(human.latest_event(&room).await["event_id"], id);

    let read = client
        .call("read_messages", json!({"room": room, "limit": 2}))
        .await
        .result()["structuredContent"]
        .clone();
    assert_eq!(
        [&read["messages"][0]["id"], &read["messages"][1]["about"]],
        [&json!(file); 2]
    );
    let earlier = client
        .call(
            "read_messages",
            json!({"room": room, "limit": 1, "before": read["earlier"]}),
        )
        .await;
    assert_eq!(
        earlier.result()["structuredContent"]["messages"][0]["text"],
        "history"
    );
    assert_eq!(
        client
            .call("get_attachment", json!({"room": room, "id": file}))
            .await
            .reference()["size"],
        5
    );
    assert!(
        client
            .call("read_messages", json!({"room": "Pond"}))
            .await
            .tool_error()
            .contains("list_rooms")
    );
}
