//! A read of the events resource stays within a client's limit on a line.

use serde_json::{Value, json};

use crate::harness::Run;

#[tokio::test]
async fn large_events_are_read_a_few_at_a_time_and_none_is_lost() {
    let mut host = Run::plugin("counter").stdio().await;
    for digit in ["1", "2", "3"] {
        host.call("announce", json!({"text": digit.repeat(3 << 19)}))
            .await
            .text();
    }
    let mut read = async |uri: &str| {
        let reply = host.request("resources/read", json!({"uri": uri})).await;
        let page: Value =
            serde_json::from_str(reply.result()["contents"][0]["text"].as_str().unwrap()).unwrap();
        let events = page["events"].as_array().unwrap().iter();
        let digits: String = events
            .map(|event| &event["content"][0]["text"].as_str().unwrap()[..1])
            .collect();
        (digits, page["next"].as_str().unwrap().to_owned())
    };
    assert_eq!(read("vivarium://events").await.0, "23");
    let (first, next) = read("vivarium://events?after=0").await;
    assert_eq!([first, read(&next).await.0], ["12", "3"]);
}
