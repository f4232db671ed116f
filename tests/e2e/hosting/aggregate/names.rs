//! The names that tools get at a tenant's endpoint.

use super::*;

#[tokio::test]
async fn every_kind_of_plugin_gets_names_that_fit_and_differ() {
    let long = "a.long__name_".repeat(4);
    let guests = [
        ("one", "counter"),
        (&*long, "counter"),
        ("maps-of-the-northern-hemisphere", "atlas"),
        ("bird", "parrot"),
    ];
    let farm = Farm::of(&guests).await;
    let (mut client, mut names) = (
        farm.client(("2025-03-26", Transport::Http), json!({}))
            .await,
        Vec::new(),
    );
    eventually("the server to start", async || {
        names = listed(&mut client, "tools/list", "tools", "name").await;
        names.contains(&"bird__echo".into())
    })
    .await;
    let fits = |name: &String| {
        name.len() <= 64
            && name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
    };
    assert!(names.iter().all(fits), "{names:?}");
    let prompt = listed(&mut client, "prompts/list", "prompts", "name")
        .await
        .remove(0);
    assert!(
        fits(&prompt) && prompt.starts_with("bird__Say-hello_-"),
        "{prompt}"
    );

    // On another run, in a session that has listed nothing.
    let Farm {
        served,
        token,
        desk,
    } = farm;
    let farm = Farm {
        served: served
            .stop(rustix::process::Signal::KILL)
            .await
            .start()
            .await,
        token,
        desk,
    };
    let mut client = farm.client((STATELESS, Transport::Http), json!({})).await;
    let gets: Vec<_> = names
        .iter()
        .filter(|name| name.ends_with("__get") && !name.starts_with("maps"))
        .collect();
    assert_eq!(gets.len(), 2, "{names:?}");
    for get in &gets {
        client
            .call(
                &get.replace("__get", "__put"),
                json!({"key": "k", "value": get}),
            )
            .await
            .text();
    }
    for get in gets {
        assert_eq!(client.call(get, json!({"key": "k"})).await.text(), *get);
    }
    assert_eq!(
        client
            .call("bird__echo", json!({"text": "hello"}))
            .await
            .text(),
        "hello"
    );
    assert_eq!(
        client.read("vivarium://bird/perch://top").await.result()["contents"][0]["text"],
        "high"
    );
    client.result("prompts/get", json!({"name": prompt})).await;
    let zeros = client
        .call(
            "maps-of-the-northern-hemisphere__zeros",
            json!({"count": 2}),
        )
        .await
        .text();
    assert_eq!(zeros.matches('0').count(), 2, "{zeros}");
    for unknown in [
        "get",
        "nobody__get",
        "one__nothing",
        "one__nothing_-0123456789",
    ] {
        client.call(unknown, json!({})).await.error(-32602);
    }

    let mut http = Http::new(&farm.served.http("farm"), &farm.token);
    http.initialize("2025-03-26").await;
    let call = |id, tool| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": tool_call(tool, json!({}))});
    let batch = json!([call(1, "one__read"), call(2, "bird__echo")]).to_string();
    let replies: Vec<Value> = http.post(batch).send().await.unwrap().json().await.unwrap();
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply["result"].is_object())
            .count(),
        2,
        "{replies:?}"
    );
}
