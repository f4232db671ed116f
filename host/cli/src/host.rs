//! A running host: the runtime, and the gateway in front of it.

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context as _, Result};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use vivarium_control::Control;
use vivarium_gateway::{Exposure, Gateway, Routes};
use vivarium_policy::Limit;
use vivarium_runtime::{Deployment, Runtime, random_id};
use vivarium_sandbox::Traces;

use crate::{reach, setup::Setup, storage::StorageFlags};

/// `Host<()>` is that of `serve`, whose deployments are the control plane's.
pub struct Host<D = Arc<Deployment>> {
    pub runtime: Arc<Runtime>,
    pub deployment: D,
    gateway: OnceLock<Gateway>,
}

/// How agents reach one deployment.
#[derive(serde::Serialize)]
pub struct Address {
    pub ws: String,
    pub http: String,
    /// Only over TLS, since it always resolves to `wss://` (MCPL §18.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcpl: Option<String>,
    pub token: Option<String>,
}

impl Address {
    pub fn at(origin: &str, path: &str, token: Option<String>) -> Self {
        Self {
            ws: format!("{}{path}", origin.replacen("http", "ws", 1)),
            http: format!("{origin}{path}"),
            mcpl: origin
                .strip_prefix("https://")
                .map(|authority| format!("mcpl://{authority}{path}")),
            token,
        }
    }
}

impl Host {
    pub async fn start(setup: Setup) -> Result<Self> {
        Self::open(setup, Traces::Names).await
    }

    pub async fn open(
        Setup {
            mut spec,
            identity,
            data,
            storage,
            machine,
        }: Setup,
        traces: Traces,
    ) -> Result<Self> {
        let slots = spec.offer.limits().get(Limit::Instances).try_into()?;
        let Host {
            runtime, gateway, ..
        } = Host::empty(data, &storage, slots, traces).await?;
        let approvals = match identity {
            Some(identity) => identity.settle(&runtime, &mut spec).await?,
            None => spec.state_key.clone(),
        };
        if let Some(machine) = machine {
            machine.claim(&runtime, &spec).await?;
        }
        spec.offer
            .shortfalls()
            .iter()
            .for_each(|shortfall| tracing::warn!(tenant = %spec.tenant, deployment = %spec.name, "{shortfall}"));
        runtime.auditor().cover(&spec.tenant, &spec.name).await;
        let deployed = runtime.deploy(spec, &approvals).await;
        if deployed.is_err() {
            runtime.close().await;
        }
        Ok(Self {
            deployment: deployed?,
            runtime,
            gateway,
        })
    }

    /// Serves the deployment under a token, or with none to anyone.
    pub fn listen(
        &self,
        listener: TcpListener,
        token: Option<String>,
        exposure: Exposure,
    ) -> Result<Address> {
        let deployment = &self.deployment;
        let control = Control::single(self.runtime.clone(), deployment.clone(), token.as_deref());
        let origin = self.serve(listener, control, exposure, Routes::new())?;
        Ok(Address::at(
            origin,
            &format!("/t/{}/{}", deployment.tenant, deployment.name),
            token,
        ))
    }

    /// Serves the deployment to this process alone.
    pub async fn listen_privately(&self) -> Result<Address> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on loopback")?;
        self.listen(listener, Some(random_id()), Exposure::default())
    }
}

impl Host<()> {
    /// With room for `slots` instances, and no deployment.
    pub async fn empty(
        data: Option<PathBuf>,
        storage: &StorageFlags,
        slots: u32,
        traces: Traces,
    ) -> Result<Self> {
        // Every connection, loaded plugin and open file takes a descriptor, and the usual soft
        // limit is low.
        let descriptors = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: descriptors.maximum,
                ..descriptors
            },
        )
        .ok();
        // Unhandled, this ends the process at the first write past `ulimit -f`. Handled, only the
        // write fails. Tokio's handler stays when the stream is dropped.
        signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).ok();

        let data = crate::setup::data_folder(data)?;
        let cache = vivarium_package::cache_dir().unwrap_or_else(|_| data.join("cache"));
        let runtime =
            Arc::new(Runtime::open(storage.open(&data), &data, &cache, slots, traces).await?);
        reach::reserve_host(
            [&*data, &*cache]
                .into_iter()
                .chain(runtime.store().blob_folder()),
        );
        Ok(Self {
            runtime,
            deployment: (),
            gateway: OnceLock::new(),
        })
    }
}

impl<D> Host<D> {
    /// Returns the origin that agents dial.
    pub fn serve(
        &self,
        listener: TcpListener,
        control: Arc<Control>,
        exposure: Exposure,
        pages: Routes,
    ) -> Result<&str> {
        let gateway = Gateway::start(listener, control, exposure, pages)?;
        Ok(self.gateway.get_or_init(|| gateway).origin())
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
}
