//! Takes all that it can get of one thing in each tool.

use std::{
    hint::black_box,
    io::Write as _,
    net::{TcpListener, TcpStream, ToSocketAddrs as _, UdpSocket},
    thread,
    time::Duration,
};

use vivarium_sdk::{Event, Result, blobs, events, store, tool};
use wasip2::{clocks::monotonic_clock, io::poll, random::random};

const MARK: &str = "mark";

/// Store a mark, log that it has begun, and loop for ever.
#[tool]
fn spin() -> Result<()> {
    store::set(MARK, &"spun")?;
    eprintln!("spinning");
    loop {
        black_box(());
    }
}

/// Log that it has begun, sleep, and store a mark.
#[tool]
fn sleep(milliseconds: u64) -> Result<&'static str> {
    eprintln!("sleeping for {milliseconds} ms");
    thread::sleep(Duration::from_millis(milliseconds));
    store::set(MARK, &"slept")?;
    Ok("awake")
}

/// Return the stored mark.
#[tool]
fn mark() -> Result<String> {
    Ok(store::get(MARK)?.unwrap_or_else(|| "none".into()))
}

/// Allocate until that fails.
#[tool]
fn hoard_memory() -> String {
    loop {
        black_box(vec![1u8; 1 << 20].leak());
    }
}

/// Recurse for ever, using the host's stack and not the one in linear memory.
#[tool]
fn recurse() -> String {
    fn deeper(depth: u64) -> u64 {
        if depth == u64::MAX {
            0
        } else {
            deeper(depth + 1).rotate_left(1) ^ deeper(depth + 2)
        }
    }
    deeper(black_box(0)).to_string()
}

/// Make WASI handles and drop none.
#[tool]
fn hoard_handles() -> String {
    loop {
        std::mem::forget(monotonic_clock::subscribe_duration(1));
    }
}

/// Poll one handle many times over.
#[tool]
fn poll_many(count: usize) -> String {
    let timer = monotonic_clock::subscribe_duration(1);
    poll::poll(&vec![&timer; count]).len().to_string()
}

/// Ask for random bytes.
#[tool]
fn randomise(count: u64) -> String {
    random::get_random_bytes(count).len().to_string()
}

/// Print many lines.
#[tool]
fn flood_log(lines: u32) -> &'static str {
    (0..lines).for_each(|line| println!("flood {line}"));
    "done"
}

/// Push events until one is refused.
#[tool(feature = "glutton.events")]
fn flood_events() -> Result<()> {
    loop {
        events::push(Event::text("flood").to_everyone())?;
    }
}

/// Write to a blob until that is refused.
#[tool]
fn flood_blob() -> Result<()> {
    let mut blob = blobs::create("flood", "application/octet-stream")?;
    loop {
        blob.write_all(&[0; 64 << 10])?;
    }
}

/// Make a blob and return its id.
#[tool]
fn make_blob() -> Result<String> {
    let mut blob = blobs::create("private", "text/plain")?;
    blob.write_all(b"private")?;
    Ok(blob.finish()?.id)
}

/// Return a blob's text.
#[tool]
fn read_blob(id: String) -> Result<String> {
    Ok(std::io::read_to_string(blobs::open(&id)?)?)
}

/// Return the variables, the arguments and the folders that it can see.
#[tool]
fn look_around() -> String {
    let folders = wasip2::filesystem::preopens::get_directories().len();
    format!(
        "{:?} {:?} {folders}",
        std::env::vars().collect::<Vec<_>>(),
        std::env::args().collect::<Vec<_>>()
    )
}

/// Use `wasi:sockets` on loopback in each way, and say which of them worked.
#[tool]
fn use_sockets(port: u16) -> String {
    let worked = [
        TcpStream::connect(("127.0.0.1", port)).is_ok(),
        TcpListener::bind(("127.0.0.1", 0)).is_ok(),
        UdpSocket::bind(("127.0.0.1", 0)).is_ok(),
        ("localhost", port).to_socket_addrs().is_ok(),
    ];
    format!("{worked:?}")
}
