//! Signed deliveries, and the events that they make.

use super::*;

fn opened(number: u64) -> String {
    let (repository, sender) = (
        json!({"full_name": "Octo/Pond"}),
        json!({"login": "octo", "type": "User"}),
    );
    json!({"action": "opened", "issue": issue(number), "repository": repository, "sender": sender})
        .to_string()
}

/// Has no token.
async fn listening() -> Run {
    let api = format!("api={}", Api::start(|_, _| unreachable!()).await.origin);
    Run::plugin("github")
        .flags(&["--set", &api, "--secret", "webhook=env:HOOK"])
        .env("HOOK", SECRET)
}

async fn deliver_with(host: &Host, secret: &str, event: &str, id: &str, body: String) -> u16 {
    let signature = Hmac::<Sha256>::new_from_slice(secret.as_bytes())
        .unwrap()
        .chain_update(&body)
        .finalize();
    let request = http_client()
        .post(format!("{}/hook/github", host.http))
        .header(
            "X-Hub-Signature-256",
            format!("sha256={}", hex::encode(signature.into_bytes())),
        )
        .header("X-GitHub-Event", event)
        .header("X-GitHub-Delivery", id);
    request.body(body).send().await.unwrap().status().as_u16()
}

async fn deliver(host: &Host, event: &str, id: &str, body: String) -> u16 {
    deliver_with(host, SECRET, event, id, body).await
}

#[tokio::test]
async fn signed_delivery_becomes_a_tagged_event_as_json_or_as_a_form() {
    let host = listening().await.listen().await;
    let mut agent = host.agent(&["github.events"]).await;
    assert_eq!(agent.feature_sets(), ["github.events"]);
    let form = opened(7).into_bytes().into_iter().map(|byte| {
        if byte == b' ' {
            "+".into()
        } else {
            format!("%{byte:02X}")
        }
    });
    for (id, body) in [
        ("json", opened(7)),
        ("form", format!("payload={}", form.collect::<String>())),
    ] {
        assert_eq!(deliver(&host, "issues", id, body).await, 200);
        let push = agent.accept_push().await;
        let url = "https://forge.example/octo/pond/issues/7";
        let headline = "[Octo/Pond] octo opened issue #7 \"The pump is loud\"";
        assert_eq!(
            push.text(),
            format!("{headline}\n{url}\n\n> It rattles & hums +1")
        );
        let tags = [
            "chat:from-human",
            "github:action=opened",
            "github:issues",
            "github:repo=octo:pond",
        ];
        assert_eq!(push.params["tags"], json!(tags));
        let origin = &push.params["origin"];
        assert_eq!(
            (&origin["delivery"], &origin["number"], &origin["url"]),
            (&json!(id), &json!(7), &json!(url))
        );
    }
}

#[tokio::test]
async fn pings_forgeries_and_malformed_deliveries_make_no_event() {
    let host = listening().await.listen().await;
    let mut agent = host.agent(&["github.events"]).await;
    assert_eq!(deliver(&host, "ping", "1", "{}".into()).await, 200);
    assert!([401, 403].contains(&deliver_with(&host, "a guess", "issues", "2", opened(1)).await));
    assert_eq!(deliver(&host, "issues", "2", "[1,".into()).await, 400);
    assert_eq!(deliver(&host, "no such/event", "2", opened(1)).await, 400);

    let odd = json!({"action": "words that fit no tag!"}).to_string();
    assert_eq!(deliver(&host, "repository_dispatch", "2", odd).await, 200);
    assert_eq!(
        agent.accept_push().await.params["tags"],
        json!(["github:repository_dispatch"])
    );
}

#[tokio::test]
async fn repeated_delivery_makes_one_event_even_at_once_or_after_a_restart() {
    let host = listening().await.listen().await;
    let agent = host.agent(&["github.events"]).await;
    assert_eq!(
        join_all((0..6).map(|_| deliver(&host, "issues", "same", opened(1)))).await,
        [200; 6]
    );
    drop(agent);

    let host = host.kill().await.listen().await;
    let mut agent = host.agent(&["github.events"]).await;
    assert_eq!(deliver(&host, "issues", "same", opened(1)).await, 200);
    assert_eq!(deliver(&host, "issues", "other", opened(2)).await, 200);
    assert_eq!(
        agent.accept_push().await.params["origin"]["delivery"],
        "same"
    );
    assert_eq!(
        agent.accept_push().await.params["origin"]["delivery"],
        "other"
    );
}

#[tokio::test]
async fn a_body_that_is_replayed_under_other_headers_makes_one_event() {
    let run = listening().await;
    let (first, second) = (run.listen().await, run.listen().await);
    drop(first.agent(&["github.events"]).await);
    let ids: Vec<_> = (0..12).map(|number| format!("replay-{number}")).collect();
    let replays = ids.iter().zip([&first, &second].into_iter().cycle());
    assert_eq!(
        join_all(replays.map(|(id, host)| deliver(host, "issues", id, opened(1)))).await,
        [200; 12]
    );

    second.kill().await;
    let host = first.kill().await.listen().await;
    let mut agent = host.agent(&["github.events"]).await;
    assert_eq!(
        deliver(&host, "issue_comment", "later", opened(1)).await,
        200
    );
    assert_eq!(deliver(&host, "issues", "real", opened(2)).await, 200);
    assert_eq!(agent.accept_push().await.params["origin"]["number"], 1);
    assert_eq!(
        agent.accept_push().await.params["origin"]["delivery"],
        "real"
    );
}
