//! Components written by hand, to reach what a compiler never would.

use serde_json::json;

use super::{terrace::Terrace, wat::Odd};
use crate::harness::Folder;

async fn assert_refused(odd: Odd<'_>, policy: &str, message: &str) {
    let folder = Folder::empty();
    Terrace::start(&odd.write(&folder), policy)
        .await
        .refuses("go", json!({}), &[message])
        .await;
}

#[tokio::test]
async fn endless_loop_in_start_up_code_is_stopped() {
    let odd = Odd {
        module: "(func $start (loop br 0)) (start $start)",
        ..Odd::default()
    };
    assert_refused(odd, "limit.cpu-time = '200ms'", "cpu-time=200ms").await;
}

#[tokio::test]
async fn long_run_of_bulk_instructions_without_a_loop_is_stopped() {
    let fills = "(memory.fill (i32.const 64) (i32.const 1) (i32.const 60000000))".repeat(500);
    let code = &format!("(drop (memory.grow (i32.const 1000))) {fills}");
    assert_refused(
        Odd {
            code,
            ..Odd::default()
        },
        "limit.cpu-time = '100ms'",
        "cpu-time=100ms",
    )
    .await;
}

#[tokio::test]
async fn long_run_of_host_calls_without_a_loop_is_stopped() {
    let report = "(call $progress (f64.const 0) (i32.const 0) (f64.const 0) (i32.const 1) (i32.const 0) (i32.const 6000000))";
    let odd = Odd {
        code: &report.repeat(2000),
        reports_progress: true,
        ..Odd::default()
    };
    assert_refused(odd, "limit.cpu-time = '50ms'", "cpu-time=50ms").await;
}

#[tokio::test]
async fn tables_count_as_memory_and_have_a_size_of_their_own() {
    let code = "(loop (br_if 0 (i32.ne (table.grow (ref.null func) (i32.const 1000)) (i32.const -1)))) unreachable";
    let odd = || Odd {
        module: "(table 0 funcref)",
        code,
        ..Odd::default()
    };
    assert_refused(odd(), "limit.memory = '1MiB'", "memory=1MiB").await;
    assert_refused(odd(), "", "at most 200000 elements").await;
}

#[tokio::test]
async fn memories_share_one_limit_and_are_few() {
    let odd = Odd {
        module: &"(memory 100)".repeat(3),
        ..Odd::default()
    };
    assert_refused(odd, "limit.memory = '16MiB'", "memory=16MiB").await;
    assert_refused(
        Odd {
            module: &"(memory 1)".repeat(90),
            ..Odd::default()
        },
        "",
        "memories",
    )
    .await;
}

#[tokio::test]
async fn flood_of_the_guests_own_resources_is_stopped() {
    let odd = Odd {
        code: "(loop (drop (call $new (i32.const 0))) (br 0))",
        ..Odd::default()
    };
    assert_refused(odd, "", "handles=512").await;
}

#[tokio::test]
async fn result_of_a_gibibyte_is_refused_without_being_copied() {
    // The structured result becomes `some`, and 2^30 bytes long.
    let code = "(drop (memory.grow (i32.const 16384)))
        (i32.store (i32.const 12) (i32.const 1)) (i32.store (i32.const 20) (i32.const 0x40000000))";
    let folder = Folder::empty();
    let mut host = Terrace::start(
        &Odd {
            code,
            ..Odd::default()
        }
        .write(&folder),
        "limit.memory = '2GiB'",
    )
    .await;
    host.assert_neighbour_answers().await;
    let (reply, growth) = host
        .process
        .memory_growth(host.hostile.call("go", json!({})))
        .await;
    assert!(reply.tool_error().contains("result-size=8MiB"), "{reply:?}");
    assert!(growth < 100 << 20, "the host grew by {growth} bytes");
    host.assert_neighbour_answers().await;
}

/// Every local is live across every loop, which costs the compiler their product.
fn slow_to_compile() -> String {
    let locals = "i32 ".repeat(5_000);
    let loops: String = (0..20_000)
        .map(|n| {
            format!(
                "(loop (br_if 0 (local.tee {} (call $new (i32.const 0)))))",
                n % 5_000
            )
        })
        .collect();
    let uses: String = (0..5_000)
        .map(|n| format!("(drop (call $new (local.get {n})))"))
        .collect();
    format!("(func (export \"slow\") (local {locals}) {loops} {uses})")
}

#[tokio::test]
async fn slow_compilation_is_stopped_at_its_time_limit() {
    let odd = Odd {
        module: &slow_to_compile(),
        ..Odd::default()
    };
    assert_refused(odd, "limit.compile-time = '500ms'", "compile-time=500ms").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn greedy_compilation_is_stopped_at_its_memory_limit() {
    let module = &slow_to_compile();
    let odd = || Odd {
        module,
        ..Odd::default()
    };
    assert_refused(
        odd(),
        "limit.compile-memory = '64MiB'",
        "compile-memory=64MiB",
    )
    .await;
    assert_refused(
        odd(),
        "limit.compile-memory = '4MiB'",
        "compile-memory=4MiB",
    )
    .await;
}
