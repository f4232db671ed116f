use super::{
    Plugin,
    arguments::{Arguments, titled},
    handler::{Given, dispatch},
};
use crate::{
    Error, Result,
    exports::{completion, prompts},
    host::{offering, types},
    prompts::{Message, Typing},
};

pub struct Prompt {
    pub name: &'static str,
    pub description: Option<&'static str>,
    pub feature: Option<&'static str>,
    pub title: Option<&'static str>,
    /// Each one's name and description, and whether it is required.
    pub arguments: &'static [(&'static str, Option<&'static str>, bool)],
    pub run: fn(&Arguments) -> Result<Vec<Message>>,
}

inventory::collect!(Prompt);

impl Prompt {
    pub(super) fn describe(&self) -> offering::Prompt {
        let argument = |&(name, description, required): &(&str, Option<&str>, bool)| {
            offering::PromptArgument {
                name: name.into(),
                description: description.map(Into::into),
                required,
                extra: None,
            }
        };
        offering::Prompt {
            name: self.name.into(),
            description: self.description.map(Into::into),
            feature_set: self.feature.map(Into::into),
            arguments: self.arguments.iter().map(argument).collect(),
            extra: titled(self.title),
        }
    }
}

impl prompts::Guest for Plugin {
    fn get(
        name: String,
        arguments: Vec<(String, String)>,
    ) -> Result<prompts::FilledPrompt, types::Error> {
        let prompt = inventory::iter::<Prompt>().find(|prompt| prompt.name == name);
        let prompt = prompt
            .ok_or_else(|| Error::not_found(format!("no prompt is named {name:?}")).into_host())?;
        let messages = (prompt.run)(&Arguments(arguments))
            .map_err(Error::into_host)?
            .into_iter()
            .map(|message| message.0)
            .collect();
        Ok(prompts::FilledPrompt {
            description: prompt.description.map(Into::into),
            messages,
            extra: None,
        })
    }
}

impl completion::Guest for Plugin {
    fn complete(
        handler: String,
        argument: String,
        typed: String,
        context: Vec<(String, String)>,
    ) -> Result<Vec<String>, types::Error> {
        dispatch!(
            Completion,
            handler,
            Given(Typing {
                argument,
                typed,
                context
            })
        )
    }
}
