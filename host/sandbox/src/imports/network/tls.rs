//! The `tls` resource of `vivarium:connections`. It does no I/O, so it needs no permit.

use vivarium_egress::{TlsOptions, TlsSession, Verification};
use wasmtime::component::{ComponentType, Lift, LinkerInstance, Lower, Resource};

use super::{
    Store,
    connections::{Answer, answer},
    define, note_placeholders,
};
use crate::guest::Guest;

struct Tls {
    session: TlsSession,
    /// Whether to look for placeholders, which are reported once for a session.
    is_watched: bool,
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "Wasmtime makes the variants from their numbers")]
enum Check {
    #[component(name = "full")]
    Full,
    #[component(name = "chain")]
    Chain,
    #[component(name = "none")]
    None,
}

#[derive(ComponentType, Lift)]
#[component(record)]
struct Options {
    #[component(name = "server-name")]
    server_name: String,
    verification: Check,
    #[component(name = "system-roots")]
    system_roots: bool,
    roots: String,
    identity: String,
    protocols: Vec<String>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Progress {
    plaintext: Vec<u8>,
    reply: Vec<u8>,
    #[component(name = "is-established")]
    is_established: bool,
    #[component(name = "is-closed")]
    is_closed: bool,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Facts {
    version: String,
    cipher: String,
    protocol: Option<String>,
    chain: Vec<Vec<u8>>,
    distrust: Option<String>,
}

pub(super) fn link(connections: &mut LinkerInstance<Guest>) -> wasmtime::Result<()> {
    define::<Tls>(connections, "tls")?;
    connections.func_wrap_async("start-tls", |store, (options,)| {
        Box::new(start(store, options))
    })?;
    connections.func_wrap("[method]tls.receive", receive)?;
    connections.func_wrap("[method]tls.send", send)?;
    connections.func_wrap(
        "[method]tls.close",
        |mut store, (tls,): (Resource<Tls>,)| {
            Ok((store.data_mut().table.get_mut(&tls)?.session.close(),))
        },
    )?;
    connections.func_wrap("[method]tls.session", |store, (tls,): (Resource<Tls>,)| {
        let facts = store.data().table.get(&tls)?.session.facts();
        Ok((facts.map(|facts| Facts {
            version: facts.version.into(),
            cipher: facts.cipher,
            protocol: facts.protocol,
            chain: facts.chain,
            distrust: facts.distrust,
        }),))
    })
}

async fn start(mut store: Store<'_>, options: Options) -> Answer<Resource<Tls>> {
    let options = TlsOptions {
        server_name: options.server_name,
        verification: match options.verification {
            Check::Full => Verification::Full,
            Check::Chain => Verification::Chain,
            Check::None => Verification::None,
        },
        system_roots: options.system_roots,
        roots: options.roots,
        identity: options.identity,
        protocols: options.protocols,
    };
    let account = store.data().context.account.clone();
    let started = TlsSession::start(options, &account).await;
    let guest = store.data_mut();
    match started {
        Ok(session) => {
            let is_watched = true;
            Ok((Ok(guest.table.push(Tls {
                session,
                is_watched,
            })?),))
        }
        Err(error) => answer(guest, Err(error)),
    }
}

fn receive(mut store: Store, (tls, ciphertext): (Resource<Tls>, Vec<u8>)) -> Answer<Progress> {
    let guest = store.data_mut();
    let received = guest.table.get_mut(&tls)?.session.receive(&ciphertext);
    let progress = received.map(|progress| Progress {
        plaintext: progress.plaintext,
        reply: progress.reply,
        is_established: progress.is_established,
        is_closed: progress.is_closed,
    });
    answer(guest, progress)
}

fn send(mut store: Store, (tls, plaintext): (Resource<Tls>, Vec<u8>)) -> Answer<Vec<u8>> {
    let guest = store.data_mut();
    let sender = guest.sender();
    let tls = guest.table.get_mut(&tls)?;
    let sent = tls.session.send(&plaintext);
    if sent.is_ok() && tls.is_watched && note_placeholders(&sender, &plaintext) {
        tls.is_watched = false;
    }
    answer(guest, sent)
}
