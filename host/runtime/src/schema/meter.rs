//! A view of a JSON value that charges the validator for each look, and stops it when it has spent
//! too much.
//!
//! The validator has no way to be interrupted, so the meter unwinds through it.

use std::{
    borrow::Cow,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson},
};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Map, Number, Value};

use super::survey::Prices;

/// This many steps take about a millisecond. The clock is read only when they run out.
const STEPS: u64 = 100_000;
const BYTES_IN_A_STEP: u64 = 64;
/// A check may use this much of its thread's stack, which has 2 MiB.
const MAX_STACK_BYTES: usize = 768 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Spent {
    #[error("checking it against the schema takes too long")]
    Time,
    #[error("checking it against the schema recurses too deeply")]
    Stack,
    #[error("the schema's patterns can be run only on strings of up to {0} bytes")]
    String(u64),
}

#[derive(Clone, Copy)]
struct Budget {
    prices: Prices,
    /// A time on the thread's CPU clock. Without one, the steps are not renewed.
    deadline: Option<Duration>,
    stack_top: usize,
}

thread_local! {
    static BUDGET: Cell<Option<Budget>> = const { Cell::new(None) };
    static LEFT: Cell<u64> = const { Cell::new(0) };
}

/// Runs a validator for a moment, or for as much CPU `time` as is given.
pub(super) fn metered<T>(
    prices: Prices,
    time: Option<Duration>,
    validate: impl FnOnce() -> T,
) -> Result<T, Spent> {
    BUDGET.set(Some(Budget {
        prices,
        deadline: time.map(|time| cpu_time() + time),
        stack_top: stack_position(),
    }));
    LEFT.set(STEPS);
    let outcome = panic::catch_unwind(AssertUnwindSafe(validate));
    BUDGET.set(None);
    outcome.map_err(|cause| {
        cause
            .downcast()
            .map_or_else(|other| panic::resume_unwind(other), |spent| *spent)
    })
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

fn stop(spent: Spent) -> ! {
    panic::resume_unwind(Box::new(spent))
}

fn charge(steps: u64) {
    let Some(budget) = BUDGET.get() else { return };
    if budget.stack_top.abs_diff(stack_position()) > MAX_STACK_BYTES {
        stop(Spent::Stack);
    }
    match LEFT
        .get()
        .checked_sub(steps.saturating_add(budget.prices.look))
    {
        Some(left) => LEFT.set(left),
        None if budget
            .deadline
            .is_some_and(|deadline| cpu_time() < deadline) =>
        {
            LEFT.set(STEPS)
        }
        None => stop(Spent::Time),
    }
}

/// Charges for text that a pattern may be run on.
fn charge_text(text: &str) {
    let Some(Budget { prices, .. }) = BUDGET.get() else {
        return;
    };
    let length = text.len() as u64;
    if length > prices.longest_string {
        stop(Spent::String(prices.longest_string));
    }
    charge(length * prices.byte + length / BYTES_IN_A_STEP);
}

/// The steps that it takes to read all of a value.
fn bulk(value: &Value) -> u64 {
    1 + match value {
        Value::String(text) => text.len() as u64 / BYTES_IN_A_STEP,
        Value::Array(items) => items.iter().map(bulk).sum(),
        Value::Object(members) => members.values().map(bulk).sum(),
        _ => 0,
    }
}

pub(super) struct MeteredJson;

#[derive(Clone, Copy)]
pub(super) struct Metered<T>(pub T);

impl<T> Metered<T> {
    fn look(self) -> T {
        charge(0);
        self.0
    }
}

impl Json for MeteredJson {
    type Node<'a> = Metered<&'a Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), text: &str, with: impl FnOnce(Metered<&Value>) -> T) -> T {
        with(Metered(&text.into()))
    }
}

impl<'a> Node<'a, MeteredJson> for Metered<&'a Value> {
    type Object = Metered<&'a Map<String, Value>>;
    type Array = Metered<&'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(Metered)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look()
            .as_array()
            .map(|items| Metered(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.look()
            .as_str()
            .inspect(|text| charge_text(text))
            .map(Cow::Borrowed)
    }

    fn string_length(&self) -> Option<u64> {
        let text = self.0.as_str();
        charge(text.map_or(0, str::len) as u64 / BYTES_IN_A_STEP);
        text.map(|text| text.chars().count() as u64)
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        charge(bulk(expected));
        Node::<SerdeJson>::equals_value(&self.0, expected)
    }

    fn to_value(&self) -> Cow<'a, Value> {
        charge(bulk(self.0));
        Cow::Borrowed(self.0)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

type Member<'a> = (&'a str, Metered<&'a Value>);

impl<'a> Object<'a, MeteredJson> for Metered<&'a Map<String, Value>> {
    type Node = Metered<&'a Value>;
    type MemberName = &'a str;
    type MembersIter =
        std::iter::Map<serde_json::map::Iter<'a>, fn((&'a String, &'a Value)) -> Member<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        Object::<SerdeJson>::get(&self.look(), key).map(Metered)
    }

    fn members(&self) -> Self::MembersIter {
        self.0.iter().map(|(name, value)| {
            charge_text(name);
            (name.as_str(), Metered(value))
        })
    }
}

impl<'a> Array<'a, MeteredJson> for Metered<&'a [Value]> {
    type Node = Metered<&'a Value>;
    type ElementsIter =
        std::iter::Map<std::slice::Iter<'a, Value>, fn(&'a Value) -> Metered<&'a Value>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.0.iter().map(|item| Metered(Metered(item).look()))
    }
}
