//! Questions for the agent or its user, from a tool, a prompt or a resource. One code path serves every client.
//!
//! The first time, each function fails; return that error with `?`. The host gets the answer and runs the call
//! again, and then the function returns it. So ask before changing a file or sending a request. To ask several
//! things in one round, call each before the first `?`. A question's name tells it from the call's others.
//!
//! ```no_run
//! # use vivarium_sdk::{Result, ask};
//! # fn delete() -> Result<String> {
//! if !ask::confirm("sure", "Delete every note?")? {
//!     return Ok("Kept them".into());
//! }
//! # Ok(String::new()) }
//! ```

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

pub use crate::host::ask::{Kind, Root, supports};
use crate::{Content, Result, export::schema, host::ask};

/// What the user did with a form or a link.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer<T> {
    Accepted(T),
    Declined,
    Cancelled,
}

impl<T> Answer<T> {
    pub fn accepted(self) -> Option<T> {
        if let Self::Accepted(value) = self {
            Some(value)
        } else {
            None
        }
    }
}

fn answer<T: DeserializeOwned>(elicited: ask::Elicited) -> Result<Answer<T>> {
    Ok(match elicited {
        ask::Elicited::Accepted(content) => {
            Answer::Accepted(serde_json::from_str(content.as_deref().unwrap_or("null"))?)
        }
        ask::Elicited::Declined => Answer::Declined,
        ask::Elicited::Cancelled | ask::Elicited::Other(_) => Answer::Cancelled,
    })
}

/// Has the user fill in a struct of strings, numbers, booleans and plain enums. Never ask for a password this way.
pub fn form<T: JsonSchema + DeserializeOwned>(name: &str, message: &str) -> Result<Answer<T>> {
    form_with(name, message, &schema::of_form::<T>())
}

/// The same, with a schema of your own.
pub fn form_with<T: DeserializeOwned>(
    name: &str,
    message: &str,
    schema: &impl Serialize,
) -> Result<Answer<T>> {
    answer(ask::elicit(name, message, &serde_json::to_string(schema)?)?)
}

/// Whether the user agrees.
pub fn confirm(name: &str, message: &str) -> Result<bool> {
    let nothing = serde_json::json!({"type": "object", "properties": {}});
    Ok(form_with::<serde::de::IgnoredAny>(name, message, &nothing)?
        .accepted()
        .is_some())
}

/// Offers the user a page to open, for what must not pass through the client.
pub fn visit(name: &str, message: &str, url: &str) -> Result<Answer<()>> {
    answer(ask::visit(name, message, url)?)
}

/// Where the agent is working.
pub fn roots(name: &str) -> Result<Vec<Root>> {
    Ok(ask::roots(name)?)
}

/// A question for the agent's model.
#[must_use = "nothing happens without `ask`"]
pub struct Sample(ask::Sampling);

#[derive(Debug)]
#[non_exhaustive]
pub struct Sampled {
    pub content: Vec<Content>,
    pub model: String,
    pub stop_reason: Option<String>,
}

impl Sampled {
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Content::as_text).collect()
    }
}

impl Sample {
    pub fn new(prompt: impl Into<Content>, max_tokens: u32) -> Self {
        Self(ask::Sampling {
            messages: Vec::new(),
            system_prompt: None,
            max_tokens,
            extra: None,
        })
        .user(prompt)
    }

    pub fn user(self, content: impl Into<Content>) -> Self {
        self.message("user", content.into())
    }

    pub fn assistant(self, content: impl Into<Content>) -> Self {
        self.message("assistant", content.into())
    }

    fn message(mut self, role: &str, content: Content) -> Self {
        self.0.messages.push(ask::SamplingMessage {
            role: role.into(),
            content: vec![content.0],
            extra: None,
        });
        self
    }

    /// Adds a block to the last message, as a turn of the model's may hold text and several uses of tools.
    pub fn and(mut self, content: impl Into<Content>) -> Self {
        if let Some(last) = self.0.messages.last_mut() {
            last.content.push(content.into().0);
        }
        self
    }

    pub fn system(self, prompt: impl Into<String>) -> Self {
        Self(ask::Sampling {
            system_prompt: Some(prompt.into()),
            ..self.0
        })
    }

    /// Sets further parameters, such as `temperature` and `modelPreferences`, from an object.
    pub fn extra(self, members: &impl Serialize) -> Result<Self> {
        Ok(Self(ask::Sampling {
            extra: Some(serde_json::to_string(members)?),
            ..self.0
        }))
    }

    pub fn ask(self, name: &str) -> Result<Sampled> {
        let ask::Sampled {
            content,
            model,
            stop_reason,
            ..
        } = ask::sample(name, &self.0)?;
        Ok(Sampled {
            content: content.into_iter().map(Content).collect(),
            model,
            stop_reason,
        })
    }
}
