//! Prompts, and the completion of their arguments.

use vivarium_sdk::{
    Content, Result, complete, prompt,
    prompts::{Message, Typing},
    resources::Contents,
};

use crate::{PIXEL, questions::text_field};

/// Has no arguments.
#[prompt]
fn test_simple_prompt() -> String {
    "This is a simple prompt for testing.".into()
}

/// Repeats its arguments.
#[prompt]
fn test_prompt_with_arguments(
    /// The first.
    arg1: String,
    /// The second.
    arg2: String,
) -> String {
    format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
}

#[complete(name = "test_prompt_with_arguments")]
fn words(typing: Typing) -> Vec<String> {
    ["paris", "park", "party", "test"]
        .into_iter()
        .filter(|word| word.starts_with(&typing.typed))
        .map(Into::into)
        .collect()
}

/// Embeds a resource.
#[prompt]
#[allow(non_snake_case, reason = "the suite names the argument")]
fn test_prompt_with_embedded_resource(
    /// The URI that the resource gets.
    resourceUri: String,
) -> Vec<Message> {
    let contents = Contents::text("Embedded resource content for testing.").mime_type("text/plain");
    vec![
        Message::user(Content::resource(resourceUri, contents)),
        Message::user("Please process the embedded resource above."),
    ]
}

/// Shows an image.
#[prompt]
fn test_prompt_with_image() -> Vec<Message> {
    vec![
        Message::user(Content::image(PIXEL, "image/png")),
        Message::user("Please analyze the image above."),
    ]
}

/// Asks the user for its context.
#[prompt]
fn test_input_required_result_prompt() -> Result<String> {
    let context = text_field(
        "user_context",
        "What context should the prompt use?",
        "context",
    )?;
    Ok(format!("Answer in this context: {context}"))
}
