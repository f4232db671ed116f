//! What the agent does reaches the room.

use super::*;

pub async fn the_agent_speaks_reacts_joins_and_leaves(synapse: &Synapse) {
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

pub async fn only_listed_invitations_are_accepted_and_encryption_is_refused(synapse: &Synapse) {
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

pub async fn a_plain_client_has_tools(synapse: &Synapse) {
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
