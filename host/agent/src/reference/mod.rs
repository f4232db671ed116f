//! Bulk references, treated as MCPL §19 demands of an agent.
//!
//! The server's [`Testimony`] goes into a private [`Record`]; a model sees only the stub in a
//! [`View`]. Nothing is fetched until [`References::fetch`] is called.

mod block;
mod download;
mod fetch;
mod registry;
mod view;

pub use block::{Block, Expiry, Testimony};
pub use download::Saved;
pub use fetch::FetchError;
use parking_lot::Mutex;
pub use registry::{MAX_RECORDS, Record};
use serde_json::Value;
pub(crate) use view::label;
pub use view::{
    MAX_LABEL_CHARS, MAX_STUB_CHARS, MAX_TEXT_CHARS, Piece, Source, TRUNCATION_MARK, View,
};

use crate::{Address, Error, transport::Dialler};

/// The references that one session has received, and the only holder of its credential.
pub struct References {
    dialler: Dialler,
    registry: Mutex<registry::Registry>,
}

impl References {
    /// Makes a registry for content that came from `address` by some other way than an
    /// [`Agent`](crate::Agent).
    pub fn new(address: &Address, token: Option<&str>) -> Result<Self, Error> {
        Dialler::new(address, token).map(Self::with)
    }

    pub(crate) fn with(dialler: Dialler) -> Self {
        Self {
            dialler,
            registry: Mutex::new(registry::Registry::new()),
        }
    }

    /// Records the references among `blocks`, and returns what a model may see of them all.
    pub fn view(&self, blocks: &[Value], source: Source<'_>) -> View {
        let piece = |block| match Block::parse(block) {
            Block::Text(text) => Piece::Text(text),
            Block::Inline { mime_type, data } => Piece::Inline {
                mime_type: label(&mime_type),
                data,
            },
            Block::Reference(testimony) => {
                let id = self.registry.lock().register(&testimony);
                Piece::Stub {
                    text: view::stub(&id, &testimony, source),
                    id,
                }
            }
            Block::Invalid(why) => Piece::Withheld(why),
        };
        View {
            pieces: blocks.iter().map(piece).collect(),
        }
    }

    /// Makes the view of a `content` member that may be a string, one block or a list of them (MCPL
    /// §10.3).
    pub(crate) fn view_of(&self, content: &Value, source: Source<'_>) -> Option<View> {
        match content {
            Value::String(text) => Some(View {
                pieces: vec![Piece::Text(text.clone())],
            }),
            Value::Array(blocks) => Some(self.view(blocks, source)),
            Value::Object(_) => Some(self.view(std::slice::from_ref(content), source)),
            _ => None,
        }
    }

    pub fn record(&self, id: &str) -> Result<Record, FetchError> {
        self.registry
            .lock()
            .get(id)
            .map(|record| record.clone())
            .ok_or(FetchError::Unknown)
    }
}
