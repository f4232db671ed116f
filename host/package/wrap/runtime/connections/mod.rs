//! `vivarium:connections`: what the launcher's `net`, `tls` and WebSockets stand on.
//!
//! What these throw is an error with the WIT's `fault` as a property.

mod abi;
mod channel;

use rquickjs::{Ctx, Error, Exception, JsLifetime, Object, Result, TypedArray, class::Trace};

use self::abi::Failure;

type Bytes<'js> = TypedArray<'js, u8>;

fn throw(ctx: &Ctx<'_>, failure: Failure) -> Error {
    let made = Exception::from_message(ctx.clone(), &failure.message)
        .and_then(|error| error.set("fault", failure.fault).map(|()| error));
    made.map_or_else(|error| error, Exception::throw)
}

fn copy(array: &Bytes<'_>) -> Vec<u8> {
    // SAFETY: no JavaScript runs while the bytes are borrowed.
    unsafe { array.as_bytes() }.unwrap_or_default().to_vec()
}

#[derive(Default, JsLifetime, Trace)]
#[rquickjs::class]
pub struct Channel {
    #[qjs(skip_trace)]
    inner: channel::Channel,
}

#[rquickjs::methods(rename_all = "camelCase")]
impl Channel {
    #[qjs(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Resolves with the local address and port.
    pub async fn connect<'js>(
        &self,
        ctx: Ctx<'js>,
        address: String,
        port: u16,
    ) -> Result<Object<'js>> {
        let address = address
            .parse()
            .map_err(|_| Exception::throw_type(&ctx, "not an IP address"))?;
        let connected = self.inner.connect(address, port).await;
        let (address, port) = connected.map_err(|failure| throw(&ctx, failure))?;
        let local = Object::new(ctx)?;
        local.set("address", address.to_string())?;
        local.set("port", port)?;
        Ok(local)
    }

    pub fn open_web(&self, ctx: Ctx<'_>, host: String, port: u16, secure: bool) -> Result<()> {
        let opened = self.inner.open_web(&host, port, secure);
        opened.map_err(|failure| throw(&ctx, failure))
    }

    /// Resolves with the next bytes, or none at the end.
    pub async fn read<'js>(&self, ctx: Ctx<'js>) -> Result<Bytes<'js>> {
        let bytes = self
            .inner
            .read()
            .await
            .map_err(|failure| throw(&ctx, failure))?;
        TypedArray::new_copy(ctx, bytes)
    }

    pub async fn write<'js>(&self, ctx: Ctx<'js>, bytes: Bytes<'js>) -> Result<()> {
        let written = self.inner.write(&copy(&bytes)).await;
        written.map_err(|failure| throw(&ctx, failure))
    }

    pub fn shut_down(&self) {
        self.inner.shut_down();
    }

    pub fn close(&self) {
        self.inner.close();
    }
}

/// A TLS session, which is gone once it has been freed.
#[derive(JsLifetime, Trace)]
#[rquickjs::class]
pub struct Tls {
    #[qjs(skip_trace)]
    inner: Option<abi::Tls>,
}

impl Tls {
    fn live(&self, ctx: &Ctx<'_>) -> Result<&abi::Tls> {
        let session = self.inner.as_ref();
        session.ok_or_else(|| Exception::throw_message(ctx, "The connection is closed"))
    }
}

#[rquickjs::methods(rename_all = "camelCase")]
impl Tls {
    #[qjs(constructor)]
    pub fn new(ctx: Ctx<'_>, options: Object<'_>) -> Result<Self> {
        let started = abi::Tls::start(&abi::TlsOptions {
            server_name: options.get("serverName")?,
            verification: options.get("verification")?,
            system_roots: options.get("systemRoots")?,
            roots: options.get("roots")?,
            identity: options.get("identity")?,
            protocols: options.get("protocols")?,
        });
        let inner = Some(started.map_err(|failure| throw(&ctx, failure))?);
        Ok(Self { inner })
    }

    pub fn receive<'js>(&self, ctx: Ctx<'js>, ciphertext: Bytes<'js>) -> Result<Object<'js>> {
        let received = self.live(&ctx)?.receive(&copy(&ciphertext));
        let progress = received.map_err(|failure| throw(&ctx, failure))?;
        let object = Object::new(ctx.clone())?;
        object.set(
            "plaintext",
            Bytes::new_copy(ctx.clone(), progress.plaintext)?,
        )?;
        object.set("reply", Bytes::new_copy(ctx, progress.reply)?)?;
        object.set("isEstablished", progress.is_established)?;
        object.set("isClosed", progress.is_closed)?;
        Ok(object)
    }

    pub fn send<'js>(&self, ctx: Ctx<'js>, plaintext: Bytes<'js>) -> Result<Bytes<'js>> {
        let sent = self.live(&ctx)?.send(&copy(&plaintext));
        let ciphertext = sent.map_err(|failure| throw(&ctx, failure))?;
        TypedArray::new_copy(ctx, ciphertext)
    }

    pub fn close<'js>(&self, ctx: Ctx<'js>) -> Result<Bytes<'js>> {
        let ciphertext = self.live(&ctx)?.close();
        TypedArray::new_copy(ctx, ciphertext)
    }

    pub fn session<'js>(&self, ctx: Ctx<'js>) -> Result<Option<Object<'js>>> {
        let Some(session) = self.live(&ctx)?.session() else {
            return Ok(None);
        };
        let chain = session.chain.into_iter();
        let chain = chain.map(|der| Bytes::new_copy(ctx.clone(), der));
        let object = Object::new(ctx.clone())?;
        object.set("version", session.version)?;
        object.set("cipher", session.cipher)?;
        object.set("protocol", session.protocol)?;
        object.set("chain", chain.collect::<Result<Vec<_>>>()?)?;
        object.set("distrust", session.distrust)?;
        Ok(Some(object))
    }

    /// Gives the host's handle back, which the collector might leave for a long time.
    pub fn free(&mut self) {
        self.inner = None;
    }
}

#[rquickjs::module]
pub mod connections {
    use rquickjs::{Ctx, Result};

    pub use super::{Channel, Tls};
    use super::{abi, channel, throw};

    /// Resolves with the addresses at which a connection to this host and port may be tried.
    #[rquickjs::function]
    pub async fn addresses(ctx: Ctx<'_>, host: String, port: u16) -> Result<Vec<String>> {
        abi::require_tcp(&host, port).map_err(|failure| throw(&ctx, failure))?;
        let found = channel::look_up(&host).await;
        let found = found.map_err(|failure| throw(&ctx, failure))?;
        Ok(found.iter().map(ToString::to_string).collect())
    }
}
