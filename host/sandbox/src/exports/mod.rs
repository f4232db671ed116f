//! The ways into a guest, one module for each exported interface.

mod background;
mod channel_handler;
mod completion;
mod describe;
mod hooks;
mod inference_results;
mod library;
mod prompts;
mod resources;
mod tools;

pub use background::{Response, Socket, SocketEvent, Start, Timer, Webhook};
pub use channel_handler::{Channel, ChannelMethod};
pub use completion::Complete;
pub use describe::Describe;
pub use hooks::{BeforeInference, Injection, Lifecycle};
pub use inference_results::{InferencePart, InferenceResult};
pub use prompts::GetPrompt;
pub use resources::{ListResources, ReadResource};
pub use tools::{Tool, ToolResult};
use vivarium_policy::Surface;
use wasmtime::{Store, component::InstancePre, format_err};

use crate::{Failure, Program, bindings, guest::Guest};

/// One exported function and its arguments. The outer error is a trap; the inner one is a value.
pub trait Entry: Send + Sync + 'static {
    type Output: vivarium_quota::Weigh + Send + 'static;

    /// Whether the agent's own inference causes it, so that asking for more could loop.
    const IS_HOOK: bool = false;

    /// Returns a flag for a guest that stays to serve many requests, and so has no `wall-time`.
    /// Setting the flag renews `cpu-time`.
    fn renewal(&self) -> Option<&std::sync::atomic::AtomicBool> {
        None
    }

    fn enter(
        &self,
        exports: &Exports,
        store: &mut Store<Guest>,
    ) -> impl Future<Output = Entered<Self::Output>> + Send;
}

pub type Entered<T> = wasmtime::Result<Result<T, Failure>>;

/// Each interface is looked up by itself, so that a plugin need not export those added after it was
/// built.
macro_rules! interfaces {
    ($($name:ident,)*) => {
        pub(crate) struct Indices {
            $($name: Option<bindings::$name::GuestIndices>,)*
        }

        /// An instance's exports.
        pub struct Exports {
            pub(crate) instance: wasmtime::component::Instance,
            $($name: Option<bindings::$name::Guest>,)*
        }

        impl Indices {
            fn find(pre: &InstancePre<Guest>) -> Self {
                Self { $($name: bindings::$name::GuestIndices::new(pre).ok(),)* }
            }
        }

        impl Exports {
            pub(crate) async fn instantiate(program: &Program, store: &mut Store<Guest>) -> wasmtime::Result<Self> {
                let instance = program.pre.instantiate_async(&mut *store).await?;
                Ok(Self {
                    $($name: program.indices.$name.as_ref().and_then(|indices| indices.load(&mut *store, &instance).ok()),)*
                    instance,
                })
            }

            $(fn $name(&self) -> wasmtime::Result<&bindings::$name::Guest> {
                self.$name.as_ref().ok_or_else(|| missing(stringify!($name)))
            })*
        }
    };
}

interfaces! {
    background,
    channel_handler,
    completion,
    describe,
    hooks,
    inference_results,
    prompts,
    resources,
    tools,
}

impl Indices {
    pub(crate) fn new(pre: &InstancePre<Guest>, surface: &Surface) -> wasmtime::Result<Self> {
        let indices = Self::find(pre);
        if indices.tools.is_none() && surface.offering.tools.len() > surface.library.functions.len()
        {
            return Err(missing("tools"));
        }
        Ok(indices)
    }
}

fn missing(interface: &str) -> wasmtime::Error {
    format_err!(
        "the component does not export vivarium:plugin/{} as this host knows it",
        interface.replace('_', "-")
    )
}

/// Passes on a failure as a value, where `?` would make it a trap.
macro_rules! value {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(failure) => return Ok(Err(failure.into())),
        }
    };
}
pub(crate) use value;
