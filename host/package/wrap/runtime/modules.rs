//! The native modules, and `vivarium:host`: the little that the launcher cannot do in JavaScript.

use rquickjs::loader::{BuiltinLoader, BuiltinResolver, ModuleLoader};

use crate::resources;

pub fn add_native_module_resolvers(resolver: BuiltinResolver) -> BuiltinResolver {
    resolver
        .with_module("vivarium:collation")
        .with_module("vivarium:connections")
        .with_module("vivarium:files")
        .with_module("vivarium:host")
        .with_module("vivarium:paths")
        .with_module("vivarium:sqlite")
        .with_module("vivarium:zones")
        .with_module("vivarium:zstd")
}

pub fn module_loader() -> ModuleLoader {
    ModuleLoader::default()
        .with_module("vivarium:collation", crate::collation::js_native)
        .with_module("vivarium:connections", crate::connections::js_connections)
        .with_module("vivarium:files", crate::files::js_native)
        .with_module("vivarium:host", js_host)
        .with_module("vivarium:paths", crate::paths::js_native)
        .with_module("vivarium:sqlite", crate::sqlite::js_native)
        .with_module("vivarium:zones", crate::zones::js_native)
        .with_module("vivarium:zstd", crate::zstd::js_native)
}

/// Our scripts that stand in for modules of the skeleton's.
pub fn replacements() -> BuiltinLoader {
    BuiltinLoader::default()
        .with_module(
            "__wasm_rquickjs_builtin/fs_native",
            resources::text("files.js"),
        )
        .with_module(
            "__wasm_rquickjs_builtin/sync-implementation/node:async_hooks",
            resources::text("contexts.js"),
        )
}

#[rquickjs::module]
pub mod host {
    use std::io::Write as _;

    use rquickjs::{Ctx, Result, TypedArray, Value, context::EvalOptions};

    use crate::text::with_bytes;

    /// A part of the attachment.
    #[rquickjs::function]
    pub fn attached<'js>(ctx: Ctx<'js>, start: u32, length: u32) -> Result<TypedArray<'js, u8>> {
        TypedArray::new(ctx, crate::attachment::read(start, length))
    }

    /// One of the runtime's own scripts or tables.
    #[rquickjs::function]
    pub fn resource<'js>(ctx: Ctx<'js>, name: String) -> Result<Option<TypedArray<'js, u8>>> {
        let found = crate::resources::get(&name);
        found.map(|all| TypedArray::new_copy(ctx, all)).transpose()
    }

    /// Runs a script, from bytecode or UTF-8 source. The skeleton's module loader would take
    /// seconds to scan a large one.
    #[rquickjs::function]
    pub fn evaluate<'js>(
        ctx: Ctx<'js>,
        name: String,
        source: TypedArray<'js, u8>,
    ) -> Result<Value<'js>> {
        // SAFETY: `run` has finished with the bytes before it runs any JavaScript.
        if let Some(ran) = crate::bytecode::run(&ctx, unsafe { crate::text::contents(&source) }) {
            return ran;
        }
        let mut options = EvalOptions::default();
        options.filename = Some(name);
        options.strict = false;
        // SAFETY: copying runs no JavaScript.
        let source = unsafe { crate::text::contents(&source) }.to_vec();
        ctx.eval_with_options(source, options)
    }

    /// The next bytes of standard input, or none at its end.
    #[rquickjs::function]
    pub async fn read_input<'js>(ctx: Ctx<'js>) -> Result<TypedArray<'js, u8>> {
        TypedArray::new_copy(ctx, crate::stdio::read().await)
    }

    #[rquickjs::function]
    pub fn write_output(data: Value<'_>) -> Result<()> {
        with_bytes(data, crate::stdio::write)
    }

    /// Settles once the reactions of all settled promises have run, without asking the host.
    #[rquickjs::function]
    pub async fn after_jobs() {}

    /// Blocks the whole instance until standard input has something, and gives no bytes at its end.
    #[rquickjs::function]
    pub fn wait_for_input<'js>(ctx: Ctx<'js>, most: u32) -> Result<TypedArray<'js, u8>> {
        let input = wasip2::cli::stdin::get_stdin();
        TypedArray::new(ctx, input.blocking_read(most.into()).unwrap_or_default())
    }

    #[rquickjs::function]
    pub fn write_log(data: Value<'_>) -> Result<()> {
        with_bytes(data, |bytes| std::io::stderr().write_all(bytes))
    }

    /// Runs the reactions of settled promises, and says whether there were any.
    #[rquickjs::function]
    pub fn run_jobs(ctx: Ctx<'_>) -> bool {
        std::iter::from_fn(|| ctx.execute_pending_job().then_some(())).count() > 0
    }

    /// Blocks the whole instance.
    #[rquickjs::function]
    pub fn sleep(milliseconds: f64) {
        wasip2::clocks::monotonic_clock::subscribe_duration((milliseconds * 1e6) as u64).block();
    }

    #[rquickjs::function]
    pub fn exit(code: i32) {
        std::process::exit(code)
    }
}
