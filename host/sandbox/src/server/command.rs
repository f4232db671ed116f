//! A `wasi:cli` server: one instance, with a message to a line on its standard input and output.

use std::sync::{Arc, atomic::AtomicBool};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use vivarium_policy::LimitReached;
use vivarium_quota::Held;
use wasmtime::Store;
use wasmtime_wasi::{I32Exit, p2::bindings::Command};

use super::{
    Line, ServerContext, ServerOutput, into_text,
    outline::Outline,
    pipes::{Stdin, Stdout},
};
use crate::{
    Entry, Fault, PrivateFolders,
    exports::{Entered, Exports},
    guest::Guest,
};

const QUEUED_CHUNKS: usize = 16;

struct Run {
    stdin: Stdin,
    /// This is moved into the instance, so that output ends when that does.
    stdout: Mutex<Option<Stdout>>,
    took_request: Arc<AtomicBool>,
    folders: Option<PrivateFolders>,
}

/// The part of a line of output that has been read.
enum Partial {
    Whole(Vec<u8>),
    TooLarge(Outline, LimitReached),
}

impl Entry for Run {
    type Output = std::convert::Infallible;

    fn renewal(&self) -> Option<&AtomicBool> {
        Some(&self.took_request)
    }

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Self::Output> {
        let stdout = self.stdout.lock().take().expect("a server is entered once");
        let (stdin, folders) = (self.stdin.clone(), self.folders.as_ref());
        if let Err(failure) = store.data_mut().pipe(stdin, stdout, folders) {
            return Ok(Err(failure));
        }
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
            folders: self.folders.clone(),
        };
        let guest = self.enter(instance, entry, self.stop.clone());
        let running = async { tokio::join!(guest, self.read_lines(chunks)).0 };
        let closing = async {
            self.closing.cancelled().await;
            stdin.close();
            std::future::pending().await
        };
        let finished = tokio::select! {
            finished = running => finished,
            never = closing => never,
        };
        let Err(fault) = finished.outcome;
        fault
    }

    async fn read_lines(&self, mut chunks: mpsc::Receiver<Bytes>) {
        let mut line = Partial::Whole(Vec::new());
        let mut held = self.context.account.hold();
        while let Some(chunk) = chunks.recv().await {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                let last = piece.strip_suffix(b"\n");
                let adding = self.add_to(&mut line, last.unwrap_or(piece), &mut held);
                if self.stop.run_until_cancelled(adding).await.is_none() {
                    return;
                }
                if last.is_some() {
                    let whole = std::mem::replace(&mut line, Partial::Whole(Vec::new()));
                    self.emit_line(whole, &mut held).await;
                }
            }
        }
        if !matches!(&line, Partial::Whole(bytes) if bytes.is_empty()) {
            self.emit_line(line, &mut held).await;
        }
    }

    async fn add_to(&self, line: &mut Partial, piece: &[u8], held: &mut Held) {
        match line {
            Partial::TooLarge(outline, _) => outline.feed(piece),
            Partial::Whole(bytes) => match self.make_room(held, bytes.len() + piece.len()).await {
                Ok(()) => bytes.extend_from_slice(piece),
                Err(reached) => {
                    let mut outline = Outline::default();
                    outline.feed(bytes);
                    outline.feed(piece);
                    *line = Partial::TooLarge(outline, reached);
                    held.shrink_to(0);
                }
            },
        }
    }

    async fn emit_line(&self, line: Partial, held: &mut Held) {
        match line {
            Partial::Whole(bytes) => self.emit_message(into_text(bytes), held, None).await,
            Partial::TooLarge(outline, reached) => {
                let text = into_text(outline.into_bytes());
                self.emit(ServerOutput::TooLarge(text, reached)).await;
            }
        }
    }
}
