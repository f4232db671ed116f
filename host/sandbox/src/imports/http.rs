//! `wasi:http`. The types are Wasmtime's; the handler is ours, so that requests leave through
//! [`crate::net`].

use std::{
    any::Any,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderMap, Method, Response, header};
use http_body::{Body, Frame};
use http_body_util::BodyExt as _;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use vivarium_policy::Permit;
use vivarium_store::SubscriberId;
use wasmtime::{
    StoreContextMut,
    component::{Linker, Resource},
};
use wasmtime_wasi::runtime::AbortOnDropJoinHandle;
use wasmtime_wasi_http::{
    Error as Code, ForbiddenHeaderFilter, RequestOptions, WasiBody, WasiHttp, WasiHttpCtx,
    WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
    p2::{
        bindings::{
            LinkOptions,
            http::types::{self, HostOutgoingRequest as _},
        },
        types::{HostFutureIncomingResponse, HostOutgoingRequest},
    },
};

use crate::{
    Enclosure,
    guest::Guest,
    io::Notes,
    net::{Download, MAX_FIELD_BYTES, NetError, Outbound, Upload, is_reserved_header, whole},
};

/// The version in `wasmtime-wasi-http`. A guest built for any other 0.2 links to it too.
pub(super) const VERSION: &str = "0.2.12";
const CHUNK_BYTES: usize = 64 * 1024;
const MAX_METHOD_BYTES: usize = 64;

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    types::add_to_linker::<_, WasiHttp>(linker, &LinkOptions::default().into(), Guest::http)?;
    linker
        .instance(&format!("wasi:http/outgoing-handler@{VERSION}"))?
        .func_wrap(
            "handle",
            |mut store: StoreContextMut<Guest>, (request, options)| {
                Ok((Ok::<_, types::ErrorCode>(
                    store.data_mut().send_request(request, options)?,
                ),))
            },
        )?;
    // Wasmtime keeps these at any length, so every handle could hold megabytes of the host's
    // memory.
    let mut setters = linker
        .allow_shadowing(true)
        .instance(&format!("wasi:http/types@{VERSION}"))?;
    setters.func_wrap(
        "[method]outgoing-request.set-method",
        |mut store, (request, method)| {
            Ok((match &method {
                types::Method::Other(name) if name.len() > MAX_METHOD_BYTES => Err(()),
                _ => store.data_mut().http().set_method(request, method)?,
            },))
        },
    )?;
    let fits = |text: &Option<String>| {
        text.as_ref()
            .is_none_or(|text| text.len() <= MAX_FIELD_BYTES)
    };
    setters.func_wrap(
        "[method]outgoing-request.set-authority",
        move |mut store, (request, text)| {
            Ok((if fits(&text) {
                store.data_mut().http().set_authority(request, text)?
            } else {
                Err(())
            },))
        },
    )?;
    setters.func_wrap(
        "[method]outgoing-request.set-path-with-query",
        move |mut store, (request, text)| {
            Ok((if fits(&text) {
                store.data_mut().http().set_path_with_query(request, text)?
            } else {
                Err(())
            },))
        },
    )?;
    linker.allow_shadowing(false);
    Ok(())
}

/// One instance's side of `wasi:http`.
pub(crate) struct Http {
    ctx: WasiHttpCtx,
    hooks: Hooks,
    /// Stops the current call's requests, also if the instance is dropped in the middle of it.
    in_flight: Option<DropGuard>,
}

impl Http {
    pub fn new() -> Self {
        let mut ctx = WasiHttpCtx::new();
        ctx.set_field_size_limit(MAX_FIELD_BYTES);
        Self {
            ctx,
            hooks: Hooks,
            in_flight: None,
        }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            hooks: &mut self.http.hooks,
            table: &mut self.table,
            ctx: &mut self.http.ctx,
        }
    }
}

struct Hooks;

type Pending<T> = Box<dyn Future<Output = Result<T, Code>> + Send>;

impl WasiHttpHooks for Hooks {
    fn is_forbidden_header(&mut self, name: &http::HeaderName) -> bool {
        is_reserved_header(name)
    }

    fn forbidden_header_filter(&mut self) -> ForbiddenHeaderFilter {
        Arc::new(is_reserved_header)
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK_BYTES
    }

    /// Only Wasmtime's own handler calls this, and that is not linked.
    fn send_request(
        &mut self,
        _: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        Box::new(async { Err(Code::HttpRequestDenied) })
    }
}

impl Guest {
    fn send_request(
        &mut self,
        request: Resource<HostOutgoingRequest>,
        options: Option<Resource<RequestOptions>>,
    ) -> wasmtime::Result<Resource<HostFutureIncomingResponse>> {
        let options = options
            .map(|options| self.table.delete(options))
            .transpose()?
            .unwrap_or_default();
        let request = self.table.delete(request)?;
        let (tracker, call_ended) = self.call().io.tasks().clone();
        self.http
            .in_flight
            .get_or_insert_with(|| call_ended.clone().drop_guard());
        let (enclosure, permit) = (self.enclosure.clone(), self.call().permit.clone());
        let (notes, agent) = (self.call().io.notes(), self.call().agent.clone());
        let (outbound, body) = match check(&enclosure, &permit, request, &call_ended) {
            Ok(checked) => checked,
            Err(error) => {
                let code = report(&enclosure, agent.as_deref(), &notes, error);
                return Ok(self
                    .table
                    .push(HostFutureIncomingResponse::Ready(Err(code)))?);
            }
        };
        if ![Method::GET, Method::HEAD].contains(outbound.method()) {
            wasmtime::ensure!(
                self.call().has_right_of_way(),
                "the call must wait for its turn"
            );
            self.call().has_effect = true;
        }

        let (head, response) = oneshot::channel();
        let relay = Relay {
            enclosure,
            permit,
            agent,
            notes,
            call_ended: call_ended.clone(),
        };
        let worker = tracker.spawn(async move {
            call_ended
                .run_until_cancelled(relay.run(outbound, body, options, head))
                .await;
        });
        // Whichever handle the guest holds owns the worker, so dropping it closes the connection.
        let worker = AbortOnDropJoinHandle::from(worker);
        let response =
            tracker.spawn(async move { Ok((response.await.unwrap_or(Err(ended()))?, worker)) });
        Ok(self
            .table
            .push(HostFutureIncomingResponse::Pending(response.into()))?)
    }

    /// Stops the call's requests, and leaves their handles nothing to give but an error.
    pub(crate) fn end_requests(&mut self) {
        if self.http.in_flight.take().is_some() {
            self.table.iter_mut().for_each(|handle| expire(handle));
            for note in self.call().io.take_notes() {
                self.call().note_refusal(&note);
            }
        }
    }
}

fn expire(handle: &mut dyn Any) {
    if let Some(
        response @ (HostFutureIncomingResponse::Pending(_) | HostFutureIncomingResponse::Ready(_)),
    ) = handle.downcast_mut()
    {
        *response = HostFutureIncomingResponse::Ready(Err(ended()));
    }
}

fn ended() -> Code {
    Code::InternalError(Some("The call that sent this request has ended".into()))
}

/// WASI's codes carry no words, so those go to the log, and to the agent if the call fails.
fn report(
    enclosure: &Enclosure,
    agent: Option<&SubscriberId>,
    notes: &Notes,
    error: NetError,
) -> Code {
    error
        .denial
        .iter()
        .for_each(|denial| enclosure.deny(agent, denial));
    notes.add(enclosure, error.explain(&enclosure.secrets()).message);
    error.code
}

fn check(
    enclosure: &Enclosure,
    permit: &Permit,
    request: HostOutgoingRequest,
    call_ended: &CancellationToken,
) -> Result<(Outbound, WasiBody), NetError> {
    let method: Method = request
        .method
        .try_into()
        .map_err(|error| NetError::invalid(Code::HttpRequestMethodInvalid, error))?;
    let scheme = match request.scheme {
        Some(types::Scheme::Http) => "http",
        Some(types::Scheme::Https) | None => "https",
        Some(types::Scheme::Other(_)) => {
            return Err(NetError::invalid(
                Code::HttpRequestUriInvalid,
                "A request's scheme must be http or https",
            ));
        }
    };
    let Some(authority) = request.authority else {
        return Err(NetError::invalid(
            Code::HttpRequestUriInvalid,
            "A request must have an authority",
        ));
    };
    let url = format!(
        "{scheme}://{authority}{}",
        request.path_with_query.unwrap_or_default()
    );
    let mut headers = HeaderMap::from(request.headers);
    let length = headers
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let body = match request.body {
        // Wasmtime gives out a body only if any declared length is one well-formed number.
        Some(body) => Upload::new(body, length, call_ended.clone()).boxed_unsync(),
        None if length.is_some_and(|length| length > 0) => {
            return Err(NetError::invalid(
                Code::HttpRequestBodySize(Some(0)),
                "A request has a length but no body",
            ));
        }
        None => {
            headers.remove(header::CONTENT_LENGTH);
            if !method.is_safe() {
                headers.insert(header::CONTENT_LENGTH, 0.into());
            }
            whole(Vec::new())
        }
    };
    Ok((
        Outbound::new(enclosure, permit, method, &url, headers)?,
        body,
    ))
}

/// Carries one response from its connection to the guest.
struct Relay {
    enclosure: Arc<Enclosure>,
    permit: Arc<Permit>,
    agent: Option<Arc<SubscriberId>>,
    notes: Notes,
    call_ended: CancellationToken,
}

/// None marks the end, which tells a whole body from one whose relay was stopped.
type Piece = Option<Result<Frame<Bytes>, Code>>;

impl Relay {
    async fn run(
        self,
        outbound: Outbound,
        body: WasiBody,
        options: RequestOptions,
        head: oneshot::Sender<Result<Response<WasiBody>, Code>>,
    ) {
        let (enclosure, mut head) = (&*self.enclosure, Some(head));
        let (pieces, receiver) = mpsc::channel::<Piece>(1);
        let received = Received {
            pieces: receiver,
            is_over: false,
            call_ended: self.call_ended.clone(),
        };
        let read = |response: Response<Download>| {
            let ((parts, mut download), pieces) = (response.into_parts(), &pieces);
            let _ = head
                .take()
                .map(|head| head.send(Ok(Response::from_parts(parts, received.boxed_unsync()))));
            async move {
                while let Some(frame) = download.next(enclosure).await? {
                    if pieces.send(Some(Ok(frame))).await.is_err() {
                        break;
                    }
                }
                Ok(())
            }
        };
        let outcome = outbound
            .send(enclosure, &self.permit, body, options, read)
            .await;
        match (
            outcome.map_err(|error| report(enclosure, self.agent.as_deref(), &self.notes, error)),
            head,
        ) {
            (Err(code), Some(head)) => _ = head.send(Err(code)),
            (outcome, _) => _ = pieces.send(outcome.err().map(Err)).await,
        }
    }
}

struct Received {
    pieces: mpsc::Receiver<Piece>,
    is_over: bool,
    call_ended: CancellationToken,
}

impl Body for Received {
    type Data = Bytes;
    type Error = Code;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Piece> {
        if self.is_over {
            return Poll::Ready(None);
        }
        let piece = if self.call_ended.is_cancelled() {
            None
        } else {
            std::task::ready!(self.pieces.poll_recv(cx))
        };
        self.is_over = matches!(piece, Some(None));
        Poll::Ready(piece.unwrap_or_else(|| Some(Err(ended()))))
    }
}
