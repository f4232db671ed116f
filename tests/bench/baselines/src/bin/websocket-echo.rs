//! Sends each WebSocket message back unread, on a free port, whose URL it prints.
//!
//! tokio-tungstenite's examples write an echo in two ways. One flushes when nothing more has
//! arrived. The other, here with `--flush-each`, flushes every message.

use std::future::ready;

use futures_util::{SinkExt, StreamExt, TryStreamExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flushes_each = std::env::args().any(|argument| argument == "--flush-each");
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("ws://{}/", listener.local_addr()?);
    loop {
        tokio::spawn(echo(listener.accept().await?.0, flushes_each));
    }
}

async fn echo(stream: TcpStream, flushes_each: bool) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let (mut write, read) = tokio_tungstenite::accept_async(stream).await?.split();
    let mut texts = read.try_filter(|message| ready(message.is_text()));
    if !flushes_each {
        return Ok(texts.forward(write).await?);
    }
    while let Some(message) = texts.try_next().await? {
        write.send(message).await?;
    }
    Ok(())
}
