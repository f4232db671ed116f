//! Accepting connections, and serving HTTP on each.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, response::Response};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Shared, Tls,
    connection::Connection,
    freshness,
    linger::Lingering,
    metered::MeteredStream,
    router,
    sendfile::{MappedRanges, SendfileStream},
    unauthenticated::UnauthenticatedConnections,
    unread::count_admin_answer,
};

const MAX_HEAD_BYTES: usize = 512 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Acceptor {
    shared: Arc<Shared>,
    router: Router,
    http: http1::Builder,
    tls: Option<Tls>,
    /// The time for a TLS handshake, and again for the head of a request.
    handshake_time: Duration,
    /// This is `None` where the host has no tenants, and so connections are not counted.
    unauthenticated: Option<UnauthenticatedConnections>,
}

impl Acceptor {
    pub fn new(
        shared: Arc<Shared>,
        router: Router,
        tls: Option<Tls>,
        handshake_time: Duration,
    ) -> Arc<Self> {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(handshake_time)
            .max_buf_size(MAX_HEAD_BYTES)
            // Otherwise hyper may copy a body into a buffer of its own, where it would no longer
            // count towards its tenant and could not go out by `sendfile`.
            .writev(true);
        Arc::new(Self {
            unauthenticated: shared.control.is_managed().then(Default::default),
            shared,
            router,
            http,
            tls,
            handshake_time,
        })
    }

    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        let drain = &self.shared.drain;
        let _listening = drain.hold();
        while let Some(accepted) = drain.while_accepting(listener.accept()).await {
            match accepted {
                Ok((stream, peer)) => self.spawn(stream, peer),
                Err(error) => {
                    // The process is most likely out of descriptors, which connections that end
                    // will give back.
                    tracing::warn!("Cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        // Closing the socket resets the connections in its backlog, whose requests a balancer could
        // not send again.
        let Ok(listener) = listener.into_std() else {
            return;
        };
        while let Ok((stream, peer)) = listener.accept() {
            if stream.set_nonblocking(true).is_ok()
                && let Ok(stream) = TcpStream::from_std(stream)
            {
                self.spawn(stream, peer);
            }
        }
    }

    fn spawn(self: &Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let evicted = CancellationToken::new();
        let connection = self
            .unauthenticated
            .as_ref()
            .map(|all| Connection::new(all.add(peer.ip(), evicted.clone())));
        let drain = &self.shared.drain;
        let late = drain.has_begun().then(|| drain.hold());
        let acceptor = self.clone();
        self.shared.connections.spawn(async move {
            let _late = late;
            evicted
                .run_until_cancelled(acceptor.open(stream, connection))
                .await;
        });
    }

    async fn open(&self, stream: TcpStream, connection: Option<Arc<Connection>>) {
        let _ = stream.set_nodelay(true);
        match &self.tls {
            // This is boxed, so that a plaintext connection's task does not carry the room for TLS.
            Some(tls) => Box::pin(self.open_tls(tls, stream, connection)).await,
            None => {
                let ranges = MappedRanges::default();
                let stream = SendfileStream::new(stream, ranges.clone());
                self.serve(stream, connection, Some(ranges)).await;
            }
        }
    }

    async fn open_tls(&self, tls: &Tls, stream: TcpStream, connection: Option<Arc<Connection>>) {
        let handshake = tokio::time::timeout(self.handshake_time, tls.accept(stream));
        match self.shared.closing.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.serve(stream, connection, None).await,
            Some(Ok(Err(error))) => tracing::debug!("A TLS handshake failed: {error}"),
            Some(Err(_)) => tracing::debug!("A TLS handshake took longer than handshake-time"),
            None => {}
        }
    }

    async fn serve<S>(
        &self,
        stream: S,
        connection: Option<Arc<Connection>>,
        ranges: Option<MappedRanges>,
    ) where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (connection, ranges) = (&connection, &ranges);
        let meter = connection
            .as_ref()
            .map(|connection| connection.meter().clone());
        let stream = TokioIo::new(MeteredStream::new(stream, meter));
        let service = service_fn(move |request| async move {
            Ok::<_, Infallible>(self.respond(request, connection, ranges).await)
        });
        let mut served =
            std::pin::pin!(self.http.serve_connection(stream, service).with_upgrades());
        // Each poll of a token takes its lock, so connections do not share one.
        let closing = self.shared.closing.child_token();
        if closing.run_until_cancelled(served.as_mut()).await.is_none() {
            served.as_mut().graceful_shutdown();
            let _ = served.await;
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        connection: &Option<Arc<Connection>>,
        ranges: &Option<MappedRanges>,
    ) -> Response {
        let mut request = request.map(Lingering::body);
        if let Some(connection) = connection {
            request.extensions_mut().insert(connection.clone());
        }
        if let Some(ranges) = ranges
            && request.method() == hyper::Method::GET
        {
            request.extensions_mut().insert(ranges.clone());
        }
        let store = self.shared.control.store();
        let stale = freshness::refuse_if_stale(store, request.uri().path()).await;
        let mut response = match stale {
            Some(refusal) => refusal,
            None => router::answer(&self.shared, &self.router, request).await,
        };
        if let Some(connection) = connection
            && let Some(account) = connection.take_administered(&response)
        {
            response = Box::pin(count_admin_answer(response, &account)).await;
        }
        self.shared.drain.mark(&mut response);
        response
    }
}
