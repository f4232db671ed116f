//! `inspect --format`, and the prompts and resources that `inspect` shows.

use serde_json::{Value, json};

use crate::harness::{Finished, Run};

async fn formatted(format: &str) -> Finished {
    Finished::of(&mut Run::plugin("reminders").command("inspect", &["--format", format])).await
}

#[tokio::test]
async fn every_format_holds_the_tools_as_the_host_lists_them() {
    let host = Run::plugin("reminders").listen().await;
    let listed = host
        .http_session()
        .await
        .request("tools/list", json!({}))
        .await;
    let all = listed.result()["tools"].as_array().unwrap();
    // The formats hold the plugin's own tools, and not the one that the host adds.
    let (added, tools) = all.split_last().unwrap();
    assert_eq!(added["name"], "read_events");
    let each = |shape: fn(&Value, &Value, &Value) -> Value| -> Value {
        tools
            .iter()
            .map(|tool| shape(&tool["name"], &tool["description"], &tool["inputSchema"]))
            .collect()
    };
    assert_eq!(tools.len(), 3);

    let anthropic = each(
        |name, text, schema| json!({"name": name, "description": text, "input_schema": schema}),
    );
    assert_eq!(formatted("anthropic").await.json(), anthropic);
    assert_eq!(
        Finished::of(&mut host.command("inspect", &["--format", "anthropic"]))
            .await
            .json(),
        anthropic
    );
    assert_eq!(
        formatted("openai").await.json(),
        each(
            |name, text, schema| json!({"type": "function", "name": name, "description": text, "parameters": schema, "strict": false})
        )
    );
    assert_eq!(
        formatted("openai-chat").await.json(),
        each(
            |name, text, schema| json!({"type": "function", "function": {"name": name, "description": text, "parameters": schema}})
        )
    );

    let (xml, text) = (formatted("xml").await, formatted("text").await);
    for tool in tools {
        let (name, description) = (
            tool["name"].as_str().unwrap(),
            tool["description"].as_str().unwrap(),
        );
        let schema = &tool["inputSchema"];
        let element = format!(
            "<tool name=\"{name}\">\n<description>{description}</description>\n<parameters>{schema}<"
        );
        assert!(xml.success().contains(&element), "{}", xml.stdout);
        let paragraph = format!("{name}\n  {description}\n  Arguments (JSON Schema): {schema}\n");
        assert!(text.success().contains(&paragraph), "{}", text.stdout);
    }
}

#[tokio::test]
async fn an_unknown_format_is_answered_with_the_known_ones() {
    formatted("yaml")
        .await
        .assert_fails_with(&["yaml", "anthropic"]);
}

#[tokio::test]
async fn inspect_shows_prompts_and_resources_of_a_file_or_a_host() {
    let run = Run::plugin("conformance");
    let host = run.listen().await;
    for mut inspect in [run.command("inspect", &[]), host.command("inspect", &[])] {
        let shown = Finished::of(&mut inspect).await;
        for wanted in [
            "test_prompt_with_arguments(arg1, arg2)",
            "test://static-text",
            "test://template/{id}/data",
        ] {
            assert!(
                shown.success().contains(wanted),
                "no {wanted} in {}",
                shown.stdout
            );
        }
    }
}
