//! Resources, prompts and completion.

use serde_json::{Value, json};

use super::{Almanac, REVISIONS, STATELESS, Transport, column, everywhere, named};

fn completing(reference: Value) -> Value {
    json!({"ref": reference, "argument": {"name": "name", "value": "n"}, "context": {"arguments": {"tone": "warm-"}}})
}

#[tokio::test]
async fn resources_and_templates_are_read_and_each_failure_has_its_code() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let templates = client.result("resources/templates/list", json!({})).await;
        assert_eq!(
            named(&templates["resourceTemplates"], "note")["uriTemplate"],
            "note://notes/{id}"
        );
        let logo = json!([{"uri": "almanac://logo", "mimeType": "image/png", "blob": "AP8="}]);
        assert_eq!(
            client.read("almanac://logo").await.result()["contents"],
            logo
        );
        assert_eq!(
            client.read("shelf://books/a/b%20c").await.result()["contents"][0]["text"],
            "a/b c"
        );

        for missing in [
            "note://notes/absent",
            "almanac://nothing",
            "file:///desk/../note",
        ] {
            let code = client.not_found();
            assert_eq!(
                client.read(missing).await.error(code)["data"]["uri"],
                missing
            );
        }
        client.read("no-scheme").await.error(-32602);
        assert!(
            client
                .read("almanac://torn")
                .await
                .error(-32603)
                .to_string()
                .contains("torn")
        );
        assert_eq!(
            client.read("shelf://books/a?keeps=60000").await.result()["ttlMs"],
            60_000
        );
        assert!(
            client
                .read("shelf://books/a?keeps=-1")
                .await
                .error(-32603)
                .to_string()
                .contains("ttlMs")
        );
        assert!(
            client
                .read("shelf://books/a?from=nowhere")
                .await
                .error(-32603)
                .to_string()
                .contains("not a URI")
        );
    }
}

#[tokio::test]
async fn resources_that_come_and_go_follow_the_fixed_ones_page_by_page() {
    let almanac = Almanac::start().await;
    for revision in REVISIONS {
        let mut client = almanac.client((revision, Transport::Http)).await;
        for id in ["a", "b", "c"] {
            client
                .call("jot", json!({"id": id, "text": id}))
                .await
                .text();
        }
        let first = client.result("resources/list", json!({})).await;
        assert_eq!(
            column(&first["resources"], "name").last_chunk(),
            Some(&[&json!("a"), &json!("b")])
        );
        named(&first["resources"], "logo");
        let second = client
            .result("resources/list", json!({"cursor": first["nextCursor"]}))
            .await;
        assert_eq!(
            (&second["resources"], second.get("nextCursor")),
            (&json!([{"uri": "note://notes/c", "name": "c"}]), None)
        );
    }
}

#[tokio::test]
async fn prompt_is_filled_in_once_its_arguments_are_checked() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let listed = client.result("prompts/list", json!({})).await;
        assert_eq!(
            named(&listed["prompts"], "greet")["arguments"],
            json!([{"name": "name", "required": true}])
        );
        let filled = client
            .result(
                "prompts/get",
                json!({"name": "greet", "arguments": {"name": "you"}}),
            )
            .await;
        assert_eq!(
            filled["messages"][0],
            json!({"role": "user", "content": {"type": "text", "text": "Hello, you"}})
        );
        for params in [
            json!({"name": "absent"}),
            json!({"name": "greet"}),
            json!({"name": "greet", "arguments": {"name": 5}}),
        ] {
            client.request("prompts/get", params).await.error(-32602);
        }
    }
}

#[tokio::test]
async fn completion_gives_the_first_hundred_in_the_plugins_order() {
    let almanac = Almanac::start().await;
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let greet = json!({"type": "ref/prompt", "name": "greet"});
        let values: Vec<_> = (50..150)
            .rev()
            .map(|number| format!("warm-n{number}"))
            .collect();
        let completed = client
            .result("completion/complete", completing(greet.clone()))
            .await;
        assert_eq!(
            completed["completion"],
            json!({"values": values, "total": 150, "hasMore": true})
        );
        let template = completing(json!({"type": "ref/resource", "uri": "note://notes/{id}"}));
        assert_eq!(
            client.result("completion/complete", template).await["completion"]["values"],
            json!([])
        );
        let absent = completing(json!({"type": "ref/prompt", "name": "absent"}));
        for params in [
            absent,
            completing(json!({"type": "ref/tool"})),
            json!({"ref": greet}),
        ] {
            client
                .request("completion/complete", params)
                .await
                .error(-32602);
        }
    }
}

#[tokio::test]
async fn what_the_policy_withholds_cannot_be_listed_called_read_or_completed() {
    let almanac = Almanac::start().await;
    for revision in REVISIONS {
        let mut client = almanac.client((revision, Transport::Http)).await;
        for (method, hidden) in [
            ("tools/list", "unlock"),
            ("resources/templates/list", "vault"),
        ] {
            assert!(
                !client
                    .result(method, json!({}))
                    .await
                    .to_string()
                    .contains(hidden)
            );
        }
        // The code that MCPL gives it is in a range that 2026-07-28 has closed.
        client
            .call("unlock", json!({}))
            .await
            .error(if revision == STATELESS {
                -32602
            } else {
                -32001
            });
        let code = client.not_found();
        client.read("vault://key").await.error(code);
        let vault = completing(json!({"type": "ref/resource", "uri": "vault://{key}"}));
        client
            .request("completion/complete", vault)
            .await
            .error(-32602);
    }
}
