//! `vivarium:attachment`: data that travels in the plugin file. It is the plugin's own, so reading
//! it needs no permit.

use vivarium_policy::Limit;
use wasmtime::{StoreContextMut, component::Linker};

use crate::guest::Guest;

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let whole =
        |mut store: StoreContextMut<'_, Guest>, (): ()| read(store.data_mut(), 0, usize::MAX);
    linker
        .instance("vivarium:attachment/contents@1.0.0")?
        .func_wrap("read", whole)?;
    let part = |mut store: StoreContextMut<'_, Guest>, (start, length): (u32, u32)| {
        read(store.data_mut(), start as usize, length as usize)
    };
    linker
        .instance("vivarium:attachment/parts@1.0.0")?
        .func_wrap("read", part)
}

fn read(guest: &mut Guest, start: usize, length: usize) -> wasmtime::Result<(Vec<u8>,)> {
    let (attachment, context) = (&guest.attachment, &guest.context);
    let length = length.min(attachment.size().saturating_sub(start));
    if length > context.limits.size(Limit::Memory) {
        return Err(context.limits.reached(Limit::Memory).into());
    }
    guest.attachment_part = None;
    guest.attachment_part = Some(context.account.reserve(length)?);
    Ok((attachment.read(start, length)?,))
}
