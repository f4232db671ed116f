//! Write a Vivarium plugin as typed functions. The host speaks MCP and MCPL, keeps the state and delivers the events.
//!
//! ```
//! use std::time::Duration;
//! use vivarium_sdk::{Event, Result, events, on_timer, timers, tool};
//!
//! /// Remind the agent later.
//! #[tool(feature = "reminders")]
//! fn remind(text: String, after_seconds: u32) -> Result<String> {
//!     timers::after(Duration::from_secs(after_seconds.into()), &text)?;
//!     Ok(format!("Will remind in {after_seconds} s"))
//! }
//!
//! #[on_timer(feature = "reminders")]
//! fn due(text: String) -> Result<()> {
//!     events::push(Event::text(text).tag("reminders:due"))
//! }
//! ```
//!
//! The attributes mark the ways in, and each module is one of the host's interfaces. What a call does through
//! them takes effect when it returns `Ok`, and not at all otherwise. They work only inside a host.

pub mod ask;
pub mod blobs;
pub mod call;
pub mod changes;
pub mod channels;
mod clock;
mod content;
mod error;
pub mod events;
mod export;
pub mod hooks;
pub mod http;
pub mod inference;
pub mod locks;
pub mod prompts;
pub mod requests;
pub mod resources;
pub mod settings;
pub mod sockets;
pub mod store;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
pub mod timers;
pub mod tools;

pub use content::{Content, Disposition};
pub use error::{Context, Error, ErrorKind, Result};
pub use events::Event;
pub use tools::Json;
pub use vivarium_sdk_macros::{
    before_inference, complete, on_channel, on_inference, on_inference_chunk, on_lifecycle,
    on_response, on_socket, on_start, on_timer, on_webhook, prompt, resource, resource_list, tool,
};
pub use {schemars, serde, serde_json};

mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "plugin", additional_derives: [PartialEq] });

    // The exports' names are not valid symbols for a native linker.
    #[cfg(target_family = "wasm")]
    use crate::export::Plugin;
    #[cfg(target_family = "wasm")]
    export!(Plugin with_types_in self);
}

use bindings::{exports::vivarium::plugin as exports, vivarium::plugin as host};

/// What the attributes expand to. Not a stable API.
#[doc(hidden)]
pub mod __private {
    pub use inventory;

    pub use crate::{
        bindings::exports::vivarium::plugin as exports,
        export::{
            Plugin,
            handler::{Handler, Outcome, Run},
            prompts::Prompt,
            resources::Resource,
            schema::input_schema,
            tools::{Tool, parse_arguments},
        },
    };
}
