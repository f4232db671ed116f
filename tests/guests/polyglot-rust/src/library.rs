//! Resources, a prompt and its completion.

use vivarium_sdk::{Result, complete, prompt, prompts::Typing, resource, store};

/// What this is.
#[resource(uri = "polyglot://about", mime_type = "text/plain")]
fn about() -> String {
    "One plugin, många språk".into()
}

/// Bytes that are not text.
#[resource(uri = "polyglot://logo", mime_type = "image/png")]
fn logo() -> Vec<u8> {
    vec![0, 255]
}

/// What `put` kept. Any other key is not found.
#[resource(uri = "polyglot://values/{key}", mime_type = "text/plain")]
fn value(key: String) -> Result<Option<String>> {
    store::get(&key)
}

/// Ask for a translation.
#[prompt]
fn translate(text: String, language: Option<String>) -> String {
    format!(
        "Translate into {}: {text}",
        language.as_deref().unwrap_or("English")
    )
}

#[complete(name = "translate")]
fn languages(typing: Typing) -> Vec<String> {
    ["English", "Finnish", "French"]
        .into_iter()
        .filter(|name| name.starts_with(&typing.typed))
        .map(Into::into)
        .collect()
}
