//! `vivarium:attachment`: data that travels in the plugin file. It is the plugin's own, so reading
//! it needs no permit.

use bytes::Bytes;
use vivarium_policy::Limit;
use vivarium_quota::Held;
use wasmtime::{StoreContextMut, component::Linker};

use crate::guest::Guest;

/// Bytes that count towards the tenant's `memory` until the guest has its own copy.
struct Part {
    bytes: Vec<u8>,
    _held: Held,
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let whole = |store: StoreContextMut<'_, Guest>, (): ()| read(store.data(), 0, usize::MAX);
    linker
        .instance("vivarium:attachment/contents@1.0.0")?
        .func_wrap("read", whole)?;
    let part = |store: StoreContextMut<'_, Guest>, (start, length): (u32, u32)| {
        read(store.data(), start as usize, length as usize)
    };
    linker
        .instance("vivarium:attachment/parts@1.0.0")?
        .func_wrap("read", part)
}

fn read(guest: &Guest, start: usize, length: usize) -> wasmtime::Result<(Bytes,)> {
    let (attachment, context) = (&guest.attachment, &guest.context);
    let length = length.min(attachment.size().saturating_sub(start));
    if length > context.limits.size(Limit::Memory) {
        return Err(context.limits.reached(Limit::Memory).into());
    }
    let part = Part {
        _held: context.account.reserve(length)?,
        bytes: attachment.read(start, length)?,
    };
    Ok((Bytes::from_owner(part),))
}
