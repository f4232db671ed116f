//! `wasi:http`. The types are Wasmtime's; the handler is ours, so that requests leave through
//! [`vivarium_egress`].

mod codes;
mod request;
mod upload;

use std::{any::Any, sync::Arc};

use http::{Method, Response};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use vivarium_egress::{MAX_FIELD_BYTES, is_reserved_header};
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

pub(super) use self::request::Sender;
use crate::guest::Guest;
/// The version of WASI in `wasmtime-wasi-http`. A guest built for any other 0.2 links to it too.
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
    // Wasmtime keeps a method, an authority and a path at any length, so every handle could hold
    // megabytes of the host's memory.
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
    /// What a task needs to use the network for the current call.
    pub(super) fn sender(&mut self) -> Sender {
        let (tracker, call_ended) = self.call().io.tasks().clone();
        self.http
            .in_flight
            .get_or_insert_with(|| call_ended.clone().drop_guard());
        Sender {
            context: self.context.clone(),
            permit: self.call().permit.clone(),
            agent: self.call().agent.clone(),
            refusals: self.call().io.refusals(),
            tracker,
            call_ended,
        }
    }

    /// Notes that the call is about to do something outside that running it again would do twice.
    pub(super) fn begin_effect(&mut self) -> wasmtime::Result<()> {
        wasmtime::ensure!(self.call().claim_turn(), "the call must wait for its turn");
        self.call().has_effect = true;
        Ok(())
    }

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
        let sender = self.sender();
        let (tracker, call_ended) = self.call().io.tasks().clone();
        let (outbound, body) = match sender.prepare(request) {
            Ok(prepared) => prepared,
            Err(code) => {
                return Ok(self
                    .table
                    .push(HostFutureIncomingResponse::Ready(Err(code)))?);
            }
        };
        if ![Method::GET, Method::HEAD].contains(outbound.method()) {
            self.begin_effect()?;
        }

        let (head, response) = oneshot::channel();

        let worker = tracker.spawn(async move {
            call_ended
                .run_until_cancelled(sender.run(outbound, body, options, head))
                .await;
        });
        // Whichever handle the guest holds owns the worker, so dropping it closes the connection.
        let worker = AbortOnDropJoinHandle::from(worker);
        let response = tracker.spawn(async move {
            let response = response
                .await
                .unwrap_or_else(|_| Err(codes::call_ended()))?;
            Ok((response, worker))
        });
        Ok(self
            .table
            .push(HostFutureIncomingResponse::Pending(response.into()))?)
    }

    /// Stops the call's requests, and leaves their handles nothing to give but an error.
    pub(crate) fn end_requests(&mut self) {
        if self.http.in_flight.take().is_some() {
            for handle in self.table.iter_mut() {
                expire(handle);
            }
            for refusal in self.call().io.take_refusals() {
                self.call().note_refusal(&refusal);
            }
        }
    }
}

fn expire(handle: &mut dyn Any) {
    if let Some(
        response @ (HostFutureIncomingResponse::Pending(_) | HostFutureIncomingResponse::Ready(_)),
    ) = handle.downcast_mut()
    {
        *response = HostFutureIncomingResponse::Ready(Err(codes::call_ended()));
    }
}
