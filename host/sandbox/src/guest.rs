//! The state that the host keeps for one instance.

use std::{any::Any, fmt::Display, sync::Arc};

use vivarium_egress::Secrets;
use vivarium_policy::{
    Denial, Environment, Handler, HandlerKind, Limit, LimitReached, Surface, Variable,
};
use vivarium_quota::Held;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{
    WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView,
    cli::{StdinStream, StdoutStream},
};

use crate::{
    Call, DeploymentContext, Failure, PrivateFolders, imports, memory::Memory, output::Output,
};

const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of one instance. The imports are implemented on this.
pub struct Guest {
    /// This is dropped before `table`, so that an upload is stopped before its handles go.
    pub(crate) http: imports::http::Http,
    /// This is dropped before `table` too, so that connections are reset and not closed.
    pub(crate) network: imports::network::Network,
    pub(crate) context: Arc<DeploymentContext>,
    pub(crate) surface: Arc<Surface>,
    pub(crate) digest: vivarium_protocol::Digest,
    pub(crate) attachment: Arc<crate::compile::Attachment>,
    /// Counts the part of it that was read last. The guest decides how long the host holds that,
    /// since its own code finds the room for it.
    pub(crate) attachment_part: Option<vivarium_quota::Held>,
    pub(crate) wasi: WasiCtx,
    pub(crate) table: ResourceTable,
    pub(crate) memory: Memory,
    pub(crate) files: imports::filesystem::Files,
    stdout: Output,
    stderr: Output,
    call: Option<Box<Call>>,
}

impl Guest {
    pub(crate) fn new(
        context: &Arc<DeploymentContext>,
        program: &crate::Program,
        environment: &Environment,
    ) -> Result<Self, Failure> {
        let (stdout, stderr) = (Output::new(context), Output::new(context));
        let mut table = ResourceTable::new();
        table.set_max_capacity(context.limits.size(Limit::Handles));
        let memory = Memory::new(context);
        Ok(Self {
            http: imports::http::Http::new(),
            network: Default::default(),
            context: context.clone(),
            surface: program.surface.clone(),
            digest: program.digest,
            attachment: program.attachment.clone(),
            attachment_part: None,
            wasi: wasi(context, environment)
                .stdout(stdout.clone())
                .stderr(stderr.clone())
                .build(),
            table,
            memory,
            files: imports::filesystem::Files::new(&environment.mounts, context)?,
            stdout,
            stderr,
            call: None,
        })
    }

    /// Gives a server the streams that carry its protocol, and its own folders.
    pub(crate) fn pipe(
        &mut self,
        stdin: impl StdinStream + 'static,
        stdout: impl StdoutStream + 'static,
        folders: Option<&PrivateFolders>,
    ) -> Result<(), Failure> {
        let environment = self.call().permit.environment().clone();
        let mut variables = Vec::new();
        if let Some(folders) = folders {
            variables = self
                .files
                .add_private(folders, &self.context, &environment)?;
        }
        self.wasi = wasi(&self.context, &environment)
            .envs(&variables)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(self.stderr.clone())
            .build();
        Ok(())
    }

    pub(crate) fn begin(&mut self, call: Box<Call>) {
        self.memory.refusal = None;
        self.call = Some(call);
    }

    /// Kills the handles that live only as long as a call. Returns the call, and the last lines of
    /// the guest's standard error.
    pub(crate) fn end(&mut self) -> (Box<Call>, String) {
        for handle in self.table.iter_mut() {
            imports::blobs::expire(handle);
            imports::locks::expire(handle);
        }
        self.end_files();
        self.end_requests();
        self.network.end_call();
        self.stdout.end_call();
        (
            self.call.take().expect("a call has begun"),
            self.stderr.end_call(),
        )
    }

    pub(crate) fn call(&mut self) -> &mut Call {
        self.call
            .as_mut()
            .expect("guest code runs only inside a call")
    }

    /// Counts the call's uncommitted reads and writes, and its questions, towards its tenant's
    /// `memory`.
    pub(crate) fn count_buffers(&mut self) -> Result<(), LimitReached> {
        let Some(call) = &mut self.call else {
            return Ok(());
        };
        let bytes = call.transaction.buffered() + call.wants.weight;
        if bytes <= Held::FREE {
            return Ok(());
        }
        let held = call.held.get_or_insert_with(|| self.context.account.hold());
        held.cover(bytes)
            .inspect_err(|reached| self.memory.refusal = Some(*reached))
    }

    /// Tells the log, and the agent if the call fails, of a denial or a limit. Returns it for the
    /// guest.
    pub(crate) fn refuse<R: Any + Display + Into<Failure>>(&mut self, refusal: R) -> Failure {
        let mut text = refusal.to_string();
        if let Some(denial) = (&refusal as &dyn Any).downcast_ref::<Denial>() {
            let agent = self.call().agent.clone();
            self.context.deny(agent.as_deref(), denial);
            text = self.context.with_cure(text, denial);
        }
        if let Some(refusals) = self.call().io.shared_refusals() {
            refusals.add(&self.context, text);
        } else if self.call().note_refusal(&text) {
            self.context.log_refusal(&text);
        }
        refusal.into()
    }

    /// Finds a handler that `describe` listed and that exists under this call's permit.
    pub(crate) fn handler(&mut self, kind: HandlerKind, name: &str) -> Result<Handler, Failure> {
        let handler = self.surface.handler(kind, name).cloned();
        let handler = handler.ok_or_else(|| {
            Failure::invalid(format!("The plugin has no {kind} handler `{name:.64}`"))
        })?;
        if let Some(feature_set) = &handler.feature_set {
            self.call()
                .permit
                .require_feature_set(feature_set)
                .map_err(|denial| self.refuse(denial))?;
        }
        Ok(handler)
    }
}

fn wasi(context: &DeploymentContext, environment: &Environment) -> WasiCtxBuilder {
    let mut wasi = WasiCtx::builder();
    wasi.max_random_size(MAX_RANDOM_BYTES);
    wasi.allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false);
    wasi.arg("plugin").args(&environment.args[..]);
    for (name, variable) in &environment.variables {
        match variable {
            Variable::Text(text) => wasi.env(name, text),
            Variable::Placeholder(secret) => wasi.env(name, Secrets::placeholder(secret)),
            Variable::Secret(secret) => {
                wasi.env(name, context.secrets().expose(secret).unwrap_or_default())
            }
        };
    }
    wasi
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl crate::bindings::types::Host for Guest {}
