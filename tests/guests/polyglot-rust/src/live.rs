//! Events, timers, hooks, inference and a channel.

use std::time::Duration;

use vivarium_sdk::{
    Content, ErrorKind, Event, Result, before_inference, call,
    channels::{self, Channel, Message, Publication},
    events,
    hooks::{Injection, LifecycleEvent, Turn},
    inference::{Answer, Request},
    on_channel, on_inference, on_lifecycle, on_start, on_timer, store,
    timers::{self, Timer},
    tool,
};

/// Push an event. Gives `pushed`, or `denied` if the grant does not allow it.
#[tool]
fn announce(text: String) -> Result<&'static str> {
    match events::push(
        Event::text(text)
            .feature("polyglot.events")
            .tag("polyglot:news"),
    ) {
        Err(error) if error.kind() == ErrorKind::Denied => Ok("denied"),
        pushed => pushed.map(|()| "pushed"),
    }
}

/// Set a timer of this name.
#[tool]
fn remind(name: String, text: String, after_ms: u32) -> Result<&'static str> {
    Timer::after(Duration::from_millis(after_ms.into()))
        .name(name)
        .set(&text)?;
    Ok("set")
}

/// Cancel a timer.
#[tool]
fn cancel(name: String) -> Result<&'static str> {
    timers::cancel(&name)?;
    Ok("cancelled")
}

#[on_timer(feature = "polyglot.events")]
fn due(text: String) -> Result<()> {
    events::push(Event::text(text).tag("polyglot:due"))
}

#[before_inference(feature = "polyglot.hooks")]
fn listen(turn: Turn) -> Injection {
    Injection::before_user(format!(
        "heard: {}",
        turn.user_message.as_deref().unwrap_or("nothing")
    ))
}

#[on_lifecycle(feature = "polyglot.hooks")]
fn follow(event: LifecycleEvent) -> Result<()> {
    store::set("inference", &event.inference_id)
}

/// Ask for inference. The answer becomes the event `PROMPT -> ANSWER`.
#[tool]
fn infer(prompt: String) -> Result<&'static str> {
    Request::new(&prompt).max_tokens(50).send(&prompt)?;
    Ok("asked")
}

#[on_inference(feature = "polyglot.inference")]
fn answered(answer: Answer, prompt: String) -> Result<()> {
    let text = answer
        .completion
        .map_or("unanswered".into(), |completion| completion.text);
    events::push(Event::text(format!("{prompt} -> {text}")).tag("polyglot:answer"))
}

#[on_start(feature = "polyglot.rooms")]
fn start() -> Result<()> {
    channels::declare("room", [Channel::new("room:lobby", "Lobby")])
}

struct Room;

#[on_channel(feature = "polyglot.rooms")]
impl channels::Handler for Room {
    fn publish(&self, publication: Publication) -> Result<Option<String>> {
        let text: String = publication
            .content
            .iter()
            .filter_map(Content::as_text)
            .collect();
        let echo = Message::new(publication.channel_id, call::id(), "parrot")
            .content(format!("echo: {text}"));
        channels::deliver(echo.tag("chat:from-bot"))?;
        Ok(Some(format!("sent-{text}")))
    }
}
