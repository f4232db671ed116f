//! With the argument `sessions` it answers at `/` and keeps a session in memory. Otherwise it answers at `/mcp`.

use std::{
    io::Write as _,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use serde_json::{Value, json};
use wasip2::http::types::{
    Fields, IncomingRequest, Method, OutgoingBody, OutgoingResponse, ResponseOutparam,
};

static HAS_SESSION: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU32 = AtomicU32::new(0);

struct Kiosk;
wasip2::http::proxy::export!(Kiosk);

impl wasip2::exports::http::incoming_handler::Guest for Kiosk {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let has_sessions = std::env::args().any(|argument| argument == "sessions");
        if request.path_with_query().as_deref() != Some(if has_sessions { "/" } else { "/mcp" }) {
            return respond(out, 404, "text/plain", "no such page");
        }
        if matches!(request.method(), Method::Delete) {
            eprintln!("The session was deleted");
            return respond(out, 200, "text/plain", "");
        }
        let body = request.consume().unwrap();
        let message: Value = serde_json::from_reader(body.stream().unwrap()).unwrap();
        if message["method"] == "initialize" {
            HAS_SESSION.store(has_sessions, Relaxed);
        } else if has_sessions
            && !(HAS_SESSION.load(Relaxed) && request.headers().get("mcp-session-id") == [b"s1"])
        {
            return respond(out, 404, "text/plain", "no such session");
        }
        let (Some(id), params) = (message.get("id"), &message["params"]) else {
            return respond(out, 202, "text/plain", "");
        };
        let answer =
            |result: Value| json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string();
        let text = |text: String| answer(json!({"content": [{"type": "text", "text": text}]}));
        let json = match params["name"].as_str().or(message["method"].as_str()).unwrap() {
            "initialize" => answer(json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "kiosk", "version": "1"},
            })),
            "tools/list" => {
                let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
                answer(json!({"tools": (["count", "stream", "crash", "refuse", "shout"].map(tool))}))
            }
            "count" if params["arguments"]["log"].is_string() => {
                let entry = json!({"level": "error", "data": params["arguments"]["log"]});
                let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": entry});
                let events = format!("data: {log}\n\ndata: {}\n\n", text("logged".into()));
                return respond(out, 200, "text/event-stream", &events);
            }
            "count" => text((COUNT.fetch_add(1, Relaxed) + 1).to_string()),
            "stream" => {
                let params = json!({"progressToken": params["_meta"]["progressToken"], "progress": 1});
                let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
                let events = format!(
                    ": hello\r\n\r\ndata: {progress}\r\n\r\nevent: message\ndata: {}\n\n",
                    text("streamed".into())
                );
                return respond(out, 200, "text/event-stream", &events);
            }
            "crash" => panic!("the shutters fell"),
            "refuse" => return respond(out, 503, "text/plain", "closed for lunch"),
            "shout" => text("a".repeat(1 << 20)),
            _ => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Unknown method"}}).to_string()
            }
        };
        respond(out, 200, "application/json", &json);
    }
}

fn respond(out: ResponseOutparam, status: u16, kind: &str, text: &str) {
    let mut headers = vec![("content-type".into(), kind.into())];
    headers.extend(
        HAS_SESSION
            .load(Relaxed)
            .then(|| ("mcp-session-id".into(), "s1".into())),
    );
    let response = OutgoingResponse::new(Fields::from_list(&headers).unwrap());
    response.set_status_code(status).unwrap();
    let body = response.body().unwrap();
    ResponseOutparam::set(out, Ok(response));
    let mut stream = body.write().unwrap();
    stream.write_all(text.as_bytes()).ok();
    drop(stream);
    OutgoingBody::finish(body, None).ok();
}
