//! The comments of a component's WIT, which its `package-docs` section holds as a version byte and
//! JSON.

use std::{borrow::Cow, path::Path};

use serde_json::Value;
use wasm_encoder::{ComponentSection as _, CustomSection};
use wit_parser::{PackageMetadata, Resolve, TypeDef, TypeOwner};

use crate::{Error, Problem, sections};

const MAX_BYTES: usize = 1 << 20;

/// A component's doc comments, which are read by name. The decoder would refuse the section, since
/// a component forgets what its world was called.
pub(super) struct Docs(Value);

impl Docs {
    /// The comments, and the component without them.
    pub fn take(component: &[u8]) -> Result<(Self, Cow<'_, [u8]>), Problem> {
        let (mut docs, mut bare, mut copied) = (Value::Null, Vec::new(), 0);
        sections::each_custom(component, |custom| {
            if custom.name == PackageMetadata::SECTION_NAME {
                docs = parse(custom.data).map_err(|fault| {
                    Problem::NoWit(format!("its `package-docs` section {fault}"))
                })?;
                bare.extend_from_slice(&component[copied..custom.span.start]);
                copied = custom.span.end;
            }
            Ok(())
        })?;
        Ok((
            Self(docs),
            if copied == 0 {
                component.into()
            } else {
                [&bare, &component[copied..]].concat().into()
            },
        ))
    }

    pub fn function(&self, interface: Option<&str>, name: &str) -> Option<&str> {
        let entry = match interface {
            Some(interface) => self.interface(interface).get("funcs")?.get(name),
            None => self.in_worlds(&["func_exports", "funcs"], name),
        };
        // The first version of the format has the text alone.
        entry.and_then(|entry| entry.as_str().or(entry["docs"].as_str()))
    }

    /// An object with the type's own `docs`, and those of its fields or cases under `items`.
    pub fn of_type(&self, resolve: &Resolve, definition: &TypeDef) -> &Value {
        let entry = definition
            .name
            .as_deref()
            .and_then(|name| match definition.owner {
                TypeOwner::Interface(id) => self
                    .interface(resolve.interfaces[id].name.as_deref()?)
                    .get("types")?
                    .get(name),
                TypeOwner::World(_) | TypeOwner::None => self.in_worlds(&["types"], name),
            });
        entry.unwrap_or(&Value::Null)
    }

    fn interface(&self, name: &str) -> &Value {
        let inline = || self.in_worlds(&["interface_exports", "interfaces"], name);
        self.0["interfaces"]
            .get(name)
            .or_else(inline)
            .unwrap_or(&Value::Null)
    }

    fn in_worlds(&self, tables: &[&str], name: &str) -> Option<&Value> {
        let mut worlds = self.0["worlds"].as_object()?.values().take(64);
        worlds.find_map(|world| tables.iter().find_map(|table| world[table].get(name)))
    }
}

fn parse(section: &[u8]) -> Result<Value, String> {
    if section.len() > MAX_BYTES {
        return Err(format!("is larger than {} MiB", MAX_BYTES >> 20));
    }
    serde_json::from_slice(section.get(1..).unwrap_or_default())
        .map_err(|error| format!("is invalid: {error}"))
}

/// Adds the comments in a project's `wit` folder, if it has one. Compilers leave them out.
pub fn document(mut component: Vec<u8>, project: &Path) -> Result<Vec<u8>, Error> {
    let (folder, mut resolve) = (project.join("wit"), Resolve::default());
    if folder.is_dir() {
        let docs = resolve
            .push_dir(&folder)
            .and_then(|(package, _)| PackageMetadata::extract(&resolve, package).encode());
        let data = docs
            .map_err(|error| Problem::Build(format!("{error:#}")).at(&folder))?
            .into();
        CustomSection {
            name: PackageMetadata::SECTION_NAME.into(),
            data,
        }
        .append_to_component(&mut component);
    }
    Ok(component)
}
