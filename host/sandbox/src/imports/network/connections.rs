//! `vivarium:connections`, which `host/package/wrap/wit/connections.wit` describes.

use std::sync::Arc;

use vivarium_egress::{Error, WebConnection};
use vivarium_policy::{Destination, Permit, Scheme};
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::{
    p2::{DynInputStream, DynOutputStream},
    runtime::AbortOnDropJoinHandle,
};

use super::{
    Store, define,
    lookup::{MAX_NAME_BYTES, not_a_host},
    pipe::CHUNK_BYTES,
    problem::{LastProblem, Problem},
    tls,
};
use crate::guest::Guest;

/// A `web` has a buffer each way in the guest's streams, between them and hyper, and in hyper.
const WEB_BYTES: usize = 6 * CHUNK_BYTES;

/// What a function of this interface returns.
pub(super) type Answer<T> = wasmtime::Result<(Result<T, Problem>,)>;
type Opened = (
    Resource<Web>,
    Resource<DynInputStream>,
    Resource<DynOutputStream>,
);

struct Web {
    problem: LastProblem,
    _server: AbortOnDropJoinHandle<Option<()>>,
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let connections = &mut linker.instance("vivarium:connections/connections@1.0.0")?;
    connections.func_wrap("is-tcp", |mut store, (host, port): (String, u16)| {
        let permit = &store.data_mut().call().permit;
        // A server that a secret goes to can be reached only by HTTP, however wide a rule is.
        let is_open = |raw: Destination| {
            permit.has_rule_for(&raw) && permit.require_no_secret_at(&raw, None).is_ok()
        };
        Ok((destination(Scheme::Raw, &host, port).is_ok_and(is_open),))
    })?;
    connections.func_wrap("require-tcp", |mut store, (host, port): (String, u16)| {
        let checked = require_tcp(&store.data_mut().call().permit, &host, port);
        answer(store.data_mut(), checked)
    })?;
    connections.func_wrap("take-socket-failure", |store, (): ()| {
        Ok((store.data().network.problem.take(),))
    })?;
    define::<Web>(connections, "web")?;
    connections.func_wrap("open-web", open_web)?;
    connections.func_wrap("[method]web.failure", |store, (web,): (Resource<Web>,)| {
        Ok((store.data().table.get(&web)?.problem.get(),))
    })?;
    tls::link(connections)
}

pub(super) fn answer<T>(guest: &mut Guest, outcome: Result<T, Error>) -> Answer<T> {
    Ok((outcome.map_err(|error| Problem::reported(&guest.sender(), &error)),))
}

fn destination(scheme: Scheme, host: &str, port: u16) -> Result<Destination, Error> {
    if host.len() > MAX_NAME_BYTES {
        return Err(not_a_host(host));
    }
    Destination::new(scheme, host, port).map_err(|_| not_a_host(&format!("{host}:{port}")))
}

fn require_tcp(permit: &Permit, host: &str, port: u16) -> Result<(), Error> {
    let raw = destination(Scheme::Raw, host, port)?;
    permit.require_destination(&raw)?;
    Ok(permit.require_no_secret_at(&raw, None)?)
}

fn open_web(mut store: Store, (host, port, secure): (String, u16, bool)) -> Answer<Opened> {
    let guest = store.data_mut();
    let scheme = if secure { Scheme::Https } else { Scheme::Http };
    let prepared = destination(scheme, &host, port)
        .and_then(|destination| Ok((destination, guest.context.account.reserve(WEB_BYTES)?)));
    let (destination, memory) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return answer(guest, Err(error)),
    };
    // The methods of its requests are read in another task, too late to hold the call back.
    guest.begin_effect()?;
    let (sender, problem) = (guest.sender(), LastProblem::default());
    let (near, far) = tokio::io::duplex(CHUNK_BYTES);
    let pipe = guest.network.open_pipe(&sender, problem.clone());
    pipe.attach(near);
    let (reporting, failed) = (sender.clone(), problem.clone());
    let server = sender.clone().spawn(async move {
        let _memory = memory;
        let connection = WebConnection {
            client: &sender.context.egress,
            permit: &sender.permit,
            destination: &destination,
            fail: Arc::new(move |error| failed.set(Problem::reported(&reporting, error))),
            warn: sender.reporter(),
        };
        connection.serve(far).await;
    });
    let web = guest.table.push(Web {
        problem,
        _server: server,
    })?;
    let (input, output) = pipe.streams(&mut guest.table, false)?;
    Ok((Ok((web, input, output)),))
}
