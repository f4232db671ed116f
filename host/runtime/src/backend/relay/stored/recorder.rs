//! Storing what one server answers before it is first called.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use vivarium_protocol::{Digest, List, json::Object};
use vivarium_sandbox::Level;

use super::{Greeting, HANDSHAKE, shelf};
use crate::{backend::relay::attachment::Attachment, deployment::Release};

pub(in crate::backend::relay) struct Recorder {
    attachment: Arc<Attachment>,
    /// This is None for a server whose answers may change without approval, which is always asked.
    key: Option<Digest>,
    /// What a server lists after a call may be true of that session alone.
    was_called: AtomicBool,
    has_stored_greeting: AtomicBool,
    has_stored_tools: AtomicBool,
}

impl Recorder {
    pub fn new(attachment: &Arc<Attachment>, release: &Release, key: Digest) -> Arc<Self> {
        Arc::new(Self {
            attachment: attachment.clone(),
            key: Some(key).filter(|_| !release.may_change()),
            was_called: AtomicBool::new(false),
            has_stored_greeting: AtomicBool::new(false),
            has_stored_tools: AtomicBool::new(false),
        })
    }

    pub fn was_called(&self) -> bool {
        self.was_called.load(SeqCst)
    }

    /// Whether the stored answers serve its client as well as the server does.
    pub fn stands_in(&self) -> bool {
        !self.was_called()
            && self.has_stored_greeting.load(SeqCst)
            && self.has_stored_tools.load(SeqCst)
    }

    /// Takes None for a server that may send events, which must start with its session.
    pub async fn note_greeting(&self, greeting: Option<&Greeting>) {
        let is_stored = self.store(HANDSHAKE, greeting.and_then(raw)).await;
        self.has_stored_greeting.store(is_stored, SeqCst);
    }

    /// Takes a whole list, and has the client told if it was shown another from the store.
    pub async fn note_list(&self, list: List, listings: &[Object]) {
        if self.was_called() {
            return;
        }
        let answer = raw(&listings);
        let client = self.attachment.client();
        if client.shown.differs(list, answer.as_deref()) {
            client.binding.changes.report_list(list);
        }
        let is_worth_keeping = match list {
            // A server that has no tools yet may be waiting for something, and no call would start
            // it.
            List::Tools => !listings.is_empty(),
            // Resources may be data, which changes by itself.
            List::Resources => listings.is_empty(),
            List::Prompts | List::Templates => true,
        };
        let storing = self.store(list.key(), answer.filter(|_| is_worth_keeping));
        let is_stored = storing.await;
        if list == List::Tools {
            self.has_stored_tools.store(is_stored, SeqCst);
        }
    }

    /// Hears of the first request that is not for a list. If the server has resources, that may
    /// make one.
    pub async fn note_call(&self, has_resources: bool) {
        if !self.was_called.swap(true, SeqCst) && has_resources {
            self.store(List::Resources.key(), None).await;
            let client = self.attachment.client();
            if client.shown.differs(List::Resources, None) {
                client.binding.changes.report_list(List::Resources);
            }
        }
    }

    async fn store(&self, part: &str, answer: Option<Box<RawValue>>) -> bool {
        let (Some(key), context) = (self.key, self.attachment.context()) else {
            return false;
        };
        let written = shelf::write(&context.scope, key, part, answer.as_deref()).await;
        written.unwrap_or_else(|error| {
            context.log(
                Level::Debug,
                format_args!("Cannot keep the server's {part}: {error}"),
            );
            false
        })
    }
}

fn raw(answer: &impl Serialize) -> Option<Box<RawValue>> {
    to_raw_value(answer).ok()
}
