//! The plugin of `tests/releases`. It stands for the plugins that people have written, so it may grow, but a change to
//! the SDK must never require a change here.

use std::{io::Write as _, time::Duration};

use vivarium_sdk::{
    Content, Disposition, Event, Result, ask, before_inference, blobs, call, changes,
    channels::{self, Channel, Message},
    events,
    hooks::{Injection, Turn},
    http::{Request, Response},
    inference, on_channel, on_inference, on_response, on_timer, on_webhook, prompt, requests,
    resource, settings, sockets,
    store::{self, Bucket},
    timers::Timer,
    tool,
};

const NOTES: Bucket = Bucket::new("heirloom.notes");
const DAY: Duration = Duration::from_secs(86_400);

/// Keep a value.
#[tool(idempotent)]
fn put(key: String, value: String) -> Result<()> {
    store::set(&key, &value)
}

/// A kept value, or `nothing`.
#[tool(read_only)]
fn get(key: String) -> Result<String> {
    Ok(store::get(&key)?.unwrap_or_else(|| "nothing".into()))
}

/// Write a note, or with no text delete it.
#[tool(feature = "heirloom.notes")]
fn note(key: String, text: Option<String>) -> Result<()> {
    text.map_or_else(|| NOTES.delete(&key), |text| NOTES.set(&key, &text))
}

/// Every note, as `KEY=TEXT`.
#[tool(feature = "heirloom.notes")]
fn notes() -> Result<String> {
    let line = |entry: store::Entry| Ok(format!("{}={}", entry.key, entry.json::<String>()?));
    Ok(NOTES
        .scan("")
        .map(|entry| line(entry?))
        .collect::<Result<Vec<_>>>()?
        .join(" "))
}

/// Push the text, with itself attached as a blob. Gives the event's id.
#[tool]
fn announce(text: String) -> Result<String> {
    let mut writer = blobs::create("news.txt", "text/plain")?;
    writer.write_all(text.as_bytes())?;
    let attachment = Content::blob(writer.finish()?.id, Disposition::Reference);
    events::push_with_id(
        Event::text(text)
            .content(attachment)
            .feature("heirloom.news")
            .tag("heirloom:news"),
    )
}

/// Set one timer of each kind.
#[tool]
fn wind() -> Result<()> {
    Timer::after(DAY).name("once").set("once")?;
    Timer::every(DAY).name("every").set("every")?;
    Timer::cron("0 9 1 1 *", "UTC")
        .name("cron")
        .set("cron")
        .map(drop)
}

#[on_timer(feature = "heirloom.alarms")]
fn ring(kind: String) -> Result<()> {
    events::push(Event::text(format!("rang {kind}")))
}

/// Queue a request to the shop.
#[tool]
fn order(item: String) -> Result<String> {
    let request = Request::post(format!(
        "{}/orders",
        settings::get("site").unwrap_or_default()
    ));
    requests::send(
        request
            .with_header("x-key", settings::secret("key")?)
            .with_body(item.clone()),
        &item,
    )
}

#[on_response(feature = "heirloom.shop")]
fn ordered(answer: requests::Answer, item: String) -> Result<()> {
    events::push(Event::text(format!("{item}: {}", answer.response?.text()?)))
}

#[on_webhook(feature = "heirloom.shop")]
fn delivery(request: Request) -> Result<Response> {
    Ok(Response::new(200).with_body(format!("took {}", request.text()?)))
}

/// Ask the agent's model.
#[tool]
fn consult(question: String) -> Result<String> {
    inference::Request::new(&question).send(&question)
}

#[on_inference(feature = "heirloom.advice")]
fn advised(answer: inference::Answer, question: String) -> Result<()> {
    events::push(Event::text(format!(
        "{question} {}",
        answer.completion?.text
    )))
}

/// Declare a channel, and say something in it.
#[tool]
fn say(text: String) -> Result<()> {
    channels::declare("room", [Channel::new("room:hall", "Hall")])?;
    channels::deliver(Message::new("room:hall", call::id(), "butler").content(text))
}

struct Room;

#[on_channel(feature = "heirloom.rooms")]
impl channels::Handler for Room {}

#[before_inference(feature = "heirloom.hooks")]
fn remind(_: Turn) -> Injection {
    Injection::system(motto())
}

/// The family's motto.
#[resource(uri = "heirloom://motto", mime_type = "text/plain")]
fn motto() -> String {
    settings::get("motto").unwrap_or_default()
}

/// Ask for a toast.
#[prompt]
fn toast(name: String) -> String {
    format!("Drink to {name}")
}

/// Stop offering this tool.
#[tool]
fn retire() -> Result<()> {
    changes::offer_only(|name| name != "retire")
}

/// Hang up, if the user agrees. With it, the plugin imports every interface.
#[tool]
fn leave() -> Result<()> {
    if ask::confirm("leave", "Leave?")? {
        sockets::close("line", 1000, "")
    } else {
        Ok(())
    }
}
