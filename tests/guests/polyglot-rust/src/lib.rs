//! The plugin of the behaviour suite in `tests/e2e/languages`. The other `polyglot-*` guests behave as this one does.

mod library;
mod live;

use std::{
    hash::{BuildHasher as _, RandomState},
    io::{Read as _, Write as _},
    sync::atomic::{AtomicU32, Ordering},
    time::{SystemTime, UNIX_EPOCH},
};

use vivarium_sdk::{
    Content, Disposition, Error, Json, Result, ask, blobs, call,
    http::Request,
    schemars::JsonSchema,
    serde::{Deserialize, Serialize},
    settings, store, tool,
};

/// Greet someone.
#[tool(read_only)]
fn greet(
    /// Who to greet.
    name: String,
    #[default("Hello")] word: String,
) -> String {
    format!("{word}, {name}!")
}

#[derive(Serialize, JsonSchema)]
#[serde(crate = "vivarium_sdk::serde")]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Total {
    sum: i32,
    count: u32,
}

/// Add numbers up.
#[tool]
fn total(numbers: Vec<i32>) -> Json<Total> {
    Json(Total {
        sum: numbers.iter().sum(),
        count: numbers.len() as u32,
    })
}

/// Keep a value.
#[tool]
fn put(key: String, value: String) -> Result<&'static str> {
    store::set(&key, &value)?;
    Ok("kept")
}

/// A kept value, or `nothing`.
#[tool]
fn get(key: String) -> Result<String> {
    Ok(store::get(&key)?.unwrap_or_else(|| "nothing".into()))
}

/// Delete a value.
#[tool]
fn forget(key: String) -> Result<&'static str> {
    store::delete(&key)?;
    Ok("forgotten")
}

/// The keys that start with a prefix, with commas between.
#[tool]
fn keys(prefix: String) -> Result<String> {
    Ok(store::scan(&prefix)
        .map(|entry| Ok(entry?.key))
        .collect::<Result<Vec<_>>>()?
        .join(","))
}

/// Keep a value, and then fail in the way that the SDK provides.
#[tool]
fn refuse(key: String) -> Result<()> {
    store::set(&key, "refused")?;
    Err(Error::invalid("out of ink ✒"))
}

/// Keep a value, and then fail with an error that nothing catches.
#[tool]
fn crash(key: String) -> Result<()> {
    store::set(&key, "crashed")?;
    panic!("the roof fell in");
}

#[derive(Deserialize, JsonSchema)]
#[serde(crate = "vivarium_sdk::serde")]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Visitor {
    name: String,
}

/// Ask the user's name.
#[tool]
fn interview() -> Result<String> {
    let visitor = ask::form::<Visitor>("who", "Who are you?")?.accepted();
    Ok(visitor.map_or("Nobody came".into(), |visitor| {
        format!("Welcome, {}", visitor.name)
    }))
}

/// Return the text as a blob, and then the blob's id.
#[tool]
fn attach(text: String) -> Result<Vec<Content>> {
    let mut writer = blobs::create("attachment.txt", "text/plain")?;
    writer.write_all(text.as_bytes())?;
    let id = writer.finish()?.id;
    Ok(vec![
        Content::blob(id.clone(), Disposition::Reference),
        id.into(),
    ])
}

/// The text of a blob.
#[tool]
fn detach(id: String) -> Result<String> {
    let mut text = String::new();
    blobs::open(&id)?.read_to_string(&mut text)?;
    Ok(text)
}

/// GET the URL, or POST the body to it, with the header `x-polyglot: yes`. Gives `STATUS BODY`.
#[tool]
fn fetch(url: String, body: Option<String>) -> Result<String> {
    let request = body.map_or_else(
        || Request::get(&url),
        |body| Request::post(&url).with_body(body),
    );
    let response = request.with_header("x-polyglot", "yes").send()?;
    Ok(format!("{} {}", response.status, response.text()?))
}

/// The setting `motto`, which is also logged as a warning.
#[tool]
fn motto() -> String {
    let motto = settings::get("motto").unwrap_or_default();
    call::log(call::Level::Warning, format!("motto: {motto}"));
    motto
}

#[derive(Serialize, JsonSchema)]
#[serde(crate = "vivarium_sdk::serde")]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Chance {
    random: String,
    now: u64,
}

/// A number from the language's everyday generator, as text, and the clock in milliseconds since 1970.
#[tool]
fn chance() -> Result<Json<Chance>> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
    Ok(Json(Chance {
        random: RandomState::new().hash_one(()).to_string(),
        now,
    }))
}

/// Count up from 1, in memory.
#[tool]
fn count() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    (COUNT.fetch_add(1, Ordering::Relaxed) + 1).to_string()
}
