//! A `wasi:cli` server: one instance, with a message to a line on its standard input and output.

use std::sync::{Arc, atomic::AtomicBool};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use vivarium_policy::LimitReached;
use wasmtime::Store;
use wasmtime_wasi::{I32Exit, p2::bindings::Command};

use super::{
    Line, ServerContext, into_text,
    pipes::{Stdin, Stdout},
};
use crate::{
    Entry, Fault,
    exports::{Entered, Exports},
    guest::Guest,
};

const QUEUED_CHUNKS: usize = 16;

struct Run {
    stdin: Stdin,
    /// This is moved into the instance, so that output ends when that does.
    stdout: Mutex<Option<Stdout>>,
    took_request: Arc<AtomicBool>,
}

impl Entry for Run {
    type Output = std::convert::Infallible;

    fn renewal(&self) -> Option<&AtomicBool> {
        Some(&self.took_request)
    }

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Self::Output> {
        let stdout = self.stdout.lock().take().expect("a server is entered once");
        store.data_mut().pipe(self.stdin.clone(), stdout);
        let status = Command::new(&mut *store, &exports.instance)?
            .wasi_cli_run()
            .call_run(store)
            .await?;
        // A server should not end, so any exit is a trap, which quotes its standard error.
        Err(I32Exit(status.is_err().into()).into())
    }
}

impl ServerContext {
    /// Runs the server until it ends or is stopped, and its I/O with it. Returns why.
    pub async fn run_command(self, input: mpsc::Receiver<Line>) -> Fault {
        let instance = match self.instance() {
            Ok(instance) => instance,
            Err(fault) => return fault,
        };
        let took_request = Arc::<AtomicBool>::default();
        let (stdout, chunks) = mpsc::channel(QUEUED_CHUNKS);
        let stdin = Stdin::new(input, took_request.clone());
        let entry = Run {
            stdin: stdin.clone(),
            stdout: Mutex::new(Some(Stdout(stdout))),
            took_request,
        };
        let stop = self.stop.child_token();
        let reading = async { self.read_lines(chunks).await.inspect_err(|_| stop.cancel()) };
        let running = async { tokio::join!(self.enter(instance, entry, stop.clone()), reading) };
        let closing = async {
            self.closing.cancelled().await;
            stdin.close();
            std::future::pending().await
        };
        let (finished, read) = tokio::select! {
            ended = running => ended,
            never = closing => never,
        };
        match (read, finished.outcome) {
            (Err(reached), _) => reached.into(),
            (Ok(()), Err(fault)) => fault,
        }
    }
    async fn read_lines(&self, mut chunks: mpsc::Receiver<Bytes>) -> Result<(), LimitReached> {
        let mut line = Vec::new();
        let mut held = self.context.account.hold();
        while let Some(chunk) = chunks.recv().await {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                let last = piece.strip_suffix(b"\n");
                let piece = last.unwrap_or(piece);
                let room = self
                    .stop
                    .run_until_cancelled(self.make_room(&mut held, line.len() + piece.len()));
                let Some(()) = room.await.transpose()? else {
                    return Ok(());
                };
                line.extend_from_slice(piece);
                if last.is_some() {
                    self.emit_message(into_text(std::mem::take(&mut line)), &mut held, None)
                        .await;
                }
            }
        }
        if !line.is_empty() {
            self.emit_message(into_text(line), &mut held, None).await;
        }
        Ok(())
    }
}
