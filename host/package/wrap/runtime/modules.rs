//! `vivarium:host`: the little that the launcher cannot do in JavaScript.

use rquickjs::loader::{BuiltinResolver, ModuleLoader};

const NAME: &str = "vivarium:host";

pub fn add_native_module_resolvers(resolver: BuiltinResolver) -> BuiltinResolver {
    resolver.with_module(NAME)
}

pub fn module_loader() -> ModuleLoader {
    ModuleLoader::default().with_module(NAME, js_host)
}

#[link(wasm_import_module = "vivarium:attachment/contents@1.0.0")]
unsafe extern "C" {
    #[link_name = "read"]
    fn read_attachment(list: &mut [usize; 2]);
}

fn copy(array: &rquickjs::TypedArray<'_, u8>) -> Vec<u8> {
    // SAFETY: no JavaScript runs while the bytes are borrowed.
    unsafe { array.as_bytes() }.unwrap_or_default().to_vec()
}

#[rquickjs::module]
pub mod host {
    use std::io::Write as _;

    use rquickjs::{Ctx, Result, TypedArray, Value, context::EvalOptions};

    #[rquickjs::function]
    pub fn attachment<'js>(ctx: Ctx<'js>) -> Result<TypedArray<'js, u8>> {
        let mut list = [0; 2];
        // SAFETY: by the canonical ABI, the host fills in the address and length of bytes that it
        // got from our allocator.
        let bytes = unsafe {
            super::read_attachment(&mut list);
            Vec::from_raw_parts(list[0] as *mut u8, list[1], list[1])
        };
        TypedArray::new(ctx, bytes)
    }

    /// Runs UTF-8 source as a script. The skeleton's module loader would take seconds to scan a
    /// large one.
    #[rquickjs::function]
    pub fn evaluate<'js>(
        ctx: Ctx<'js>,
        name: String,
        source: TypedArray<'js, u8>,
    ) -> Result<Value<'js>> {
        let mut options = EvalOptions::default();
        options.filename = Some(name);
        ctx.eval_with_options(super::copy(&source), options)
    }

    /// The next bytes of standard input, or none at its end.
    #[rquickjs::function]
    pub async fn read_input<'js>(ctx: Ctx<'js>) -> Result<TypedArray<'js, u8>> {
        let input = wstd::io::stdin().into_inner();
        let mut bytes = vec![0; 64 << 10];
        let read = input.read(&mut bytes).await?;
        TypedArray::new_copy(ctx, &bytes[..read])
    }

    #[rquickjs::function]
    pub fn write_output<'js>(bytes: TypedArray<'js, u8>) -> Result<()> {
        let mut output = std::io::stdout();
        output.write_all(&super::copy(&bytes))?;
        Ok(output.flush()?)
    }

    /// The paths of the folders that the host gives.
    #[rquickjs::function]
    pub fn folders() -> Vec<String> {
        wasip2::filesystem::preopens::get_directories()
            .into_iter()
            .map(|(_, path)| path)
            .collect()
    }

    #[rquickjs::function]
    pub fn exit(code: i32) {
        std::process::exit(code)
    }
}
