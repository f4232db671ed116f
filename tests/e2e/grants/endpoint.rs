//! One guest behind one kind of endpoint, with the differences in their names and tools hidden.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    harness::{Agent, Reply, Serve, Served, plugin},
    wrap::made,
};

/// No guest looks at its grant, so whatever is refused is the host's doing.
#[derive(Clone, Copy)]
pub enum Guest {
    Native,
    Relayed,
    /// A Node server, whose feature sets are only in its handshake.
    Wrapped,
}

#[derive(Clone, Copy)]
pub enum Route {
    Direct,
    Tenant,
}

pub struct Endpoint {
    served: Served,
    token: String,
    guest: Guest,
    route: Route,
}

impl Endpoint {
    pub async fn start(guest: Guest, route: Route) -> Self {
        let served = Serve::fresh().start().await;
        served.tenant("farm", json!({})).await;
        let (file, policy) = match guest {
            Guest::Native => (plugin("live"), json!({})),
            Guest::Relayed => (plugin("parrot"), json!({"args": ["mcpl"]})),
            Guest::Wrapped => (made("crier.wasm"), json!({})),
        };
        let body = json!({"plugin": served.upload("farm", &file).await, "policy": policy});
        served
            .api(Method::PUT, &Served::path("farm/pet"), body)
            .await;
        Self {
            token: served.token("farm", json!({"name": "hand"})).await,
            served,
            guest,
            route,
        }
    }

    fn place(&self) -> &'static str {
        match self.route {
            Route::Direct => "farm/pet",
            Route::Tenant => "farm",
        }
    }

    pub async fn client(&self) -> Agent {
        self.served.client(self.place(), &self.token).await
    }

    /// An MCPL agent that has sent no grant. The guest is compiled by then, so that no deadline of
    /// a list or a hook is spent on that.
    pub async fn agent(&self) -> Agent {
        let mut client = self.client().await;
        self.call(&mut client).await.result();
        client.close().await;
        let mut agent = self.served.dial(self.place(), &self.token).await.unwrap();
        agent.initialize_mcpl("0.5").await;
        agent
    }

    fn tool(&self, name: &str) -> String {
        match self.route {
            Route::Direct => name.into(),
            Route::Tenant => format!("pet__{name}"),
        }
    }

    /// The name of a tool that takes no arguments and belongs to no feature set.
    pub fn plain_tool(&self) -> String {
        self.tool(match self.guest {
            Guest::Native => "journal",
            Guest::Relayed | Guest::Wrapped => "heard",
        })
    }

    pub async fn call(&self, agent: &mut Agent) -> Reply {
        agent.call(&self.plain_tool(), json!({})).await
    }

    /// Starts a call that never ends by itself, and gives its id.
    pub async fn start_endless_call(&self, agent: &mut Agent) -> u64 {
        let (tool, arguments) = match self.guest {
            Guest::Native => ("hold", json!({})),
            Guest::Relayed | Guest::Wrapped => {
                ("say", json!({"lines": ["stalling"], "answer": false}))
            }
        };
        let id = agent.start_call(&self.tool(tool), arguments).await;
        // The pong shows that the host has read the call.
        agent.barrier().await;
        id
    }

    /// Whether the guest has said that the endless call is running.
    pub async fn is_stalling(&self) -> bool {
        let log = self.served.get("tenants/farm/deployments/pet/logs").await;
        log.to_string().contains("stalling")
    }

    fn own_events(&self) -> &'static str {
        match self.guest {
            Guest::Native => "live.events",
            Guest::Relayed => "parrot.news",
            Guest::Wrapped => "crier.news",
        }
    }

    /// The feature set of the guest's events, as an agent names it.
    pub fn events(&self) -> String {
        match self.route {
            Route::Direct => self.own_events().into(),
            Route::Tenant => format!("pet.{}", self.own_events()),
        }
    }

    /// Has the guest push an event, and says whether the host took it.
    pub async fn push(&self, agent: &mut Agent, text: &str) -> bool {
        match self.guest {
            Guest::Native => {
                let reply = agent.call(&self.tool("push"), json!({"text": text})).await;
                reply.result()["isError"] != true
            }
            Guest::Relayed | Guest::Wrapped => {
                let payload = json!({"content": [{"type": "text", "text": text}]});
                let event = json!({"featureSet": self.own_events(), "payload": payload});
                let request = json!({"method": "push/event", "params": event});
                let response = agent.call(&self.tool("ask"), request).await.text();
                serde_json::from_str::<Value>(&response).unwrap()["result"]["accepted"] == true
            }
        }
    }
}
