//! JSON Schemas for WIT's types. The sandbox's `exports::library` converts values by the same
//! rules.

use serde_json::{Value, json};
use vivarium_protocol::json::Object;
use wit_parser::{Function, Resolve, Type, TypeDefKind};

use super::docs::Docs;

pub(super) const RESOURCE: &str =
    "it takes or gives a resource, whose handle would not outlive an instance";
pub(super) const ASYNC: &str = "it is async, or has a future or a stream, which need WASI 0.3";
const UNSTABLE: &str = "it has a map or a list of fixed length, which WASI 0.2 lacks";
const TOO_DEEP: &str = "its types nest more than 24 deep";
const TOO_LARGE: &str = "the component's schemas would take more than 4 MiB";

/// Each level takes up to four in JSON, which is parsed to 128.
const MAX_DEPTH: usize = 24;
/// A type is written out wherever it is used, so a small component could have vast schemas.
const MAX_BYTES: usize = 4 << 20;
const NODE_BYTES: usize = 64;

/// The schema, or why there can be none.
type SchemaResult<T = Value> = Result<T, &'static str>;

pub(super) struct Schemas<'a> {
    resolve: &'a Resolve,
    docs: &'a Docs,
    bytes_left: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(resolve: &'a Resolve, docs: &'a Docs) -> Self {
        Self {
            resolve,
            docs,
            bytes_left: MAX_BYTES,
        }
    }

    /// Returns the schemas of the arguments, and of the result if there is one. An `err` at the top
    /// is a tool error, so it has none.
    pub fn of(&mut self, function: &Function) -> SchemaResult<(Value, Option<Value>)> {
        let input = self.object(
            function.params.iter().map(|param| (&*param.name, param.ty)),
            &Value::Null,
            0,
        )?;
        let returned = match function.result.and_then(|result| self.kind(result)) {
            Some(TypeDefKind::Result(result)) => result
                .err
                .map(|err| self.schema(err, 0))
                .transpose()
                .and(Ok(result.ok))?,
            _ => function.result,
        };
        Ok((
            input,
            returned
                .map(|ty| self.schema(ty, 0))
                .transpose()?
                .map(|schema| tagged("result", schema)),
        ))
    }

    /// Returns what a type is, through any aliases, or `None` for a primitive.
    fn kind(&self, mut ty: Type) -> Option<&'a TypeDefKind> {
        loop {
            let Type::Id(id) = ty else { return None };
            match &self.resolve.types[id].kind {
                TypeDefKind::Type(aliased) => ty = *aliased,
                kind => return Some(kind),
            }
        }
    }

    fn is_option(&self, ty: Type) -> bool {
        matches!(self.kind(ty), Some(TypeDefKind::Option(_)))
    }

    fn charge(&mut self, bytes: usize) -> SchemaResult<()> {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.unwrap_or(0);
        left.ok_or(TOO_LARGE)?;
        Ok(())
    }

    fn schema(&mut self, ty: Type, depth: usize) -> SchemaResult {
        self.charge(NODE_BYTES)?;
        let integer =
            |least: i64, most: u64| json!({"type": "integer", "minimum": least, "maximum": most});
        let wide = |least, most, pattern| {
            let text = json!({"type": "string", "pattern": pattern, "description": "In decimal, exact beyond 2^53"});
            json!({"anyOf": [integer(least, most), text]})
        };
        Ok(match ty {
            _ if depth > MAX_DEPTH => return Err(TOO_DEEP),
            Type::Bool => json!({"type": "boolean"}),
            Type::U8 => integer(0, u8::MAX.into()),
            Type::U16 => integer(0, u16::MAX.into()),
            Type::U32 => integer(0, u32::MAX.into()),
            Type::S8 => integer(i8::MIN.into(), i8::MAX.unsigned_abs().into()),
            Type::S16 => integer(i16::MIN.into(), i16::MAX.unsigned_abs().into()),
            Type::S32 => integer(i32::MIN.into(), i32::MAX.unsigned_abs().into()),
            Type::U64 => wide(0, u64::MAX, "^[0-9]+$"),
            Type::S64 => wide(i64::MIN, i64::MAX.unsigned_abs(), "^-?[0-9]+$"),
            Type::F32 | Type::F64 => {
                json!({"anyOf": [{"type": "number"}, names(["NaN", "Infinity", "-Infinity"])]})
            }
            Type::Char => json!({"type": "string", "minLength": 1, "maxLength": 1}),
            Type::String => json!({"type": "string"}),
            Type::ErrorContext => return Err(ASYNC),
            Type::Id(id) => {
                let definition = &self.resolve.types[id];
                let docs = self.docs.of_type(self.resolve, definition);
                let schema = self.defined(&definition.kind, &docs["items"], depth + 1)?;
                self.described(schema, docs["docs"].as_str())?
            }
        })
    }

    /// `docs` has the comments of the type's fields or cases.
    fn defined(&mut self, kind: &TypeDefKind, docs: &Value, depth: usize) -> SchemaResult {
        Ok(match kind {
            TypeDefKind::Type(aliased) => self.schema(*aliased, depth)?,
            TypeDefKind::List(item) => {
                json!({"type": "array", "items": self.schema(*item, depth)?})
            }
            TypeDefKind::Record(record) => self.object(
                record.fields.iter().map(|field| (&*field.name, field.ty)),
                docs,
                depth,
            )?,
            TypeDefKind::Tuple(tuple) => {
                let items = tuple
                    .types
                    .iter()
                    .map(|ty| self.schema(*ty, depth))
                    .collect::<SchemaResult<Vec<_>>>()?;
                json!({"type": "array", "minItems": items.len(), "maxItems": items.len(), "prefixItems": items})
            }
            TypeDefKind::Enum(cases) => {
                self.choice(cases.cases.iter().map(|case| &*case.name), docs)?
            }
            TypeDefKind::Flags(flags) => {
                let flag = self.choice(flags.flags.iter().map(|flag| &*flag.name), docs)?;
                json!({"type": "array", "items": flag, "uniqueItems": true})
            }
            TypeDefKind::Variant(variant) => {
                let cases = variant.cases.iter().map(|case| {
                    self.charge(NODE_BYTES + 2 * case.name.len())?;
                    let payload = case.ty.map(|ty| self.schema(ty, depth)).transpose()?;
                    let schema = payload.map_or_else(
                        || names([&*case.name]),
                        |payload| tagged(&case.name, payload),
                    );
                    self.described(schema, docs[&case.name].as_str())
                });
                json!({"anyOf": cases.collect::<SchemaResult<Vec<_>>>()?})
            }
            TypeDefKind::Option(inner) => {
                let some = self.schema(*inner, depth)?;
                json!({"anyOf": [if self.is_option(*inner) { tagged("some", some) } else { some }, {"type": "null"}]})
            }
            TypeDefKind::Result(result) => {
                let mut side = |ty: Option<Type>| {
                    ty.map_or(Ok(json!({"type": "null"})), |ty| self.schema(ty, depth))
                };
                json!({"anyOf": [tagged("ok", side(result.ok)?), tagged("err", side(result.err)?)]})
            }
            TypeDefKind::Resource | TypeDefKind::Handle(_) => return Err(RESOURCE),
            TypeDefKind::Future(_) | TypeDefKind::Stream(_) => return Err(ASYNC),
            TypeDefKind::Map(..) | TypeDefKind::FixedLengthList(..) | TypeDefKind::Unknown => {
                return Err(UNSTABLE);
            }
        })
    }

    fn object<'n>(
        &mut self,
        fields: impl Iterator<Item = (&'n str, Type)>,
        docs: &Value,
        depth: usize,
    ) -> SchemaResult {
        let (mut properties, mut required) = (Object::new(), Vec::new());
        for (name, ty) in fields {
            self.charge(2 * name.len())?;
            let schema = self.schema(ty, depth)?;
            properties.insert(name.into(), self.described(schema, docs[name].as_str())?);
            required.extend((!self.is_option(ty)).then_some(name));
        }
        Ok(closed(properties, &required))
    }

    /// An `enum` has no place for a comment on each name, so they go into its description.
    fn choice<'n>(
        &mut self,
        cases: impl Iterator<Item = &'n str> + Clone,
        docs: &Value,
    ) -> SchemaResult {
        self.charge(cases.clone().map(|name| name.len() + 3).sum())?;
        let comments = cases
            .clone()
            .filter_map(|name| Some(format!("{name}: {}", docs[name].as_str()?)));
        let comments = comments.collect::<Vec<_>>().join("\n");
        self.described(
            names(cases),
            Some(&*comments).filter(|comments| !comments.is_empty()),
        )
    }

    /// Puts a comment before any that the schema has.
    fn described(&mut self, mut schema: Value, comment: Option<&str>) -> SchemaResult {
        if let Some(comment) = comment {
            self.charge(comment.len())?;
            let all: Vec<_> = [comment]
                .into_iter()
                .chain(schema["description"].as_str())
                .collect();
            schema["description"] = all.join("\n").into();
        }
        Ok(schema)
    }
}

fn names<'n>(names: impl IntoIterator<Item = &'n str>) -> Value {
    json!({"type": "string", "enum": names.into_iter().collect::<Vec<_>>()})
}

/// An object with this one member.
fn tagged(name: &str, schema: Value) -> Value {
    closed(Object::from_iter([(name.into(), schema)]), &[name])
}

fn closed(properties: Object, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
