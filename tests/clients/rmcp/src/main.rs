//! Takes the tour that `../README.md` describes with rmcp.

use std::{collections::BTreeMap, env, fs, path::PathBuf, sync::Arc};

use anyhow::{Context as _, Result};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use rmcp::{
    ClientHandler, ClientLifecycleMode, ClientServiceExt as _, RoleClient, ServiceError,
    model::{ProtocolVersion, ResourceUpdatedNotificationParam, ServerNotification},
    service::{NotificationContext, RunningService},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde::Deserialize;
use serde_json::{Value, from_value, json, to_value};
use tokio::{process::Command, sync::Notify};

const EVENTS: &str = "vivarium://events";

#[derive(Deserialize)]
struct Tour {
    era: Era,
    files: Server,
    reminders: Server,
    paths: Vec<String>,
    downloads: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Era {
    Legacy,
    Modern,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Server {
    Stdio { command: String, args: Vec<String> },
    Http { url: String, token: String },
}

struct Updates(Arc<Notify>);

impl ClientHandler for Updates {
    async fn on_resource_updated(
        &self,
        _: ResourceUpdatedNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        self.0.notify_one();
    }
}

type Client = RunningService<RoleClient, Updates>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let tours: Vec<Tour> =
        serde_json::from_str(&env::args().nth(1).context("give the tours as JSON")?)?;
    let mut reports = Vec::new();
    for tour in tours {
        reports.push(json!({"files": files(&tour).await?, "reminders": reminders(&tour).await?}));
    }
    println!("{}", json!(reports));
    Ok(())
}

async fn connect(server: &Server, era: Era) -> Result<Client> {
    let lifecycle = match era {
        Era::Legacy => ClientLifecycleMode::Initialize,
        Era::Modern => ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        },
    };
    let handler = Updates(Arc::default());
    Ok(match server {
        Server::Stdio { command, args } => {
            let mut command = Command::new(command);
            command.args(args);
            handler
                .serve_with_lifecycle(TokioChildProcess::new(command)?, lifecycle)
                .await?
        }
        Server::Http { url, token } => {
            let config =
                StreamableHttpClientTransportConfig::with_uri(url.as_str()).auth_header(token);
            handler
                .serve_with_lifecycle(
                    StreamableHttpClientTransport::from_config(config),
                    lifecycle,
                )
                .await?
        }
    })
}

async fn files(tour: &Tour) -> Result<Value> {
    let client = connect(&tour.files, tour.era).await?;
    let tools = client.list_all_tools().await?;
    let mut results = BTreeMap::new();
    for path in &tour.paths {
        let result = call(&client, "read_file", json!({"path": path})).await?;
        if let Some(uri) = result["content"][0]["uri"].as_str() {
            fs::write(tour.downloads.join(path), download(&client, uri).await?)?;
        }
        results.insert(path, result);
    }
    client.cancel().await?;
    Ok(json!({"tools": tools, "results": results}))
}

async fn reminders(tour: &Tour) -> Result<Value> {
    let client = connect(&tour.reminders, tour.era).await?;
    let remind = async || {
        call(
            &client,
            "remind",
            json!({"text": "stretch", "after_seconds": 0}),
        )
        .await
    };
    if tour.era == Era::Modern {
        let mut subscription = client
            .listen(from_value(json!({"resourceSubscriptions": [EVENTS]}))?)
            .await?;
        remind().await?;
        while !matches!(
            subscription
                .next()
                .await?
                .context("the subscription ended")?,
            ServerNotification::ResourceUpdatedNotification(_)
        ) {}
        subscription.cancel().await?;
    } else {
        #[expect(deprecated, reason = "the older revisions have no other way")]
        client
            .subscribe(from_value(json!({"uri": EVENTS}))?)
            .await?;
        remind().await?;
        client.service().0.notified().await;
    }
    let events = read(&client, EVENTS).await?;
    let events: Value =
        serde_json::from_str(events["text"].as_str().context("the events are not text")?)?;
    let pending = call(&client, "list_reminders", json!({})).await?;
    client.cancel().await?;
    Ok(json!({"events": events, "pending": pending["structuredContent"]}))
}

async fn call(client: &Client, name: &str, arguments: Value) -> Result<Value> {
    Ok(to_value(
        client
            .call_tool(from_value(json!({"name": name, "arguments": arguments}))?)
            .await?,
    )?)
}

async fn read(client: &Client, uri: &str) -> Result<Value> {
    Ok(to_value(
        client
            .read_resource(from_value(json!({"uri": uri}))?)
            .await?,
    )?["contents"][0]
        .take())
}

async fn download(client: &Client, uri: &str) -> Result<Vec<u8>> {
    let refusal = match read(client, uri).await {
        Ok(contents) => return bytes_of(&contents),
        Err(error) => error,
    };
    let Some(ServiceError::McpError(error)) = refusal.downcast_ref() else {
        return Err(refusal);
    };
    let parts = error
        .data
        .as_ref()
        .and_then(|data| data["parts"].as_u64())
        .context(error.message.clone())?;
    let mut bytes = Vec::new();
    for part in 1..=parts {
        bytes.extend(bytes_of(
            &read(client, &format!("{uri}?part={part}")).await?,
        )?);
    }
    Ok(bytes)
}

fn bytes_of(contents: &Value) -> Result<Vec<u8>> {
    match contents["text"].as_str() {
        Some(text) => Ok(text.into()),
        None => Ok(STANDARD.decode(
            contents["blob"]
                .as_str()
                .context("neither text nor a blob")?,
        )?),
    }
}
