//! Each official SDK lists, calls, reads large files and receives an event, with its default
//! limits.

use serde_json::{Value, json};
use tokio::process::Command;

use super::stage::{Stage, Transport};
use crate::harness::{Finished, checkout, command, event_texts, program};

const BOTH: &[&str] = &["legacy", "modern"];
const IN_PARTS: &[&str] = &["parts.bin"];
/// For the clients with the lowest limit on a line.
const AT_THE_LIMIT: &[&str] = &["parts.bin", "whole.bin", "quotes.txt"];

/// The tour, with its last step of `read_events`.
async fn tour(client: Command, transport: Transport, eras: &[&'static str], large: &[&str]) {
    let reports = short_tour(client, transport, eras, large).await;
    for report in reports.as_array().unwrap() {
        let answers = report["reminders"]["read"].as_array().unwrap();
        let texts: Vec<_> = answers.iter().map(event_texts).collect();
        assert_eq!(texts, [vec!["stretch"], vec![]]);
    }
}

async fn short_tour(
    mut client: Command,
    transport: Transport,
    eras: &[&'static str],
    large: &[&str],
) -> Value {
    let mut stages = Vec::new();
    for era in eras {
        stages.push(Stage::new(transport, era, large).await);
    }
    let tours: Vec<_> = stages.iter().map(|stage| stage.tour(large)).collect();
    let reports = Finished::of(client.arg(json!(tours).to_string()))
        .await
        .json();
    for (index, stage) in stages.iter().enumerate() {
        stage.assert_toured(&reports[index], large);
    }
    reports
}

fn script(interpreter: &str, name: &str) -> Command {
    let mut client = command(program(interpreter));
    client.arg(checkout().join("tests/clients").join(name));
    client
}

mod typescript {
    use super::*;

    #[tokio::test]
    async fn version_1_tours_on_stdio() {
        tour(
            script("node", "typescript-1.js"),
            Transport::Stdio,
            &["legacy"],
            AT_THE_LIMIT,
        )
        .await;
    }

    #[tokio::test]
    async fn version_1_tours_on_http() {
        tour(
            script("node", "typescript-1.js"),
            Transport::Http,
            &["legacy"],
            IN_PARTS,
        )
        .await;
    }

    #[tokio::test]
    async fn version_1_tours_on_a_websocket() {
        tour(
            script("node", "typescript-1.js"),
            Transport::WebSocket,
            &["legacy"],
            IN_PARTS,
        )
        .await;
    }

    #[tokio::test]
    async fn version_2_tours_on_stdio() {
        tour(
            script("node", "typescript-2.js"),
            Transport::Stdio,
            BOTH,
            IN_PARTS,
        )
        .await;
    }

    #[tokio::test]
    async fn version_2_tours_on_http() {
        tour(
            script("node", "typescript-2.js"),
            Transport::Http,
            BOTH,
            IN_PARTS,
        )
        .await;
    }
}

mod python {
    use super::*;

    #[tokio::test]
    async fn tours_on_stdio() {
        tour(
            script("mcp-python", "tour.py"),
            Transport::Stdio,
            BOTH,
            IN_PARTS,
        )
        .await;
    }

    #[tokio::test]
    async fn tours_on_http() {
        tour(
            script("mcp-python", "tour.py"),
            Transport::Http,
            BOTH,
            IN_PARTS,
        )
        .await;
    }
}

mod rmcp {
    use super::*;

    fn client() -> Command {
        let path = checkout().join("target/rmcp/debug/rmcp-client");
        assert!(
            path.exists(),
            "{} is missing: run `make rmcp-client`",
            path.display()
        );
        command(path)
    }

    #[tokio::test]
    async fn tours_on_stdio() {
        short_tour(client(), Transport::Stdio, BOTH, IN_PARTS).await;
    }

    #[tokio::test]
    async fn tours_on_http() {
        short_tour(client(), Transport::Http, BOTH, IN_PARTS).await;
    }
}
