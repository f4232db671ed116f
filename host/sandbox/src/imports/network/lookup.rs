//! `wasi:sockets/ip-name-lookup`, for the names that a rule has.

use std::{net::IpAddr, vec};

use futures_util::FutureExt as _;
use url::Host;
use vivarium_egress::Error;
use vivarium_policy::parse_host;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::{
    p2::{
        Network, Pollable,
        bindings::sockets::network::{ErrorCode, IpAddress},
        subscribe,
    },
    runtime::AbortOnDropJoinHandle,
};

use super::{Outcome, Store, define, problem::Problem, refuse};
use crate::{guest::Guest, imports::http::VERSION};

/// DNS has no longer name (RFC 1035 §2.3.4).
pub(super) const MAX_NAME_BYTES: usize = 255;

type Found = Result<vec::IntoIter<IpAddr>, Problem>;

struct Lookup {
    /// An IP address that was given in place of a name has none.
    name: Option<String>,
    task: Option<AbortOnDropJoinHandle<Option<Found>>>,
    found: Found,
}

#[wasmtime_wasi::async_trait]
impl Pollable for Lookup {
    async fn ready(&mut self) {
        if let Some(task) = &mut self.task {
            self.found = task.await.unwrap_or_else(|| Err(Problem::call_ended()));
            self.task = None;
        }
    }
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let mut lookup = linker.instance(&format!("wasi:sockets/ip-name-lookup@{VERSION}"))?;
    define::<Lookup>(&mut lookup, "resolve-address-stream")?;
    lookup.func_wrap("resolve-addresses", start)?;
    lookup.func_wrap("[method]resolve-address-stream.resolve-next-address", next)?;
    lookup.func_wrap(
        "[method]resolve-address-stream.subscribe",
        |mut store: Store, (this,): (Resource<Lookup>,)| {
            Ok((subscribe(&mut store.data_mut().table, this)?,))
        },
    )
}

pub(super) fn not_a_host(text: &str) -> Error {
    Error::InvalidUrl(format!("{text:.200} is not a host's name or address"))
}

fn start(mut store: Store, (_, text): (Resource<Network>, String)) -> Outcome<Resource<Lookup>> {
    let guest = store.data_mut();
    let mut lookup = Lookup {
        name: None,
        task: None,
        found: Ok(Vec::new().into_iter()),
    };
    let host = (text.len() <= MAX_NAME_BYTES).then(|| parse_host(&text));
    match host {
        Some(Ok(Host::Ipv4(address))) => lookup.found = Ok(vec![address.into()].into_iter()),
        Some(Ok(Host::Ipv6(address))) => lookup.found = Ok(vec![address.into()].into_iter()),
        Some(Ok(Host::Domain(name))) => {
            if let Err(denial) = guest.call().permit.require_lookup(&name) {
                return refuse(guest, denial);
            }
            lookup.name = Some(name.clone());
            let sender = guest.sender();
            lookup.task = Some(sender.clone().spawn(async move {
                match sender.context.egress.look_up(&sender.permit, &name).await {
                    Ok(addresses) => Ok(addresses.into_iter()),
                    Err(error) => Err(Problem::reported(&sender, &error)),
                }
            }));
        }
        _ => return refuse(guest, not_a_host(&text)),
    }
    Ok((Ok(guest.table.push(lookup)?),))
}

fn next(mut store: Store, (this,): (Resource<Lookup>,)) -> Outcome<Option<IpAddress>> {
    let guest = store.data_mut();
    let lookup = guest.table.get_mut(&this)?;
    if lookup.ready().now_or_never().is_none() {
        return Ok((Err(ErrorCode::WouldBlock),));
    }
    let address = match &mut lookup.found {
        Ok(addresses) => addresses.next(),
        Err(problem) => return Ok((Err(guest.network.fail(problem.clone())),)),
    };
    if let (Some(address), Some(name)) = (address, &lookup.name) {
        guest.network.remember(address, name.clone());
    }
    Ok((Ok(address.map(Into::into)),))
}
