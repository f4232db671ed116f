//! C: wit-bindgen's bindings, the SDK and the project's files, compiled and linked in one command.

use std::{
    fs,
    path::{Path, PathBuf},
};

use wit_bindgen_core::Files;

use super::{Toolchain, reactor};
use crate::{
    Build, Problem, file,
    sdk::{self, Language},
    wasi_cc::{COMPILER, WasiCc},
};

pub(super) const TOOLCHAIN: Toolchain = Toolchain {
    markers: &["src/plugin.c"],
    compile,
};

/// Further arguments for the compiler, one to a line. clangd reads the same file.
const FLAGS_FILE: &str = "compile_flags.txt";
const MAX_FLAGS_BYTES: u64 = 1 << 20;

fn compile(build: &Build) -> Result<PathBuf, Problem> {
    let compiler = WasiCc::find()?;
    sdk::place(Language::C, build.dir)?;
    let (sdk, products) = (build.folder("sdk")?, build.folder("build")?);
    let mut inputs = write_bindings(&products)?;
    find_sources(&sdk, &mut inputs)?;
    find_sources(&build.dir.join("src"), &mut inputs)?;

    build.step("Compiling");
    let module = products.join("module.wasm");
    let mut command = compiler.command();
    // Zig would define NDEBUG. The stack is as large as Rust's.
    command.args([
        "-O2",
        "-UNDEBUG",
        "-mexec-model=reactor",
        "-Wl,-z,stack-size=1048576",
    ]);
    // The stack goes first in memory, so that overflowing it traps. Zig does this unasked, and
    // refuses the flag.
    command.args(matches!(compiler, WasiCc::Clang { .. }).then_some("-Wl,--stack-first"));
    command
        .arg(if build.debug { "-g" } else { "-s" })
        .arg("-I")
        .arg(&sdk)
        .arg("-I")
        .arg(&products);
    // Relative paths keep the author's folder out of the plugin, and out of the compiler's
    // messages.
    command.args(
        inputs
            .iter()
            .map(|input| input.strip_prefix(build.dir).unwrap_or(input)),
    );
    build.run(
        command.args(flags(build.dir)?).arg("-o").arg(&module),
        COMPILER,
    )?;
    reactor::into_component(build, module)
}

/// Writes `wit.h`, and returns the files that go with it.
fn write_bindings(products: &Path) -> Result<Vec<PathBuf>, Problem> {
    let (mut resolve, world) = reactor::world()?;
    let options = wit_bindgen_c::Opts {
        rename_world: Some("wit".into()),
        ..Default::default()
    };
    let mut files = Files::default();
    options
        .build()
        .generate(&mut resolve, world, &mut files)
        .map_err(|error| Problem::Build(format!("cannot generate the C bindings: {error:#}")))?;
    for (name, bytes) in files.iter() {
        file::write(&products.join(name), bytes)?;
    }

    // The author's warnings are not meant for generated code.
    let mut glue =
        String::from("#pragma clang diagnostic ignored \"-Weverything\"\n#include \"wit.c\"\n");
    // The host calls only what `describe` lists, so an export that nobody defines needs only to
    // link.
    let header = files.remove("wit.h").unwrap_or_default();
    for export in String::from_utf8_lossy(&header)
        .lines()
        .filter(|line| line.starts_with("bool exports_"))
    {
        glue += &format!(
            "__attribute__((weak)) {} {{ __builtin_trap(); }}\n",
            export.trim_end_matches(';')
        );
    }
    file::write(&products.join("glue.c"), glue)?;
    Ok(vec![
        products.join("glue.c"),
        products.join("wit_component_type.o"),
    ])
}

/// In name order, which is the order in which tools are listed. Editors keep hidden files beside
/// the real ones.
fn find_sources(dir: &Path, found: &mut Vec<PathBuf>) -> Result<(), Problem> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries
        .map_err(|error| Problem::Build(format!("cannot list {}: {error}", dir.display())))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for path in entries.iter().map(fs::DirEntry::path) {
        if path.is_dir() {
            find_sources(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "c") {
            found.push(path);
        }
    }
    Ok(())
}

fn flags(dir: &Path) -> Result<Vec<String>, Problem> {
    let text = match file::read_text(&dir.join(FLAGS_FILE), MAX_FLAGS_BYTES) {
        Ok(text) => text,
        Err(Problem::Missing) => String::new(),
        Err(problem) => return Err(Problem::Build(format!("{FLAGS_FILE}: {problem}"))),
    };
    let lines = text.lines().map(str::trim);
    Ok(lines
        .filter(|line| !line.is_empty())
        .map(Into::into)
        .collect())
}
