//! A tool that is any exported function of a component. Its schemas come from `vivarium_package`'s
//! `library`.

mod lift;
mod lower;

use serde_json::{Value, json};
use vivarium_policy::Function;
use vivarium_protocol::{Block, json::Object};
use wasmtime::{
    Store,
    component::{Instance, Type, Val},
    format_err,
};

use self::{lift::lift, lower::Lowering};
use super::{Entered, ToolResult, value};
use crate::{ErrorKind, Failure, content, guest::Guest};

/// Beyond this, JavaScript and many JSON parsers round an integer.
const MAX_EXACT: u64 = (1 << 53) - 1;

pub(super) async fn call(
    instance: &Instance,
    store: &mut Store<Guest>,
    Function { interface, name }: &Function,
    arguments: &str,
) -> Entered<ToolResult> {
    let interface = interface
        .as_ref()
        .and_then(|interface| instance.get_export_index(&mut *store, None, interface));
    let index = instance.get_export_index(&mut *store, interface.as_ref(), name);
    let function = index.and_then(|index| instance.get_func(&mut *store, index));
    let function = function.ok_or_else(|| format_err!("the component does not export `{name}`"))?;

    let ty = function.ty(&*store);
    let arguments: Value = value!(content::parse("The arguments", arguments));
    let mut lowering = Lowering::new(&store.data().context.limits);
    let params = value!(lowering.fields(ty.params(), &arguments));
    let params: Vec<_> = params.into_iter().map(|(_, param)| param).collect();
    drop(arguments);

    let mut results = vec![Val::Bool(false); ty.results().len()];
    function
        .call_async(&mut *store, &params, &mut results)
        .await?;
    Ok(outcome(results.pop().zip(ty.results().next())))
}

fn outcome(returned: Option<(Val, Type)>) -> Result<ToolResult, Failure> {
    let payload = |value: Option<Box<Val>>, ty: Option<Type>| {
        value.zip(ty).map(|(value, ty)| lift(*value, &ty))
    };
    let result = match returned {
        Some((Val::Result(Ok(value)), Type::Result(ty))) => payload(value, ty.ok()),
        Some((Val::Result(Err(value)), Type::Result(ty))) => {
            let message =
                payload(value, ty.err()).map_or("The function failed".into(), |error| text(&error));
            return Err(Failure::new(ErrorKind::Other, message));
        }
        returned => returned.map(|(value, ty)| lift(value, &ty)),
    };
    Ok(ToolResult {
        content: vec![Block::text(result.as_ref().map_or("Done".into(), text))],
        structured: result.map(|result| json!({"result": result})),
        verbatim: None,
        extra: Object::new(),
        checkpoint: None,
    })
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}
