//! A guest's standard output and error, which go to the log and never to the protocol.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use crate::{DeploymentContext, Level};

const MAX_LINE_BYTES: usize = 16 * 1024;
const TAIL_BYTES: usize = 1024;

#[derive(Clone)]
pub(crate) struct Output {
    context: Arc<DeploymentContext>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    line: Vec<u8>,
    /// The line was too long, and the rest of it is dropped.
    is_cut: bool,
    /// The last lines of this call: a guest that crashes has usually just said why.
    tail: String,
}

impl Output {
    pub fn new(context: &Arc<DeploymentContext>) -> Self {
        Self {
            context: context.clone(),
            state: Arc::default(),
        }
    }

    /// Logs any unfinished line, and returns the last lines of the call.
    pub fn end_call(&self) -> String {
        let mut state = self.state.lock();
        self.end_line(&mut state);
        state.is_cut = false;
        std::mem::take(&mut state.tail)
    }

    fn end_line(&self, state: &mut State) {
        if !state.line.is_empty() {
            let line = String::from_utf8_lossy(&state.line);
            if self.context.log(Level::Info, line.trim_end()) {
                state.tail.push_str(&self.context.secrets().redact(&line));
                let excess = state.tail.len().saturating_sub(TAIL_BYTES);
                state.tail.drain(..state.tail.ceil_char_boundary(excess));
            }
            state.line.clear();
        }
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let mut state = self.state.lock();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if !state.is_cut {
                let room = MAX_LINE_BYTES - state.line.len();
                state
                    .line
                    .extend_from_slice(&piece[..piece.len().min(room)]);
            }
            let (is_whole, is_full) = (piece.ends_with(b"\n"), state.line.len() == MAX_LINE_BYTES);
            if is_whole || is_full {
                self.end_line(&mut state);
                state.is_cut = !is_whole;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_LINE_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_cut_does_not_swallow_the_next_calls_first() {
        let journal = crate::Journal::new("", "test", Arc::default());
        let mut output = Output::new(&Arc::new(DeploymentContext::new(
            journal,
            String::new(),
            Default::default(),
            Default::default(),
        )));
        output.write(vec![b'a'; MAX_LINE_BYTES].into()).unwrap();
        output.end_call();
        output.write("why it crashed\n".into()).unwrap();
        assert_eq!(output.end_call(), "why it crashed\n");
    }
}
