use std::{pin::pin, sync::Arc};

use vivarium_policy::{Environment, Limit};
use wasmtime::{Store, Trap, WasmBacktrace, component::ResourceTableError};
use wasmtime_wasi::I32Exit;

use crate::{
    Call, Enclosure, Entry, Failure, Fault, Held, Level, Program, Stop, account::Place, cpu,
    exports::Exports, guest::Guest, secrets::HandedSecrets,
};

/// The first tick may come at once, so a call keeps its thread until the second.
const INLINE_TICKS: u64 = 2;

/// One running copy of a program.
pub struct Instance {
    program: Arc<Program>,
    environment: Arc<Environment>,
    /// The secrets whose values are in its variables.
    secrets: HandedSecrets,
    store: Store<Guest>,
    /// Counts the guest's copy of its arguments and variables.
    _environment_copy: Held,
    /// Start-up code is guest code too, so instantiation waits for the first call and its limits.
    exports: Option<Exports>,
    /// Dropped after `store`, which is what frees the slot.
    place: Place,
}

/// A call whose guest has stopped and whose I/O has ended. Nothing is committed yet.
pub struct Finished<T> {
    pub call: Box<Call>,
    pub outcome: Result<T, Fault>,
    /// None if it is not fit to use again. Drop it too if the call's writes are discarded.
    pub instance: Option<Box<Instance>>,
}

impl Instance {
    pub fn new(
        program: &Arc<Program>,
        enclosure: &Arc<Enclosure>,
        environment: &Arc<Environment>,
    ) -> Result<Box<Self>, Failure> {
        let place = Place::take(&enclosure.account)?;
        let mut environment_copy = enclosure.account.hold();
        environment_copy.cover(environment.weight())?;
        let secrets = HandedSecrets::in_environment(&enclosure.secrets(), environment);
        let mut store = Store::new(
            program.pre.engine(),
            Guest::new(enclosure, program, environment)?,
        );
        store.limiter(|guest| &mut guest.memory);
        store.epoch_deadline_async_yield_and_update(1);
        store.call_hook_async(cpu::Preemption(program.ticker.clone()));
        store.set_hostcall_fuel(enclosure.limits.size(Limit::ResultSize));
        store.set_max_component_handles(enclosure.limits.size(Limit::Handles));
        Ok(Box::new(Self {
            program: program.clone(),
            environment: environment.clone(),
            secrets,
            store,
            _environment_copy: environment_copy,
            exports: None,
            place,
        }))
    }

    /// Gives up its claim on its slot, for the time that it is idle.
    pub fn rest(&mut self) {
        self.place.rest();
    }

    /// None if its tenant may have no more instances busy, or it holds a secret's old value.
    pub fn wake(mut self: Box<Self>) -> Option<Box<Self>> {
        if self.secrets.is_outdated() {
            return None;
        }
        self.place.wake().ok().map(|()| self)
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
        let start = cpu::Start::of(&self.store.data().enclosure.account);
        let running = Box::pin(async move {
            let (enclosure, ticker) = (
                self.store.data().enclosure.clone(),
                self.program.ticker.clone(),
            );
            let limits = &enclosure.limits;
            let ended = {
                let guest = pin!(self.enter(&*entry));
                let late =
                    async { Box::pin(tokio::time::sleep(limits.time(Limit::WallTime))).await };
                tokio::select! {
                    biased;
                    metered = ticker.meter(&enclosure, entry.renewal(), guest) => metered.map_err(Fault::from),
                    stop = async { Box::pin(stop).await } => Err(stop.into()),
                    () = late, if entry.renewal().is_none() => Err(limits.reached(Limit::WallTime).into()),
                }
            };
            let (mut call, last_words) = self.store.data_mut().end();
            let returned = ended
                .and_then(|entered| entered.map_err(|error| self.explain(&error, &last_words)));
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
            // Boxed, so that the calls which skip this do not carry its state.
            unset => {
                unset.insert(Box::pin(Exports::instantiate(&self.program, &mut self.store)).await?)
            }
        };
        entry.enter(exports, &mut self.store).await
    }

    /// Names the limit behind a trap, if there is one.
    fn explain(&self, error: &wasmtime::Error, last_words: &str) -> Fault {
        let guest = self.store.data();
        let cause = error.root_cause().to_string();
        if let Some(refusal) = guest.memory.refusal {
            return refusal.into();
        }
        // Wasmtime's error types for these are private.
        let limit = if matches!(error.downcast_ref(), Some(ResourceTableError::Full))
            || cause.ends_with("store handle limit exceeded")
        {
            Some(Limit::Handles)
        } else {
            cause
                .contains("too much data is being copied")
                .then_some(Limit::ResultSize)
        };
        if let Some(limit) = limit {
            return guest.enclosure.limits.reached(limit).into();
        }
        if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
            for line in backtrace.to_string().lines() {
                guest.enclosure.log(Level::Debug, line);
            }
            for line in crate::trace::source_lines(backtrace) {
                guest.enclosure.log(Level::Error, &line);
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
        Fault::Trap(format!("{cause}\n{last_words}").trim_end().into())
    }
}
