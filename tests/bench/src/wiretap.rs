//! A relay in front of PostgreSQL that counts what hosts ask of it, by the messages of its wire
//! protocol.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

#[derive(Default)]
pub struct Counts {
    /// With `BEGIN`, `COMMIT` and savepoints.
    pub statements: AtomicU64,
    /// A statement outside any is one of its own.
    pub transactions: AtomicU64,
    /// The times that a connection which was owed no answer asked for one.
    pub round_trips: AtomicU64,
}

/// Gives the port that it listens on. Connections must not use TLS.
pub fn start(server_port: u16, counts: Arc<Counts>) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let counts = counts.clone();
            thread::spawn(move || {
                relay(
                    &client,
                    &TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?,
                    &counts,
                )
            });
        }
    });
    Ok(port)
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, counts: &Counts) -> io::Result<()> {
    // The first message has no tag, and is answered like a query.
    server.write_all(&sized(&mut client)?)?;
    let owed = AtomicU64::new(1);
    let ask = |tag, _: &[u8]| {
        if matches!(tag, b'E' | b'Q') {
            counts.statements.fetch_add(1, SeqCst);
        }
        if matches!(tag, b'S' | b'Q') && owed.fetch_add(1, SeqCst) == 0 {
            counts.round_trips.fetch_add(1, SeqCst);
        }
    };
    let answer = |tag, message: &[u8]| {
        if tag == b'Z' {
            owed.fetch_sub(1, SeqCst);
            counts
                .transactions
                .fetch_add((message.last() == Some(&b'I')).into(), SeqCst);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| (pass(client, server, ask), server.shutdown(Shutdown::Both)));
        pass(server, client, answer).or_else(|_| client.shutdown(Shutdown::Both))
    })
}

/// Ends only with an error.
fn pass(from: &TcpStream, to: &TcpStream, see: impl Fn(u8, &[u8])) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (mut from, mut to) = (BufReader::new(from), BufWriter::new(to));
    loop {
        let tag = *from
            .fill_buf()?
            .first()
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        from.consume(1);
        let message = sized(&mut from)?;
        see(tag, &message);
        to.write_all(&[tag])?;
        to.write_all(&message)?;
        if from.buffer().is_empty() {
            to.flush()?;
        }
    }
}

/// A length that counts itself, and what follows it.
fn sized(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_be_bytes(length).max(4) as usize, 0);
    from.read_exact(&mut message[4..])?;
    Ok(message)
}
