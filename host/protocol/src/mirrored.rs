//! Arguments that stateless HTTP clients repeat in a header, as a schema's `x-mcp-header` asks.

use serde_json::Value;

use crate::{repair, wellformed::is_token};

const KEYWORD: &str = "x-mcp-header";

#[derive(Clone)]
pub struct Mirrored {
    pub header: String,
    /// The keys that lead to it.
    pub path: Vec<String>,
}

impl Mirrored {
    /// Those of an input schema, or why clients would have to drop its tool.
    pub fn all_in(schema: &Value) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        find(schema, Some(&[]), &mut found)?;
        let mut names: Vec<_> = found
            .iter()
            .map(|mirrored| mirrored.header.to_ascii_lowercase())
            .collect();
        names.sort();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!(
                "two arguments have the `{KEYWORD}` {:.100}",
                pair[0]
            )),
            None => Ok(found),
        }
    }
}

/// `path` is None once anything but `properties` has been passed.
fn find(schema: &Value, path: Option<&[&str]>, found: &mut Vec<Mirrored>) -> Result<(), String> {
    if let Some(header) = schema.get(KEYWORD) {
        let header = header.as_str().filter(|header| is_token(header));
        let header =
            header.ok_or_else(|| format!("an `{KEYWORD}` must be the name of an HTTP header"))?;
        let path = path.filter(|path| !path.is_empty() && is_primitive(&schema["type"])).ok_or_else(|| {
            format!("`{KEYWORD}` goes only on a string, integer or boolean that `properties` alone lead to")
        })?;
        found.push(Mirrored {
            header: header.into(),
            path: path.iter().map(|key| (*key).into()).collect(),
        });
    }
    for (keyword, member) in schema.as_object().into_iter().flatten() {
        match member {
            Value::Object(properties) if keyword == "properties" => {
                for (key, property) in properties {
                    find(
                        property,
                        path.map(|path| [path, &[key]].concat()).as_deref(),
                        found,
                    )?;
                }
            }
            _ => repair::subschemas(keyword, member)
                .into_iter()
                .try_for_each(|inner| find(inner, None, found))?,
        }
    }
    Ok(())
}

/// It may also be null, which has no header.
fn is_primitive(kind: &Value) -> bool {
    let kinds = kind
        .as_array()
        .map_or(std::slice::from_ref(kind), Vec::as_slice);
    let kinds: Vec<_> = kinds
        .iter()
        .filter(|kind| *kind != "null")
        .map(Value::as_str)
        .collect();
    matches!(kinds[..], [Some("string" | "integer" | "boolean")])
}
