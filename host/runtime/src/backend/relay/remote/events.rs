//! A stream of server-sent events, across the connections that carry it.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt as _, stream};
use serde::{Deserialize, de::IgnoredAny};
use sse_stream::{Sse, SseByteStream};
use tokio::{sync::oneshot, time::timeout};
use vivarium_egress::{Error, ResponseBody};

use super::upstream::Upstream;

/// A stream should end with its answer. It gets this long to, so that its connection can be kept.
const ENDING_TIME: Duration = Duration::from_millis(250);
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const MAX_ID_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct EventStream {
    /// The request that the stream should answer.
    request: Option<u64>,
    /// Takes the `endpoint` event of HTTP+SSE.
    endpoint: Option<oneshot::Sender<String>>,
    retry: Option<Duration>,
    pub last_id: Option<String>,
    pub has_opened: bool,
    pub is_answered: bool,
}

/// Whether a message is the response to a request.
pub(super) fn answers(text: &str, request: u64) -> bool {
    #[derive(Deserialize)]
    struct Outline {
        id: u64,
        method: Option<IgnoredAny>,
    }
    serde_json::from_str::<Outline>(text).is_ok_and(|it| it.id == request && it.method.is_none())
}

impl EventStream {
    pub fn answering(request: u64) -> Self {
        Self {
            request: Some(request),
            ..Self::default()
        }
    }

    pub fn naming_endpoint(endpoint: oneshot::Sender<String>) -> Self {
        Self {
            endpoint: Some(endpoint),
            ..Self::default()
        }
    }

    /// How long the server wants a client to wait before it connects again.
    pub fn pause(&self) -> Duration {
        self.retry.unwrap_or(USUAL_PAUSE).max(SHORTEST_PAUSE)
    }

    /// Reads one connection's events, until it ends or has given the answer.
    pub async fn read(&mut self, upstream: &Upstream, body: ResponseBody) -> Result<(), Error> {
        self.has_opened = true;
        let output = &upstream.output;
        // The bytes that the parser has been given since its last event.
        let unparsed = &AtomicUsize::new(0);
        let start = (body, upstream.link.account().hold());
        let chunks = stream::try_unfold(start, move |(mut body, mut held)| async move {
            output.keep_pace().await;
            let Some(frame) = body.next().await? else {
                return Ok::<_, Error>(None);
            };
            let chunk = frame.into_data().unwrap_or_default();
            output.note_read(chunk.len());
            let bytes = unparsed.fetch_add(chunk.len(), Relaxed) + chunk.len();
            held.shrink_to(bytes);
            output.make_room(&mut held, bytes).await?;
            Ok(Some((chunk, (body, held))))
        });
        let mut events = pin!(SseByteStream::new(chunks.boxed()));
        while let Some(event) = events.next().await {
            unparsed.store(0, Relaxed);
            if let Some(text) = self.message_in(event.map_err(cause_of)?) {
                self.is_answered = self.request.is_some_and(|id| answers(&text, id));
                output.reserve().await.send(text, self.request);
            }
            if self.is_answered {
                let _ = timeout(ENDING_TIME, events.next()).await;
                break;
            }
        }
        Ok(())
    }

    fn message_in(&mut self, event: Sse) -> Option<String> {
        if let Some(id) = event.id {
            self.last_id = Some(id).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
        }
        self.retry = event.retry.map(Duration::from_millis).or(self.retry);
        match event.event.as_deref() {
            None | Some("" | "message") => event.data.filter(|data| !data.is_empty()),
            Some("endpoint") => {
                let _ = self.endpoint.take()?.send(event.data?);
                None
            }
            Some(_) => None,
        }
    }
}

fn cause_of(error: sse_stream::Error) -> Error {
    let cause = match error {
        sse_stream::Error::Body(cause) => match cause.downcast() {
            Ok(cause) => return *cause,
            Err(cause) => cause.to_string(),
        },
        other => other.to_string(),
    };
    Error::InvalidMessage(format!("The server's events cannot be read: {cause}"))
}
