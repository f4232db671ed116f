//! Content blocks: what each revision gets, and what none may.

use serde_json::json;

use super::{Almanac, STATELESS, Transport, everywhere};

#[tokio::test]
async fn blocks_that_a_revision_lacks_become_text() {
    let almanac = Almanac::start().await;
    let image = json!({"type": "image", "data": "AP8=", "mimeType": "image/png"});
    let audio = json!({"type": "audio", "data": "Af4=", "mimeType": "audio/wav"});
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        let blocks = client.call("media", json!({})).await.result()["content"].clone();
        let prompt = client
            .result(
                "prompts/get",
                json!({"name": "greet", "arguments": {"name": "you"}}),
            )
            .await;
        for (picture, sound) in [
            (&blocks[0], &blocks[1]),
            (
                &prompt["messages"][1]["content"],
                &prompt["messages"][2]["content"],
            ),
        ] {
            assert_eq!(*picture, image);
            assert!(
                if pair.0 >= "2025-03-26" {
                    *sound == audio
                } else {
                    sound["type"] == "text"
                },
                "{sound}"
            );
        }
        let link = if pair.0 >= "2025-06-18" {
            assert_eq!(blocks[2]["type"], "resource_link");
            blocks[2]["uri"].as_str().unwrap()
        } else {
            blocks[2]["text"]
                .as_str()
                .unwrap()
                .trim_end_matches(']')
                .rsplit(' ')
                .next()
                .unwrap()
        };
        assert_eq!(
            client.read(link).await.result()["contents"][0]["text"],
            "a leaf"
        );
        assert!(
            client
                .call("emit", json!({"block": {"type": "hologram"}}))
                .await
                .text()
                .contains("hologram")
        );
    }
}

#[tokio::test]
async fn malformed_block_fails_its_tool_or_prompt_and_a_sound_one_passes_unchanged() {
    let almanac = Almanac::start().await;
    let mut client = almanac.client((STATELESS, Transport::Socket)).await;
    let quote = |block: &serde_json::Value| json!({"name": "quote", "arguments": {"block": block.to_string()}});
    let embedded = |contents| json!({"type": "resource", "resource": contents});
    for (block, mistake) in [
        (json!({"type": "text"}), "`text`"),
        (
            json!({"type": "text", "text": "", "annotations": {"priority": 2}}),
            "priority",
        ),
        (
            json!({"type": "text", "text": "", "_meta": {"no spaces": 1}}),
            "`_meta` key",
        ),
        (
            json!({"type": "image", "data": "not base64!", "mimeType": "image/png"}),
            "base64",
        ),
        (json!({"type": "image", "data": "AP8="}), "`mimeType`"),
        (
            json!({"type": "audio", "data": "AP8=", "mimeType": "wav"}),
            "`mimeType`",
        ),
        (json!({"type": "resource_link", "uri": "x://a"}), "`name`"),
        (
            json!({"type": "resource_link", "name": "a", "uri": "a"}),
            "not a URI",
        ),
        (embedded(json!({"uri": "x://a"})), "`text`"),
        (embedded(json!({"uri": "a", "text": ""})), "not a URI"),
        (embedded(json!({"uri": "x://a", "blob": "!"})), "base64"),
        (
            embedded(json!({"uri": "x://a", "text": "", "mimeType": ""})),
            "`mimeType`",
        ),
    ] {
        let from_tool = client
            .call("emit", json!({"block": block}))
            .await
            .tool_error();
        let from_prompt = client
            .request("prompts/get", quote(&block))
            .await
            .error(-32603)
            .to_string();
        assert!(
            from_tool.contains(mistake) && from_prompt.contains(mistake),
            "{block}: {from_tool}"
        );
    }
    assert!(
        client
            .call("media", json!({"picture_type": "png"}))
            .await
            .tool_error()
            .contains("`mimeType`")
    );

    let block = embedded(
        json!({"uri": "x://a", "mimeType": "text/plain; charset=utf-8", "text": "é\n\u{2028}"}),
    );
    assert!(
        client
            .call("emit", json!({"block": block, "extra": {"_meta": []}}))
            .await
            .tool_error()
            .contains("`_meta`")
    );
    assert_eq!(
        client.call("emit", json!({"block": block})).await.result()["content"],
        json!([block])
    );
    assert_eq!(
        client.result("prompts/get", quote(&block)).await["messages"][0]["content"],
        block
    );
}

#[tokio::test]
async fn text_crosses_every_transport_unchanged() {
    let almanac = Almanac::start().await;
    let text = "two\r\nlines, é, 🦎 and\n\ndata: more";
    for pair in everywhere() {
        let mut client = almanac.client(pair).await;
        assert_eq!(
            client
                .call("emit", json!({"block": {"type": "text", "text": text}}))
                .await
                .text(),
            text
        );
    }
}
