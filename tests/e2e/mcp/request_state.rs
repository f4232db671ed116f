//! What a stateless client carries between the rounds of one request.

use serde_json::{Value, json};

use super::{
    Almanac, Client, STATELESS, Transport,
    ask::{accept, everything, obliging},
    client::tool_call,
};

async fn client(almanac: &Almanac, transport: Transport) -> Client {
    almanac
        .client_with((STATELESS, transport), everything())
        .await
}

fn resumed(mut params: Value, state: &Value, responses: Value) -> Value {
    (params["requestState"], params["inputResponses"]) = (state.clone(), responses);
    params
}

#[tokio::test]
async fn another_host_on_the_same_data_folder_carries_on() {
    let almanac = Almanac::start().await;
    let enrol = tool_call("enrol", json!({"id": "a"}));
    let asked = client(&almanac, Transport::Stdio)
        .await
        .result("tools/call", enrol.clone())
        .await;
    let mut again = resumed(enrol, &asked["requestState"], json!({"who": accept("Ada")}));
    // What a client calls itself plays no part.
    again["_meta"] =
        json!({"io.modelcontextprotocol/clientInfo": {"name": "another", "version": "2"}});
    let reply = client(&almanac, Transport::Http)
        .await
        .request("tools/call", again)
        .await;
    assert_eq!(
        reply.text(),
        format!(
            "Ada {}",
            asked["inputRequests"]["who"]["params"]["message"]
                .as_str()
                .unwrap()
        )
    );
}

#[tokio::test]
async fn state_that_is_altered_or_from_another_request_or_deployment_is_refused() {
    let (almanac, stranger) = (Almanac::start().await, Almanac::start().await);
    let (mut own, enrol) = (
        client(&almanac, Transport::Http).await,
        tool_call("enrol", json!({"id": "a"})),
    );
    let state = own.result("tools/call", enrol.clone()).await["requestState"].take();
    let later = own.result("tools/call", enrol.clone()).await["requestState"].take();
    let foreign = client(&stranger, Transport::Http)
        .await
        .result("tools/call", enrol.clone())
        .await["requestState"]
        .take();
    let [(body, _), (_, tag)] =
        [&state, &later].map(|state| state.as_str().unwrap().split_once('.').unwrap());
    for (method, params, state) in [
        ("tools/call", enrol.clone(), json!(format!("{body}.{tag}"))),
        ("tools/call", enrol.clone(), json!(format!("{body}."))),
        ("tools/call", enrol.clone(), json!(body)),
        ("tools/call", enrol.clone(), json!(5)),
        ("tools/call", enrol, foreign),
        (
            "tools/call",
            tool_call("enrol", json!({"id": "b"})),
            state.clone(),
        ),
        ("tools/call", tool_call("nag", json!({})), state.clone()),
        ("prompts/get", json!({"name": "locate"}), state.clone()),
    ] {
        own.request(
            method,
            resumed(params, &state, json!({"who": accept("Ada")})),
        )
        .await
        .error(-32602);
    }
    assert_eq!((own.note("a").await, own.note("b").await), (None, None));
}

#[tokio::test]
async fn missing_answers_are_asked_for_again_and_unknown_ones_ignored() {
    let almanac = Almanac::start().await;
    let (mut client, survey) = (
        client(&almanac, Transport::Http).await,
        tool_call("survey", json!({})),
    );
    let first = client.result("tools/call", survey.clone()).await;
    assert_eq!(
        (&first["resultType"], first.get("ttlMs")),
        (&json!("input_required"), None)
    );
    let questions = &first["inputRequests"];
    assert_eq!(
        json!([questions["word"]["method"], questions["where"]["method"]]),
        json!(["sampling/createMessage", "roots/list"])
    );
    for malformed in [json!([]), json!({"word": "fern"})] {
        client
            .request(
                "tools/call",
                resumed(survey.clone(), &first["requestState"], malformed),
            )
            .await
            .error(-32602);
    }

    let some = json!({"word": obliging(&questions["word"]), "unasked": {}});
    let second = client
        .result(
            "tools/call",
            resumed(survey.clone(), &first["requestState"], some),
        )
        .await;
    assert_eq!(
        second["inputRequests"],
        json!({"where": questions["where"]})
    );
    // The first answer is in the state, and cannot be replaced.
    let rest = json!({"where": obliging(&questions["where"]), "word": {}});
    let reply = client
        .request("tools/call", resumed(survey, &second["requestState"], rest))
        .await;
    assert_eq!(reply.text(), "fern file:///project");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn state_expires_after_an_hour() {
    let clock = crate::clock::Clock::of(crate::harness::Run::plugin("almanac")).await;
    let almanac = Almanac::of(clock.run.clone()).await;
    let (mut client, enrol) = (
        client(&almanac, Transport::Http).await,
        tool_call("enrol", json!({"id": "a"})),
    );
    let asked = client.result("tools/call", enrol.clone()).await;
    let again = resumed(enrol, &asked["requestState"], json!({"who": accept("Ada")}));
    clock.set(3000);
    client.request("tools/call", again.clone()).await.text();
    clock.set(3601);
    client.request("tools/call", again).await.error(-32602);
}
