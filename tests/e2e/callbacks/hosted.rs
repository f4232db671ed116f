//! A delivery under `serve`: with `deploy`, in `vivarium.toml` and in the console.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Acme, DELIVERY, PLACE, announce, delivery_when};
use crate::harness::{EventsClient, Finished, Receiver, Serve, Served, files_under, plugin};

async fn command(served: &Served, args: &[&str]) -> Finished {
    Finished::of(&mut served.command(args)).await
}

#[tokio::test]
async fn deploy_sets_moves_and_removes_a_delivery_and_never_shows_its_secret() {
    let (mut first, mut second) = (Receiver::start().await, Receiver::start().await);
    let mut acme = Acme::start(&first, json!({})).await;
    acme.allow(&[&first.origin, &second.origin]).await;
    first.stop().await;
    let [url, secret] = first.flags();
    let deployed = command(&acme.served, &["deploy", PLACE, &url, &secret]).await;
    assert!(deployed.success().contains(&first.url), "{deployed:?}");
    announce(&mut acme.client, &["one", "two"]).await;
    delivery_when(&acme.served, |it| it["last_error"].is_string()).await;
    let shown = command(&acme.served, &["deployment", "show", PLACE]).await;
    for text in ["Backlog    2 waiting", "Failing    since", "refused"] {
        assert!(shown.success().contains(text), "{shown:?}");
    }

    let [url, secret] = second.flags();
    let moved = command(&acme.served, &["deploy", PLACE, &url, &secret]).await;
    moved.success();
    assert_eq!(second.next().await.text(), "one");
    assert_eq!(second.next().await.text(), "two");

    let viewer = json!({"name": "eye", "role": "viewer"});
    let (viewer, path) = (acme.served.token("acme", viewer).await, Served::path(PLACE));
    let (_, view) = acme
        .served
        .ask(&viewer, Method::GET, &path, Value::Null)
        .await;
    assert_eq!(view["delivery"]["url"], second.origin);
    let audit = acme.served.get("audit").await.to_string();
    assert!(audit.contains("delivery.set") && !audit.contains("private"));
    let secret = second.secret();
    let answers = [audit, moved.stdout, acme.served.process.log()];
    assert!(answers.iter().all(|text| !text.contains(&secret)));
    for file in files_under(&acme.served.serve.data()) {
        let bytes = std::fs::read(&file).unwrap_or_default();
        assert!(
            !String::from_utf8_lossy(&bytes).contains(&secret),
            "{file:?}"
        );
    }

    assert!(acme.subscribers().await.contains(&"deliver".into()));
    let removed = command(&acme.served, &["deploy", PLACE, "--deliver="]).await;
    assert!(!removed.success().contains("Delivers"), "{removed:?}");
    assert!(!acme.subscribers().await.contains(&"deliver".into()));
}

#[tokio::test]
async fn a_delivery_gets_only_its_tags_and_the_own_events_of_the_callers_that_it_names() {
    let mut receiver = Receiver::start().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    let mut delivery = receiver.delivery();
    delivery["tags"] = json!(["reminders:due"]);
    acme.deliver(delivery.clone()).await;
    announce(&mut acme.client, &["another tag"]).await;
    delivery_when(&acme.served, |it| it["waiting"] == 0).await;

    let (served, place) = (&acme.served, "acme/reminders");
    served.deploy(place, "reminders", json!({})).await;
    let path = Served::path(place) + "/delivery";
    let made = served.api(Method::PUT, &path, delivery).await;
    assert_eq!(made["callers"], json!(["operator:admin"]));
    let remind = async |token: &str, text: &str| {
        let mut client = EventsClient::new(&served.http(place), token);
        let start = client.poll("reminders", &Value::Null).await["cursor"].take();
        let reminder = json!({"text": text, "after_seconds": 0});
        client.call("remind", reminder).await.text();
        let is_due = async || client.poll("reminders", &start).await["events"][0].is_object();
        crate::harness::eventually("the reminder", is_due).await;
    };
    remind(&acme.token, "alice's own").await;
    remind(&served.admin_token, "the admin's own").await;
    assert_eq!(receiver.next().await.text(), "the admin's own");

    served
        .api(Method::PUT, &path, json!({"callers": ["alice"]}))
        .await;
    remind(&acme.token, "now named").await;
    let named = receiver.accept_text("now named").await;
    assert_eq!(named.body["caller"], "alice");
}

#[tokio::test]
async fn a_deployment_cannot_both_deliver_and_isolate_its_callers() {
    let receiver = Receiver::start().await;
    let acme = Acme::start(&receiver, json!({"isolate": "caller"})).await;
    let (served, path) = (&acme.served, Served::path(PLACE));
    let put = async |path, body| {
        served
            .ask(&served.admin_token, Method::PUT, path, body)
            .await
    };
    let refused = put(DELIVERY, receiver.delivery()).await;
    assert_eq!(put(&path, json!({"policy": {}})).await.0, 200);
    acme.deliver(receiver.delivery()).await;
    let isolated = put(&path, json!({"policy": {"isolate": "caller"}})).await;
    assert_eq!((refused.0, &refused), (400, &isolated));

    // A later deployment of the same name inherits nothing.
    served.api(Method::DELETE, &path, Value::Null).await;
    let again = served.deploy(PLACE, "counter", json!({})).await;
    assert_eq!(again["delivery"], Value::Null);
}

#[tokio::test]
async fn the_file_declares_a_delivery_that_the_api_cannot_change() {
    let mut receiver = Receiver::start().await;
    let config = format!(
        "[tenants.acme.deployments.counter]\nplugin = {:?}\ndeliver = {:?}\n\
         deliver-secret = 'env:SIGNING'\ndeliver-tag = ['counter:announced']",
        plugin("counter"),
        receiver.url
    );
    let serve = Serve::fresh().config(&config);
    let served = serve.env("SIGNING", receiver.secret()).start().await;
    let token = &served.admin_token;
    let mut client = EventsClient::new(&served.http(PLACE), token);
    announce(&mut client, &["declared"]).await;
    assert_eq!(receiver.accept().await.text(), "declared");
    let view = delivery_when(&served, |it| it["delivered_at"].is_string()).await;
    assert_eq!(view["url"], receiver.url);
    let removing = served.ask(token, Method::DELETE, DELIVERY, Value::Null);
    assert_eq!(removing.await.0, 409);
}

#[tokio::test]
async fn the_console_sets_shows_and_removes_a_delivery() {
    let mut receiver = Receiver::start().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    let served = &acme.served;
    let visitor = served.sign_in(&served.admin_token).await;
    let (overview, tab) = (
        "/console/t/acme/d/counter",
        "/console/t/acme/d/counter/delivery",
    );
    let post = async |fields: &[(&str, &str)]| {
        let request = served.visit(&visitor, Method::POST, tab).form(fields);
        assert_eq!(request.send().await.unwrap().status(), 200);
    };
    let page = async |path| {
        let response = served.visit(&visitor, Method::GET, path).send().await;
        response.unwrap().text().await.unwrap()
    };
    let secret = receiver.secret();
    receiver.answer(json!({"status": 500}));
    post(&[("url", &receiver.url), ("secret", &secret)]).await;
    announce(&mut acme.client, &["from the console"]).await;
    delivery_when(served, |it| it["last_error"].is_string()).await;
    for page in [page(overview).await, page(tab).await] {
        assert!(page.contains("The receiver answered 500") && !page.contains(&secret));
    }

    receiver.answer(json!({"status": 200}));
    post(&[("url", &receiver.url), ("secret", "")]).await;
    assert_eq!(receiver.accept().await.text(), "from the console");
    post(&[("remove", "yes")]).await;
    assert!(page(tab).await.contains("It has no URL for its events"));
}
