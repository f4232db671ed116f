//! QuickJS with Node's built-in modules.
//!
//! This stands where wasm-rquickjs would generate a crate root. `src` is a link to that crate's
//! template.

#[rustfmt::skip]
#[path = "src/builtin/mod.rs"]
mod builtin;
#[rustfmt::skip]
#[path = "src/internal/mod.rs"]
mod internal;
#[rustfmt::skip]
#[path = "src/wrappers.rs"]
mod wrappers;

use std::sync::OnceLock;

use rquickjs::loader::{BuiltinLoader, BuiltinResolver, ModuleLoader};

/// What is added to the skeleton. A module here hides the skeleton's of the same name.
pub struct Additions {
    pub resolver: fn(BuiltinResolver) -> BuiltinResolver,
    pub loader: fn() -> (ModuleLoader, BuiltinLoader),
    /// The source of the first module, which exports `run`.
    pub main: &'static str,
}

static ADDITIONS: OnceLock<Additions> = OnceLock::new();
static JS_EXPORT_MODULE_NAME: &str = "vivarium-boot";
static JS_ADDITIONAL_MODULES: &[(&str, fn() -> String)] = &[];

fn additions() -> &'static Additions {
    ADDITIONS.get().expect("`boot` comes first")
}

fn js_export_module() -> &'static str {
    additions().main
}

mod modules {
    use super::{BuiltinLoader, BuiltinResolver, ModuleLoader, additions};

    pub fn add_native_module_resolvers(resolver: BuiltinResolver) -> BuiltinResolver {
        (additions().resolver)(resolver)
    }

    pub fn module_loader() -> (ModuleLoader, BuiltinLoader) {
        (additions().loader)()
    }
}

/// Evaluates the first module, and leaves the memory fit for a snapshot.
pub fn boot(additions: Additions) {
    ADDITIONS.get_or_init(|| additions);
    internal::wizer_initialize();
}

/// Takes up a snapshot with fresh randomness, arguments and variables, and calls `run`.
pub fn run() {
    internal::async_exported_function(internal::call_js_export::<_, ()>("vivarium", &["run"], ()));
}
