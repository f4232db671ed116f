//! Uses every part of plain MCP, and hands the host whatever a test tells it to.

mod library;
mod questions;

use std::{path::Path, time::Duration};

use vivarium_sdk::{
    Content, Error, Event, Json, Result, blobs,
    call::{self, Level},
    changes, events,
    serde_json::Value,
    tool,
    tools::Reply,
};

/// Add two numbers.
#[tool(title = "Sum", read_only)]
fn sum(a: i32, b: i32) -> Json<i32> {
    Json(a + b)
}

/// Return the value as a structured result.
#[tool]
fn mirror(value: Option<Value>) -> Result<Reply> {
    Reply::new([]).structured(&value)
}

/// Return this block, and these further members.
#[tool]
fn emit(block: Value, extra: Option<Value>) -> Result<Reply> {
    let reply = Reply::new([Content::other(&block)?]);
    extra.map_or(Ok(reply.clone()), |extra| reply.extra(&extra))
}

/// Return a picture, a sound and a file.
#[tool]
fn media(#[default("image/png".to_owned())] picture_type: String) -> Result<Vec<Content>> {
    let mut file = blobs::create("leaf.txt", "text/plain")?;
    std::io::Write::write_all(&mut file, b"a leaf")?;
    Ok(vec![
        Content::image([0, 255], picture_type),
        Content::audio([1, 254], "audio/wav"),
        file.finish()?.into(),
    ])
}

/// Report each step as progress, and then log at three levels.
#[tool]
fn report(steps: Vec<f64>) {
    steps
        .into_iter()
        .for_each(|step| call::progress(step, Some(9.0), Some("working")));
    for (level, message) in [
        (Level::Debug, "detail"),
        (Level::Warning, "careful"),
        (Level::Error, "broken"),
    ] {
        call::log(level, message);
    }
}

/// Write a note, report progress until a file of the same name is on the desk, and return.
#[tool]
fn wait(name: String, #[default(false)] as_task: bool) -> Result<String> {
    if as_task {
        call::become_task()?;
    }
    library::write(&name, "waited")?;
    for step in (1..).take_while(|_| !Path::new("/desk").join(&name).exists()) {
        call::progress(step.into(), None, None);
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok("done".into())
}

/// Fail, for the model or for the client, as a task if the agent has them.
#[tool]
fn fail(escalate: bool) -> Result<()> {
    call::become_task().ok();
    if escalate {
        call::escalate();
    }
    Err(Error::other("out of ink"))
}

/// Offer everything but these.
#[tool]
fn hide(names: Vec<String>) -> Result<()> {
    changes::offer_only(|name| !names.iter().any(|hidden| hidden == name))
}

/// Push an event.
#[tool(feature = "almanac.events")]
fn announce(text: String) -> Result<()> {
    events::push(Event::text(text).to_everyone())
}

/// Never offered.
#[tool(feature = "almanac.vault")]
fn unlock() {}
