//! MCP's published JSON Schemas, which judge what a host sends on plain MCP sessions.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

use super::checkout;

/// By revision. The schemas are not in the repository, so there may be none.
static SCHEMAS: LazyLock<HashMap<String, Schema>> = LazyLock::new(|| {
    let vectors = std::env::var_os("VIVARIUM_VECTORS").filter(|folder| !folder.is_empty());
    let folder = vectors
        .map_or_else(|| checkout().join("../shared/vectors"), PathBuf::from)
        .join("mcp-schema");
    let Ok(entries) = fs::read_dir(&folder) else {
        // Unlike `eprintln!`, this shows when tests pass.
        writeln!(
            std::io::stderr(),
            "Frames are not checked against MCP's schemas: {} is absent",
            folder.display()
        )
        .ok();
        return HashMap::new();
    };
    let files = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("json".as_ref()));
    files
        .map(|path| {
            let document = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            (
                path.file_stem().unwrap().to_str().unwrap().to_owned(),
                Schema {
                    document,
                    compiled: Mutex::default(),
                },
            )
        })
        .collect()
});

pub fn schemas_are_present() -> bool {
    !SCHEMAS.is_empty()
}

/// Judges one of the host's messages. A result is judged as the type that answers `method`.
pub fn validate(revision: &str, frame: &Value, method: Option<&str>) -> Result<(), String> {
    if !schemas_are_present() {
        return Ok(());
    }
    let schema = SCHEMAS
        .get(revision)
        .ok_or_else(|| format!("there is no schema for MCP {revision}"))?;
    if frame.get("error").is_some() {
        let mut frame = frame.clone();
        // JSON-RPC §5 wants a null id when the request's could not be read, and MCP's schemas have
        // no form for that.
        if frame["id"].is_null() {
            frame["id"] = 0.into();
        }
        schema.check(
            schema.first_of(&["JSONRPCErrorResponse", "JSONRPCError"]),
            &frame,
        )?;
        let specific = match frame["error"]["code"].as_i64() {
            Some(-32020) => "HeaderMismatchError",
            Some(-32021) => "MissingRequiredClientCapabilityError",
            Some(-32022) => "UnsupportedProtocolVersionError",
            _ => return Ok(()),
        };
        return schema.check(schema.first_of(&[specific, "JSONRPCMessage"]), &frame);
    }
    let Some(result) = frame.get("result") else {
        let is_request = frame.get("id").is_some();
        schema.check(
            if is_request {
                "JSONRPCRequest"
            } else {
                "JSONRPCNotification"
            },
            frame,
        )?;
        // MCP Events is a draft, of which the core schema knows only the envelope.
        let method = frame["method"].as_str().unwrap_or_default();
        if method.starts_with("notifications/events/") {
            return Ok(());
        }
        return schema.check(
            if is_request {
                "ServerRequest"
            } else {
                "ServerNotification"
            },
            frame,
        );
    };
    schema.check(
        schema.first_of(&["JSONRPCResultResponse", "JSONRPCResponse"]),
        frame,
    )?;
    schema.check(
        result_type(method.ok_or("this result answers no request")?, result)?,
        result,
    )
}

fn result_type(method: &str, result: &Value) -> Result<&'static str, String> {
    Ok(
        match (method, result["resultType"].as_str().unwrap_or("complete")) {
            ("tools/call" | "prompts/get" | "resources/read", "input_required") => {
                "InputRequiredResult"
            }
            // Tasks are an extension, of which the core schema knows only the envelope.
            ("tools/call", "task")
            | ("tasks/get" | "tasks/update" | "tasks/cancel", "complete") => "Result",
            (method, "complete") if method.starts_with("events/") => "Result",
            ("initialize", "complete") => "InitializeResult",
            ("server/discover", "complete") => "DiscoverResult",
            ("tools/list", "complete") => "ListToolsResult",
            ("tools/call", "complete") => "CallToolResult",
            ("prompts/list", "complete") => "ListPromptsResult",
            ("prompts/get", "complete") => "GetPromptResult",
            ("resources/list", "complete") => "ListResourcesResult",
            ("resources/templates/list", "complete") => "ListResourceTemplatesResult",
            ("resources/read", "complete") => "ReadResourceResult",
            ("completion/complete", "complete") => "CompleteResult",
            ("subscriptions/listen", "complete") => "SubscriptionsListenResult",
            (
                "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
                "complete",
            ) => "EmptyResult",
            (method, kind) => return Err(format!("MCP has no {kind} result for {method}")),
        },
    )
}

struct Schema {
    document: Value,
    compiled: Mutex<HashMap<&'static str, Arc<Validator>>>,
}

impl Schema {
    fn section(&self) -> &'static str {
        if self.document.get("$defs").is_some() {
            "$defs"
        } else {
            "definitions"
        }
    }

    fn defines(&self, name: &str) -> bool {
        self.document[self.section()].get(name).is_some()
    }

    /// Revisions differ in what they call a type.
    fn first_of(&self, names: &[&'static str]) -> &'static str {
        names.iter().find(|name| self.defines(name)).unwrap()
    }

    fn check(&self, name: &'static str, value: &Value) -> Result<(), String> {
        if !self.defines(name) {
            return Err(format!("this revision has no {name}"));
        }
        let compile = || {
            let mut root = self.document.clone();
            root["allOf"] = json!([{"$ref": format!("#/{}/{name}", self.section())}]);
            Arc::new(
                jsonschema::options()
                    .should_validate_formats(true)
                    .build(&root)
                    .unwrap(),
            )
        };
        let validator = self
            .compiled
            .lock()
            .unwrap()
            .entry(name)
            .or_insert_with(compile)
            .clone();
        validator.validate(value).map_err(|error| {
            format!(
                "not a {name} at {}: {}",
                error.instance_path(),
                error.masked()
            )
        })
    }
}
