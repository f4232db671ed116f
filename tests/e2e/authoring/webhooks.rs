//! Sending a webhook from a plugin's tests.

use serde_json::{Value, json};

use crate::{
    background::signatures::{SECRET, SLACK, STANDARD, STRIPE, now, relay_signed_as, standard},
    harness::{Finished, Rehearsal, User, binary, checkout, command, plugin, vivarium},
};

const IN_C: &str = r#"
#include "testing.h"

int main(int count, char **arguments) {
    viv_host host = viv_host_start(arguments[count - 1], "");
    viv_json response = viv_host_webhook(host, "hex", "say \"hi\"");
    VIV_EXPECT(viv_integer(viv_member(response, "status"), 0) == 200);
    VIV_EXPECT_TEXT(viv_string(viv_member(response, "text"), NULL), "say \"hi\"");
    viv_host_stop(host);
}
"#;

async fn send(harness: &mut Rehearsal, name: &str, mut members: Value) -> Value {
    (members["op"], members["name"]) = ("webhook".into(), name.into());
    harness.ok(members).await
}

#[tokio::test]
async fn the_harness_signs_in_each_way_without_being_given_a_secret() {
    for scheme in [SLACK, STRIPE, STANDARD] {
        let user = User::fresh();
        let file = relay_signed_as(&user, scheme);
        let mut harness = Rehearsal::start(vivarium(&["harness"]).arg(file));
        for name in ["hex", "hex", "base64", "plain"] {
            let response = send(&mut harness, name, json!({"body": "Grüße"})).await;
            assert_eq!(response["text"], "Grüße", "{scheme} {name} {response}");
            assert_eq!(response["headers"].get("vivarium-replay"), None);
            let event = harness.event().await["text"].to_string();
            assert!(event.contains(&format!("/hook/{name}")), "{event}");
        }
        for name in ["hex", "plain"] {
            let response = send(&mut harness, name, json!({"sign": false})).await;
            assert_eq!(response["status"], 401);
        }
        let stale = json!({"timestamp": now() - 3600});
        assert_eq!(send(&mut harness, "hex", stale).await["status"], 400);
    }
}

#[tokio::test]
async fn a_test_chooses_each_part_of_a_delivery_or_signs_it_itself() {
    let user = User::fresh();
    let mut command = vivarium(&["harness", "--secret", "signing=env:KEY"]);
    command.arg(relay_signed_as(&user, STANDARD));
    let mut harness = Rehearsal::start(command.env("KEY", SECRET));
    let chosen = json!({
        "method": "put",
        "query": "a=1",
        "headers": {"X-Outcome": "202", "X-Answer": "X-Seen: yes|Set-Cookie: a=1"},
        "body_base64": "AP8=",
        "id": "one",
    });
    let response = send(&mut harness, "hex", chosen).await;
    assert_eq!(response["status"], 202);
    assert_eq!(response["body_base64"], "AP8=");
    assert_eq!(response["headers"]["x-seen"], "yes");
    assert_eq!(response["headers"].get("set-cookie"), None);
    let event = harness.event().await;
    let seen: Value = serde_json::from_str(event["text"].as_str().unwrap()).unwrap();
    assert_eq!(seen["method"], "PUT");
    assert_eq!(seen["url"], "/t/local/relay/hook/hex?a=1");

    let headers = Value::from_iter(standard("one", now(), "again"));
    let as_given = json!({"sign": false, "headers": headers, "body": "again"});
    let response = send(&mut harness, "hex", as_given).await;
    assert_eq!(response["headers"]["vivarium-replay"], "true", "{response}");

    for (mut mistake, why) in [
        (json!({"name": "absent"}), "base64, hex, plain"),
        (json!({"name": "hex", "json": {}}), "`json`"),
        (json!({"name": "hex", "headers": {"a b": ""}}), "`a b`"),
        (json!({"name": "hex", "body_base64": "?"}), "not base64"),
    ] {
        mistake["op"] = "webhook".into();
        harness.refuses(mistake, why).await;
    }
    harness.ok(json!({"op": "grant", "features": []})).await;
    assert_eq!(send(&mut harness, "hex", json!({})).await["status"], 503);
    harness.close().await.success();
}

#[tokio::test]
async fn the_test_client_in_c_sends_one() {
    let user = User::fresh();
    let (source, program) = (user.home.write("test.c", IN_C), user.home.join("test"));
    let mut compile = command("cc");
    compile.arg("-I").arg(checkout().join("sdk/c")).arg(source);
    Finished::of(compile.arg("-o").arg(&program))
        .await
        .success();
    let mut test = command(program);
    Finished::of(test.arg(plugin("relay")).env("VIVARIUM", binary()))
        .await
        .success();
}
