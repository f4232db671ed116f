//! Places where the agent hears and speaks. [`declare`] them, [`deliver`] what is said in them, and
//! implement [`Handler`] under [`#[on_channel]`](crate::on_channel) for what the agent does.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::{Content, Error, Result, clock, exports::channel_handler, host::channels};
pub use crate::{
    exports::channel_handler::{Acknowledgement, Opening},
    host::channels::Direction,
};

/// Replaces all the channels of the handler with this name. The host registers them with every agent.
pub fn declare(handler: &str, channels: impl IntoIterator<Item = Channel>) -> Result<()> {
    Ok(channels::declare(
        handler,
        &channels
            .into_iter()
            .map(|channel| channel.0)
            .collect::<Vec<_>>(),
    )?)
}

/// Queues a message for every subscriber.
pub fn deliver(message: Message) -> Result<()> {
    Ok(channels::deliver(&message.0)?)
}

#[derive(Clone, Debug)]
pub struct Channel(pub(crate) channels::Channel);

impl Channel {
    /// A channel that goes both ways.
    pub fn new(id: impl Into<String>, label: impl Into<String>) -> Self {
        Self(channels::Channel {
            id: id.into(),
            label: label.into(),
            direction: Direction::Bidirectional,
            address: None,
            metadata: None,
            extra: None,
        })
    }

    #[must_use]
    pub fn direction(self, direction: Direction) -> Self {
        Self(channels::Channel {
            direction,
            ..self.0
        })
    }

    /// Sets, from an object, what an agent would give to open it.
    pub fn address(self, members: &impl Serialize) -> Result<Self> {
        Ok(Self(channels::Channel {
            address: Some(serde_json::to_string(members)?),
            ..self.0
        }))
    }

    pub fn metadata(self, members: &impl Serialize) -> Result<Self> {
        Ok(Self(channels::Channel {
            metadata: Some(serde_json::to_string(members)?),
            ..self.0
        }))
    }

    /// Sets further members of the descriptor from an object.
    pub fn extra(self, members: &impl Serialize) -> Result<Self> {
        Ok(Self(channels::Channel {
            extra: Some(serde_json::to_string(members)?),
            ..self.0
        }))
    }
}

/// Something that was said in a channel.
#[derive(Clone, Debug)]
#[must_use = "nothing happens without `deliver`"]
pub struct Message(channels::Incoming);

impl Message {
    pub fn new(
        channel_id: impl Into<String>,
        message_id: impl Into<String>,
        author_id: impl Into<String>,
    ) -> Self {
        let id = author_id.into();
        Self(channels::Incoming {
            channel_id: channel_id.into(),
            message_id: message_id.into(),
            thread_id: None,
            author: channels::Author {
                name: id.clone(),
                id,
                extra: None,
            },
            timestamp: None,
            content: Vec::new(),
            tags: Vec::new(),
            metadata: None,
            extra: None,
        })
    }

    pub fn author_name(mut self, name: impl Into<String>) -> Self {
        self.0.author.name = name.into();
        self
    }

    /// Adds a block.
    pub fn content(mut self, content: impl Into<Content>) -> Self {
        self.0.content.push(content.into().0);
        self
    }

    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.0.tags.push(tag.into());
        self
    }

    pub fn thread(self, id: impl Into<String>) -> Self {
        Self(channels::Incoming {
            thread_id: Some(id.into()),
            ..self.0
        })
    }

    pub fn sent_at(self, time: SystemTime) -> Self {
        Self(channels::Incoming {
            timestamp: Some(clock::millis(
                time.duration_since(UNIX_EPOCH).unwrap_or_default(),
            )),
            ..self.0
        })
    }

    pub fn metadata(self, members: &impl Serialize) -> Result<Self> {
        Ok(Self(channels::Incoming {
            metadata: Some(serde_json::to_string(members)?),
            ..self.0
        }))
    }
}

/// What the agent wants said in a channel.
#[derive(Debug)]
#[non_exhaustive]
pub struct Publication {
    pub channel_id: String,
    pub conversation_id: Option<String>,
    pub thread_id: Option<String>,
    pub content: Vec<Content>,
    /// The request's other parameters, as a JSON object.
    pub extra: Option<String>,
}

/// A preview of what the agent may publish. Never deliver it: only [`Handler::publish`] may.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draft {
    pub channel_id: String,
    pub inference_id: String,
    pub conversation_id: Option<String>,
    pub progress: Progress,
}

#[derive(Debug)]
#[non_exhaustive]
pub enum Progress {
    Chunk { index: u64, delta: String },
    Complete(Vec<Content>),
}

/// What an agent does with the channels of one type. Each method is called only under its capability.
#[allow(unused_variables)]
pub trait Handler: Sync {
    /// Delivers the content, and returns the id of the message that it became.
    fn publish(&self, publication: Publication) -> Result<Option<String>> {
        Err(Error::invalid("nothing can be published here"))
    }

    /// Joins or connects a channel. The host adds the one returned to those declared.
    fn open(&self, opening: Opening) -> Result<Channel> {
        Err(Error::invalid("these channels cannot be opened"))
    }

    fn close(&self, channel_id: &str) -> Result<()> {
        Err(Error::invalid("these channels cannot be closed"))
    }

    fn preview(&self, draft: Draft) -> Result<()> {
        Ok(())
    }

    /// Marks a message, and returns how that shows, such as an emoji.
    fn acknowledge(&self, acknowledgement: Acknowledgement) -> Result<Option<String>> {
        Err(Error::invalid("messages here cannot be acknowledged"))
    }

    fn typing(&self, channel_id: &str, is_typing: bool) -> Result<()> {
        Ok(())
    }
}

impl Publication {
    pub(crate) fn new(publication: channel_handler::Publication) -> Self {
        let channel_handler::Publication {
            channel_id,
            conversation_id,
            thread_id,
            content,
            extra,
        } = publication;
        Self {
            channel_id,
            conversation_id,
            thread_id,
            content: content.into_iter().map(Content).collect(),
            extra,
        }
    }
}

impl Draft {
    /// None for a kind of preview that this SDK does not know.
    pub(crate) fn new(draft: channel_handler::Draft) -> Option<Self> {
        let progress = match draft.progress {
            channel_handler::DraftProgress::Chunk((index, delta)) => {
                Progress::Chunk { index, delta }
            }
            channel_handler::DraftProgress::Complete(content) => {
                Progress::Complete(content.into_iter().map(Content).collect())
            }
            channel_handler::DraftProgress::Other(_) => return None,
        };
        Some(Self {
            channel_id: draft.channel_id,
            inference_id: draft.inference_id,
            conversation_id: draft.conversation_id,
            progress,
        })
    }
}
