//! Shows what a call commits, and what it leaves when it fails.

use vivarium_sdk::{Context as _, Error, Event, Result, events, store, store::Bucket, tool};

const COUNT: &str = "count";
const VALUES: Bucket = Bucket::new("values");

fn count() -> Result<u64> {
    Ok(store::get(COUNT)?.unwrap_or(0))
}

/// Add one to the counter and return its new value.
#[tool]
fn increment() -> Result<String> {
    let count = count()? + 1;
    store::set(COUNT, &count)?;
    Ok(count.to_string())
}

/// Return the counter's value.
#[tool(read_only)]
fn read() -> Result<String> {
    Ok(count()?.to_string())
}

/// Store a value.
#[tool]
fn put(key: String, value: String) -> Result<&'static str> {
    VALUES.set_bytes(&key, value.as_bytes())?;
    Ok("stored")
}

/// Return a stored value, or fail if there is none.
#[tool(read_only)]
fn get(key: String) -> Result<String> {
    let value = VALUES
        .get_bytes(&key)?
        .context(format_args!("nothing is stored under {key:?}"))?;
    Ok(String::from_utf8(value)?)
}

/// Store a value, then return an error.
#[tool]
fn put_then_fail(key: String, value: String) -> Result<()> {
    put(key, value)?;
    Err(Error::other("failed on purpose"))
}

/// Store a value, then panic.
#[tool]
fn put_then_trap(key: String, value: String) -> Result<()> {
    put(key, value)?;
    panic!("trapped on purpose")
}

/// Print the text to standard output and standard error, then return it.
#[tool]
fn shout(text: String) -> String {
    println!("{text}");
    eprintln!("{text}");
    text
}

/// Push the text to every subscriber, and return the event's id.
#[tool(feature = "counter.events")]
fn announce(text: String) -> Result<String> {
    events::push_with_id(Event::text(text).tag("counter:announced").to_everyone())
}
