//! Makes a component from a core module that implements the WIT, for compilers that stop at WASI
//! preview 1.

use std::path::PathBuf;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding};
use wit_parser::{Resolve, WorldId};

use crate::{Build, MAX_PLUGIN_BYTES, Problem, file, sdk};

pub(super) fn world() -> Result<(Resolve, WorldId), Problem> {
    world_of(&sdk::wit())
}

/// The WIT under the version that a module's exports name, since the patch number is no part of
/// linking.
fn wit_for(exported: &[String]) -> String {
    let wit = sdk::wit();
    let patch = exported
        .iter()
        .find_map(|name| name.strip_prefix("vivarium:plugin/")?.split_once("@0.1."));
    match (patch, wit.split_once(';')) {
        (Some((_, patch)), Some((_, body))) if patch.parse::<u32>().is_ok() => {
            format!("package vivarium:plugin@0.1.{patch};{body}")
        }
        _ => wit,
    }
}

fn world_of(wit: &str) -> Result<(Resolve, WorldId), Problem> {
    let mut resolve = Resolve::default();
    let world = resolve
        .push_str("plugin.wit", wit)
        .and_then(|package| resolve.select_world(&[package], None));
    Ok((
        resolve,
        world.map_err(|error| Problem::Build(format!("cannot read the WIT: {error:#}")))?,
    ))
}

/// Returns the path of the component, which is `path` itself unless that holds a core module.
pub(super) fn into_component(build: &Build, path: PathBuf) -> Result<PathBuf, Problem> {
    let mut module = file::read(&path, MAX_PLUGIN_BYTES)
        .map_err(|problem| Problem::Build(format!("{}: {problem}", path.display())))?;
    if !Parser::is_core_wasm(&module) {
        return Ok(path);
    }
    let unfit = |cause: String| {
        Problem::Build(format!(
            "{} does not fit the WIT: {cause}\n  To see the WIT:  vivarium wit",
            path.display()
        ))
    };
    let (mut is_typed, mut exported) = (false, Vec::new());
    for payload in Parser::new(0).parse_all(&module).map_while(Result::ok) {
        match payload {
            Payload::CustomSection(section) => {
                is_typed |= section.name().starts_with("component-type")
            }
            Payload::ExportSection(exports) => exported.extend(
                exports
                    .into_iter()
                    .flatten()
                    .filter_map(|export| Some(export.name.split_once('#')?.0.to_owned())),
            ),
            _ => {}
        }
    }
    // A generator of bindings records its world in the module. Hand-written ones implement some
    // part of ours.
    if !is_typed {
        let (mut resolve, world) = world_of(&wit_for(&exported))?;
        let mut exports = resolve.worlds[world].exports.clone();
        exports.retain(|key, _| exported.contains(&resolve.name_world_key(key)));
        if exports.is_empty() {
            return Err(unfit(
                "it exports no function with a name like `vivarium:plugin/describe@VERSION#describe`".into(),
            ));
        }
        resolve.worlds[world].exports = exports;
        wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)
            .map_err(|error| unfit(format!("{error:#}")))?;
    }
    let component = ComponentEncoder::default()
        .validate(true)
        .module(&module)
        .and_then(|encoder| {
            encoder
                .adapter(
                    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
                    WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
                )?
                .encode()
        });
    let output = build.folder("build")?.join("component.wasm");
    file::write(
        &output,
        component.map_err(|error| unfit(format!("{error:#}")))?,
    )?;
    Ok(output)
}
