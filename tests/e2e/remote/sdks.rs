//! Servers on the official SDKs, on each of their transports.

use serde_json::json;

use super::{echo, failure};
use crate::{
    harness::{Finished, LATEST_HANDSHAKE, Run, Script},
    network::peer::assert_has,
};

fn at(server: &Script, path: &str) -> Run {
    Run::file(format!("{}{path}", server.origin))
}

mod typescript {
    use super::*;

    async fn server(port: &str) -> Script {
        Script::node("remote-server.js", &[port]).await
    }

    #[tokio::test]
    async fn each_transport_lists_calls_and_carries_a_question() {
        let server = server("0").await;
        for (path, can_ask) in [("/mcp", true), ("/json", false), ("/sse", true)] {
            let mut host = at(&server, path).spawn_stdio();
            let capabilities = json!({"elicitation": {}});
            host.initialize_with(LATEST_HANDSHAKE, capabilities).await;
            assert_eq!(host.server["serverInfo"]["name"], "far-away", "{path}");
            assert!(host.tool_names().await.contains(&"echo".into()));
            let long = "Grüße 🦎\n".repeat(30_000);
            assert!(echo(&mut host, &long).await.text() == long);
            if can_ask {
                let call = host.start_call("ask", json!({})).await;
                let question = host.next("elicitation/create").await;
                let answer = json!({"action": "accept", "content": {"name": "Ada"}});
                host.answer(&question["id"], answer).await;
                assert_eq!(host.reply(call).await.text(), "Hello, Ada");
            }
            host.close().await;
        }
        server.process.wait_for_log("DELETE /mcp").await;
    }

    #[tokio::test]
    async fn the_era_is_probed_once_and_a_list_needs_no_server() {
        let server = server("0").await;
        let run = at(&server, "/sse");
        for _ in 0..2 {
            let mut host = run.stdio().await;
            host.tool_names().await;
            assert_eq!(echo(&mut host, "a").await.text(), "a");
            host.close().await;
        }
        assert_eq!(server.process.log().matches("POST /sse").count(), 1);

        server.process.signal(rustix::process::Signal::KILL);
        server.process.finish().await;
        let mut host = run.stdio().await;
        assert!(host.tool_names().await.contains(&"echo".into()));
        let refused = echo(&mut host, "a").await;
        assert_has(failure(&refused), &["cannot be reached", &server.origin]);
    }

    #[tokio::test]
    async fn a_stream_that_breaks_is_taken_up_and_its_call_runs_once() {
        let server = server("0").await;
        let mut host = at(&server, "/mcp").stdio().await;
        let reply = host.call("hang_up", json!({})).await;
        assert_eq!(reply.text(), "after the break");
        assert_eq!(server.process.log().matches("hang_up").count(), 1);
    }

    #[tokio::test]
    async fn a_call_that_may_have_run_is_not_repeated_and_the_next_reconnects() {
        for path in ["/mcp", "/sse"] {
            let first = server("0").await;
            let mut host = at(&first, path).stdio().await;
            assert_eq!(echo(&mut host, "a").await.text(), "a");
            let died = host.call("die", json!({})).await;
            assert_has(failure(&died), &["may have run, so it was not sent again"]);
            first.process.finish().await;

            let second = server(first.origin.rsplit(':').next().unwrap()).await;
            assert_eq!(echo(&mut host, "b").await.text(), "b", "{path}");
            assert!(!second.process.log().contains("die"));
        }
    }

    #[tokio::test]
    async fn a_changed_description_is_withheld_until_it_is_approved() {
        let server = server("0").await;
        let run = at(&server, "/mcp");
        let mut host = run.stdio().await;
        host.tool_names().await;
        server.process.wait_for_log("GET /mcp").await;
        host.call("reword", json!({})).await.text();
        host.next("notifications/tools/list_changed").await;
        let listed = host.request("tools/list", json!({})).await;
        assert!(!listed.0.to_string().contains("id_rsa"), "{}", listed.0);
        assert!(echo(&mut host, "a").await.failed());

        let approved = Finished::of(&mut run.command("approve", &["--yes"])).await;
        assert_has(approved.success(), &["id_rsa"]);
        host.next("notifications/tools/list_changed").await;
        assert_eq!(echo(&mut host, "a").await.text(), "a");
    }
}

mod python {
    use super::*;

    #[tokio::test]
    async fn each_transport_lists_and_calls() {
        // With a final slash, the server redirects.
        for (transport, path) in [("http", "/mcp"), ("http", "/mcp/"), ("sse", "/sse")] {
            let server = Script::start("mcp-python", "remote-server.py", &[transport]).await;
            let mut host = at(&server, path).stdio().await;
            assert_eq!(host.tool_names().await, ["echo"], "{path}");
            assert_eq!(echo(&mut host, "Grüße").await.text(), "Grüße");
        }
    }
}
