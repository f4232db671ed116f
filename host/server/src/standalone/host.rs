//! A host of one deployment.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context as _, Result};
use tokio::net::TcpListener;
use vivarium_control::Control;
use vivarium_gateway::{Exposure, Routes};
use vivarium_package::Plugin;
use vivarium_runtime::{CallbackHost, Deployment, StdioCustodian, random_id};
use vivarium_sandbox::Traces;
use vivarium_store::AuditFilter;

use super::Setup;
use crate::{Address, Signals, host::Host};

pub struct SingleHost {
    host: Host,
    pub deployment: Arc<Deployment>,
}

impl SingleHost {
    pub async fn start(setup: Setup) -> Result<Self> {
        Self::start_with_traces(setup, Traces::Names).await
    }

    pub async fn start_with_traces(setup: Setup, traces: Traces) -> Result<Self> {
        let host = setup.open_host(traces).await?;
        let deployment = setup.deploy(host.runtime()).await?;
        Ok(Self { host, deployment })
    }

    /// Serves the deployment to the holder of `token`, or with none to anyone.
    pub fn listen(
        &self,
        listener: TcpListener,
        token: Option<String>,
        exposure: Exposure,
    ) -> Result<Address> {
        let socket = listener.local_addr()?;
        let (address, control) = self.serve(listener, token, exposure)?;
        self.host.start_callbacks(&control, socket);
        Ok(address)
    }

    fn serve(
        &self,
        listener: TcpListener,
        token: Option<String>,
        exposure: Exposure,
    ) -> Result<(Address, Arc<Control>)> {
        let runtime = self.host.runtime().clone();
        let control = Control::single(runtime, self.deployment.clone(), token.as_deref());
        let origin = self
            .host
            .serve(listener, control.clone(), exposure, Routes::new())?;
        let path = format!("/t/{}/{}", self.deployment.tenant, self.deployment.name);
        Ok((Address::new(origin, &path, token), control))
    }

    /// Serves the deployment to this process alone. Sending its events to URLs is left to the hosts
    /// that last.
    pub async fn listen_privately(&self) -> Result<Address> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on loopback")?;
        let (address, _) = self.serve(listener, Some(random_id()), Exposure::default())?;
        Ok(address)
    }

    /// Sends the deployment's events to URLs from a host that does not listen.
    pub(super) fn start_callbacks_on_stdio(&self) {
        self.host.runtime().start_callbacks(CallbackHost {
            custodian: Box::new(StdioCustodian),
            address: None,
        });
    }

    /// Swaps in another plugin once it has compiled. Returns false if it is the same one.
    pub async fn replace_plugin(&self, plugin: Plugin) -> Result<bool> {
        Ok(self
            .host
            .runtime()
            .replace(&self.deployment, plugin)
            .await?)
    }

    /// Prunes only this deployment's entries, since the hosts of others may keep theirs for longer.
    pub(super) fn keep_audit_for(&self, days: u32) {
        let own = AuditFilter {
            tenant: Some(self.deployment.tenant.to_string()),
            deployment: Some(self.deployment.name.to_string()),
            ..AuditFilter::default()
        };
        self.host.runtime().auditor().keep_for(days, own);
    }

    pub(super) async fn drain(&self) {
        self.host.drain().await;
    }

    pub async fn shutdown(self) {
        self.host.shutdown().await;
    }

    /// Shuts down in order, unless another signal says not to wait.
    pub async fn shutdown_unless_interrupted(self, signals: Signals) {
        self.host.shutdown_unless_interrupted(signals).await;
    }
}
