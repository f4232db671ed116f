//! The top-level sections of a component. Nested modules and components are skipped unread.

use std::ops::Range;

use wasmparser::{BinaryReaderError, Chunk, Parser, Payload};

use crate::Problem;

const MAGIC: &[u8] = b"\0asm";

/// A top-level custom section.
pub(crate) struct Custom<'a> {
    pub name: &'a str,
    pub data: &'a [u8],
    /// Where the whole section lies, with its id and size.
    pub span: Range<usize>,
}

/// Calls `visit` with each of the component's own custom sections, in order.
pub(crate) fn each_custom<'a>(
    bytes: &'a [u8],
    mut visit: impl FnMut(Custom<'a>) -> Result<(), Problem>,
) -> Result<(), Problem> {
    each(bytes, |payload, span| match payload {
        Payload::CustomSection(section) => visit(Custom {
            name: section.name(),
            data: section.data(),
            span,
        }),
        _ => Ok(()),
    })
}

/// Calls `visit` with the name of each of the component's own exports.
pub(crate) fn each_export(bytes: &[u8], mut visit: impl FnMut(&str)) -> Result<(), Problem> {
    each(bytes, |payload, _| {
        if let Payload::ComponentExportSection(exports) = payload {
            for export in exports {
                visit(export.map_err(damaged)?.name.name);
            }
        }
        Ok(())
    })
}

/// Calls `visit` with the name of each of the component's imports, less the bare types, which reach
/// nothing.
pub(crate) fn each_import(bytes: &[u8], mut visit: impl FnMut(&str)) -> Result<(), Problem> {
    each(bytes, |payload, _| {
        let Payload::ComponentImportSection(imports) = payload else {
            return Ok(());
        };
        for import in imports {
            let import = import.map_err(damaged)?;
            if !matches!(import.ty, wasmparser::ComponentTypeRef::Type(_)) {
                visit(import.name.name);
            }
        }
        Ok(())
    })
}

/// The component with only its imports, its exports and the custom sections of these names. That is
/// not valid, but the functions here can read it.
pub(crate) fn outline(bytes: &[u8], kept: &[&str]) -> Result<Vec<u8>, Problem> {
    let mut outline = Vec::new();
    each(bytes, |payload, span| {
        let is_kept = match payload {
            Payload::CustomSection(section) => kept.contains(&section.name()),
            Payload::Version { .. }
            | Payload::ComponentImportSection(_)
            | Payload::ComponentExportSection(_) => true,
            _ => false,
        };
        if is_kept {
            outline.extend_from_slice(&bytes[span]);
        }
        Ok(())
    })?;
    Ok(outline)
}

fn each<'a>(
    bytes: &'a [u8],
    mut visit: impl FnMut(Payload<'a>, Range<usize>) -> Result<(), Problem>,
) -> Result<(), Problem> {
    check_header(bytes)?;
    let mut parser = Parser::new(0);
    let mut offset = 0;
    while offset < bytes.len() {
        let start = offset;
        let Chunk::Parsed { consumed, payload } =
            parser.parse(&bytes[offset..], false).map_err(damaged)?
        else {
            return Err(Problem::Truncated);
        };
        offset += consumed;
        match payload {
            Payload::ModuleSection {
                unchecked_range, ..
            }
            | Payload::ComponentSection {
                unchecked_range, ..
            } => {
                offset = offset.saturating_add(unchecked_range.len());
            }
            payload => visit(payload, start..offset)?,
        }
    }
    if offset > bytes.len() {
        Err(Problem::Truncated)
    } else {
        Ok(())
    }
}

fn check_header(bytes: &[u8]) -> Result<(), Problem> {
    if bytes.is_empty() {
        Err(Problem::Empty)
    } else if Parser::is_core_wasm(bytes) {
        Err(Problem::CoreModule)
    } else if bytes.starts_with(MAGIC) || MAGIC.starts_with(bytes) {
        Ok(())
    } else if str::from_utf8(bytes).is_ok_and(|text| !text.contains('\0')) {
        Err(Problem::Text)
    } else {
        Err(Problem::NotWasm)
    }
}

fn damaged(error: BinaryReaderError) -> Problem {
    Problem::Damaged(error.to_string())
}
