//! Running calls on one instance of a program.

use std::{pin::pin, sync::Arc};

use vivarium_egress::SecretWatch;
use vivarium_policy::{Environment, Limit, LimitReached};
use vivarium_quota::Held;
use vivarium_quota::InstanceSlot;
use wasmtime::{Store, Trap, WasmBacktrace, component::ResourceTableError};
use wasmtime_wasi::I32Exit;

use crate::{
    Call, DeploymentContext, Entry, Failure, Fault, Level, Program, Stop, cpu, exports::Exports,
    guest::Guest,
};

/// The first tick may come at once, so a call keeps its thread until the second.
const INLINE_TICKS: u64 = 2;

/// One running copy of a program.
pub struct Instance {
    program: Arc<Program>,
    environment: Arc<Environment>,
    /// The secrets whose values are in its variables.
    secrets: SecretWatch,
    store: Store<Guest>,
    /// Counts the guest's copy of its arguments and variables.
    _environment_copy: Held,
    /// Start-up code is guest code too, so instantiation waits for the first call and its limits.
    exports: Option<Exports>,
    /// This is dropped after `store`, which is what frees the slot.
    slot: InstanceSlot,
}

/// A call whose guest has stopped and whose I/O has ended. Nothing is committed yet.
pub struct Finished<T> {
    pub call: Box<Call>,
    pub outcome: Result<T, Fault>,
    /// The instance, unless it is not fit to use again. Drop it too if the call's writes are
    /// discarded.
    pub instance: Option<Box<Instance>>,
}

impl Instance {
    pub fn new(
        program: &Arc<Program>,
        context: &Arc<DeploymentContext>,
        environment: &Arc<Environment>,
    ) -> Result<Box<Self>, Failure> {
        let slot = context.account.take_instance_slot()?;
        let mut environment_copy = context.account.hold();
        environment_copy.cover(environment.weight_in_guest())?;
        let secrets = SecretWatch::in_environment(&context.secrets(), environment);
        let mut store = Store::new(
            program.pre.engine(),
            Guest::new(context, program, environment)?,
        );
        store.limiter(|guest| &mut guest.memory);
        store.epoch_deadline_async_yield_and_update(1);
        store.call_hook_async(cpu::Preemption(program.ticker.clone()));
        store.set_hostcall_fuel(context.limits.size(Limit::ResultSize));
        store.set_max_component_handles(context.limits.size(Limit::Handles));
        Ok(Box::new(Self {
            program: program.clone(),
            environment: environment.clone(),
            secrets,
            store,
            _environment_copy: environment_copy,
            exports: None,
            slot,
        }))
    }

    /// Gives up its claim on its slot, for the time that it is idle.
    pub fn rest(&mut self) {
        self.slot.mark_idle();
    }

    /// Claims the instance for a call. Returns `None` if its tenant may have no more instances
    /// busy, or it holds a secret's old value.
    pub fn wake(mut self: Box<Self>) -> Option<Box<Self>> {
        if self.secrets.is_outdated() {
            return None;
        }
        self.slot.mark_busy().ok()?;
        Some(self)
    }

    pub fn environment(&self) -> &Arc<Environment> {
        &self.environment
    }

    pub fn is_of(&self, program: &Arc<Program>) -> bool {
        Arc::ptr_eq(&self.program, program)
    }

    /// Whether the folders that it holds open are still the ones at the policy's paths.
    pub fn has_current_folders(&self) -> bool {
        self.store.data().files.are_in_place()
    }

    /// Runs a call until it ends, reaches a limit, or `stop` resolves.
    pub fn run<E: Entry>(
        mut self: Box<Self>,
        mut call: Box<Call>,
        entry: Arc<E>,
        stop: impl Future<Output = Stop> + Send + 'static,
    ) -> impl Future<Output = Finished<E::Output>> + Send {
        assert!(
            self.environment == *call.permit.environment(),
            "an instance serves only the permits that it was made for"
        );
        call.is_hook = E::IS_HOOK;
        self.store.data_mut().begin(call);
        self.store.set_epoch_deadline(INLINE_TICKS);
        let start = cpu::Placement::of(&self.store.data().context.account);
        let running = Box::pin(async move {
            let context = self.store.data().context.clone();
            let ticker = self.program.ticker.clone();
            let limits = &context.limits;
            let ended = {
                let guest = pin!(self.enter(&*entry));
                let late =
                    async { Box::pin(tokio::time::sleep(limits.time(Limit::WallTime))).await };
                tokio::select! {
                    biased;
                    metered = ticker.meter(&context, entry.renewal(), guest) => metered.map_err(Fault::from),
                    stop = async { Box::pin(stop).await } => Err(stop.into()),
                    () = late, if entry.renewal().is_none() => Err(limits.reached(Limit::WallTime).into()),
                }
            };
            let (mut call, stderr) = self.store.data_mut().end();
            let returned =
                ended.and_then(|entered| entered.map_err(|error| self.explain(&error, &stderr)));
            let instance =
                (returned.is_ok() && !self.store.data().memory.is_bloated()).then_some(self);
            call.io.end().await;
            Finished {
                call,
                outcome: returned.and_then(|returned| Ok(returned?)),
                instance,
            }
        });
        cpu::start(start, running)
    }

    async fn enter<E: Entry>(&mut self, entry: &E) -> wasmtime::Result<Result<E::Output, Failure>> {
        let exports = match &mut self.exports {
            Some(exports) => exports,
            // The future is boxed, so that the calls which skip this do not carry its state.
            unset => {
                unset.insert(Box::pin(Exports::instantiate(&self.program, &mut self.store)).await?)
            }
        };
        entry.enter(exports, &mut self.store).await
    }

    /// Names the limit behind a trap, if there is one.
    fn explain(&self, error: &wasmtime::Error, stderr: &str) -> Fault {
        let guest = self.store.data();
        let cause = error.root_cause().to_string();
        if let Some(refusal) = guest.memory.refusal {
            return refusal.into();
        }
        if let Some(reached) = error.downcast_ref::<LimitReached>() {
            return (*reached).into();
        }
        // Wasmtime's types for most of these errors are private, so only their messages tell them
        // apart.
        let limit = if matches!(error.downcast_ref(), Some(ResourceTableError::Full))
            || cause.ends_with("store handle limit exceeded")
        {
            Some(Limit::Handles)
        } else if cause.contains("too much data is being copied") {
            Some(Limit::ResultSize)
        } else {
            None
        };
        if let Some(limit) = limit {
            return guest.context.limits.reached(limit).into();
        }
        if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
            for line in backtrace.to_string().lines() {
                guest.context.log(Level::Debug, line);
            }
            for line in crate::trace::source_lines(backtrace) {
                guest.context.log(Level::Error, &line);
            }
        }
        let cause = match (
            error.downcast_ref::<Trap>(),
            error.downcast_ref::<I32Exit>(),
        ) {
            (Some(Trap::StackOverflow), _) => "stack overflow".into(),
            (_, Some(I32Exit(status))) => format!("it exited with status {status}"),
            _ if cause.starts_with("requested len") => {
                format!("it asked for too many random bytes at once: {cause}")
            }
            _ => cause,
        };
        Fault::Trap(format!("{cause}\n{stderr}").trim_end().into())
    }
}
