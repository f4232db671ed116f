//! `wasi:sockets/tcp`. A socket is only a record until it connects, which it does through
//! [`vivarium_egress`].

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use futures_util::FutureExt as _;
use vivarium_egress::{Error, NetworkFault, RawRequest, Reserved, SOCKET_BUFFER_BYTES};
use vivarium_policy::{Destination, Scheme};
use vivarium_store::Scope;
use wasmtime::component::{Lift, Linker, LinkerInstance, Lower, Resource};
use wasmtime_wasi::{
    p2::{
        DynInputStream, DynOutputStream, Network, Pollable, UdpSocket,
        bindings::sockets::{
            network::{ErrorCode, IpAddressFamily, IpSocketAddress},
            tcp::ShutdownType,
        },
        subscribe,
    },
    runtime::AbortOnDropJoinHandle,
};

use super::{
    Outcome, Store, define,
    pipe::{Pipe, Streams},
    problem::Problem,
    refuse,
};
use crate::{
    Failure,
    guest::Guest,
    imports::http::{Sender, VERSION},
};

const SECOND: u64 = 1_000_000_000;

type This = Resource<Socket>;
type Accepted = (This, Resource<DynInputStream>, Resource<DynOutputStream>);
/// The local address of a connection that has been made.
type Dialled = Result<SocketAddr, Problem>;

struct Socket {
    family: IpAddressFamily,
    /// The connection and its remote address, from `start-connect` on.
    peer: Option<(Arc<Pipe>, SocketAddr)>,
    stage: Stage,
}

enum Stage {
    New,
    Dialling(AbortOnDropJoinHandle<Option<Dialled>>),
    /// The guest has yet to call `finish-connect`.
    Dialled(Dialled),
    Connected(SocketAddr),
    Closed,
}

#[wasmtime_wasi::async_trait]
impl Pollable for Socket {
    async fn ready(&mut self) {
        if let Stage::Dialling(task) = &mut self.stage {
            let dialled = task.await.unwrap_or_else(|| Err(Problem::call_ended()));
            self.stage = Stage::Dialled(dialled);
        }
    }
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker
        .instance(&format!("wasi:sockets/udp-create-socket@{VERSION}"))?
        .func_wrap("create-udp-socket", |store, _: (IpAddressFamily,)| {
            never::<Resource<UdpSocket>>(store, "open a UDP socket")
        })?;
    linker
        .instance(&format!("wasi:sockets/tcp-create-socket@{VERSION}"))?
        .func_wrap("create-tcp-socket", create)?;
    let tcp = &mut linker.instance(&format!("wasi:sockets/tcp@{VERSION}"))?;
    define::<Socket>(tcp, "tcp-socket")?;
    tcp.func_wrap(&method("start-connect"), start_connect)?;
    tcp.func_wrap(&method("finish-connect"), finish_connect)?;
    tcp.func_wrap(&method("shutdown"), shut_down)?;
    tcp.func_wrap(&method("subscribe"), |mut store, (this,): (This,)| {
        Ok((subscribe(&mut store.data_mut().table, this)?,))
    })?;
    tcp.func_wrap(&method("address-family"), |store, (this,): (This,)| {
        Ok((store.data().table.get(&this)?.family,))
    })?;
    tcp.func_wrap(&method("local-address"), |store, (this,): (This,)| {
        let ends = store.data().table.get(&this)?.connected();
        Ok((ends.map(|(_, local, _)| IpSocketAddress::from(local)),))
    })?;
    tcp.func_wrap(&method("remote-address"), |store, (this,): (This,)| {
        let ends = store.data().table.get(&this)?.connected();
        Ok((ends.map(|(_, _, remote)| IpSocketAddress::from(remote)),))
    })?;
    link_listening(tcp)?;
    link_options(tcp)
}

fn method(name: &str) -> String {
    format!("[method]tcp-socket.{name}")
}

fn never<T>(mut store: Store, action: &str) -> Outcome<T> {
    let guest = store.data_mut();
    let reason = "No policy allows that. A plugin may only connect out, where --net allows";
    let denial = guest.call().permit.deny(action.into(), reason, None);
    refuse(guest, denial)
}

fn link_listening(tcp: &mut LinkerInstance<Guest>) -> wasmtime::Result<()> {
    const ACTION: &str = "listen on a port";
    tcp.func_wrap(
        &method("start-bind"),
        |store, _: (This, Resource<Network>, IpSocketAddress)| never::<()>(store, ACTION),
    )?;
    tcp.func_wrap(&method("start-listen"), |store, _: (This,)| {
        never::<()>(store, ACTION)
    })?;
    for name in ["finish-bind", "finish-listen"] {
        tcp.func_wrap(&method(name), |_, _: (This,)| -> Outcome<()> {
            Ok((Err(ErrorCode::NotInProgress),))
        })?;
    }
    tcp.func_wrap(&method("accept"), |_, _: (This,)| -> Outcome<Accepted> {
        Ok((Err(ErrorCode::InvalidState),))
    })?;
    tcp.func_wrap(&method("is-listening"), |_, _: (This,)| Ok((false,)))?;
    tcp.func_wrap(
        &method("set-listen-backlog-size"),
        |_, _: (This, u64)| -> Outcome<()> { Ok((Err(ErrorCode::NotSupported),)) },
    )
}

/// WASI lets a host clamp what a guest sets, and this one clamps each option to one value. The
/// keep-alive's times are Linux's defaults.
fn link_options(tcp: &mut LinkerInstance<Guest>) -> wasmtime::Result<()> {
    fn fixed<T: Copy + Lift + Lower + Send + Sync + 'static>(
        tcp: &mut LinkerInstance<Guest>,
        name: &str,
        value: T,
    ) -> wasmtime::Result<()> {
        tcp.func_wrap(&method(name), move |_, _: (This,)| -> Outcome<T> {
            Ok((Ok(value),))
        })?;
        let setter = method(&format!("set-{name}"));
        tcp.func_wrap(&setter, |_, _: (This, T)| -> Outcome<()> { Ok((Ok(()),)) })
    }
    fixed(tcp, "keep-alive-enabled", true)?;
    fixed(tcp, "keep-alive-idle-time", 7200 * SECOND)?;
    fixed(tcp, "keep-alive-interval", 75 * SECOND)?;
    fixed(tcp, "keep-alive-count", 9u32)?;
    fixed(tcp, "hop-limit", 64u8)?;
    fixed(tcp, "receive-buffer-size", u64::from(SOCKET_BUFFER_BYTES))?;
    fixed(tcp, "send-buffer-size", u64::from(SOCKET_BUFFER_BYTES))
}

impl Socket {
    /// The connection, with its local and its remote address.
    fn connected(&self) -> Result<(&Pipe, SocketAddr, SocketAddr), ErrorCode> {
        match (&self.stage, &self.peer) {
            (Stage::Connected(local), Some((pipe, remote))) => Ok((pipe, *local, *remote)),
            _ => Err(ErrorCode::InvalidState),
        }
    }
}

fn create(mut store: Store, (family,): (IpAddressFamily,)) -> Outcome<This> {
    let socket = Socket {
        family,
        peer: None,
        stage: Stage::New,
    };
    Ok((Ok(store.data_mut().table.push(socket)?),))
}

/// What the guest means by an address: whichever of its names a rule has, or else the address
/// itself. If no rule has either, it is the latest name, for the denial to quote.
fn destination_of(guest: &mut Guest, remote: SocketAddr) -> Option<Destination> {
    let permit = guest.call().permit.clone();
    let literal = remote.ip().to_string();
    let hosts = guest.network.names_of(remote.ip()).chain([&*literal]);
    let meant: Vec<_> = hosts
        .filter_map(|host| Destination::new(Scheme::Raw, host, remote.port()).ok())
        .collect();
    let allowed = meant.iter().find(|meant| permit.has_rule_for(meant));
    allowed.or(meant.first()).cloned()
}

fn start_connect(
    mut store: Store,
    (this, _, remote): (This, Resource<Network>, IpSocketAddress),
) -> Outcome<()> {
    let guest = store.data_mut();
    let remote = SocketAddr::from(remote);
    let socket = guest.table.get_mut(&this)?;
    match socket.stage {
        Stage::New => socket.stage = Stage::Closed,
        Stage::Dialling(_) | Stage::Dialled(_) => {
            return Ok((Err(ErrorCode::ConcurrencyConflict),));
        }
        Stage::Connected(_) | Stage::Closed => return Ok((Err(ErrorCode::InvalidState),)),
    }
    let is_of_family = remote.is_ipv4() == matches!(socket.family, IpAddressFamily::Ipv4);
    let Some(destination) = destination_of(guest, remote).filter(|_| is_of_family) else {
        let message = format!("This socket cannot connect to {remote}");
        return refuse(guest, Error::InvalidUrl(message));
    };
    let sender = guest.sender();
    let egress = &sender.context.egress;
    let request = match egress.prepare_raw(&sender.permit, destination.clone(), remote.ip()) {
        Ok(request) => request,
        Err(error) => return refuse(guest, error),
    };
    guest.begin_effect()?;
    let problem = guest.network.problem.clone();
    let pipe = guest.network.open_pipe(&sender, problem);
    let dial = Dial {
        sender: sender.clone(),
        scope: guest.call().scope.clone(),
        pipe: pipe.clone(),
        destination,
        address: remote.ip(),
    };
    let task = sender.spawn(async move {
        let dialled = dial.run(request).await;
        dialled.map_err(|error| Problem::reported(&dial.sender, &error))
    });
    let socket = guest.table.get_mut(&this)?;
    (socket.peer, socket.stage) = (Some((pipe, remote)), Stage::Dialling(task));
    Ok((Ok(()),))
}

struct Dial {
    sender: Sender,
    scope: Scope,
    pipe: Arc<Pipe>,
    destination: Destination,
    address: IpAddr,
}

impl Dial {
    async fn run(&self, request: RawRequest) -> Result<SocketAddr, Error> {
        let Sender {
            context,
            permit,
            agent,
            ..
        } = &self.sender;
        let endpoints = self.scope.endpoints().await.map_err(|error| {
            let cause = Failure::from(error).message;
            Error::Network {
                fault: NetworkFault::Unreachable,
                message: format!("The host cannot check {}: {cause}", self.destination),
            }
        })?;
        let reserved = Vec::from_iter(endpoints.into_iter().map(|endpoint| Reserved {
            host: endpoint.host,
            port: endpoint.port,
        }));
        let egress = &context.egress;
        let connection = egress.connect_raw(permit, request, &reserved).await?;
        let actor = context.actor(agent.as_deref());
        let (subject, detail) = (self.destination.to_string(), self.address.to_string());
        let journal = context.journal();
        journal.audit(actor, "connection", &subject, &detail, None);
        // A driver hashes a password before it sends it, so its placeholder is never seen to leave.
        for name in permit.unsendable_secrets() {
            self.sender.note(&permit.unswapped(name).into());
        }
        let local_address = connection.local_address;
        self.pipe.attach(connection);
        Ok(local_address)
    }
}

fn finish_connect(mut store: Store, (this,): (This,)) -> Outcome<Streams> {
    let guest = store.data_mut();
    let socket = guest.table.get_mut(&this)?;
    if socket.ready().now_or_never().is_none() {
        return Ok((Err(ErrorCode::WouldBlock),));
    }
    let (Stage::Dialled(dialled), Some((pipe, _))) = (&socket.stage, &socket.peer) else {
        return Ok((Err(ErrorCode::NotInProgress),));
    };
    let pipe = pipe.clone();
    match dialled.clone() {
        Ok(local_address) => {
            socket.stage = Stage::Connected(local_address);
            Ok((Ok(pipe.streams(&mut guest.table, true)?),))
        }
        Err(problem) => {
            socket.stage = Stage::Closed;
            Ok((Err(guest.network.fail(problem)),))
        }
    }
}

fn shut_down(store: Store, (this, which): (This, ShutdownType)) -> Outcome<()> {
    let connected = store.data().table.get(&this)?.connected();
    Ok((connected.map(|(pipe, ..)| {
        if !matches!(which, ShutdownType::Send) {
            pipe.close_input();
        }
        if !matches!(which, ShutdownType::Receive) {
            pipe.close_output();
        }
    }),))
}
