//! What a [`prompt`](crate::prompt) returns, and what a [`complete`](crate::complete) function gets.

use crate::{
    Content, Result,
    export::handler::Outcome,
    exports::prompts::{PromptMessage, Role},
};

/// A prompt returns a `Vec` of these, or a `String` for one from the user.
#[derive(Clone, Debug)]
pub struct Message(pub(crate) PromptMessage);

impl Message {
    pub fn user(content: impl Into<Content>) -> Self {
        Self(PromptMessage {
            role: Role::User,
            content: content.into().0,
        })
    }

    pub fn assistant(content: impl Into<Content>) -> Self {
        Self(PromptMessage {
            role: Role::Assistant,
            content: content.into().0,
        })
    }
}

/// An argument that the user is in the middle of typing.
#[derive(Debug)]
#[non_exhaustive]
pub struct Typing {
    pub argument: String,
    pub typed: String,
    /// The arguments that are already chosen.
    pub context: Vec<(String, String)>,
}

impl Outcome<Self> for Vec<Message> {
    fn into_result(self) -> Result<Self> {
        Ok(self)
    }
}

impl Outcome<Vec<Message>> for String {
    fn into_result(self) -> Result<Vec<Message>> {
        Ok(vec![Message::user(self)])
    }
}

impl Outcome<Self> for Vec<String> {
    fn into_result(self) -> Result<Self> {
        Ok(self)
    }
}
