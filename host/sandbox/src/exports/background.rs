mod receipts;

use receipts::DeliveryId;
use vivarium_egress::SocketMessage;
use vivarium_policy::Name;
use vivarium_protocol::Digest;
use vivarium_store::{Millis, Scope};
use wasmtime::Store;

use super::{Entered, Entry, Exports, value};
use crate::{Failure, HttpRequest, HttpResponse, bindings::background, guest::Guest};

pub struct Start {
    pub handler: Name,
}

impl Entry for Start {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        exports.background()?.call_start(store, &self.handler).await
    }
}

pub struct Timer {
    pub handler: Name,
    pub name: String,
    pub payload: String,
    pub due: Millis,
}

impl Entry for Timer {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        let due = self.due.try_into().unwrap_or(0);
        let timer = background::FiredTimer {
            name: self.name.clone(),
            payload: self.payload.clone(),
            due,
        };
        exports
            .background()?
            .call_timer(store, &self.handler, &timer)
            .await
    }
}

pub struct Webhook {
    pub name: Name,
    request: HttpRequest,
    /// This is `None` if nothing tells a replay from a new delivery.
    id: Option<DeliveryId>,
}

impl Webhook {
    pub fn new(name: Name, request: HttpRequest) -> Self {
        Self {
            name,
            request,
            id: None,
        }
    }

    /// Lets only one delivery with this digest commit. It is remembered at least until the given
    /// time.
    pub fn once(self, digest: Digest, replayable_until: Option<Millis>) -> Self {
        Self {
            id: Some(DeliveryId::new(digest, replayable_until)),
            ..self
        }
    }

    /// Returns the answer that this delivery got, if it has committed before.
    pub async fn earlier_answer(&self, scope: &Scope) -> Result<Option<HttpResponse>, Failure> {
        let Some(id) = &self.id else {
            return Ok(None);
        };
        id.earlier_answer(&mut scope.begin()).await
    }
}

impl Entry for Webhook {
    /// The output is `None` if the delivery has committed before, and so did not run.
    type Output = Option<HttpResponse>;

    async fn enter(
        &self,
        exports: &Exports,
        store: &mut Store<Guest>,
    ) -> Entered<Option<HttpResponse>> {
        let Some(id) = &self.id else {
            return Ok(exports
                .background()?
                .call_webhook(store, &self.name, &self.request)
                .await?
                .map(Some));
        };
        let call = store.data_mut().call();
        if value!(id.earlier_answer(&mut call.transaction).await).is_some() {
            return Ok(Ok(None));
        }
        let scope = call.scope.clone();
        let permit = call.permit.clone();
        let evictions = value!(id.make_room(&scope, permit.limits()).await);
        let response = value!(
            exports
                .background()?
                .call_webhook(&mut *store, &self.name, &self.request)
                .await?
        );

        let call = store.data_mut().call();
        let (has_effect, transaction) = (call.has_effect, &mut call.transaction);
        // A refusal that writes nothing may be the fault of an unsigned header, so the true
        // delivery can still follow.
        if (200..300).contains(&response.status) || has_effect || transaction.has_writes() {
            // The receipt is read again, since an early commit forgets what the call has read.
            if value!(id.earlier_answer(transaction).await).is_some() {
                return Ok(Err(vivarium_store::Error::Conflict.into()));
            }
            value!(id.record(transaction, scope.now(), evictions, &response));
        }
        Ok(Ok(Some(response)))
    }
}

pub struct Response {
    pub handler: Name,
    pub name: String,
    pub payload: String,
    pub response: Result<HttpResponse, Failure>,
}

impl Entry for Response {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        let answered = background::AnsweredRequest {
            name: self.name.clone(),
            payload: self.payload.clone(),
            response: self.response.clone(),
        };
        exports
            .background()?
            .call_response(store, &self.handler, &answered)
            .await
    }
}
pub struct Socket {
    pub name: Name,
    pub event: SocketEvent,
}

#[derive(Clone)]
pub enum SocketEvent {
    Opened,
    Message(SocketMessage),
    Closed { code: Option<u16>, reason: String },
}

impl Entry for Socket {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        let background = exports.background()?;
        match &self.event {
            SocketEvent::Opened => background.call_socket_opened(store, &self.name).await,
            SocketEvent::Message(message) => {
                background
                    .call_socket_message(store, &self.name, &message.clone().into())
                    .await
            }
            SocketEvent::Closed { code, reason } => {
                background
                    .call_socket_closed(
                        store,
                        &self.name,
                        &background::Closure {
                            code: *code,
                            reason: reason.clone(),
                        },
                    )
                    .await
            }
        }
    }
}
