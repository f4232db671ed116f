//! What each release has promised, checked against its folder in `tests/releases`. See
//! docs/internals/compatibility.md.

// Only Linux can make a folder.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod desktop;
mod folder;
mod hosted;
mod inventory;
mod make;
mod wit;

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::harness::checkout;

/// A library component. Its tool is derived anew at each load, and must still match its pin.
const SUMS: &str = r#"(component
    (core module $code (func (export "add") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1))))
    (core instance $code (instantiate $code))
    (func (export "add") (param "a" s32) (param "b" s32) (result s32) (canon lift (core func $code "add"))))"#;

/// A release's folder.
struct Release(PathBuf);

impl Release {
    fn home() -> PathBuf {
        checkout().join("tests/releases")
    }

    fn all() -> Vec<Self> {
        let all: Vec<_> = fs::read_dir(Self::home())
            .unwrap()
            .map(|entry| Self(entry.unwrap().path()))
            .collect();
        assert!(!all.is_empty());
        all
    }

    fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.join(name)).unwrap()
    }

    /// The tokens, ids and answers that the release gave while its data was made.
    fn facts(&self, name: &str) -> Value {
        serde_json::from_str::<Value>(&self.read("facts.json")).unwrap()[name].take()
    }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("not a string: {value}"))
}

/// Checks that an answer still says all that it did. An object may have gained members.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(members)) => {
            for (name, member) in members {
                assert_keeps(&now[name], member, &format!("{place}.{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_keeps(now, then, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "at {place}"),
    }
}
