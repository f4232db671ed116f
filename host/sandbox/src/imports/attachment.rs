//! `vivarium:attachment`: data that travels in the plugin file. It is the plugin's own, so reading
//! it needs no permit.

use wasmtime::{StoreContextMut, component::Linker};

use crate::guest::Guest;

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let read = |store: StoreContextMut<'_, Guest>, (): ()| {
        Ok((store.data().attachment.read(0, usize::MAX)?,))
    };
    linker
        .instance("vivarium:attachment/contents@1.0.0")?
        .func_wrap("read", read)?;
    let read_part = |store: StoreContextMut<'_, Guest>, (start, length): (u32, u32)| {
        let attachment = &store.data().attachment;
        Ok((attachment.read(start as usize, length as usize)?,))
    };
    linker
        .instance("vivarium:attachment/parts@1.0.0")?
        .func_wrap("read", read_part)
}
