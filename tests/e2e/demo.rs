//! The script behind `make demo`.

use crate::harness::{Finished, checkout, command};

#[tokio::test]
async fn shows_a_call_an_event_a_refusal_and_a_reference() {
    let mut demo = command(checkout().join("scripts/demo"));
    demo.args(["target/debug/vivarium", "target/plugins/files.wasm"]);
    let finished = Finished::of(&mut demo).await;
    // Each step is a title, the command, and then what that printed.
    let steps = finished.success().split("\n== ").skip(1);
    let shown: Vec<_> = steps
        .map(|step| step.splitn(3, '\n').nth(2).unwrap())
        .collect();
    let [served, call, event, refusal, reference] = shown[..] else {
        panic!("{finished:#?}")
    };

    assert!(served.starts_with("ws://127.0.0.1:"), "{served}");
    assert!(call.contains("world.wit"), "{call}");
    assert!(event.contains("demo-"), "{event}");
    assert!(refusal.contains("../outside.txt"), "{refusal}");
    assert!(
        reference.contains("files.wasm") && reference.contains("the same as the original"),
        "{reference}"
    );

    let touched = finished
        .stdout
        .split_whitespace()
        .find(|word| word.starts_with("demo-"))
        .unwrap();
    assert!(
        !checkout().join(touched).exists(),
        "{touched} was left behind"
    );
}
