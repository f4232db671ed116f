//! Events as signed POSTs: an operator's delivery, and the webhook subscriptions of MCP Events.

mod addresses;
mod answers;
mod hosted;
mod running;
mod subscriptions;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{EventsClient, Receiver, Run, Serve, Served, eventually};

const PLACE: &str = "acme/counter";
const DELIVERY: &str = "tenants/acme/deployments/counter/delivery";
const EVENTS: &str = "counter.events";

fn delivering(run: Run, receiver: &Receiver) -> Run {
    run.flags(&receiver.flags().each_ref().map(String::as_str))
}

/// Has `counter` push each text to everyone.
async fn announce(client: &mut EventsClient, texts: &[&str]) {
    for text in texts {
        client.call("announce", json!({"text": text})).await.text();
    }
}

/// A host with `counter` at [`PLACE`], in a tenant whose ceiling has the receiver.
struct Acme {
    served: Served,
    /// The token `alice`.
    token: String,
    client: EventsClient,
}

impl Acme {
    async fn start(receiver: &Receiver, policy: Value) -> Self {
        let serve = Serve::fresh().env("SSL_CERT_FILE", receiver.authority());
        let served = serve.start().await;
        let ceiling = json!({"net": [receiver.origin]});
        served.tenant("acme", ceiling).await;
        served.deploy(PLACE, "counter", policy).await;
        let token = served.token("acme", json!({"name": "alice"})).await;
        Self {
            client: EventsClient::new(&served.http(PLACE), &token),
            served,
            token,
        }
    }

    async fn deliver(&self, delivery: Value) -> Value {
        self.served.api(Method::PUT, DELIVERY, delivery).await
    }

    async fn allow(&self, net: &[&str]) {
        let ceiling = json!({"net": net});
        let path = "tenants/acme/ceiling";
        self.served.api(Method::PUT, path, ceiling).await;
    }

    async fn subscribers(&self) -> Vec<String> {
        let audience = self.served.get(&(Served::path(PLACE) + "/sessions")).await;
        let all = audience["subscribers"].as_array().unwrap().iter();
        all.map(|it| it["name"].as_str().unwrap().into()).collect()
    }
}

/// Waits until the delivery of [`PLACE`] is as wanted, and gives it.
async fn delivery_when(served: &Served, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut delivery = Value::Null;
    eventually("the delivery's status", async || {
        delivery = served.get(&Served::path(PLACE)).await["delivery"].take();
        is_wanted(&delivery)
    })
    .await;
    delivery
}
