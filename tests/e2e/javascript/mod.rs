//! The JavaScript SDK and its toolchain, beyond what `languages` asks of every language.

mod building;
mod handlers;
mod uptime;

use crate::harness::{Finished, binary, checkout, command, plugin, program};

/// They are written in JavaScript, so that they also try the SDK's `testing`, and can compare a
/// plugin with Node.
#[tokio::test]
async fn workbench_passes_its_own_tests() {
    let mut node = command(program("node"));
    node.arg(checkout().join("tests/guests/workbench-js/test/workbench.test.js"));
    let finished = Finished::of(
        node.env("VIVARIUM", binary())
            .env("VIVARIUM_PLUGIN", plugin("workbench-js")),
    )
    .await;
    assert!(finished.success().contains("behave as Node's do"));
}
