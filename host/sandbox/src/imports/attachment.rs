//! `vivarium:attachment`: data that travels in the plugin file. It is the plugin's own, so reading
//! it needs no permit.

use wasmtime::{StoreContextMut, component::Linker};

use crate::guest::Guest;

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let read = |store: StoreContextMut<'_, Guest>, (): ()| Ok((store.data().attachment.clone(),));
    linker
        .instance("vivarium:attachment/contents@1.0.0")?
        .func_wrap("read", read)?;
    let read_part = |store: StoreContextMut<'_, Guest>, (start, length): (u32, u32)| {
        let whole = &store.data().attachment;
        let rest = whole.get(start as usize..).unwrap_or_default();
        Ok((rest[..rest.len().min(length as usize)].to_vec(),))
    };
    linker
        .instance("vivarium:attachment/parts@1.0.0")?
        .func_wrap("read", read_part)
}
