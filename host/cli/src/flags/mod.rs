//! The groups of flags that several commands share.

mod deliver;
mod exposure;
pub mod invocation;
mod log;
pub mod policy;
mod setup;
mod storage;

pub use deliver::{CallbackFlags, DeliverFlags};
pub use exposure::ExposureFlags;
pub use log::LogFlags;
pub use policy::PolicyFlags;
pub use setup::SetupFlags;
pub use storage::{MachineFlag, StorageFlags};
