//! A plugin that keeps the compiler busy.

use wasm_encoder::{
    CodeSection, ComponentSection, Function, FunctionSection, Module, ModuleSection, TypeSection,
    ValType,
};

use super::plugin;

/// `echo` with a large module nested in it, which is never run but takes seconds to compile.
pub fn slow_to_compile() -> Vec<u8> {
    let mut types = TypeSection::new();
    types
        .ty()
        .function([ValType::I32, ValType::I32], [ValType::I32]);
    let mut body = Function::new([]);
    body.instructions().local_get(0);
    for step in 0..200 {
        body.instructions()
            .local_get(1)
            .i32_div_u()
            .i32_const(step)
            .i32_add();
    }
    body.instructions().end();
    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    for _ in 0..1000 {
        functions.function(0);
        code.function(&body);
    }
    let mut module = Module::new();
    module.section(&types).section(&functions).section(&code);

    let mut component = std::fs::read(plugin("echo")).unwrap();
    ModuleSection(&module).append_to_component(&mut component);
    component
}
