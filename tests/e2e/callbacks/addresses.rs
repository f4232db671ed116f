//! Where a tenant's events may go. Every address here is a receiver's or the host's own.

use reqwest::Method;
use serde_json::json;

use super::{Acme, DELIVERY, EVENTS, announce, delivery_when};
use crate::harness::{EventsClient, Receiver};

#[tokio::test]
async fn a_url_must_lie_within_the_ceiling_and_is_never_the_hosts_own() {
    let receiver = Receiver::start().await;
    let acme = Acme::start(&receiver, json!({})).await;
    let served = &acme.served;
    let refusal = async |token: &str, url: &str| {
        let delivery = json!({"url": url, "secret": receiver.secret()});
        let (status, body) = served.ask(token, Method::PUT, DELIVERY, delivery).await;
        assert_eq!(status, 403, "{body}");
        body["error"].as_str().unwrap().to_owned()
    };
    let own_admin = json!({"name": "own", "role": "admin", "deployment": "counter"});
    let own_admin = served.token("acme", own_admin).await;
    let told = refusal(&own_admin, &receiver.url).await;
    assert!(told.contains("ask an admin of the tenant"), "{told}");

    let by_name = served.url.replace("127.0.0.1", "localhost");
    for (net, url, why) in [
        (&[][..], &receiver.url, "No rule of the tenant's ceiling"),
        (&["*"], &receiver.url, "is not a public address"),
        (&["127.0.0.1"], &served.url, "this host's own address"),
        (&["localhost"], &by_name, "this host's own address"),
    ] {
        acme.allow(net).await;
        let told = refusal(&served.admin_token, url).await;
        assert!(told.contains(why), "{told}");
    }
}

#[tokio::test]
async fn a_narrowed_ceiling_holds_events_back_until_it_allows_the_url_again() {
    let mut receiver = Receiver::start_tls().await;
    let mut acme = Acme::start(&receiver, json!({})).await;
    acme.deliver(receiver.delivery()).await;
    acme.client.subscribe(EVENTS, &receiver).await;
    announce(&mut acme.client, &["before"]).await;
    for _ in 0..2 {
        receiver.accept_text("before").await;
    }
    let path = "tenants/acme/deployments/counter/sessions";
    crate::harness::eventually("both to be acknowledged", async || {
        let audience = acme.served.get(path).await;
        let all = audience["subscribers"].as_array().unwrap().iter();
        all.filter(|it| it["waiting"] == 0).count() == 2
    })
    .await;

    acme.allow(&[]).await;
    announce(&mut acme.client, &["meanwhile"]).await;
    let withheld = delivery_when(&acme.served, |it| it["withheld"].is_string()).await;
    assert_eq!(withheld["waiting"], 1);
    let renewal = EventsClient::subscription(EVENTS, &receiver);
    let refused = acme.client.request("events/subscribe", renewal).await;
    refused.error(-32012);
    receiver.assert_no_post();

    acme.allow(&[&receiver.origin]).await;
    for _ in 0..2 {
        assert_eq!(receiver.next().await.text(), "meanwhile");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_that_resolves_to_a_private_address_needs_a_rule_for_that_address() {
    use super::PLACE;
    use crate::harness::{Finished, Folder, Serve, checkout, command};

    let (mut receiver, folder) = (Receiver::start().await, Folder::empty());
    let library = folder.join("resolver.so");
    let mut compile = command("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(&library);
    Finished::of(compile.arg(checkout().join("tests/e2e/network/resolver.c")))
        .await
        .success();
    let served = Serve::fresh().env("LD_PRELOAD", &library).start().await;
    served.tenant("acme", json!({"net": ["inside.test"]})).await;
    served.deploy(PLACE, "counter", json!({})).await;
    let mut delivery = receiver.delivery();
    delivery["url"] = receiver.url.replace("127.0.0.1", "inside.test").into();
    served.api(Method::PUT, DELIVERY, delivery).await;
    let mut client = EventsClient::new(&served.http(PLACE), &served.admin_token);
    announce(&mut client, &["inside"]).await;
    let failing = delivery_when(&served, |it| it["last_error"].is_string()).await;
    let error = failing["last_error"].as_str().unwrap();
    assert!(error.contains("is not a public address"), "{error}");
    receiver.assert_no_post();

    let ceiling = json!({"net": ["inside.test", receiver.origin]});
    served
        .api(Method::PUT, "tenants/acme/ceiling", ceiling)
        .await;
    assert_eq!(receiver.next().await.text(), "inside");
}
