//! From a component's values to JSON.

use serde_json::Value;
use wasmtime::component::{Type, Val};

use super::MAX_EXACT;

pub(super) fn lift(value: Val, ty: &Type) -> Value {
    let payload = |value: Option<Box<Val>>, ty: Option<Type>| {
        value.zip(ty).map(|(value, ty)| lift(*value, &ty))
    };
    match (value, ty) {
        (Val::Bool(value), _) => value.into(),
        (Val::U8(value), _) => value.into(),
        (Val::U16(value), _) => value.into(),
        (Val::U32(value), _) => value.into(),
        (Val::S8(value), _) => value.into(),
        (Val::S16(value), _) => value.into(),
        (Val::S32(value), _) => value.into(),
        (Val::U64(value), _) if value <= MAX_EXACT => value.into(),
        (Val::S64(value), _) if value.unsigned_abs() <= MAX_EXACT => value.into(),
        (Val::U64(value), _) => value.to_string().into(),
        (Val::S64(value), _) => value.to_string().into(),
        // A float goes by way of its shortest digits, so that 0.1 is not 0.10000000149011612.
        (Val::Float32(value), _) => float(value.to_string().parse().unwrap_or(f64::NAN)),
        (Val::Float64(value), _) => float(value),
        (Val::Char(value), _) => value.to_string().into(),
        (Val::String(text) | Val::Enum(text), _) => text.into(),
        (Val::Flags(names), _) => names.into(),
        (Val::List(items), Type::List(list)) => {
            let ty = list.ty();
            items.into_iter().map(|item| lift(item, &ty)).collect()
        }
        (Val::Tuple(items), Type::Tuple(tuple)) => items
            .into_iter()
            .zip(tuple.types())
            .map(|(item, ty)| lift(item, &ty))
            .collect(),
        (Val::Record(fields), Type::Record(record)) => fields
            .into_iter()
            .zip(record.fields())
            .map(|((name, value), field)| (name, lift(value, &field.ty)))
            .collect(),
        (Val::Variant(name, value), Type::Variant(variant)) => {
            match payload(
                value,
                variant
                    .cases()
                    .find(|case| case.name == name)
                    .and_then(|case| case.ty),
            ) {
                Some(payload) => tagged(name, payload),
                None => name.into(),
            }
        }
        (Val::Option(Some(value)), Type::Option(option)) => match option.ty() {
            inner @ Type::Option(_) => tagged("some", lift(*value, &inner)),
            inner => lift(*value, &inner),
        },
        (Val::Result(Ok(value)), Type::Result(result)) => {
            tagged("ok", payload(value, result.ok()).into())
        }
        (Val::Result(Err(value)), Type::Result(result)) => {
            tagged("err", payload(value, result.err()).into())
        }
        // This is `none`. A function with any other type is not a tool.
        _ => Value::Null,
    }
}

fn float(value: f64) -> Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}

fn tagged(name: impl Into<String>, value: Value) -> Value {
    [(name.into(), value)].into_iter().collect()
}
