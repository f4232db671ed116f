//! The echo tool on the official Rust SDK: on stdio, or with `--http` on a free port, whose URL it
//! prints.

use std::sync::Arc;

use axum::serve::ListenerExt;
use rmcp::handler::server::{router::tool::ToolRouter, wrapper::Parameters};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService, stdio};
use rmcp::{ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use tokio::net::TcpListener;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Arguments {
    text: String,
}

/// Without sessions each request gets a server of its own, so they share one router.
#[derive(Clone)]
struct Echo(Arc<ToolRouter<Self>>);

#[tool_router]
impl Echo {
    #[tool(description = "Return the text")]
    fn echo(&self, Parameters(Arguments { text }): Parameters<Arguments>) -> String {
        text
    }
}

#[tool_handler(router = self.0)]
impl ServerHandler for Echo {}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let echo = Echo(Arc::new(Echo::tool_router()));
    if !std::env::args().any(|argument| argument == "--http") {
        echo.serve(stdio()).await?.waiting().await?;
        return Ok(());
    }

    let mut config = StreamableHttpServerConfig::default();
    (config.legacy_session_mode, config.json_response) = (false, true);
    let service = StreamableHttpService::new(
        move || Ok(echo.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?)
}
