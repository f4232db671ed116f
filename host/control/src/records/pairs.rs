//! Maps of names to values, in which no name may be given twice.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, Visitor},
};

use crate::{Error, Result};

/// Refuses two values for one limit or quota, whose names are read in any letter case.
pub(crate) fn require_distinct(kind: &str, pairs: &BTreeMap<String, String>) -> Result<()> {
    let mut seen = BTreeMap::new();
    for (name, value) in pairs {
        if let Some(earlier) = seen
            .insert(name.to_ascii_lowercase(), value)
            .filter(|earlier| *earlier != value)
        {
            return Err(Error::Invalid(format!(
                "the {kind} `{name:.64}` is given twice, as {earlier:.64} and as {value:.64}: keep one of them"
            )));
        }
    }
    Ok(())
}

/// Refuses an object that gives one key two values, of which a plain map would keep the last.
pub(crate) fn distinct<'de, D, V>(deserializer: D) -> Result<BTreeMap<String, V>, D::Error>
where
    D: Deserializer<'de>,
    V: Deserialize<'de> + PartialEq,
{
    deserializer.deserialize_map(Distinct(PhantomData))
}

struct Distinct<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de> + PartialEq> Visitor<'de> for Distinct<V> {
    type Value = BTreeMap<String, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut map = BTreeMap::new();
        while let Some((name, value)) = entries.next_entry::<String, V>()? {
            if map.get(&name).is_some_and(|earlier| *earlier != value) {
                return Err(A::Error::custom(format!("`{name:.64}` is given twice")));
            }
            map.insert(name, value);
        }
        Ok(map)
    }
}
