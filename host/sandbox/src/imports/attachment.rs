//! `vivarium:attachment`: data that travels in the plugin file. It is the plugin's own, so reading
//! it needs no permit.

use wasmtime::{StoreContextMut, component::Linker};

use crate::guest::Guest;

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let read = |store: StoreContextMut<'_, Guest>, (): ()| Ok((store.data().attachment.clone(),));
    linker
        .instance("vivarium:attachment/contents@1.0.0")?
        .func_wrap("read", read)
}
