//! Assembles a host process from the other crates, reloads it and shuts it down. Internal to
//! Vivarium, with no stable API.
//!
//! A [`Server`] hosts many tenants, from the store and from `vivarium.toml`. A
//! [`SingleHost`](standalone::SingleHost) hosts one plugin, from a [`Setup`](standalone::Setup).
//! Nothing here reads the command line or prints.

mod allocator;
mod arguments;
mod config;
mod host;
mod listen;
mod local_callbacks;
mod local_policy;
mod machine;
mod otlp;
pub mod paths;
pub mod protect;
pub mod secrets;
mod server;
mod signals;
pub mod source;
pub mod standalone;
mod storage;
mod text_file;

pub use allocator::tune_allocator;
pub use arguments::Respelling;
pub use config::{read_config, shared_folder};
pub use listen::{Address, DEFAULT_ADDRESS, ExposureOptions, bind};
pub use local_callbacks::LocalCallbacks;
pub use local_policy::{LocalPolicy, read_trusted_keys};
pub use machine::MachineOption;
pub use otlp::with_tracing;
pub use server::{Server, ServerOptions, list_routes};
pub use signals::Signals;
pub use storage::Storage;
pub use vivarium_gateway::PublicOrigin;
