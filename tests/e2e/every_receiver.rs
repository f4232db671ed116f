//! One signed, timestamped webhook, on its way to every kind of receiver at once.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use vivarium_backends::{Postgres, S3};

use crate::background::signatures::{SECRET, STANDARD, delivery, now, relay_signed_as, standard};
use crate::harness::{
    Agent, EventsClient, Receiver, Run, Serve, Served, StdioHost, User, read_events_with_sdk,
};

const FEATURE_SET: &str = "relay.signed";

/// The webhooks that have been sent. The plugin's event quotes each one's id.
#[derive(Default)]
struct Sent(Vec<String>);

impl Sent {
    /// Returns once the host has answered 200, and gives the id.
    async fn send(&mut self, deployment: &str) -> String {
        let (id, body) = (format!("msg_{}_", self.0.len()), "{}");
        let request = delivery(deployment, &standard(&id, now(), body), body);
        assert_eq!(request.send().await.unwrap().status(), 200);
        self.0.push(id.clone());
        id
    }

    #[track_caller]
    fn index_of(&self, text: &str) -> usize {
        let found = self.0.iter().position(|id| text.contains(id));
        found.unwrap_or_else(|| panic!("an event of no webhook: {text}"))
    }

    /// Takes events until a receiver that has had `seen` has had all. One may come again, but none
    /// may be passed over.
    async fn catch_up(&self, seen: &mut usize, mut next: impl AsyncFnMut() -> String) {
        while *seen < self.0.len() {
            let index = self.index_of(&next().await);
            assert!(index <= *seen, "{index} came before {seen}");
            *seen = (*seen).max(index + 1);
        }
    }
}

/// The receivers that acknowledge events, and how many each has had.
struct Receivers {
    delivery: Receiver,
    subscription: Receiver,
    seen_by_agent: usize,
    seen_by_delivery: usize,
    seen_by_subscription: usize,
    seen_by_reader: usize,
}

impl Receivers {
    async fn start() -> Self {
        let (delivery, subscription) = tokio::join!(Receiver::start(), Receiver::start_tls());
        Self {
            delivery,
            subscription,
            seen_by_agent: 0,
            seen_by_delivery: 0,
            seen_by_subscription: 0,
            seen_by_reader: 0,
        }
    }

    async fn agent_catches_up(&mut self, sent: &Sent, agent: &mut Agent) {
        let next = async || agent.accept_push().await.text();
        sent.catch_up(&mut self.seen_by_agent, next).await;
    }

    async fn delivery_catches_up(&mut self, sent: &Sent) {
        let next = async || self.delivery.accept().await.text().to_owned();
        sent.catch_up(&mut self.seen_by_delivery, next).await;
    }

    async fn subscription_catches_up(&mut self, sent: &Sent) {
        let next = async || self.subscription.accept().await.text().to_owned();
        sent.catch_up(&mut self.seen_by_subscription, next).await;
    }

    /// The reader is a new process each time, so it is down in between.
    async fn reader_catches_up(&mut self, sent: &Sent, url: &str, token: &str) {
        let due: Vec<_> = (self.seen_by_reader..sent.0.len()).collect();
        let texts = read_events_with_sdk(url, token, due.len()).await;
        let read: Vec<_> = texts.iter().map(|text| sent.index_of(text)).collect();
        assert_eq!(read, due);
        self.seen_by_reader = sent.0.len();
    }
}

/// A new window may first be sent earlier events.
async fn hears(window: &mut StdioHost, id: &str) {
    while !window.next_on_channel().await["content"]
        .as_str()
        .unwrap()
        .contains(id)
    {}
}

async fn under_run(storage: &[&str]) {
    let (user, mut sent, mut all) = (User::fresh(), Sent::default(), Receivers::start().await);
    let plain = Run::file(relay_signed_as(&user, STANDARD))
        .flags(storage)
        .flags(&["--secret", "signing=env:KEY"])
        .flags(&["--callback-net", &all.subscription.origin])
        .env("KEY", SECRET)
        .env("SSL_CERT_FILE", all.subscription.authority());
    let delivering = all.delivery.flags();
    let run = plain.clone().flags(&[&delivering[0], &delivering[1]]);
    let host = run.listen().await;
    let mut agent = host.dial_as("agent").await.join(&[FEATURE_SET]).await;
    let mut client = EventsClient::new(&host.http, &host.token);
    client.subscribe(FEATURE_SET, &all.subscription).await;
    let mut window = plain.claude_code().await;

    let id = sent.send(&host.http).await;
    all.agent_catches_up(&sent, &mut agent).await;
    all.delivery_catches_up(&sent).await;
    all.subscription_catches_up(&sent).await;
    hears(&mut window, &id).await;
    all.reader_catches_up(&sent, &host.http, &host.token).await;

    agent.close().await;
    let id = sent.send(&host.http).await;
    all.delivery_catches_up(&sent).await;
    all.subscription_catches_up(&sent).await;
    hears(&mut window, &id).await;
    let mut agent = host.dial_as("agent").await.join(&[FEATURE_SET]).await;

    all.delivery.stop().await;
    let id = sent.send(&host.http).await;
    all.agent_catches_up(&sent, &mut agent).await;
    all.subscription_catches_up(&sent).await;
    hears(&mut window, &id).await;
    all.delivery.restart().await;

    all.subscription.stop().await;
    let id = sent.send(&host.http).await;
    all.agent_catches_up(&sent, &mut agent).await;
    all.delivery_catches_up(&sent).await;
    hears(&mut window, &id).await;
    all.subscription.restart().await;

    window.close().await;
    let id = sent.send(&host.http).await;
    all.agent_catches_up(&sent, &mut agent).await;
    all.delivery_catches_up(&sent).await;
    all.subscription_catches_up(&sent).await;
    let mut window = plain.claude_code().await;
    hears(&mut window, &id).await;
    window.close().await;

    // Nobody can have acknowledged this one when the host dies.
    all.delivery.stop().await;
    all.subscription.stop().await;
    let id = sent.send(&host.http).await;
    host.kill().await;
    all.delivery.restart().await;
    all.subscription.restart().await;
    let host = run.listen().await;
    let mut agent = host.dial_as("agent").await.join(&[FEATURE_SET]).await;
    all.agent_catches_up(&sent, &mut agent).await;
    all.delivery_catches_up(&sent).await;
    all.subscription_catches_up(&sent).await;
    hears(&mut plain.claude_code().await, &id).await;
    all.reader_catches_up(&sent, &host.http, &host.token).await;
}

/// Every client is at the tenant's endpoint. Claude Code's channel is only on stdio.
async fn under_serve(storage: &[&str]) {
    const PLACE: &str = "acme/relay";
    const AT_TENANT: &str = "relay__relay.signed";
    let (user, mut sent, mut all) = (User::fresh(), Sent::default(), Receivers::start().await);
    let serve = Serve::fresh()
        .flags(storage)
        .env("SSL_CERT_FILE", all.subscription.authority());
    let served = serve.start().await;
    let ceiling = json!({"net": [all.delivery.origin, all.subscription.origin]});
    served.tenant("acme", ceiling).await;
    let file = relay_signed_as(&user, STANDARD);
    let plugin = json!({"plugin": served.upload("acme", &file).await});
    for (path, body) in [
        ("", plugin),
        ("/secrets/signing", json!({"value": SECRET})),
        ("/delivery", all.delivery.delivery()),
    ] {
        let path = Served::path(PLACE) + path;
        served.api(Method::PUT, &path, body).await;
    }
    let agents = served.token("acme", json!({"name": "agent"})).await;
    let readers = served.token("acme", json!({"name": "reader"})).await;
    let join = async |served: &Served| {
        let mut agent = served.dial("acme", &agents).await.unwrap();
        agent.initialize_mcpl("0.5").await;
        let sets = agent.feature_sets();
        let set = sets.iter().find(|set| set.ends_with(FEATURE_SET)).unwrap();
        let set = set.to_string();
        agent.enable(&[&set]).await;
        agent
    };
    let mut agent = join(&served).await;
    let mut client = EventsClient::new(&served.http("acme"), &readers);
    client.subscribe(AT_TENANT, &all.subscription).await;

    sent.send(&served.http(PLACE)).await;
    all.agent_catches_up(&sent, &mut agent).await;
    all.delivery_catches_up(&sent).await;
    all.subscription_catches_up(&sent).await;
    all.reader_catches_up(&sent, &served.http("acme"), &readers)
        .await;

    agent.close().await;
    all.delivery.stop().await;
    all.subscription.stop().await;
    sent.send(&served.http(PLACE)).await;
    served.stop(Signal::KILL).await;
    all.delivery.restart().await;
    all.subscription.restart().await;
    let served = serve.start().await;
    all.delivery_catches_up(&sent).await;
    all.subscription_catches_up(&sent).await;
    all.agent_catches_up(&sent, &mut join(&served).await).await;
    all.reader_catches_up(&sent, &served.http("acme"), &readers)
        .await;
}

#[tokio::test]
async fn none_misses_it_with_each_down_in_turn_and_a_killed_host() {
    under_run(&[]).await;
}

#[tokio::test]
async fn none_misses_it_at_a_tenants_endpoint() {
    under_serve(&[]).await;
}

mod postgres {
    use super::*;
    use crate::harness::Folder;

    fn storage() -> [String; 2] {
        [
            format!("--database={}", Postgres::shared().database()),
            format!("--blobs={}", S3::shared().place()),
        ]
    }

    #[tokio::test]
    async fn none_misses_it_with_each_down_in_turn_and_a_killed_host() {
        let [database, blobs] = storage();
        under_run(&[&database, &blobs]).await;
    }

    #[tokio::test]
    async fn none_misses_it_at_a_tenants_endpoint() {
        let ([database, blobs], folder) = (storage(), Folder::empty());
        let key = format!("--key-file={}", folder.join("key").display());
        under_serve(&[&database, &blobs, &key]).await;
    }
}
