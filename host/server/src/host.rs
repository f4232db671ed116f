//! What every host process has: a runtime, and once it listens a gateway in front of that.

use std::{
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use vivarium_control::{Control, TokenCustodian};
use vivarium_gateway::{Exposure, Gateway, Routes};
use vivarium_runtime::{CallbackHost, OwnAddress, Runtime};
use vivarium_sandbox::Traces;

use crate::{Signals, Storage, listen, protect};

pub(crate) struct Host {
    runtime: Arc<Runtime>,
    gateway: OnceLock<Gateway>,
}

impl Host {
    /// Opens a runtime with room for `slots` instances, and no deployment.
    pub async fn open(data: &Path, storage: &Storage, slots: u32, traces: Traces) -> Result<Self> {
        prepare_process();
        let cache = vivarium_package::cache_dir().unwrap_or_else(|_| data.join("cache"));
        let runtime = Runtime::open(storage.open(data), data, &cache, slots, traces).await?;
        protect::reserve_host(
            [data, &*cache]
                .into_iter()
                .chain(runtime.store().blob_folder()),
        );
        Ok(Self {
            runtime: Arc::new(runtime),
            gateway: OnceLock::new(),
        })
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// Starts the gateway, and returns the origin that agents dial.
    pub fn serve(
        &self,
        listener: TcpListener,
        control: Arc<Control>,
        exposure: Exposure,
        pages: Routes,
    ) -> Result<&str> {
        // A host that has a listener before its deployments start has told of it already.
        let described = listen::describe(&listener, &exposure)?;
        tokio::spawn(self.runtime.store().add_listener(described));
        let gateway = Gateway::start(listener, control, exposure, pages)?;
        Ok(self.gateway.get_or_init(|| gateway).origin())
    }

    /// Has the deployments send their events to URLs, once the gateway has started at this socket.
    pub fn start_callbacks(&self, control: &Arc<Control>, socket: SocketAddr) {
        let address = self.gateway.get().map(|gateway| OwnAddress {
            socket,
            origin: gateway.origin().into(),
        });
        self.runtime.start_callbacks(CallbackHost {
            custodian: Box::new(TokenCustodian::new(control)),
            address,
        });
    }

    /// Takes no new work, and returns when the running calls have ended.
    pub async fn drain(&self) {
        let draining = async {
            if let Some(gateway) = self.gateway.get() {
                gateway.drain().await;
            }
            self.runtime.drain().await;
        };
        tokio::join!(draining, self.runtime.hand_over());
    }

    pub async fn shutdown(self) {
        self.drain().await;
        if let Some(gateway) = self.gateway.get() {
            gateway.close().await;
        }
        self.runtime.close().await;
    }

    /// Shuts down in order, unless another signal says not to wait.
    pub async fn shutdown_unless_interrupted(self, mut signals: Signals) {
        tokio::select! {
            () = self.shutdown() => {}
            _ = signals.next() => {}
        }
    }
}

fn prepare_process() {
    // Every connection, loaded plugin and open file takes a descriptor, and the usual soft limit is
    // low.
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: descriptors.maximum,
            ..descriptors
        },
    );
    // An unhandled SIGXFSZ ends the process at the first write past `ulimit -f`. With a handler,
    // only the write fails. Tokio's handler stays when the stream is dropped.
    let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()));
}
