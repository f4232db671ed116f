//! Every type of WIT, into a guest and out again.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    strategy::ValueTree as _,
    test_runner::TestRunner,
};
use serde_json::{Value, json};

use crate::harness::Run;

const EXACT: i128 = (1 << 53) - 1;

/// Any value of the type, its extremes and those around 2^53, as the host writes them.
fn integer<T: Arbitrary + Into<i128>>(least: T, most: T) -> impl Strategy<Value = Value> + use<T> {
    let (least, most) = (least.into(), most.into());
    let edges =
        [least, most, 0, EXACT, EXACT + 1, -EXACT, -EXACT - 1].map(|edge| edge.clamp(least, most));
    let written = |n: i128| {
        if n.abs() <= EXACT {
            json!(n as i64)
        } else {
            json!(n.to_string())
        }
    };
    prop_oneof![any::<T>().prop_map(Into::into), select(edges.to_vec())].prop_map(written)
}

fn float(any: impl Strategy<Value = f64>) -> impl Strategy<Value = Value> {
    let unusual = select(vec![
        json!("NaN"),
        json!("Infinity"),
        json!("-Infinity"),
        json!(-0.0),
    ]);
    prop_oneof![3 => any.prop_map(Value::from), 1 => unusual]
}

fn everything() -> impl Strategy<Value = Value> {
    let text = || vec(any::<char>(), 0..8).prop_map(String::from_iter);
    let point = || any::<(i32, i32)>().prop_map(|(x, y)| json!({"x": x, "y": y}));
    let shape = prop_oneof![
        Just(json!("empty")),
        point().prop_map(|dot| json!({"dot": dot})),
        vec(point(), 0..3).prop_map(|path| json!({"path": path})),
        proptest::option::of(text()).prop_map(|label| json!({"label": label})),
    ];
    let numbers = (
        (
            integer(0, u8::MAX),
            integer(0, u16::MAX),
            integer(0, u32::MAX),
            integer(0, u64::MAX),
        ),
        (
            integer(i8::MIN, i8::MAX),
            integer(i16::MIN, i16::MAX),
            integer(i32::MIN, i32::MAX),
            integer(i64::MIN, i64::MAX),
        ),
        float(any::<f32>().prop_map(|single| single.to_string().parse().unwrap())),
        float(any::<f64>()),
    );
    let choices = (
        select(vec!["land", "water"]),
        subsequence(vec!["north", "east", "south", "west"], 0..=4),
        select(vec![
            json!(null),
            json!({"some": null}),
            json!({"some": {"some": null}}),
            json!({"some": {"some": 9}}),
        ]),
        select(vec![json!({"ok": 255}), json!({"err": "no"})]),
        select(vec![json!({"ok": null}), json!({"err": null})]),
    );
    let rest = (
        any::<(bool, char)>(),
        text(),
        vec(any::<u8>(), 0..8),
        vec(shape, 0..4),
        proptest::option::of(text()),
    );
    (numbers, choices, rest).prop_map(|(numbers, choices, rest)| {
        let ((unsigned, signed, single, double), (terrain, sides, nested, outcome, bare)) = (numbers, choices);
        let ((truth, letter), text, bytes, shapes, maybe) = rest;
        json!({
            "truth": truth, "unsigned": unsigned, "signed": signed, "single": single, "double": double,
            "letter": letter, "text": text, "bytes": bytes, "shapes": shapes, "terrain": terrain, "sides": sides,
            "maybe": maybe, "nested": nested, "outcome": outcome, "bare": bare,
        })
    })
}

/// The host checks both directions against the tool's schemas, so this tests those too.
#[tokio::test]
async fn any_value_comes_back_as_it_was_sent() {
    let (mut host, mut runner, values) = (
        Run::plugin("atlas").stdio().await,
        TestRunner::default(),
        everything(),
    );
    for _ in 0..300 {
        let value = values.new_tree(&mut runner).unwrap().current();
        let reply = host.call("mirror_reflect", json!({"value": value})).await;
        // As text, which tells -0.0 from 0.0.
        assert_eq!(reply.text(), value.to_string());
        assert_eq!(
            reply.result()["structuredContent"],
            json!({"result": value})
        );
    }
}

#[tokio::test]
async fn long_list_is_carried_up_to_the_limit() {
    let mut host = Run::plugin("atlas").stdio().await;
    let mut value = everything()
        .new_tree(&mut TestRunner::default())
        .unwrap()
        .current();
    for (length, fits) in [(200_000, true), (220_000, false)] {
        value["bytes"] = vec![1; length].into();
        let reply = host.call("mirror_reflect", json!({"value": value})).await;
        assert!(if fits {
            reply.text().len() > 2 * length
        } else {
            reply.tool_error().contains("result-size")
        });
    }
}

#[tokio::test]
async fn guest_sees_the_exact_value_or_the_agent_is_told_why_not() {
    let mut host = Run::plugin("atlas").stdio().await;
    for (arguments, seen) in [
        (json!({}), "None None None"),
        (
            json!({"wide": u64::MAX, "single": 0.1, "nested": {"some": null}}),
            "Some(18446744073709551615) Some(0.1) Some(None)",
        ),
        (
            json!({"wide": "9007199254740993", "single": "NaN", "nested": {"some": 2.0}}),
            "Some(9007199254740993) Some(NaN) Some(Some(2))",
        ),
    ] {
        assert_eq!(host.call("mirror_spell", arguments).await.text(), seen);
    }
    for (arguments, cause) in [
        (json!({"wide": "18446744073709551616"}), "does not fit"),
        (json!({"wide": 1e18}), "string of digits"),
        (json!({"wide": -1}), "at /wide"),
        (json!({"single": 1e39}), "In `single`"),
        (json!({"nested": {"some": 256}}), "at /nested"),
        (json!({"nested": 1}), "at /nested"),
        (json!({"wider": 1}), "wider"),
    ] {
        let error = host.call("mirror_spell", arguments).await.tool_error();
        assert!(error.contains(cause), "{error}");
    }
}
