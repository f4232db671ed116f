//! What a schema can cost, worked out before it is compiled.
//!
//! The meter sees a validator only when that looks at the value. This bounds what it can do between
//! two looks.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use serde_json::Value;

const MAX_VALUES: usize = 20_000;
const MAX_PATTERN_TEXT: usize = 16 * 1024;
/// How many subschemas may apply to one value, with every reference written out, and how deeply
/// they may nest.
const MAX_SPREAD: u64 = 5_000;
const MAX_DEPTH: u32 = 32;
/// The sum of every subschema's spread. Compiling `unevaluatedProperties` costs that much.
const MAX_TOTAL_SPREAD: u64 = 100_000;
/// A match cannot be interrupted, and may take a step for each state of the pattern at each byte.
const MAX_MATCH_STEPS: u64 = 1 << 29;
/// No more states than this fit in a compiled pattern.
const MAX_STATES: u64 = 100_000;
const ALWAYS_MATCHED_BYTES: u64 = 1024;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
const SAME_VALUE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const SAME_VALUE_BY_NAME: [&str; 2] = ["dependentSchemas", "dependencies"];
const INNER_VALUE_BY_NAME: [&str; 2] = ["properties", "patternProperties"];
const INNER_VALUE: [&str; 9] = [
    "additionalItems",
    "additionalProperties",
    "contains",
    "contentSchema",
    "items",
    "prefixItems",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Prices for the meter, in steps.
#[derive(Clone, Copy, Default)]
pub(super) struct Prices {
    pub look: u64,
    pub byte: u64,
    /// The greatest length of a string that a pattern might be run on.
    pub longest_string: u64,
    /// The length of all the patterns together.
    pub pattern_text: usize,
}

#[derive(Clone, Copy)]
struct Extent {
    spread: u64,
    depth: u32,
}

struct Survey<'a> {
    root: &'a Value,
    anchors: HashMap<&'a str, Vec<&'a Value>>,
    /// Something other than the root has an `$id`, so what a reference means depends on where it
    /// is.
    has_inner_base: bool,
    extents: HashMap<*const Value, Extent>,
    waiting: Vec<&'a Value>,
    patterns: HashSet<&'a str>,
}

pub(super) fn survey(root: &Value) -> Result<Prices, String> {
    let mut survey = Survey::new(root)?;
    while let Some(schema) = survey.waiting.pop() {
        survey.extent(schema, 0)?;
    }
    let spreads = || survey.extents.values().map(|extent| extent.spread);
    if spreads().sum::<u64>() > MAX_TOTAL_SPREAD {
        return Err(format!(
            "with its references written out, it has more than {MAX_TOTAL_SPREAD} subschemas"
        ));
    }
    let patterns = || survey.patterns.iter().copied();
    let pattern_text = patterns().map(str::len).sum();
    if pattern_text > MAX_PATTERN_TEXT {
        return Err(format!(
            "its patterns come to more than {MAX_PATTERN_TEXT} bytes"
        ));
    }
    Ok(Prices {
        pattern_text,
        look: spreads().max().unwrap_or(1),
        byte: patterns().map(states).max().unwrap_or(0),
        longest_string: patterns().map(longest_string).min().unwrap_or(u64::MAX),
    })
}

impl<'a> Survey<'a> {
    fn new(root: &'a Value) -> Result<Self, String> {
        let mut values = vec![root];
        let mut visited = 0;
        while let Some(value) = values.get(visited).copied() {
            values.extend(
                members(value)
                    .chain(value.as_array().into_iter().flatten())
                    .take(MAX_VALUES),
            );
            visited += 1;
            if values.len() > MAX_VALUES {
                return Err(format!("it has more than {MAX_VALUES} values"));
            }
        }
        let is_draft_4 = values.iter().any(|value| {
            value["$schema"]
                .as_str()
                .is_some_and(|uri| uri.contains("draft-04"))
        });
        let (mut anchors, mut has_inner_base) = (HashMap::<_, Vec<_>>::new(), false);
        for value in values {
            let ids = [
                value["$id"].as_str(),
                value["id"].as_str().filter(|_| is_draft_4),
            ]
            .into_iter()
            .flatten();
            has_inner_base |=
                !std::ptr::eq(value, root) && ids.clone().any(|id| !id.starts_with('#'));
            let names = ["$anchor", "$dynamicAnchor"]
                .into_iter()
                .filter_map(|key| value[key].as_str());
            for name in names.chain(ids.filter_map(|id| Some(id.split_once('#')?.1))) {
                anchors.entry(name).or_default().push(value);
            }
        }
        Ok(Self {
            root,
            anchors,
            has_inner_base,
            extents: HashMap::new(),
            waiting: vec![root],
            patterns: HashSet::new(),
        })
    }

    fn extent(&mut self, schema: &'a Value, above: u32) -> Result<Extent, String> {
        let too_deep = || {
            format!(
                "its references go round in a circle, or nest more than {MAX_DEPTH} deep on one value"
            )
        };
        if let Some(extent) = self.extents.get(&std::ptr::from_ref(schema)) {
            return Ok(*extent);
        }
        if above > MAX_DEPTH {
            return Err(too_deep());
        }
        self.patterns.extend(schema["pattern"].as_str());
        self.patterns.extend(
            schema["patternProperties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| &**key),
        );
        self.waiting
            .extend(subschemas(schema, &INNER_VALUE, &INNER_VALUE_BY_NAME));
        let mut applied: Vec<_> = subschemas(schema, &SAME_VALUE, &SAME_VALUE_BY_NAME).collect();
        for reference in REFERENCES.iter().filter_map(|key| schema[key].as_str()) {
            applied.extend(self.targets(reference)?);
        }
        let mut extent = Extent {
            spread: 1,
            depth: 0,
        };
        for subschema in applied {
            let inner = self.extent(subschema, above + 1)?;
            extent = Extent {
                spread: extent.spread + inner.spread,
                depth: extent.depth.max(inner.depth + 1),
            };
        }
        if extent.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if extent.spread > MAX_SPREAD {
            return Err(format!(
                "it applies more than {MAX_SPREAD} subschemas to one value"
            ));
        }
        self.extents.insert(schema, extent);
        Ok(extent)
    }

    fn targets(&self, reference: &str) -> Result<Vec<&'a Value>, String> {
        if self.has_inner_base {
            return Err("a schema with references may have an `$id` only at its root".into());
        }
        let (base, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let is_local = base.is_empty()
            || self.root["$id"]
                .as_str()
                .is_some_and(|id| id.trim_end_matches('#') == base);
        // The validator must find the same part, so a form that could be read in two ways finds
        // none.
        let found = if !is_local || fragment.contains('#') {
            None
        } else if fragment.is_empty() || fragment.starts_with('/') {
            self.root
                .pointer(&percent_decode_str(fragment).decode_utf8_lossy())
                .map(|target| vec![target])
        } else {
            self.anchors
                .get(fragment)
                .filter(|_| !fragment.contains('%'))
                .cloned()
        };
        found.ok_or_else(|| format!("the reference {reference:.200} names no part of this schema"))
    }
}

fn members(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_object()
        .into_iter()
        .flat_map(|object| object.values())
}

fn subschemas<'a>(
    schema: &'a Value,
    direct: &[&str],
    by_name: &[&str],
) -> impl Iterator<Item = &'a Value> {
    let one_or_many = |value: &'a Value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    };
    let direct = direct
        .iter()
        .filter_map(|key| schema.get(key))
        .flat_map(one_or_many);
    direct.chain(by_name.iter().flat_map(|key| members(&schema[key])))
}

/// An overestimate that needs no parser: a count that may follow a group multiplies the whole
/// pattern.
fn states(pattern: &str) -> u64 {
    let (mut atoms, mut factor) = (pattern.len() as u64, 1u64);
    for (at, _) in pattern.match_indices('{') {
        let counts = pattern[at + 1..]
            .split(['{', '}'])
            .next()
            .unwrap_or_default()
            .split(',');
        let count = counts
            .filter_map(|count| count.trim().parse::<u64>().ok())
            .max()
            .unwrap_or(1)
            .max(1);
        if pattern[..at].ends_with(|last: char| ")}*+?".contains(last) || last.is_whitespace()) {
            factor = factor.saturating_mul(count);
        } else {
            atoms = atoms.saturating_add(count);
        }
    }
    atoms.saturating_mul(factor).clamp(1, MAX_STATES)
}

fn longest_string(pattern: &str) -> u64 {
    let linear = MAX_MATCH_STEPS / states(pattern);
    let has_look_around = ["(?=", "(?!", "(?<=", "(?<!"]
        .iter()
        .any(|opening| pattern.contains(opening));
    // Each look may read the rest of the string again.
    if has_look_around {
        linear.isqrt().max(ALWAYS_MATCHED_BYTES)
    } else {
        linear
    }
}
