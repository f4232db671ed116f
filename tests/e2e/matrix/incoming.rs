//! What happens in a room reaches the agent.

use super::*;

pub async fn a_message_reaches_watch_and_a_published_reply_reaches_the_room(synapse: &Synapse) {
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

pub async fn messages_carry_their_tags(synapse: &Synapse) {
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

pub async fn attachments_travel_by_reference_up_to_the_cap(synapse: &Synapse) {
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

pub async fn a_restart_and_a_full_outbox_lose_nothing(synapse: &Synapse) {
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

pub async fn a_burst_past_the_event_rate_loses_nothing(synapse: &Synapse) {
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
