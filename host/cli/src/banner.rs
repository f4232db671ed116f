//! What `run` and `dev` print once they are listening.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use vivarium_policy::Name;
use vivarium_runtime::Deployment;
use vivarium_server::{
    Address,
    standalone::{WebhookUrl, server_id},
};

use crate::show::{self, print_line};

type Webhooks = BTreeMap<Name, WebhookUrl>;

pub fn json(address: &Address, webhooks: &Webhooks) {
    let mut line = json!(address);
    if !webhooks.is_empty() {
        line["webhooks"] = json!(webhooks);
    }
    print_line(&line.to_string());
}

/// `on_stdio` is the entry for a client that can only start a host of its own.
pub fn text(
    deployment: &Deployment,
    address: &Address,
    webhooks: &Webhooks,
    on_stdio: Option<&Value>,
) {
    let name = &deployment.name;
    let offer = deployment.offer();
    let feature_sets: Vec<_> = offer.feature_sets().map(|(name, _)| name).collect();
    let Address {
        ws,
        http,
        mcpl,
        token,
    } = address;
    let uri = mcpl
        .as_ref()
        .map(|uri| format!("  MCPL       {uri}\n"))
        .unwrap_or_default();
    let mut out = format!(
        "Serving {name}\n\n{uri}  WebSocket  {ws}\n  HTTP       {http}\n  Token      {}\n",
        token.as_deref().unwrap_or("none")
    );
    for WebhookUrl { url, token } in webhooks.values() {
        match token {
            Some(token) => out += &format!("  Webhook    {url}?token={token}\n"),
            None => out += &format!("  Webhook    {url}\n"),
        }
    }

    let id = server_id(name);
    let mut claude = ["claude", "mcp", "add", "--transport", "http", &id, http]
        .map(String::from)
        .to_vec();
    let mut cursor = json!({"url": http});
    let mut code = json!({"type": "http", "url": http});
    let mut agent = json!({"id": id, "url": ws, "enabledFeatureSets": feature_sets});
    if let Some(token) = token {
        // `--header` goes last, because it takes every word after it.
        claude.extend(["--header".into(), format!("Authorization: Bearer {token}")]);
        cursor["headers"] = json!({"Authorization": format!("Bearer {token}")});
        code["headers"] = cursor["headers"].clone();
        agent["token"] = token.as_str().into();
    }
    let line = |value: Value| show::json_line(&value.to_string());
    let mut add = |title: &str, text: String| out += &format!("\n{title}\n  {}", text.trim_end());
    add(
        "Claude Code:",
        shlex::try_join(claude.iter().map(String::as_str)).unwrap_or_default(),
    );
    add(
        "Cursor, in .cursor/mcp.json:",
        line(json!({"mcpServers": {&id: cursor}})),
    );
    add(
        "VS Code, in .vscode/mcp.json:",
        line(json!({"servers": {&id: code}})),
    );
    if let Some(entry) = on_stdio {
        let secrets = if entry.get("env").is_some() {
            "; fill in \"env\""
        } else {
            ""
        };
        let title = format!(
            "Claude Desktop, in claude_desktop_config.json (it starts a host of its own{secrets}):"
        );
        add(&title, line(json!({"mcpServers": {&id: entry}})));
    }
    let may_state_some = feature_sets.is_empty() && offer.manifest().takes_stated_features();
    let hint = if may_state_some {
        " (`vivarium inspect` shows those of a server that has not run yet)"
    } else {
        ""
    };
    let title = format!("An MCPL agent, which must list the feature sets that it wants{hint}:");
    add(&title, line(agent));
    print_line(&out);
}
