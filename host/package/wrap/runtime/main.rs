//! QuickJS with Node's built-in modules, as a `wasi:cli` command that runs the JavaScript attached
//! to its plugin file.
//!
//! `tools/snapshot.mjs` calls [`boot`] once and saves the memory in the component, so `main` finds
//! the built-in modules loaded. Nothing that `boot` runs may keep a handle from the host.

mod attachment;
mod bytecode;
mod collation;
mod connections;
mod files;
mod modules;
mod paths;
mod resources;
mod sqlite;
mod stdio;
mod text;
mod zones;
mod zstd;

#[unsafe(no_mangle)]
extern "C" fn boot() {
    skeleton::boot(skeleton::Additions {
        resolver: modules::add_native_module_resolvers,
        loader: || (modules::module_loader(), modules::replacements()),
        main: resources::text("boot.js"),
    });
}

fn main() {
    skeleton::run();
}
