//! A small image or text travels inline beside its reference, and MCP's SDKs take a reference.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::harness::{Finished, Folder, Run, checkout, command, files_under, get, program};

fn png(bytes: usize) -> Vec<u8> {
    let mut image = b"\x89PNG\r\n\x1a\n".to_vec();
    image.resize(bytes, 0);
    image
}

fn types(content: &Value) -> Vec<&Value> {
    let blocks = content.as_array().unwrap().iter();
    blocks.map(|block| &block["type"]).collect()
}

#[tokio::test]
async fn a_small_image_follows_its_link_with_the_type_that_its_bytes_have() {
    let (root, image) = (Folder::empty(), png(128 << 10));
    root.write("misnamed.jpg", &image);
    root.write("large.png", png((128 << 10) + 1));
    root.write("broken.png", b"\0 is no image");
    root.write("latin.txt", b"caf\xe9");
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut client = host.http_session().await;

    let reply = client
        .call("read_file", json!({"path": "misnamed.jpg"}))
        .await;
    let content = &reply.result()["content"];
    assert_eq!(types(content), ["resource_link", "image"]);
    let copy = json!({"type": "image", "mimeType": "image/png", "data": STANDARD.encode(&image)});
    assert!(content[1] == copy);
    let fetched = get(content[0]["uri"].as_str().unwrap(), Some(&host.token)).await;
    assert!(fetched.bytes().await.unwrap() == image);
    for path in ["large.png", "broken.png", "latin.txt"] {
        let reply = client.call("read_file", json!({"path": path})).await;
        assert_eq!(
            types(&reply.result()["content"]),
            ["resource_link"],
            "{path}"
        );
    }

    let saved = Folder::empty();
    let mut call = host.command("call", &["read_file", r#"{"path": "misnamed.jpg"}"#]);
    Finished::of(call.arg("--save").arg(saved.path()))
        .await
        .success();
    assert_eq!(files_under(saved.path()).len(), 1);
}

#[tokio::test]
async fn a_small_text_is_inline_in_a_result_and_an_event_unless_it_is_marked_never() {
    let host = Run::plugin("live").listen().await;
    let mut agent = host.agent(&["live.events"]).await;
    let mut client = host.http_session().await;
    let small = "é".repeat(8 << 10);
    let reply = agent.call("attach", json!({"text": small})).await;
    assert_eq!(types(&reply.result()["content"]), ["resource", "text"]);
    assert!(reply.text() == small);
    let reply = agent.call("attach", json!({"text": small + "!"})).await;
    assert_eq!(types(&reply.result()["content"]), ["resource"]);

    let hidden = json!({"text": "for no model", "never": true});
    for reply in [
        agent.call("attach", hidden.clone()).await,
        client.call("attach", hidden).await,
    ] {
        assert_eq!(types(&reply.result()["content"]).len(), 1);
        assert!(!reply.0.to_string().contains("for no model"), "{reply:?}");
    }

    let event = json!({"text": "a leaf", "attach": true, "everyone": true});
    agent.call("push", event).await.text();
    let push = agent.accept_push().await;
    assert_eq!(
        types(&push.params["payload"]["content"]),
        ["text", "resource", "text"]
    );
    assert_eq!(push.text(), "a leaf\na leaf");
    let read = client
        .request("resources/read", json!({"uri": "vivarium://events"}))
        .await;
    let page: Value =
        serde_json::from_str(read.result()["contents"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!(page["events"][0]["content"][2]["text"], "a leaf");
}

/// `script` reads a list of tools' results as an SDK does, and prints each one's `resource`, or
/// null for one that the SDK refuses. That is what a bridge from MCPL to MCP does with a result.
async fn assert_takes_references(interpreter: &str, script: &[&str]) {
    let host = Run::plugin("live").listen().await;
    let mut agent = host.agent(&[]).await;
    let mut results = Vec::new();
    for never in [false, true] {
        let reply = agent
            .call("attach", json!({"text": "", "never": never}))
            .await;
        results.push(reply.result().clone());
    }
    let mut bare = results[0].clone();
    bare["content"][0]
        .as_object_mut()
        .unwrap()
        .remove("resource");
    results.push(bare);

    let schema = checkout().join("conformance/schemas/mcpl-content-block.json");
    let schema = serde_json::from_slice(&std::fs::read(schema).unwrap()).unwrap();
    for result in &results {
        assert!(
            jsonschema::is_valid(&schema, &result["content"][0]),
            "{result}"
        );
    }

    let mut sdk = command(program(interpreter));
    sdk.current_dir(checkout().join("tests/clients"));
    let read = Finished::of(sdk.args(script).arg(json!(results).to_string()))
        .await
        .json();
    assert_eq!(read[0]["uri"], results[0]["content"][0]["uri"]);
    let text = "[attachment.txt (text/plain, 0 bytes) is withheld from the model]";
    assert_eq!(
        read[1],
        json!({"uri": "vivarium://withheld", "mimeType": "text/plain", "text": text})
    );
    assert_eq!(read[2], Value::Null);
}

mod typescript {
    #[tokio::test]
    async fn both_sdks_take_an_mcpl_reference() {
        for module in [
            "@modelcontextprotocol/sdk/types.js",
            "@modelcontextprotocol/core",
        ] {
            let script = format!(
                "import {{ CallToolResultSchema as schema }} from '{module}';
                 const read = (result) => schema.safeParse(result).data?.content[0].resource ?? null;
                 console.log(JSON.stringify(JSON.parse(process.argv[1]).map(read)));"
            );
            super::assert_takes_references("node", &["--input-type=module", "-e", &script]).await;
        }
    }
}

mod python {
    const SCRIPT: &str = "
import json, sys, mcp.types, pydantic
def read(result):
    try:
        block = mcp.types.CallToolResult.model_validate(result).content[0]
    except pydantic.ValidationError:
        return None
    return block.resource.model_dump(mode='json', by_alias=True, exclude_none=True)
print(json.dumps([read(result) for result in json.loads(sys.argv[1])]))
";

    #[tokio::test]
    async fn the_sdk_takes_an_mcpl_reference() {
        super::assert_takes_references("mcp-python", &["-c", SCRIPT]).await;
    }
}
