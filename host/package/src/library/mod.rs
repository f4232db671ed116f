//! Any component at all: its exported functions, described as tools from its WIT.

mod docs;
mod names;
mod schema;

use std::panic::catch_unwind;

pub use docs::document;
use vivarium_policy::{Function, LeftOut, Surface, Tool};
use wit_parser::{FunctionKind, Resolve, WorldId, WorldItem, WorldKey, decoding::DecodedWasm};

use self::{docs::Docs, schema::Schemas};
use crate::Problem;

/// One exported function.
struct Export<'a> {
    /// The interface as it is exported, with its package and version.
    interface: Option<String>,
    /// The interface's own name, without its package and version.
    short: Option<&'a str>,
    function: &'a wit_parser::Function,
}

impl Export<'_> {
    fn full_name(&self) -> String {
        self.interface
            .iter()
            .chain([&self.function.name])
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("#")
    }

    /// Returns the full name without versions, so that an upgrade keeps it.
    fn unversioned_name(&self) -> String {
        let interface = self
            .interface
            .iter()
            .filter_map(|interface| interface.split('@').next());
        interface
            .chain([&*self.function.name])
            .collect::<Vec<_>>()
            .join("#")
    }

    fn obstacle(&self) -> Option<&'static str> {
        match (
            &self.function.kind,
            self.interface.as_deref(),
            &*self.function.name,
        ) {
            // Wizer and componentize-py export these for their own use at build time.
            (_, None, "wizer-initialize") | (_, Some("exports"), "init") => {
                Some("it belongs to the toolchain")
            }
            (FunctionKind::Freestanding, ..) => None,
            (FunctionKind::AsyncFreestanding, ..) => Some(schema::ASYNC),
            _ => Some(schema::RESOURCE),
        }
    }
}

pub(crate) fn surface(component: &[u8]) -> Result<Surface, Problem> {
    let (docs, bare) = Docs::take(component)?;
    let (resolve, world) = decode(&bare)?;
    let exports = exports(&resolve, world);
    let (mut surface, mut schemas) = (Surface::default(), Schemas::new(&resolve, &docs));
    for (export, name) in exports.iter().zip(names::of(&exports)) {
        match export
            .obstacle()
            .map_or_else(|| schemas.of(export.function), Err)
        {
            Ok((input_schema, output_schema)) => {
                let description = docs
                    .function(export.short, &export.function.name)
                    .map(String::from);
                surface.offering.tools.push(Tool {
                    name: name.clone(),
                    description: description
                        .or_else(|| Some(format!("Calls {}", export.unversioned_name()))),
                    feature_set: None,
                    input_schema,
                    output_schema,
                    extra: Default::default(),
                });
                let function = Function {
                    interface: export.interface.clone(),
                    name: export.function.name.clone(),
                };
                surface.library.functions.insert(name, function);
            }
            Err(reason) => surface.library.left_out.push(LeftOut {
                export: export.full_name(),
                reason,
            }),
        }
    }
    Ok(surface)
}

fn decode(component: &[u8]) -> Result<(Resolve, WorldId), Problem> {
    // The decoder asserts things that hold for what WIT tools make, but not for every valid
    // component.
    match catch_unwind(|| wit_parser::decoding::decode(component)) {
        Ok(Ok(DecodedWasm::Component(resolve, world))) => Ok((resolve, world)),
        Ok(Ok(DecodedWasm::WitPackage(..))) => {
            Err(Problem::NoWit("it is a WIT package, with no code".into()))
        }
        Ok(Err(error)) => Err(Problem::NoWit(format!("{:.500}", format!("{error:#}")))),
        Err(_) => Err(Problem::NoWit("WIT cannot express them".into())),
    }
}

fn exports(resolve: &Resolve, world: WorldId) -> Vec<Export<'_>> {
    let mut exports = Vec::new();
    for (key, item) in &resolve.worlds[world].exports {
        match item {
            WorldItem::Function(function) => exports.push(Export {
                interface: None,
                short: None,
                function,
            }),
            WorldItem::Interface { id, .. } => {
                let (interface, name) =
                    (&resolve.interfaces[*id], Some(resolve.name_world_key(key)));
                let short = if let WorldKey::Name(name) = key {
                    Some(&**name)
                } else {
                    interface.name.as_deref()
                };
                let functions = interface.functions.values();
                exports.extend(functions.map(|function| Export {
                    interface: name.clone(),
                    short,
                    function,
                }));
            }
            WorldItem::Type { .. } => {}
        }
    }
    exports
}
