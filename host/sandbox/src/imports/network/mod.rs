//! `wasi:sockets`, and `vivarium:connections`, which adds what the wrapping runtimes need beside it.
//!
//! A guest may open TCP connections and look up names, under its permit. It may not listen or use
//! UDP. No connection outlives the call that opened it.

mod connections;
mod lookup;
mod pipe;
mod problem;
mod tcp;
mod tls;

use std::{
    any::Any,
    collections::VecDeque,
    net::IpAddr,
    sync::{Arc, Weak},
};

use vivarium_egress::Error;
use wasmtime::{
    StoreContextMut,
    component::{Linker, LinkerInstance, Resource, ResourceType},
};
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode;

use self::{
    pipe::Pipe,
    problem::{LastProblem, Problem},
};
use super::http::Sender;
use crate::guest::Guest;

/// An instance remembers the names of this many addresses.
const MAX_RESOLVED: usize = 256;

type Store<'a> = StoreContextMut<'a, Guest>;
/// What a function of `wasi:sockets` returns.
type Outcome<T> = wasmtime::Result<(Result<T, ErrorCode>,)>;

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    tcp::link(linker)?;
    lookup::link(linker)?;
    linker.allow_shadowing(false);
    connections::link(linker)
}

/// Has a resource stand for a value in the instance's table.
fn define<T: Any>(instance: &mut LinkerInstance<Guest>, name: &str) -> wasmtime::Result<()> {
    instance.resource(name, ResourceType::host::<T>(), |mut store, rep| {
        store.data_mut().table.delete(Resource::<T>::new_own(rep))?;
        Ok(())
    })
}

/// One instance's connections.
#[derive(Default)]
pub(crate) struct Network {
    pipes: Vec<Weak<Pipe>>,
    /// The names that gave each address, newest first. A guest connects to an address, and a rule
    /// may have only its name.
    resolved: VecDeque<(IpAddr, String)>,
    /// Why `wasi:sockets` last failed.
    problem: LastProblem,
}

impl Network {
    fn open_pipe(&mut self, sender: &Sender, problem: LastProblem) -> Arc<Pipe> {
        let pipe = Pipe::new(sender.clone(), problem);
        self.pipes.retain(|pipe| pipe.strong_count() > 0);
        self.pipes.push(Arc::downgrade(&pipe));
        pipe
    }

    fn remember(&mut self, address: IpAddr, name: String) {
        let entry = (address, name);
        self.resolved.retain(|known| *known != entry);
        self.resolved.truncate(MAX_RESOLVED - 1);
        self.resolved.push_front(entry);
    }

    fn names_of(&self, address: IpAddr) -> impl Iterator<Item = &str> {
        let entries = self.resolved.iter();
        entries
            .filter(move |(known, _)| *known == address)
            .map(|(_, name)| name.as_str())
    }

    /// Keeps the text of a failure for the guest to ask for, and returns its code.
    fn fail(&self, problem: Problem) -> ErrorCode {
        let code = problem.code();
        self.problem.set(problem);
        code
    }

    /// Resets every connection.
    pub fn end_call(&mut self) {
        for pipe in self.pipes.drain(..).filter_map(|pipe| pipe.upgrade()) {
            pipe.abort();
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.end_call();
    }
}

/// Reports a failure of `wasi:sockets`, and gives the guest its code.
fn refuse<T>(guest: &mut Guest, error: impl Into<Error>) -> Outcome<T> {
    let problem = Problem::reported(&guest.sender(), &error.into());
    Ok((Err(guest.network.fail(problem)),))
}

/// Tells the operator of placeholders that are about to leave on a raw connection. Returns whether
/// there are any.
fn note_placeholders(sender: &Sender, bytes: &[u8]) -> bool {
    let names = sender.context.secrets().placeholders_in(bytes);
    for name in &names {
        sender.note(&sender.permit.unswapped(name).into());
    }
    !names.is_empty()
}
