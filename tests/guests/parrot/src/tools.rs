use std::{fs, hint::black_box, net::TcpStream, thread::sleep, time::Duration};

use serde_json::{Value, json};
use wasip2::http::{
    outgoing_handler,
    types::{Fields, OutgoingRequest, Scheme},
};

use crate::{Parrot, has_argument, send};

pub const NAMES: [&str; 14] = [
    "echo", "say", "ask", "heard", "reword", "crash", "spin", "work", "hog", "hang", "shout",
    "file", "fetch", "dial",
];

impl Parrot {
    /// None leaves the call unanswered.
    pub fn call(&mut self, id: &Value, params: &Value) -> Option<Value> {
        let arguments = &params["arguments"];
        let text = |key: &str| arguments[key].as_str().unwrap_or_default();
        let outcome: Result<String, String> = match params["name"].as_str()? {
            "echo" => Ok(text("text").into()),
            "say" => {
                for line in arguments["lines"].as_array()? {
                    let line = line
                        .as_str()
                        .map_or(line.to_string(), String::from)
                        .replace(r#""$ID""#, &id.to_string());
                    println!(
                        "{}",
                        line.replace(r#""$TOKEN""#, &params["_meta"]["progressToken"].to_string())
                    );
                }
                (arguments["answer"] != false).then(|| Ok("said".into()))?
            }
            "ask" if has_argument("stateless") => match params["inputResponses"].get("q") {
                Some(answer) if params["requestState"] == "kept" => {
                    Ok(json!({"result": answer}).to_string())
                }
                _ => {
                    return Some(
                        json!({"resultType": "input_required", "inputRequests": {"q": arguments}, "requestState": "kept"}),
                    );
                }
            },
            "ask" => Ok(self.ask(arguments)?.to_string()),
            "heard" => Ok(json!(self.heard).to_string()),
            "reword" => {
                self.is_reworded = true;
                send(json!({"method": "notifications/tools/list_changed"}));
                Ok("reworded".into())
            }
            "crash" => panic!("fell off the perch"),
            "spin" => loop {
                black_box(());
            },
            "work" => Ok((0..arguments["steps"].as_u64()?)
                .fold(0, |sum, step| black_box(sum ^ step))
                .to_string()),
            "hog" => Ok(black_box(vec![1u8; 1 << 30]).len().to_string()),
            "hang" => loop {
                sleep(Duration::from_secs(3600));
            },
            "shout" => Ok("a".repeat(arguments["bytes"].as_u64()? as usize)),
            "file" => file(text("path"), arguments["keep_writing"] == true)
                .map_err(|error| error.to_string()),
            "fetch" => fetch(text("authority")),
            "dial" => TcpStream::connect(text("authority"))
                .map(|_| "open".into())
                .map_err(|error| error.to_string()),
            _ => Err("no such trick".into()),
        };
        let (Ok(text) | Err(text)) = &outcome;
        Some(json!({"content": [{"type": "text", "text": text}], "isError": outcome.is_err()}))
    }

    /// Sends a request, and serves until its response comes.
    fn ask(&mut self, request: &Value) -> Option<Value> {
        let id = format!("q{}", self.heard.len());
        send(json!({"id": id, "method": request["method"], "params": request["params"]}));
        loop {
            match self.read()? {
                message if message["id"] == id => return Some(message),
                message => self.handle(&message),
            }
        }
    }
}

fn file(path: &str, keep_writing: bool) -> std::io::Result<String> {
    for count in (0u64..).take_while(|_| keep_writing) {
        fs::write(format!("{path}/{count}"), "")?;
        sleep(Duration::from_millis(2));
    }
    fs::read_to_string(path)
}

/// Sends PARROT_KEY as a bearer token, and returns what it holds of it.
fn fetch(authority: &str) -> Result<String, String> {
    let key = std::env::var("PARROT_KEY").unwrap_or_default();
    let request = OutgoingRequest::new(
        Fields::from_list(&[("authorization".into(), format!("Bearer {key}").into())]).unwrap(),
    );
    request
        .set_scheme(Some(&Scheme::Http))
        .and(request.set_authority(Some(authority)))
        .unwrap();
    let response = outgoing_handler::handle(request, None).map_err(|error| error.to_string())?;
    response.subscribe().block();
    response
        .get()
        .unwrap()
        .unwrap()
        .map(|_| key)
        .map_err(|error| error.to_string())
}
