//! QuickJS with Node's built-in modules, as a `wasi:cli` command that runs the JavaScript attached
//! to its plugin file.
//!
//! This stands where wasm-rquickjs would generate a crate root. `skeleton` is a link to that
//! crate's template.

#[rustfmt::skip]
#[allow(unused)]
#[path = "skeleton/builtin/mod.rs"]
mod builtin;
#[rustfmt::skip]
#[allow(unused)]
#[path = "skeleton/internal/mod.rs"]
mod internal;
mod modules;
#[rustfmt::skip]
#[allow(unused)]
#[path = "skeleton/wrappers.rs"]
mod wrappers;

static JS_EXPORT_MODULE_NAME: &str = "vivarium-boot";
static JS_ADDITIONAL_MODULES: &[(&str, fn() -> String)] = &[];

fn js_export_module() -> &'static str {
    include_str!("boot.js")
}

fn main() {
    internal::async_exported_function(internal::call_js_export::<_, ()>("vivarium", &["run"], ()));
}
