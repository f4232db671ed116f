//! Credentials that the host applies, obtains and signs with, while a guest holds a placeholder.

mod forms;
mod refreshing;
mod signing;
mod trading;

use serde_json::{Value, json};

use crate::{
    harness::{Agent, Run, User},
    network::peer::response,
};

/// The smuggler with its secret declared for these places at `api`, and with only loopback to reach.
fn holding(user: &User, secret: &str, api: &str, places: &str) -> Run {
    let file = user.build("smuggler.wasm", "smuggler", |manifest, _| {
        let start = manifest.find("in = [").unwrap();
        manifest.replace_range(start.., &format!("in = [{places}] }}\n"));
    });
    let api = format!("--set=api={api}");
    let flags = [
        "--net=127.0.0.1",
        "--allow=plain-http-secrets",
        "--secret=token=env:SECRET",
        &api,
    ];
    Run::file(file).flags(&flags).env("SECRET", secret)
}

async fn placeholder(agent: &mut Agent) -> String {
    agent.call("placeholder", json!({})).await.text()
}

/// The response to a request that must get one.
async fn send(agent: &mut Agent, request: Value) -> Value {
    response(&agent.call("send", request).await)
}
