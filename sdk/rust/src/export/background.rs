use std::time::{Duration, UNIX_EPOCH};

use super::{
    Plugin,
    handler::{Given, Payload, dispatch},
};
use crate::{
    exports::background::{AnsweredRequest, Closure, FiredTimer, Guest},
    host::types::Error,
    http::{Request, Response},
    requests::Answer,
    sockets::{Activity, Message},
    timers::Fired,
};

impl Guest for Plugin {
    fn start(handler: String) -> Result<(), Error> {
        dispatch!(Start, handler)
    }

    fn timer(handler: String, timer: FiredTimer) -> Result<(), Error> {
        let fired = Fired {
            name: timer.name,
            due: UNIX_EPOCH + Duration::from_millis(timer.due),
        };
        dispatch!(Timer, handler, Payload(timer.payload), Given(fired))
    }

    fn webhook(name: String, request: Request) -> Result<Response, Error> {
        dispatch!(Webhook, name, Given(request))
    }

    fn response(handler: String, answered: AnsweredRequest) -> Result<(), Error> {
        let answer = Answer {
            name: answered.name,
            response: answered.response.map_err(Into::into),
        };
        dispatch!(Response, handler, Given(answer), Payload(answered.payload))
    }

    fn socket_opened(name: String) -> Result<(), Error> {
        dispatch!(Socket, name, Given(Activity::Opened))
    }

    fn socket_message(name: String, message: Message) -> Result<(), Error> {
        dispatch!(Socket, name, Given(Activity::Message(message)))
    }

    fn socket_closed(name: String, Closure { code, reason }: Closure) -> Result<(), Error> {
        dispatch!(Socket, name, Given(Activity::Closed { code, reason }))
    }
}
