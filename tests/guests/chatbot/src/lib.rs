//! A gateway client in the style of the chat services: it asks for a fresh address before each dial, identifies with
//! a secret in a frame, sends heartbeats from a timer, and resumes from the last sequence number that it committed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vivarium_sdk::{
    Context as _, Event, Result, events,
    http::Request,
    on_response, on_socket, on_start, on_timer,
    requests::{Answer, Outgoing},
    serde_json::{Value, json},
    settings,
    sockets::{self, Activity},
    store,
    timers::{self, Timer},
};

const GATEWAY: &str = "gateway";
const HEARTBEAT: &str = "heartbeat";
const SESSION: &str = "session";

#[derive(Serialize, Deserialize)]
struct Session {
    id: String,
    sequence: u64,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Frame {
    Hello {
        heartbeat_ms: u64,
    },
    Ready {
        session: String,
    },
    Message {
        sequence: u64,
        text: String,
    },
    InvalidSession,
    #[serde(other)]
    Other,
}

#[on_start(feature = "chat")]
fn connect() -> Result<()> {
    timers::cancel(HEARTBEAT)?;
    let api = settings::get("api").context("the setting `api` is missing")?;
    let request = Request::post(format!("{api}/connections")).with_header(
        "authorization",
        format!("Bot {}", settings::secret("token")?),
    );
    Outgoing::new(request).name("address").send(&()).map(drop)
}

#[on_response(feature = "chat")]
fn address(answer: Answer) -> Result<()> {
    let body = answer
        .response
        .ok()
        .and_then(|response| response.json::<Value>().ok())
        .unwrap_or_default();
    body["url"]
        .as_str()
        .map_or_else(connect, |url| sockets::open(GATEWAY, url, &[]))
}

#[on_socket(feature = "chat")]
fn gateway(activity: Activity) -> Result<()> {
    match activity {
        Activity::Opened => Ok(()),
        Activity::Message(message) => receive(message.json()?),
        Activity::Closed { .. } => connect(),
    }
}

fn receive(frame: Frame) -> Result<()> {
    match frame {
        Frame::Hello { heartbeat_ms } => {
            Timer::every(Duration::from_millis(heartbeat_ms))
                .name(HEARTBEAT)
                .set(&())?;
            introduce()
        }
        Frame::Ready { session } => store::set(
            SESSION,
            &Session {
                id: session,
                sequence: 0,
            },
        ),
        Frame::Message { sequence, text } => {
            assert_ne!(text, "poison", "trapped on purpose");
            let session: Session = store::get(SESSION)?.context("a message came before `ready`")?;
            store::set(
                SESSION,
                &Session {
                    sequence,
                    ..session
                },
            )?;
            events::push(Event::text(text))
        }
        Frame::InvalidSession => store::delete(SESSION).and_then(|()| introduce()),
        Frame::Other => Ok(()),
    }
}

fn introduce() -> Result<()> {
    let token = settings::secret("token")?;
    let frame = match store::get(SESSION)? {
        Some(Session { id, sequence }) => {
            json!({"op": "resume", "d": {"token": token, "session": id, "sequence": sequence}})
        }
        None => json!({"op": "identify", "d": {"token": token}}),
    };
    sockets::send_json(GATEWAY, &frame)
}

#[on_timer(feature = "chat")]
fn heartbeat() -> Result<()> {
    let sequence = store::get::<Session>(SESSION)?.map(|session| session.sequence);
    sockets::send_json(GATEWAY, &json!({"op": "heartbeat", "d": sequence}))
}
