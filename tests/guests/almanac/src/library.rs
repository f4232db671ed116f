//! Resources, prompts and completion.

use vivarium_sdk::{
    Content, Error, Result, changes, complete, prompt,
    prompts::{Message, Typing},
    resource, resource_list,
    resources::{Contents, Entry, Page, Reading},
    serde_json::{self, Value},
    store, tool,
};

pub fn write(id: &str, text: &str) -> Result<()> {
    store::set(id, text)?;
    changes::resource_updated(&format!("note://notes/{id}"))?;
    changes::resource_list_changed()
}

/// Keep a note.
#[tool]
fn jot(id: String, text: String) -> Result<()> {
    write(&id, &text)
}

/// A note.
#[resource(uri = "note://notes/{id}", mime_type = "text/plain")]
fn note(id: String) -> Result<Option<String>> {
    store::get(&id)
}

/// Two notes to a page.
#[resource_list]
fn notes(cursor: Option<String>) -> Result<Page> {
    let scan = cursor.map_or(store::scan(""), |after| store::scan("").after(after));
    let ids: Vec<String> = scan
        .take(2)
        .map(|entry| Ok(entry?.key))
        .collect::<Result<_>>()?;
    let entries = ids
        .iter()
        .map(|id| Entry::new(format!("note://notes/{id}"), id))
        .collect();
    Ok(Page {
        entries,
        next_cursor: ids.get(1).cloned(),
    })
}

/// The path itself, said to be from another address, and to keep for a time, if those are given.
#[resource(uri = "shelf://books/{+path}{?from,keeps}")]
fn shelf(path: String, from: Option<String>, keeps: Option<i64>) -> Result<Reading> {
    let reading = Reading::new([from.into_iter().fold(Contents::text(path), Contents::uri)]);
    reading.extra(&serde_json::json!({"ttlMs": keeps}))
}

/// Bytes that are not text.
#[resource(uri = "almanac://logo", title = "Logo", mime_type = "image/png")]
fn logo() -> Vec<u8> {
    vec![0, 255]
}

/// Cannot be read.
#[resource(uri = "almanac://torn")]
fn torn() -> Result<String> {
    Err(Error::other("the page is torn"))
}

/// Never offered.
#[resource(uri = "vault://{key}", feature = "almanac.vault")]
fn vault(key: String) -> String {
    key
}

#[complete(name = "vault", feature = "almanac.vault")]
fn keys(_typing: Typing) -> Vec<String> {
    vec!["hidden".into()]
}

/// Greet someone.
#[prompt(title = "Greeting")]
fn greet(name: String) -> Vec<Message> {
    vec![
        Message::user(format!("Hello, {name}")),
        Message::assistant(Content::image([0, 255], "image/png")),
        Message::assistant(Content::audio([1, 254], "audio/wav")),
    ]
}

/// A message of this block, given as JSON.
#[prompt]
fn quote(block: String) -> Result<Vec<Message>> {
    Ok(vec![Message::user(Content::other(
        &serde_json::from_str::<Value>(&block)?,
    )?)])
}

#[complete(name = "greet")]
fn names(typing: Typing) -> Vec<String> {
    let context: String = typing.context.into_iter().map(|(_, value)| value).collect();
    (0..150)
        .rev()
        .map(|number| format!("{context}{}{number}", typing.typed))
        .collect()
}
