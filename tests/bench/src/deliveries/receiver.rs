//! Receivers on loopback: one that accepts every POST, and two kinds that are dead.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Conduct {
    Accepts,
    Fails,
    /// It takes connections, and never reads or answers.
    Hangs,
}

pub struct Receiver {
    pub url: String,
    /// The id of each event that it has accepted, and when that came.
    arrivals: mpsc::Receiver<(String, Instant)>,
    _listener: TcpListener,
}

impl Receiver {
    pub fn start(conduct: Conduct) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (sender, arrivals) = mpsc::channel();
        if conduct != Conduct::Hangs {
            let listener = listener.try_clone()?;
            // A delivery has one connection at a time, so one thread serves them in turn.
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let _ = serve(stream, conduct, &sender);
                }
            });
        }
        Ok(Self {
            url: format!("http://{}/", listener.local_addr()?),
            arrivals,
            _listener: listener,
        })
    }

    /// Waits for so many events, checks that none came twice, and gives the time of the last.
    pub fn take(&self, count: usize) -> Result<Instant> {
        let next = |_| self.arrivals.recv_timeout(PATIENCE);
        let arrivals: Result<Vec<_>, _> = (0..count).map(next).collect();
        let mut arrivals = arrivals.context("an event was not delivered")?;
        let (_, last) = *arrivals.last().context("no event was asked for")?;
        arrivals.sort();
        arrivals.dedup_by(|(a, _), (b, _)| a == b);
        ensure!(arrivals.len() == count, "an event was delivered twice");
        Ok(last)
    }
}

fn serve(stream: TcpStream, conduct: Conduct, arrivals: &Sender<(String, Instant)>) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut stream, mut head, mut body) = (BufReader::new(stream), String::new(), Vec::new());
    loop {
        head.clear();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head)? > 0, "the host has hung up");
        }
        let header = |name| {
            let value = head.lines().find_map(|line| line.strip_prefix(name));
            value.with_context(|| format!("no {name}"))
        };
        header("webhook-signature: v1,")?;
        body.resize(header("content-length: ")?.parse()?, 0);
        stream.read_exact(&mut body)?;
        let answer: &[u8] = if conduct == Conduct::Accepts {
            arrivals.send((header("webhook-id: ")?.into(), Instant::now()))?;
            b"HTTP/1.1 204 No Content\r\n\r\n"
        } else {
            b"HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\n\r\n"
        };
        stream.get_mut().write_all(answer)?;
    }
}
