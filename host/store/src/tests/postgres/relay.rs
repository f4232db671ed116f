//! A TCP relay in front of the tests' own server, which can lose the answer to a commit.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use vivarium_backends::Postgres;

#[derive(Default)]
pub struct Relay {
    /// Marks the connection whose next commit gets no answer.
    lose: parking_lot::Mutex<Option<&'static [u8]>>,
}

impl Relay {
    /// With the URL of a new database behind it.
    pub fn start() -> (Arc<Self>, String) {
        let (server, listener) = (
            Postgres::shared(),
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(),
        );
        let [theirs, ours] =
            [server.port(), listener.local_addr().unwrap().port()].map(|port| format!(":{port}/"));
        let relay = Arc::<Self>::default();
        let shared = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let upstream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
                let (mut from, mut to, relay) = (
                    client.try_clone().unwrap(),
                    upstream.try_clone().unwrap(),
                    shared.clone(),
                );
                thread::spawn(move || {
                    (
                        std::io::copy(&mut from, &mut to),
                        to.shutdown(Shutdown::Both),
                    )
                });
                thread::spawn(move || relay.answer(upstream, client));
            }
        });
        (relay, server.database().replace(&theirs, &ours))
    }

    /// Cuts the connection on which `tag` is next answered, once the server has committed.
    pub fn lose_commit_after(&self, tag: &'static [u8]) {
        *self.lose.lock() = Some(tag);
    }

    fn answer(&self, mut server: TcpStream, mut client: TcpStream) {
        let (mut buffer, mut is_marked) = ([0; 8192], false);
        client.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            let holds = |tag: &[u8]| {
                buffer[..length]
                    .windows(tag.len())
                    .any(|bytes| bytes == tag)
            };
            is_marked |= self.lose.lock().is_some_and(holds);
            let is_lost = is_marked && holds(b"COMMIT\0") && self.lose.lock().take().is_some();
            if is_lost || client.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = client.shutdown(Shutdown::Both);
    }
}
