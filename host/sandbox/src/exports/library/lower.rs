//! From JSON to a component's values. The tool's schema has been checked, so what is left to refuse
//! is a number that its type cannot hold.

use std::str::FromStr;

use serde_json::Value;
use vivarium_policy::{Limit, Limits};
use wasmtime::component::{Type, Val};

use super::MAX_EXACT;
use crate::{ErrorKind, Failure};

/// Counts the memory that the values take: a few bytes of JSON can stand for a record of many
/// absent options.
pub(super) struct Lowering<'a> {
    limits: &'a Limits,
    bytes: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, bytes: 0 }
    }

    /// Lowers the members of an object, in the order of their type. One that is absent is null.
    pub fn fields<'n>(
        &mut self,
        fields: impl Iterator<Item = (&'n str, Type)>,
        object: &Value,
    ) -> Result<Vec<(String, Val)>, Failure> {
        let field = |(name, ty): (&str, Type)| {
            self.bytes += name.len();
            let value = self
                .lower(&object[name], &ty)
                .map_err(|failure| match failure.kind {
                    ErrorKind::Invalid => {
                        Failure::invalid(format!("In `{name}`: {}", failure.message))
                    }
                    _ => failure,
                });
            Ok((name.into(), value?))
        };
        fields.map(field).collect()
    }

    fn lower(&mut self, json: &Value, ty: &Type) -> Result<Val, Failure> {
        self.bytes += size_of::<Val>();
        if self.bytes > self.limits.size(Limit::ResultSize) {
            return Err(self.limits.reached(Limit::ResultSize).into());
        }
        let unfit = || Failure::invalid(format!("{:.100} does not fit its type", json.to_string()));
        let items = || json.as_array().ok_or_else(unfit);
        Ok(match ty {
            Type::List(list) => {
                let ty = list.ty();
                Val::List(
                    items()?
                        .iter()
                        .map(|item| self.lower(item, &ty))
                        .collect::<Result<_, _>>()?,
                )
            }
            Type::Tuple(tuple) => Val::Tuple(
                items()?
                    .iter()
                    .zip(tuple.types())
                    .map(|(item, ty)| self.lower(item, &ty))
                    .collect::<Result<_, _>>()?,
            ),
            Type::Record(record) => {
                Val::Record(self.fields(record.fields().map(|field| (field.name, field.ty)), json)?)
            }
            Type::Variant(variant) => {
                let (name, payload) = tag(json).ok_or_else(unfit)?;
                let case = variant
                    .cases()
                    .find(|case| case.name == name)
                    .ok_or_else(unfit)?;
                Val::Variant(name.into(), self.payload(payload, case.ty)?)
            }
            Type::Option(_) if json.is_null() => Val::Option(None),
            Type::Option(option) => {
                let some = if matches!(option.ty(), Type::Option(_)) {
                    &json["some"]
                } else {
                    json
                };
                Val::Option(self.payload(some, Some(option.ty()))?)
            }
            Type::Result(result) => Val::Result(match tag(json).ok_or_else(unfit)? {
                ("ok", payload) => Ok(self.payload(payload, result.ok())?),
                (_, payload) => Err(self.payload(payload, result.err())?),
            }),
            Type::U64 | Type::S64 if json.is_f64() && digits(json).is_none() => {
                return Err(Failure::invalid(format!(
                    "{json} may have been rounded: give it as a string of digits"
                )));
            }
            _ => leaf(json, ty).ok_or_else(unfit)?,
        })
    }

    fn payload(&mut self, json: &Value, ty: Option<Type>) -> Result<Option<Box<Val>>, Failure> {
        ty.map(|ty| self.lower(json, &ty).map(Box::new)).transpose()
    }
}

fn leaf(json: &Value, ty: &Type) -> Option<Val> {
    Some(match ty {
        Type::Bool => Val::Bool(json.as_bool()?),
        Type::U8 => Val::U8(integer(json)?),
        Type::U16 => Val::U16(integer(json)?),
        Type::U32 => Val::U32(integer(json)?),
        Type::U64 => Val::U64(integer(json)?),
        Type::S8 => Val::S8(integer(json)?),
        Type::S16 => Val::S16(integer(json)?),
        Type::S32 => Val::S32(integer(json)?),
        Type::S64 => Val::S64(integer(json)?),
        // This parses the digits, since rounding twice can give the neighbour. A number too large
        // is not infinity.
        Type::Float32 => Val::Float32(match json {
            Value::String(name) => name.parse().ok()?,
            number => number
                .to_string()
                .parse()
                .ok()
                .filter(|float: &f32| float.is_finite())?,
        }),
        Type::Float64 => Val::Float64(json.as_f64().or_else(|| json.as_str()?.parse().ok())?),
        Type::Char => Val::Char(json.as_str()?.parse().ok()?),
        Type::String => Val::String(json.as_str()?.into()),
        Type::Enum(_) => Val::Enum(json.as_str()?.into()),
        Type::Flags(_) => Val::Flags(
            json.as_array()?
                .iter()
                .map(|flag| Some(flag.as_str()?.into()))
                .collect::<Option<_>>()?,
        ),
        _ => return None,
    })
}

fn integer<T: TryFrom<i128>>(json: &Value) -> Option<T> {
    digits(json)?.try_into().ok()
}

/// To JSON Schema, `2.0` is an integer too.
fn digits(json: &Value) -> Option<i128> {
    let Value::Number(number) = json else {
        return i128::from_str(json.as_str()?).ok();
    };
    let whole = || {
        number
            .as_f64()
            .filter(|float| float.fract() == 0.0 && float.abs() <= MAX_EXACT as f64)
    };
    number.as_i128().or_else(|| Some(whole()? as i128))
}

/// Reads a case's name and its payload: `"name"`, or `{"name": payload}`.
fn tag(json: &Value) -> Option<(&str, &Value)> {
    match json {
        Value::String(name) => Some((name, &Value::Null)),
        _ => json
            .as_object()?
            .iter()
            .next()
            .map(|(name, payload)| (&**name, payload)),
    }
}
