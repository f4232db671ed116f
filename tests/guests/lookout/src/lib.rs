//! Every handler adds to a named count. Most do something that a server can see between reading and writing it.

use std::time::Duration;

use vivarium_sdk::{
    Context as _, Result, call,
    http::Request,
    on_socket, on_start, on_timer, settings,
    sockets::{self, Activity, Message},
    store,
    timers::Timer,
    tool,
};

const LINE: &str = "line";

fn server() -> Result<String> {
    settings::get("server").context("the setting `server` is missing")
}

fn read(name: &str) -> Result<u64> {
    Ok(store::get(name)?.unwrap_or(0))
}

/// Give a count.
#[tool(read_only)]
fn count(name: String) -> Result<String> {
    read(&name).map(|number| number.to_string())
}

/// Add one to a count. With a method, request /NAME/NUMBER first.
#[tool]
fn add(name: String, method: Option<String>) -> Result<String> {
    let number = read(&name)? + 1;
    if let Some(method) = method {
        Request::new(method, format!("{}/{name}/{number}", server()?)).send()?;
    }
    store::set(&name, &number).map(|()| number.to_string())
}

/// Add one, commit, and add one more after a GET.
#[tool]
fn add_twice(name: String) -> Result<String> {
    add(name.clone(), None)?;
    call::commit()?;
    add(name, Some("GET".into()))
}

#[on_start(feature = "watch")]
fn start() -> Result<()> {
    eprintln!("on duty");
    Timer::every(Duration::from_millis(100))
        .name("tick")
        .set(&())?;
    dial()
}

fn dial() -> Result<()> {
    sockets::open(LINE, &server()?.replacen("http", "ws", 1), &[])
}

#[on_timer(feature = "watch")]
fn tick() -> Result<()> {
    sockets::send(LINE, add("ticks".into(), None)?)
}

/// A message names a count to add to, after a GET.
#[on_socket(feature = "watch")]
fn line(activity: Activity) -> Result<()> {
    match activity {
        Activity::Message(Message::Text(name)) => add(name, Some("GET".into())).map(drop),
        Activity::Closed { .. } => dial(),
        _ => Ok(()),
    }
}
