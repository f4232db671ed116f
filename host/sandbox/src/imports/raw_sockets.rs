//! `wasi:sockets`, which links and denies: nothing could check where a raw connection's bytes go.

use wasmtime::{
    StoreContextMut,
    component::{Linker, Resource},
};
use wasmtime_wasi::p2::{
    Network, TcpSocket, UdpSocket,
    bindings::sockets::{
        ip_name_lookup::ResolveAddressStream,
        network::{ErrorCode, IpAddressFamily},
    },
};

use super::http::VERSION;
use crate::guest::Guest;

/// Replaces the functions that lead to all the others, so that the denial is explained.
pub(crate) fn shadow(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    linker
        .instance(&format!("wasi:sockets/tcp-create-socket@{VERSION}"))?
        .func_wrap("create-tcp-socket", |store, _: (IpAddressFamily,)| {
            deny::<TcpSocket>(store, "open a TCP socket")
        })?;
    linker
        .instance(&format!("wasi:sockets/udp-create-socket@{VERSION}"))?
        .func_wrap("create-udp-socket", |store, _: (IpAddressFamily,)| {
            deny::<UdpSocket>(store, "open a UDP socket")
        })?;
    linker
        .instance(&format!("wasi:sockets/ip-name-lookup@{VERSION}"))?
        .func_wrap(
            "resolve-addresses",
            |store, (_, name): (Resource<Network>, String)| {
                deny::<ResolveAddressStream>(store, &format!("look up {name:.200} for a socket"))
            },
        )?;
    linker.allow_shadowing(false);
    Ok(())
}

fn deny<T>(
    mut store: StoreContextMut<'_, Guest>,
    action: &str,
) -> wasmtime::Result<(Result<Resource<T>, ErrorCode>,)> {
    let guest = store.data_mut();
    let reason = "No policy opens wasi:sockets; requests through wasi:http reach what --net allows";
    let denial = guest.call().permit.deny(action.into(), reason, None);
    guest.refuse(denial);
    Ok((Err(ErrorCode::AccessDenied),))
}
